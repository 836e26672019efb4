//! `run` and `retry`: show the plan, ask, replay.

use std::io::{self, IsTerminal, Write};

use super::output::Output;
use super::progress::Watcher;
use crate::{Error, Job, Result, Run};

pub async fn run(
    job: &Job,
    prepare: impl Future<Output = Result<Run>>,
    yes: bool,
    metrics: Option<std::net::SocketAddr>,
    output: Output,
    watcher: &Watcher,
) -> Result<u8> {
    share_stdout(job, output)?;
    let control = watcher.control();
    let run = prepare.await?;
    if let Some(address) = metrics {
        super::metrics::serve(address, job.name(), control).await?;
    }
    output.aside(&run.plan());
    if !yes {
        control.until_stopped(confirm("Replay this window?")).await?;
    }
    let report = watcher.watch(run.execute(control)).await?;
    if job.uses_stdout() {
        output.aside(&report);
        return Ok(report.exit_code);
    }
    output.report(&report)
}

pub fn share_stdout(job: &Job, output: Output) -> Result<()> {
    if job.uses_stdout() && output.json {
        return Err(Error::job(
            "--json and a sink with path = \"-\" both need standard output",
            "Use --report-dir for the JSON report.",
        ));
    }
    Ok(())
}

pub async fn confirm(question: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::refused("there is no terminal on which to ask before replaying", "Pass --yes."));
    }
    _ = write!(io::stderr(), "{question} [y/N] ");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
    match answer.and_then(Result::ok).unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::refused("the replay was not confirmed, and nothing was written", "Answer y, or pass --yes.")),
    }
}
