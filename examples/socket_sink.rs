//! kreplay with one more sink: each envelope goes over TCP as a line, and the server answers with a line of JSON.
//!
//! ```toml
//! [sink]
//! type = "socket"
//! address = "127.0.0.1:7000"
//! ```
//!
//! Run it as you would `kreplay`: `cargo run --release --example socket_sink -- run JOB`.

use std::time::Duration;

use kreplay::sink::{Answer, Outcome, Preferences, Sink, Sinks, async_trait};
use kreplay::{Batch, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;

/// The keys of `[sink]`.
#[derive(Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct SocketSink {
    address: String,
}

#[derive(serde::Deserialize)]
struct Reply {
    status: String,
}

#[async_trait]
impl Sink for SocketSink {
    fn preferences(&self) -> Preferences {
        Preferences { batch: 10, concurrency: 4, deadline: Some(Duration::from_secs(10)), ..Preferences::default() }
    }

    // This only says what happened. kreplay paces, orders, retries and checkpoints.
    async fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let mut stream = match TcpStream::connect(&self.address).await {
            Ok(stream) => BufStream::new(stream),
            Err(error) => return Ok(Answer::Unavailable { reason: format!("{}: {error}", self.address), wait: None }),
        };
        let mut outcomes = Vec::new();
        for item in batch.items() {
            match exchange(&mut stream, &item.record().envelope()).await {
                Ok(reply) if reply.status == "ok" => outcomes.push(Outcome::Applied),
                Ok(reply) => outcomes.push(Outcome::Rejected(reply.status)),
                Err(error) => {
                    // This one was sent, so it may have taken effect. The rest were not.
                    outcomes.push(Outcome::Unknown(error.to_string()));
                    outcomes.resize(batch.items().len(), Outcome::Again);
                    break;
                }
            }
        }
        Ok(Answer::Each(outcomes))
    }
}

async fn exchange(stream: &mut BufStream<TcpStream>, envelope: &str) -> std::io::Result<Reply> {
    stream.write_all(format!("{envelope}\n").as_bytes()).await?;
    stream.flush().await?;
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

fn main() {
    kreplay::cli::main(&Sinks::default().with("socket", |sink: SocketSink| Ok(sink)))
}
