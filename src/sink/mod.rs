//! Where records go. A sink only says what happened; order, pace, retries and checkpoints are the runner's.

mod command;
mod file;
mod http;
mod kafka;
mod sql;

use std::sync::Arc;

pub use async_trait::async_trait;

use crate::books::Books;
pub use crate::delivery::{Answer, Order, Outcome, Preferences, Sink, Sinks};
use crate::error::{Error, Result};
use crate::job::{Job, SinkKind};
use crate::kafka::Cluster;
use crate::record::Rows;

pub(crate) fn no_sink() -> Error {
    Error::job("the job has no [sink], so it can only be audited", "Use `kreplay reconcile`, or add a sink.")
}

/// The job's sink. `samples` are its values for some records of the window.
pub(crate) fn build(job: &Job, cluster: &Cluster, books: &Arc<Books>, samples: &Rows) -> Result<Arc<dyn Sink>> {
    Ok(match &job.sink.as_ref().ok_or_else(no_sink)?.kind {
        SinkKind::Sql(effect) => Arc::new(sql::SqlSink::new(job, effect, books, samples)?),
        SinkKind::File(spec) => Arc::new(file::FileSink::new(job, spec)),
        SinkKind::Http(spec) => Arc::new(http::HttpSink::new(spec)?),
        SinkKind::Kafka(spec) => Arc::new(kafka::KafkaSink::new(job, spec, cluster)?),
        SinkKind::Command(spec) => Arc::new(command::CommandSink::new(spec)),
        SinkKind::Custom(custom) => (custom.make)()?,
    })
}
