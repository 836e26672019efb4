//! What the operator and the guards ask of running work.

use std::num::NonZeroU32;
use std::time::Instant;

use super::Control;

#[derive(Debug, Clone, Default)]
pub(crate) struct Steering {
    /// In place of the job's rate; the inner `None` is unlimited.
    pub rate: Option<Option<NonZeroU32>>,
    pub paused: bool,
    /// The rate that the guards allow, and why.
    pub guard_rate: Option<(NonZeroU32, String)>,
    /// Why the guards allow nothing.
    pub guard_pause: Option<String>,
    /// After this, another process may have taken over the lease.
    pub leased_until: Option<Instant>,
    /// Set while this process is one of several workers.
    pub portion: Option<Portion>,
}

/// A worker's part of the job's limits: as much as it has of the partitions that are left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Portion {
    /// The partitions of the workers before it, in an order that all agree on.
    pub before: u64,
    pub own: u64,
    pub all: u64,
    pub job_rate: Option<NonZeroU32>,
}

impl Portion {
    /// From this worker's rate to the job's.
    pub fn whole_over_own(self) -> f64 {
        self.all as f64 / self.own.max(1) as f64
    }

    /// The workers' parts add up to exactly `total`.
    pub fn of(self, total: u64) -> u64 {
        let up_to = |partitions: u64| (u128::from(total) * u128::from(partitions) / u128::from(self.all.max(1))) as u64;
        up_to(self.before + self.own) - up_to(self.before)
    }
}

impl Steering {
    /// The most that the operator allows.
    pub fn top_rate(&self, of_job: Option<NonZeroU32>) -> Option<NonZeroU32> {
        self.rate.unwrap_or(of_job)
    }

    /// For all workers together.
    pub fn total_rate(&self, of_job: Option<NonZeroU32>) -> Option<NonZeroU32> {
        self.top_rate(of_job).into_iter().chain(self.guard_rate.as_ref().map(|(rate, _)| *rate)).min()
    }

    /// For this process.
    pub fn rate(&self, of_job: Option<NonZeroU32>) -> Option<NonZeroU32> {
        let own = |total: NonZeroU32| self.portion.map_or(total.get(), |portion| portion.of(total.get().into()) as u32);
        self.total_rate(of_job).map(|total| NonZeroU32::new(own(total)).unwrap_or(NonZeroU32::MIN))
    }

    /// Why nothing may be sent or looked up.
    pub fn pause(&self) -> Option<&str> {
        let is_unleased = self.leased_until.is_some_and(|until| Instant::now() > until);
        let operator = self.paused.then_some("paused by the operator");
        let has_none = |portion: Portion| {
            self.total_rate(portion.job_rate).is_some_and(|total| portion.of(total.get().into()) == 0)
        };
        operator
            .or(is_unleased.then_some("the state database does not answer"))
            .or(self.guard_pause.as_deref())
            .or(self.portion.is_some_and(has_none).then_some("the other workers use up the rate"))
    }
}

impl Control {
    pub(crate) fn steer(&self, change: impl FnOnce(&mut Steering)) {
        self.steering.send_modify(change);
    }

    pub(crate) fn steering<T>(&self, read: impl FnOnce(&Steering) -> T) -> T {
        read(&self.steering.borrow())
    }

    pub(crate) async fn unpaused(&self) {
        if self.steering(|steering| steering.pause().is_some()) {
            _ = self.steering.subscribe().wait_for(|steering| steering.pause().is_none()).await;
        }
    }
}
