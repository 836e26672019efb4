//! Past runs and their reports, from the state database alone.

use super::Options;
use crate::error::{Error, Result};
use crate::report::Report;
use crate::state::RunSummary;

/// Past and present runs, newest first; of one job, if it is named.
pub async fn runs(job: Option<&str>, options: &Options) -> Result<Vec<RunSummary>> {
    let (mut state, exists) = options.open_state().await?;
    if exists { state.runs(job, None).await } else { Ok(Vec::new()) }
}

/// The stored report of a run; by default, of the latest that has one.
pub async fn stored_report(job: &str, run: Option<&str>, options: &Options) -> Result<Report> {
    let (mut state, exists) = options.open_state().await?;
    let report = if exists { state.report(job, run).await? } else { None };
    let which = run.map_or("no run".into(), |run| format!("no run {run}"));
    let remedy = "`kreplay runs` lists the runs; check --state. A run has a report once it has ended or stopped.";
    report.ok_or_else(|| Error::refused(format!("job {job} has {which} with a report in {}", state.url()), remedy))
}
