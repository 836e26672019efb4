//! Watches the systems that a replay could strain, and slows it down for them.

mod decide;
mod measure;

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use self::decide::{Brake, Decision};
use self::measure::Meter;
use crate::control::Portion;
use crate::control::{Control, GuardReading};
use crate::error::Result;
use crate::job::{Guard, Job};
use crate::kafka::Cluster;
use crate::words;

const EVERY: Duration = Duration::from_secs(1);
/// A strained system is slow to answer too, so silence soon counts as a reading that failed.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Guards {
    meters: Vec<(Guard, Meter)>,
    rate: Option<std::num::NonZeroU32>,
    max_pause: Duration,
}

impl Guards {
    pub fn new(job: &Job, cluster: &Cluster) -> Result<Self> {
        let meters = job.limit.guards.iter().map(|guard| Ok((guard.clone(), Meter::new(&guard.gauge, cluster)?)));
        Ok(Self { meters: meters.collect::<Result<_>>()?, rate: job.limit.rate, max_pause: job.limit.max_pause })
    }

    async fn read(&mut self) -> Vec<(&Guard, Result<f64, String>)> {
        let silence = |_| Err(format!("no answer in {}", words::duration(TIMEOUT)));
        join_all(self.meters.iter_mut().map(async |(guard, meter)| {
            (&*guard, tokio::time::timeout(TIMEOUT, meter.read()).await.unwrap_or_else(silence))
        }))
        .await
    }

    /// One reading of each, for the plan.
    pub async fn notices(&mut self) -> Vec<String> {
        let notice = |(guard, reading): (&Guard, Result<f64, String>)| match reading {
            Ok(value) => format!("Guard {} reads {value} now; its max is {}.", guard.name, guard.max),
            Err(reason) => format!("Guard {} cannot be read, which pauses the run: {reason}.", guard.name),
        };
        self.read().await.into_iter().map(notice).collect()
    }

    /// Holds the run until the first readings are in, and from then on steers it. It ends when it is dropped.
    pub fn watch(mut self, control: Control) -> impl Future<Output = ()> {
        control.steer(|steering| {
            steering.guard_pause = (!self.meters.is_empty()).then(|| "waiting for the guards' first readings".into())
        });
        async move {
            let (mut brake, mut paused_at, mut ticks, job_rate) =
                (Brake::default(), None, tokio::time::interval(EVERY), self.rate);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            let mut last = (Instant::now(), control.gauges().applied);
            while !self.meters.is_empty() && !control.is_stopped() {
                ticks.tick().await;
                let readings = self.read().await;
                let shown = |(guard, reading): &(&Guard, Result<f64, String>)| GuardReading {
                    guard: guard.name.clone(),
                    value: reading.as_ref().ok().copied(),
                    max: guard.max,
                };
                control.gauges().guards = readings.iter().map(shown).collect();
                let (then, applied_then) = std::mem::replace(&mut last, (Instant::now(), control.gauges().applied));
                let own_rate = (last.1 - applied_then) as f64 / then.elapsed().max(EVERY).as_secs_f64();
                let real_rate =
                    own_rate * control.steering(|steering| steering.portion.map_or(1.0, Portion::whole_over_own));
                let (rate, pause) = match brake.decide(
                    &readings,
                    control.steering(|steering| steering.top_rate(job_rate)),
                    real_rate,
                ) {
                    Decision::Go(rate) => (rate, None),
                    Decision::Pause(reason) => (None, Some(reason)),
                    Decision::Abort(reason) => return control.stop_because(reason),
                };
                // The operator's own pause is not the guards' doing.
                paused_at = pause
                    .as_ref()
                    .filter(|_| !control.steering(|steering| steering.paused))
                    .map(|_| paused_at.unwrap_or_else(Instant::now));
                if let Some(reason) =
                    pause.as_ref().filter(|_| paused_at.is_some_and(|at| at.elapsed() > self.max_pause))
                {
                    return control.stop_because(format!("it was paused for longer than `max_pause`: {reason}"));
                }
                control.steer(|steering| (steering.guard_rate, steering.guard_pause) = (rate, pause));
            }
        }
    }
}
