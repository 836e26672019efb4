//! The commands, as library calls. None of them prints.

mod audit;
mod backfill;
mod check;
mod choice;
mod connected;
mod execute;
mod explain;
mod history;
mod migrate;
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
pub use self::history::{runs, stored_report};
pub use self::migrate::{migrate, migration};
pub use self::peek::{Peeked, peek};
pub use self::prepare::Run;
pub use self::steer::{JobStatus, status, steer};
use crate::error::Result;
use crate::sql::DatabaseUrl;
use crate::state::State;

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
    /// Shares the run with other processes, however many come.
    pub workers: bool,
    /// Keeps the replay group after a success.
    pub keep_group: bool,
    /// Goes into the report.
    pub note: Option<String>,
    /// Where `report.json`, `report.html`, `findings.csv` and `applied.csv` go.
    pub report_dir: Option<PathBuf>,
}

impl Options {
    /// The state database, and whether it exists. This does not create it.
    async fn open_state(&self) -> Result<(State, bool)> {
        let mut state = State::at(self.state.as_ref())?;
        let exists = state.open_existing().await?;
        Ok((state, exists))
    }
}
