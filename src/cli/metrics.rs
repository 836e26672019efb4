//! `--metrics`: the run's state for Prometheus.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::{Control, Error, Live, Phase, Result};

/// Serves until the process ends.
pub async fn serve(address: SocketAddr, job: &str, control: &Control) -> Result<()> {
    let taken =
        |error| Error::refused(format!("cannot listen on {address}: {error}"), "Give --metrics another address.");
    let listener = tokio::net::TcpListener::bind(address).await.map_err(taken)?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr().map_err(taken)?);
    let (job, control) = (job.to_owned(), control.clone());
    let page = async move || {
        (
            [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            render(&job, &control.live()),
        )
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/metrics", get(page))).into_future());
    Ok(())
}

fn render(job: &str, live: &Live) -> String {
    // Prometheus has its own use for `job`.
    let mut registry =
        Registry::with_prefix_and_labels("kreplay", [("name".into(), job.to_owned().into())].into_iter());
    registry.register("records_applied", "Records applied by this process", ConstCounter::new(live.applied));
    registry.register(
        "records_failed",
        "Records that failed, or that the sink left in doubt",
        ConstCounter::new(live.failed),
    );
    let is_replaying = live.phase == Phase::Replaying;
    let gauges = [
        ("records_left", "Records yet to deliver", is_replaying.then(|| (live.total - live.done) as f64)),
        ("rate", "Records settled a second", Some(if is_replaying { live.rate as f64 } else { 0.0 })),
        ("rate_limit", "The rate allowed now", Some(live.limit.map_or(f64::INFINITY, f64::from))),
        ("paused", "1 while nothing is being sent", Some(f64::from(u8::from(live.paused)))),
    ];
    for (name, help, value) in gauges {
        value.into_iter().for_each(|value| registry.register(name, help, ConstGauge::new(value)));
    }
    let guards = prometheus_client::metrics::family::Family::<
        [(&str, String); 1],
        prometheus_client::metrics::gauge::Gauge<f64, std::sync::atomic::AtomicU64>,
    >::default();
    for reading in &live.guards {
        guards.get_or_create(&[("guard", reading.guard.clone())]).set(reading.value.unwrap_or(f64::NAN));
    }
    registry.register("guard_reading", "What each guard last read", guards);
    let mut page = String::new();
    _ = encode(&mut page, &registry);
    page
}
