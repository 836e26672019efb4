//! The commands, as library calls. None of them prints.

mod audit;
mod backfill;
mod check;
mod choice;
mod connected;
mod execute;
mod explain;

mod notify;
mod passes;
mod peek;
mod prepare;
mod resume;
mod steer;
mod summary;
mod survey;
mod tenure;
mod watcher;
mod workers;

use std::path::PathBuf;

pub use self::audit::{plan, reconcile};
pub use self::backfill::Backfill;
pub use self::explain::{Attempt, Story, Told, explain};
pub use self::peek::{Peeked, peek};
pub use self::prepare::Run;
pub use self::steer::{JobStatus, runs, status, steer, stored_report};
use crate::error::{Error, Result};
use crate::job::{Job, OWN_TABLE};
use crate::sql::{Access, DatabaseUrl, Session};

/// What the command line can say beyond the job.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The state database; by default SQLite in the user's state directory.
    pub state: Option<DatabaseUrl>,
    /// Abandons an unfinished run instead of resuming it.
    pub fresh: bool,
    /// Resumes even if the window was relative, and is by now a different one.
    pub resume: bool,
    /// Stops after so many applied records, and reconciles those.
    pub canary: Option<u64>,
    /// Shares the run with other processes. The number is what is meant to be started; more may join, and fewer will do.
    pub workers: Option<std::num::NonZeroU32>,
    /// Keeps the replay group after a success.
    pub keep_group: bool,
    /// Goes into the report.
    pub note: Option<String>,
    /// Where `report.json`, `report.html`, `findings.csv` and `applied.csv` go.
    pub report_dir: Option<PathBuf>,
}

fn claims_url(job: &Job) -> Result<&DatabaseUrl> {
    let url = job.idempotency.as_ref().and_then(|spec| spec.url.as_ref());
    url.ok_or_else(|| {
        Error::job(format!("the job names no database for {OWN_TABLE}"), "Add `url` under [idempotency].")
    })
}

/// The statement that creates `kreplay_idempotency` in the job's database.
pub fn migration(job: &Job) -> Result<&'static str> {
    Ok(claims_url(job)?.engine.dialect().own_table_ddl())
}

/// Creates `kreplay_idempotency` in the job's database unless it is there, and says where that is.
pub async fn migrate(job: &Job) -> Result<&DatabaseUrl> {
    let url = claims_url(job)?;
    let created = Session::new(url, Access::Business).query(migration(job)?.to_owned(), &mut |_| ()).await;
    created.map(|()| url).map_err(|error| error.while_doing(&format!("create {OWN_TABLE}"), url))
}
