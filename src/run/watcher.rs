//! Turns a run's counters into what `status` shows, and into the report's timeline.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use crate::control::{Control, Live, Phase};
use crate::report::Timeline;
use crate::words;

/// The time between two observations.
pub(super) const BEAT: Duration = Duration::from_millis(500);
/// The real rate is taken over so many beats.
const BEATS_REMEMBERED: usize = 7;

pub(super) struct Watcher {
    pub run: String,
    pub timeline: Timeline,
    job_rate: Option<NonZeroU32>,
    control: Control,
    was_paused: bool,
    top_rate: Option<NonZeroU32>,
    /// The time, the phase's step, and the units done and records applied by then.
    recent: VecDeque<(Instant, u32, u64, u64)>,
}

impl Watcher {
    pub fn new(job_rate: Option<NonZeroU32>, control: &Control) -> Self {
        let (run, timeline, recent) = Default::default();
        Self { run, timeline, job_rate, control: control.clone(), was_paused: false, top_rate: job_rate, recent }
    }

    pub fn observe(&mut self) {
        let timeline = &mut self.timeline;
        let (now, progress, steering) = (Instant::now(), self.control.progress(), self.control.steering(Clone::clone));
        let (pause, limit) = (
            steering.pause().filter(|_| !self.control.is_stopped()),
            steering.total_rate(self.job_rate).map(NonZeroU32::get),
        );
        let mut gauges = self.control.gauges();
        if let Some(&(then, .., applied)) = self.recent.back() {
            timeline.add(now - then, gauges.applied - applied, pause.is_some(), progress.phase == Phase::Replaying);
        }
        self.recent.push_back((now, progress.step, progress.done, gauges.applied));
        while self.recent.len() > BEATS_REMEMBERED
            || self.recent.front().is_some_and(|oldest| oldest.1 != progress.step)
        {
            self.recent.pop_front();
        }
        let rate = self
            .recent
            .front()
            .map_or(0.0, |(then, _, done, _)| (progress.done - done) as f64 / (now - *then).max(BEAT).as_secs_f64());
        let trouble =
            gauges.trouble.as_ref().filter(|(_, until)| now < *until + BEAT).map(|(reason, _)| reason.as_str());
        let is_stuck = rate == 0.0 && self.recent.len() == BEATS_REMEMBERED;
        let silence = is_stuck.then_some(match progress.phase {
            Phase::Reading => "waiting for the brokers, or for an open transaction to end",
            Phase::Replaying => "waiting for the sink's answers, or for the brokers",
            Phase::Comparing | Phase::Idle => "waiting for the database",
        });
        let mut slowest: Vec<_> = gauges.backlog.iter().filter(|backlog| backlog.left > 0).collect();
        slowest.sort_by_key(|backlog| std::cmp::Reverse(backlog.left));
        let live = Live {
            run: self.run.clone(),
            phase: progress.phase,
            done: progress.done,
            total: progress.total.max(progress.done),
            rate: if pause.is_some() { 0 } else { rate.round() as u64 },
            seconds_left: (rate > 0.0 && pause.is_none())
                .then(|| (progress.total.saturating_sub(progress.done) as f64 / rate) as u64),
            paused: pause.is_some(),
            waiting: pause
                .or(trouble)
                .or(steering.guard_rate.as_ref().map(|(_, reason)| reason.as_str()))
                .or(silence)
                .map(|why| words::clipped(why, 400)),
            applied: gauges.applied,
            failed: gauges.failed,
            slowest: slowest.into_iter().take(3).cloned().collect(),
            guards: gauges.guards.clone(),
            limit,
            workers: None,
        };
        // The wait for the guards' first readings is no event.
        let pause = pause.filter(|_| steering.guard_pause.is_none() || !gauges.guards.is_empty());
        if std::mem::replace(&mut self.was_paused, pause.is_some()) != pause.is_some() && !self.control.is_stopped() {
            timeline.note(pause.unwrap_or("going on"));
        }
        let top_rate = steering.top_rate(self.job_rate);
        if std::mem::replace(&mut self.top_rate, top_rate) != top_rate {
            timeline.note(&format!(
                "the operator set the rate to {}",
                top_rate.map_or("unlimited".into(), |rate| rate.to_string())
            ));
        }
        gauges.live = live;
    }
}
