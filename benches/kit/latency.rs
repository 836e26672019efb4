//! A slow service and a slow network, on loopback.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Result;

async fn listen() -> Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    Ok(listener)
}

/// A GET tells of the POSTs since the last one: their number, and the seconds from the first to the last answer.
pub async fn serve(millis: u64) -> Result {
    let (tally, started) = (Arc::new([0, u64::MAX, 0].map(AtomicU64::new)), Instant::now());
    let (told, now) = (tally.clone(), move || started.elapsed().as_micros() as u64);
    let post = move |_: Bytes| async move {
        tally[1].fetch_min(now(), Ordering::Relaxed);
        // The timer rounds up, by a millisecond on average.
        sleep(Duration::from_millis(millis - 1)).await;
        tally[0].fetch_add(1, Ordering::Relaxed);
        tally[2].store(now(), Ordering::Relaxed);
    };
    let get = move || async move {
        let (count, first) = (told[0].swap(0, Ordering::Relaxed), told[1].swap(u64::MAX, Ordering::Relaxed));
        format!("{count} {}", told[2].load(Ordering::Relaxed).saturating_sub(first) as f64 / 1e6)
    };
    Ok(axum::serve(listen().await?, axum::Router::new().route("/", axum::routing::post(post).get(get))).await?)
}

/// An address as Kafka's metadata has it.
fn as_advertised(address: SocketAddr) -> Vec<u8> {
    [address.ip().to_string().as_bytes(), &u32::from(address.port()).to_be_bytes()].concat()
}

/// Passes bytes on late, without limiting how many are under way. A broker's name for itself becomes the proxy's.
fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, by: Duration, [broker, proxy]: [Vec<u8>; 2]) {
    let (line, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if let Some(at) = buffer[..length.min(200)].windows(broker.len()).position(|bytes| bytes == broker) {
                buffer[at..at + proxy.len()].copy_from_slice(&proxy);
            }
            _ = line.send((Instant::now() + by, buffer[..length].to_vec()));
        }
    });
    tokio::spawn(async move {
        while let Some((due, bytes)) = arrivals.recv().await {
            sleep_until(due).await;
            _ = to.write_all(&bytes).await;
        }
    });
}

pub async fn proxy(millis: u64, target: SocketAddr) -> Result {
    let (listener, each_way) = (listen().await?, Duration::from_millis(millis) / 2);
    loop {
        let (client, server) = (listener.accept().await?.0, TcpStream::connect(&target).await?);
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
        let names = [target, listener.local_addr()?].map(as_advertised);
        delay(from_client, to_server, each_way, names.clone());
        delay(from_server, to_client, each_way, names);
    }
}
