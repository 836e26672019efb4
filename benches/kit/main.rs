//! The benchmark's helpers that Python would be too slow for. `benches/run` builds and calls this.

#[allow(unsafe_code)]
mod floor;
mod latency;
mod payments;

use std::path::PathBuf;

use clap::Parser;
use kreplay::{Control, Job, Options, Overrides, Run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// Fills a topic with payments, and writes their rows to files.
    Payments(payments::Shape),
    /// Does the least that librdkafka allows: reads the window, and passes it on to a topic or a file if one is named.
    Floor {
        brokers: String,
        topic: String,
        target: Option<String>,
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// An HTTP service that answers after so many milliseconds. It prints its address.
    Service { millis: u64 },
    /// A TCP proxy that adds so many milliseconds to a round trip. It prints its address.
    Proxy { millis: u64, target: std::net::SocketAddr },
    /// Runs a job through the library, and prints the report.
    Library { job: PathBuf },
}

async fn run_job(path: PathBuf) -> Result {
    let (job, control) = (Job::load(&path, &Overrides::default())?, Control::default());
    let options = Options {
        state: Some(kreplay::DatabaseUrl::parse(&std::env::var("KREPLAY_STATE")?, ".".as_ref())?),
        ..Options::default()
    };
    let report = Run::prepare(&job, &options, &control).await?.execute(&control).await?;
    println!("{}", serde_json::to_string(&report)?);
    std::process::exit(report.exit_code.into())
}

#[tokio::main]
async fn main() -> Result {
    match Command::parse() {
        Command::Payments(shape) => shape.produce(),
        Command::Floor { brokers, topic, target, file } => {
            floor::run(&brokers, &topic, target.as_deref(), file.as_deref())
        }
        Command::Service { millis } => latency::serve(millis).await,
        Command::Proxy { millis, target } => latency::proxy(millis, target).await,
        Command::Library { job } => run_job(job).await,
    }
}
