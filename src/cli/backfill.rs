//! `backfill`. Each period is printed as it ends, since there may be more than fit in memory.

use std::io;

use super::args::DeliverArgs;
use super::output;
use super::output::Output;
use super::progress::Watcher;
use super::run::{confirm, share_stdout};
use crate::words::{count, printable};
use crate::{Backfill, Job, Options, Report, Result};

pub async fn run(job: &Job, options: &Options, how: &DeliverArgs, output: Output, watcher: &Watcher) -> Result<u8> {
    share_stdout(job, output)?;
    let control = watcher.control();
    let backfill = Backfill::prepare(job, options, control).await?;
    match backfill.due() {
        [] => tracing::info!("no period is due"),
        due @ [first, ..] => {
            tracing::info!(
                "{} due, from {} to {}",
                count(due.len() as u64, "period"),
                first.start,
                due[due.len() - 1].end
            );
            if !how.yes {
                control.until_stopped(confirm("Run them?")).await?;
            }
        }
    }
    if let Some(address) = how.metrics {
        super::metrics::serve(address, job.name(), control).await?;
    }
    let (mut periods, mut printed) = (0, Ok(()));
    let mut print = |text: String| {
        let written =
            if job.uses_stdout() { output::print(io::stderr(), &text) } else { output::print(io::stdout(), &text) };
        if written.is_err() {
            printed = written;
        }
    };
    const OPENING: &str = "{\"schema\": 1, \"periods\": [";
    let take = |report: &Report| {
        report.error.iter().for_each(|error| output.complain(error));
        periods += 1;
        print(match output.json {
            true => format!(
                "{}\n{}",
                if periods == 1 { OPENING } else { "," },
                serde_json::to_string(report).unwrap_or_default()
            ),
            false => text(report),
        });
    };
    let exit_code = watcher.watch(backfill.execute(control, take)).await?;
    if output.json {
        print(format!("{}\n]}}\n", if periods == 0 { OPENING } else { "" }));
    }
    Ok(if printed.inspect_err(|error| output.complain(error)).is_err() { exit_code.max(1) } else { exit_code })
}

/// A line for a success, and the whole report for anything else.
fn text(report: &Report) -> String {
    match report.verdict.filter(|_| report.exit_code == 0) {
        Some(verdict) => {
            let counts = report.count_lines().next().map(|(_, counts)| counts).unwrap_or_default();
            printable(&format!(
                "{}  {:<9}  {counts}",
                report.local_window.as_deref().unwrap_or_default(),
                verdict.name()
            )) + "\n"
        }
        None => format!("\n{report}\n"),
    }
}
