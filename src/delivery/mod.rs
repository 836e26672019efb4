//! What a sink and the runner agree on. A sink only says what happened; order, pace, retries and checkpoints are the
//! runner's.

mod registry;

use std::time::Duration;

use async_trait::async_trait;

pub(crate) use self::registry::Custom;
pub use self::registry::Sinks;
use crate::error::Result;
use crate::record::Batch;

/// A destination.
///
/// Up to [`Preferences::concurrency`] deliveries run at once. A stop waits for them; only [`Preferences::deadline`]
/// drops one half way. After a kill, what was delivered since the last checkpoint comes again. No method may
/// block its thread; `tokio::task::spawn_blocking` is the place for work that does.
#[async_trait]
pub trait Sink: Send + Sync {
    /// How this sink wants its records.
    fn preferences(&self) -> Preferences {
        Preferences::default()
    }

    /// Refuses a job that cannot work. It runs for `plan` too, so it must change nothing.
    async fn check(&self, _resuming: bool) -> Result<()> {
        Ok(())
    }

    /// Called once, before the first delivery. A resumed run passes the last [`Self::mark`] that it stored.
    async fn open(&self, _mark: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// Makes one attempt. An error ends the run, and leaves the batch to a resume: it is for faults that every
    /// record would meet, such as a wrong password.
    async fn deliver(&self, batch: &Batch) -> Result<Answer>;

    /// Where the destination stands after the deliveries answered so far. It is stored with the checkpoint.
    fn mark(&self) -> Option<String> {
        None
    }

    /// Makes durable what was answered so far. No checkpoint is written before this returns.
    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Called once, after the last delivery, however the run ends.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// How a sink wants its records. A job can lower `batch`, and set `concurrency` and `order`.
#[derive(Debug, Clone, Copy)]
pub struct Preferences {
    /// The most records in a batch.
    pub batch: usize,
    /// The most bytes of records in a batch, unless one record alone has more.
    pub batch_bytes: usize,
    /// The most batches in flight.
    pub concurrency: usize,
    /// Which records must arrive in offset order.
    pub order: Order,
    /// No two batches in flight share a partition, so a sink that writes each batch in order keeps the log's order.
    /// Unlike [`Order::Partition`], this lets records pass one that was set aside.
    pub partitions_apart: bool,
    /// A batch takes effect in order, and whole or not at all; so it may hold records that depend on each other.
    pub atomic: bool,
    /// A record that arrives twice takes effect once, so an [`Outcome::Unknown`] may be repeated.
    pub idempotent: bool,
    /// Batches load faster when sorted by key. This needs [`Order::None`].
    pub sorted: bool,
    /// A delivery that takes longer is dropped, and counts as [`Outcome::Unknown`]. `None` is for a sink that keeps
    /// deadlines of its own.
    pub deadline: Option<Duration>,
}

impl Default for Preferences {
    fn default() -> Self {
        Self {
            batch: 1,
            // As SQL, well below the smallest `max_allowed_packet` in use.
            batch_bytes: 3 << 20,
            concurrency: 1,
            order: Order::Key,
            partitions_apart: false,
            atomic: false,
            idempotent: false,
            sorted: false,
            deadline: Some(Duration::from_secs(30)),
        }
    }
}

/// Which records must reach a sink in offset order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Those with one Kafka key. Null keys go in any order.
    Key,
    /// Those of one partition.
    Partition,
    /// None.
    None,
}

/// What became of a batch.
#[derive(Debug, Clone)]
pub enum Answer {
    /// The same for every record.
    All(Outcome),
    /// One for each record, in the batch's order.
    Each(Vec<Outcome>),
    /// Nothing took effect, through the fault of some record. The runner halves the batch until it has found which.
    Split(String),
    /// Nothing took effect, through no record's fault. If this outlasts `errors.retries`, the run ends.
    Unavailable {
        /// Why.
        reason: String,
        /// How long the destination asks everyone to stay away.
        wait: Option<Duration>,
    },
}

/// What became of a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It took effect.
    Applied,
    /// It had taken effect before.
    AlreadyApplied,
    /// The business said no. That settles it, and no row is expected.
    Declined(String),
    /// It will never work as it is, and is set aside.
    Rejected(String),
    /// It took no effect, and may later. After `errors.retries` it is set aside.
    Retry(String),
    /// It may have taken effect. It is repeated if the sink is idempotent, and is otherwise in doubt.
    Unknown(String),
    /// Someone else may be working on it. It is in doubt, and is not repeated.
    Contested(String),
    /// It took no effect because of another record in the batch, and can go again at once.
    Again,
}
