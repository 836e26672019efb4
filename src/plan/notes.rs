//! What the operator should know about the topic before saying yes.

use std::time::Duration;

use super::{Log, Plan};
use crate::job::Job;
use crate::words;

/// Retention this close to the window is worth a warning even for a quick run.
const MARGIN: Duration = Duration::from_secs(3_600);

/// Also adds to the plan's caveats what will still hold at the verdict.
pub(super) fn gather(job: &Job, plan: &mut Plan, log: &Log) -> Vec<String> {
    let mut notes = Vec::new();
    if let overridden @ [_, ..] = &job.source.properties.overridden[..] {
        notes.push(format!("`client_config` sets {}, which kreplay overrides: it reads committed records from the job's brokers, under its own group.", words::list(overridden)));
    }
    let open = plan
        .stretches
        .iter()
        .zip(&log.stable_ends)
        .filter(|(stretch, stable)| stretch.len() > 0 && **stable < stretch.offsets.end);
    let open: Vec<_> = open.map(|(stretch, stable)| format!("{} (from offset {stable})", log.name(stretch))).collect();
    if !open.is_empty() {
        let wait = words::duration(job.source.stall_timeout);
        notes.push(format!(
            "A transaction is open in partition {}. Reading waits up to {wait} for it.",
            words::list(open)
        ));
    }
    let Some(settings) = log.settings else {
        plan.caveats
            .push("The topic's settings could not be read, so compaction and retention were not checked.".into());
        return notes;
    };
    if settings.compacted {
        plan.caveats
            .push("The topic is compacted: records that compaction removed are neither replayed nor expected.".into());
    }
    if let Some((from, kept)) = plan.times.from.zip(settings.retention_millis) {
        let left = Duration::from_millis((from.saturating_add(kept) - log.now.as_millisecond()).max(0).cast_unsigned());
        let needed =
            Duration::from_secs(job.limit.rate.map_or(0, |rate| plan.likely_records() / u64::from(rate.get())));
        if left < needed + MARGIN {
            let when = if left.is_zero() { "at any moment".into() } else { format!("in {}", words::duration(left)) };
            notes.push(format!(
                "Retention may delete the window's start {when}, and overtake the run. Raise retention.ms first."
            ));
        }
    }
    notes
}
