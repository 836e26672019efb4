//! Watching and steering a job, through the state database alone.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::Options;
use crate::control::Live;
use crate::error::{Error, ErrorKind, Result};

use crate::state::{LeaseRow, RunSummary, State, Steer};
use crate::words;

const PATIENCE: Duration = Duration::from_secs(5);

/// A job, as its state database has it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's name.
    pub job: String,
    /// Whether a process holds its lease.
    pub running: bool,
    /// That process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    /// How it is doing.
    #[serde(flatten)]
    pub live: Option<Live>,
    /// The latest run, if none is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<RunSummary>,
    /// The state database.
    pub state: String,
}

async fn lease(state: &mut State, job: &str) -> Result<Option<LeaseRow>> {
    let mut leases = state.leases(job).await?;
    if leases.len() > 1 {
        let cause = format!(
            "job {job} is running on more than one cluster: {}",
            words::list(leases.iter().map(|row| &row.holder))
        );
        return Err(Error::refused(
            cause,
            "Signal the process itself. Give the jobs different names, so that they can be told apart.",
        ));
    }
    if let Some(row) = leases.last_mut().filter(|row| row.stage.is_some()) {
        state.sum_up(job, row).await?;
    }
    Ok(leases.pop())
}

/// How the job is doing, or how it last ended.
pub async fn status(job: &str, options: &Options) -> Result<JobStatus> {
    let (mut state, exists) = options.open_state().await?;
    let row = if exists { lease(&mut state, job).await? } else { None };
    let last_run = if exists && row.is_none() { state.runs(Some(job), Some(1)).await?.pop() } else { None };
    let (holder, live) = row.map(|row| (row.holder, row.live)).unzip();
    Ok(JobStatus {
        job: job.to_owned(),
        running: live.is_some(),
        holder,
        live,
        last_run,
        state: state.url().to_string(),
    })
}

/// Asks something of the running job, and waits until it has heard.
pub async fn steer(job: &str, steer: Steer, options: &Options) -> Result<JobStatus> {
    let (mut state, exists) = options.open_state().await?;
    let Some(row) = (if exists { lease(&mut state, job).await? } else { None }) else {
        let remedy =
            "Check the job's name, and that --state is the one that the run uses. `kreplay runs` lists the runs there.";
        return Err(Error::refused(format!("job {job} is not running, according to {}", state.url()), remedy));
    };
    state.order(job, &row, steer).await?;
    let asked_at = Instant::now();
    while lease(&mut state, job).await?.is_some_and(|now| now.token == row.token && now.obeyed < now.orders.count) {
        if asked_at.elapsed() > PATIENCE {
            let remedy = "It may be frozen or cut off. The order stands, and holds once it wakes.";
            return Err(Error::new(ErrorKind::State, format!("job {job} has not answered ({})", row.holder), remedy));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    status(job, options).await
}
