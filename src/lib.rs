//! Replays a bounded piece of a Kafka topic into a business system, gently, once, and proves the result.
//!
//! ```no_run
//! use kreplay::{Control, Job, Options, Overrides, Run};
//!
//! # async fn replay() -> kreplay::Result<()> {
//! let job = Job::load("replay-jobs/pay-notify.toml".as_ref(), &Overrides::default())?;
//! let control = Control::default();
//! let run = Run::prepare(&job, &Options::default(), &control).await?;
//! println!("{}", run.plan());
//! println!("{}", run.execute(&control).await?);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod books;
pub mod cli;
mod control;
mod delivery;
mod error;
#[cfg(test)]
mod fuzz;
mod guard;
mod init;
mod job;
mod kafka;
mod limit;
pub mod offsets;
mod payload;
mod plan;
mod reconcile;
mod record;
mod replay;
pub mod report;
mod run;
pub mod sink;
mod sql;
mod state;
mod web;
mod words;

pub use control::{Backlog, Control, GuardReading, Live, Phase, Progress};
pub use error::{Error, ErrorKind, Place, Result};
pub use init::{Draft, Hints, draft};
pub use job::{Job, Overrides, schema};
pub use record::{Batch, Item, Record};
pub use report::{Report, Verdict};
pub use run::{
    Attempt, Backfill, JobStatus, Options, Peeked, Run, Story, Told, explain, migrate, migration, peek, plan,
    reconcile, runs, status, steer, stored_report,
};
pub use sql::DatabaseUrl;
pub use state::{RunSummary, Status, Steer};

/// Property tests draw the same cases every time, unless `PROPTEST_RNG_SEED` says otherwise.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let given = Config::default();
    let rng_seed = if given.rng_seed == RngSeed::Random { RngSeed::Fixed(20_230_512) } else { given.rng_seed };
    Config { rng_seed, failure_persistence: None, ..given }
}
