//! Beside a run, twice a second: renews its lease, shows how it is doing, and passes on the operator's orders.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::control::{Control, Live, Phase};
use crate::error::{Error, Result};
use crate::report::Timeline;
use crate::state::{Orders, State};
use crate::words;

const BEAT: Duration = Duration::from_millis(500);
/// The real rate is taken over so many beats.
const BEATS_REMEMBERED: usize = 7;

pub(super) struct Monitor {
    pub job: String,
    pub run: String,
    pub job_rate: Option<NonZeroU32>,
    pub state: State,
    /// For how long a renewal of the lease holds.
    pub safe_for: Option<Duration>,
    pub control: Control,
    pub timeline: Timeline,
}

/// Dropping it ends the monitor.
pub(super) struct Monitoring {
    task: JoinHandle<(Timeline, Option<Error>)>,
    end: tokio_util::sync::DropGuard,
}

impl Monitoring {
    /// The timeline, and the failure that cost the run its lease, if one did.
    pub async fn finish(self) -> Result<(Timeline, Option<Error>)> {
        drop(self.end);
        Ok(self.task.await?)
    }
}

impl Monitor {
    pub fn start(mut self, guards: impl Future<Output = ()> + Send + 'static) -> Monitoring {
        let end = CancellationToken::new();
        let ended = end.clone();
        self.control.steer(|steering| steering.leased_until = self.safe_for.map(|time| Instant::now() + time));
        let task = tokio::spawn(async move {
            let Self { job, run, job_rate, state, safe_for, control, timeline } = &mut self;
            let (mut watcher, mut failure) = (
                Watcher {
                    run,
                    job_rate: *job_rate,
                    control,
                    was_paused: false,
                    top_rate: *job_rate,
                    recent: VecDeque::new(),
                },
                None,
            );
            let renewing = async {
                let error = renew(job, run, state, *safe_for, control).await;
                control.stop_because(error.cause.clone());
                failure = Some(error);
            };
            ended.run_until_cancelled(async { tokio::join!(watcher.watch(timeline), renewing, guards) }).await;
            watcher.observe(timeline);
            (self.timeline, failure)
        });
        Monitoring { task, end: end.drop_guard() }
    }
}

/// Goes on until the lease is lost.
async fn renew(job: &str, run: &str, state: &mut State, safe_for: Option<Duration>, control: &Control) -> Error {
    let mut obeyed = 0;
    loop {
        tokio::time::sleep(BEAT / 2).await;
        let (began, live) = (Instant::now(), Live { run: run.to_owned(), ..control.live() });
        let Orders { count, paused, rate, stopped } = match state.heartbeat(job, &live, obeyed).await {
            Ok(orders) => orders,
            Err(error) => return error,
        };
        control.steer(|steering| steering.leased_until = safe_for.map(|time| began + time));
        if count > std::mem::replace(&mut obeyed, count) {
            control.steer(|steering| (steering.paused, steering.rate) = (paused, rate.or(steering.rate)));
            if stopped {
                control.stop_because("the operator asked for it".into());
            }
        }
        // After an order, this lets the next heartbeat show its effect.
        tokio::time::sleep(BEAT / 2).await;
    }
}

struct Watcher<'a> {
    run: &'a str,
    job_rate: Option<NonZeroU32>,
    control: &'a Control,
    was_paused: bool,
    top_rate: Option<NonZeroU32>,
    /// The time, the phase's step, and the units done and records applied by then.
    recent: VecDeque<(Instant, u32, u64, u64)>,
}

impl Watcher<'_> {
    async fn watch(&mut self, timeline: &mut Timeline) {
        loop {
            self.observe(timeline);
            tokio::time::sleep(BEAT).await;
        }
    }

    fn observe(&mut self, timeline: &mut Timeline) {
        let (now, progress, steering) = (Instant::now(), self.control.progress(), self.control.steering(Clone::clone));
        let (pause, limit) = (
            steering.pause().filter(|_| !self.control.is_stopped()),
            steering.rate(self.job_rate).map(NonZeroU32::get),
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
            run: self.run.to_owned(),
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
