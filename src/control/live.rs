//! How running work is doing, as `status` and the metrics show it.

use std::sync::{MutexGuard, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Control, Phase};

/// A run's state at one moment.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Live {
    /// The run's id.
    pub run: String,
    /// What it is doing.
    pub phase: Phase,
    /// Units of that phase done.
    pub done: u64,
    /// Units in all.
    pub total: u64,
    /// Units a second, over the last few.
    pub rate: u64,
    /// The rate that is allowed now, if it is limited.
    pub limit: Option<u32>,
    /// For this phase, at this rate.
    pub seconds_left: Option<u64>,
    /// Whether nothing is being sent.
    pub paused: bool,
    /// Why it waits, or goes slower than it might.
    pub waiting: Option<String>,
    /// Records applied by this invocation.
    pub applied: u64,
    /// Records that failed in it, or were left in doubt by the sink.
    pub failed: u64,
    /// The partitions with the most left to deliver.
    pub slowest: Vec<Backlog>,
    /// The guards' last readings.
    pub guards: Vec<GuardReading>,
    /// How many processes share the run, if it was started with `--workers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<usize>,
}

impl Live {
    /// Several workers as one. While any delivers, only the deliveries count as progress.
    pub(crate) fn of_all(run: String, all: Vec<Self>) -> Self {
        let phase = all.iter().map(|live| live.phase).max().unwrap_or_default();
        let busy = || all.iter().filter(|live| live.phase == phase);
        let [applied, failed] =
            [|live: &Self| live.applied, |live: &Self| live.failed].map(|count| all.iter().map(count).sum());
        let done = if phase == Phase::Replaying { applied + failed } else { busy().map(|live| live.done).sum() };
        let (left, rate) =
            (busy().map(|live| live.total.saturating_sub(live.done)).sum::<u64>(), busy().map(|live| live.rate).sum());
        let mut slowest: Vec<_> = busy().flat_map(|live| live.slowest.clone()).collect();
        slowest.sort_by_key(|backlog| std::cmp::Reverse(backlog.left));
        slowest.truncate(3);
        Self {
            run,
            phase,
            done,
            total: done + left,
            rate,
            limit: busy().map(|live| live.limit).max().flatten(),
            seconds_left: left.checked_div(rate),
            paused: busy().all(|live| live.paused),
            waiting: busy().find_map(|live| live.waiting.clone()),
            applied,
            failed,
            slowest,
            guards: busy().next().map(|live| live.guards.clone()).unwrap_or_default(),
            workers: Some(all.len()),
        }
    }
}

/// What one partition has left.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// Records.
    pub left: u64,
}

/// What a guard last saw.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GuardReading {
    /// Its type, and its number if the job has several.
    pub guard: String,
    /// `None` if it could not be read.
    pub value: Option<f64>,
    /// Above this the rate backs off.
    pub max: f64,
}

/// What the parts of a run tell whoever watches.
#[derive(Debug, Default)]
pub(crate) struct Gauges {
    pub applied: u64,
    pub failed: u64,
    /// By slot.
    pub backlog: Vec<Backlog>,
    pub guards: Vec<GuardReading>,
    /// A wait that the destination caused, and when it ends.
    pub trouble: Option<(String, Instant)>,
    /// Why the run was stopped, unless by a signal.
    pub stop_reason: Option<String>,
    pub live: Live,
}

impl Control {
    /// The state of the run, as of at most half a second ago.
    pub fn live(&self) -> Live {
        self.gauges().live.clone()
    }

    pub(crate) fn gauges(&self) -> MutexGuard<'_, Gauges> {
        self.gauges.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes why the work waits.
    pub(crate) fn wait_because(&self, reason: String, wait: std::time::Duration) {
        let (trouble, until) = (&mut self.gauges().trouble, Instant::now() + wait);
        if trouble.as_ref().is_none_or(|(_, known)| *known < until) {
            *trouble = Some((reason, until));
        }
    }

    /// Unlike a signal, this never counts as a second request.
    pub(crate) fn halt(&self) {
        self.stop.cancel();
    }

    /// The same, with a reason for the log and the report.
    pub(crate) fn stop_because(&self, reason: String) {
        if !self.is_stopped() {
            tracing::warn!("stopping: {reason}");
            self.gauges().stop_reason = Some(reason);
            self.halt();
        }
    }
}
