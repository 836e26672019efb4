//! `status`, and the commands that steer.

use std::io::IsTerminal;
use std::time::Duration;

use super::output::Output;
use crate::words::{self, printable, thousands};
use crate::{Control, JobStatus, Live, Options, Result, Steer};

/// With `watch`, again every second until the run ends.
pub async fn show(job: &str, watch: bool, options: &Options, output: Output, control: &Control) -> Result<u8> {
    let clear = if watch && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
    loop {
        let status = control.until_stopped(crate::status(job, options)).await?;
        let is_last = !watch || !status.running;
        // Standard output gets only one JSON document.
        if is_last || !output.json {
            output.result(&status, format!("{clear}{}", text(&status)))?;
        }
        if is_last || tokio::time::timeout(Duration::from_secs(1), control.stopped()).await.is_ok() {
            return Ok(0);
        }
    }
}

pub async fn steer(job: &str, steer: Steer, options: &Options, output: Output, control: &Control) -> Result<u8> {
    let status = control.until_stopped(crate::steer(job, steer, options)).await?;
    let done = match steer {
        Steer::Pause => "is paused; `kreplay unpause` lets it go on".into(),
        Steer::Unpause => "is no longer paused by the operator".into(),
        Steer::Rate(rate) => format!(
            "now has a rate of {}",
            rate.map_or("unlimited".into(), |rate| format!("{} a second", thousands(rate.get().into())))
        ),
        Steer::Stop => "is stopping, and checks what it attempted. The same `kreplay run` carries on".to_owned(),
    };
    output.result(&status, format!("{} {done}.\n", printable(job)))
}

fn text(status: &JobStatus) -> String {
    let JobStatus { job, state, .. } = status;
    let (headline, lines) = match (&status.live, &status.last_run) {
        (Some(live), _) => {
            let lines = [("Run", live.run.clone()), ("Process", status.holder.clone().unwrap_or_default())]
                .into_iter()
                .chain(details(live));
            (format!("{job}: {}", if live.paused { "paused" } else { live.phase.name() }), lines.collect())
        }
        (None, Some(last)) => {
            let verdict = last.verdict.map(|verdict| format!(", {}", verdict.name())).unwrap_or_default();
            (
                format!("{job} is not running"),
                vec![(
                    "Last run",
                    format!("{}, begun at {:.0}: {}{verdict}", last.run, last.started_at, last.status.name()),
                )],
            )
        }
        (None, None) => (format!("{job} is not running, and has no run in {state}"), Vec::new()),
    };
    let lines = lines
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| format!("  {label:<9} {}\n", printable(&text)));
    format!("{}\n{}", printable(&headline), lines.collect::<String>())
}

fn details(live: &Live) -> [(&'static str, String); 8] {
    let percent = (live.done * 100).checked_div(live.total).unwrap_or(0);
    let limit =
        live.limit.map_or("no limit".into(), |limit| format!("deliveries limited to {}", thousands(limit.into())));
    let guard = |reading: &crate::GuardReading| {
        format!(
            "{} {} (max {})",
            reading.guard,
            reading.value.map_or("unreadable".into(), |value| value.to_string()),
            reading.max
        )
    };
    [
        (
            "Progress",
            format!("{} of {} ({percent}%), {}", thousands(live.done), thousands(live.total), live.phase.name()),
        ),
        ("Rate", format!("{} a second, {limit}", thousands(live.rate))),
        ("Workers", live.workers.map(|workers| workers.to_string()).unwrap_or_default()),
        ("Left", live.seconds_left.map(|seconds| words::duration(Duration::from_secs(seconds))).unwrap_or_default()),
        ("Records", format!("{} applied, {} failed", thousands(live.applied), thousands(live.failed))),
        (
            "Slowest",
            words::list(
                live.slowest
                    .iter()
                    .map(|each| format!("{}:{} ({} left)", each.topic, each.partition, thousands(each.left))),
            ),
        ),
        ("Guards", words::list(live.guards.iter().map(guard))),
        ("Waiting", live.waiting.clone().unwrap_or_default()),
    ]
}
