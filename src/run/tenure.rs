//! The time for which a process holds a job's lease. Beside its runs, twice a second, it renews the lease, shows how
//! they are doing, and passes on the orders of the operator and the guards.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connected::Connected;
use super::summary::operator;
use super::watcher::{BEAT, Watcher};
use crate::control::{Control, Live};
use crate::error::{Error, Result};
use crate::guard::Guards;
use crate::report::Timeline;
use crate::state::{Lease, Orders, Stage, State, StoredRun};

/// Dropping it leaves the lease to run out.
pub(super) struct Tenure {
    lease: Lease,
    shared: Arc<Shared>,
    end: DropGuard,
}

struct Shared {
    watcher: Mutex<Watcher>,
    /// What kept the lease from being renewed.
    failure: OnceLock<Error>,
    control: Control,
}

/// Takes the job's lease for a run; with a `stage`, on behalf of all its workers.
pub(super) async fn lease(at: &Connected, state: &mut State, run: &str, stage: Option<Stage>) -> Result<Lease> {
    let holder = format!("process {} of {}, since {:.0}", std::process::id(), operator(), Timestamp::now());
    let holder = if stage.is_some() { format!("workers, the first of them {holder}") } else { holder };
    state.open().await?;
    state.lease(&at.identity(), &holder, &Live { run: run.to_owned(), ..Live::default() }, stage).await
}

pub(super) fn obey(orders: Orders, control: &Control) {
    control.steer(|steering| (steering.paused, steering.rate) = (orders.paused, orders.rate.or(steering.rate)));
}

impl Tenure {
    pub fn start(at: &Connected, state: &State, lease: Lease, guards: Guards, control: &Control) -> Self {
        let (end, safe_for, mut state) = (CancellationToken::new(), lease.safe_for(), state.twin());
        control.steer(|steering| steering.leased_until = safe_for.map(|time| Instant::now() + time));
        let watcher = Mutex::new(Watcher::new(at.job.limit.rate, control));
        let shared = Arc::new(Shared { watcher, failure: OnceLock::new(), control: control.clone() });
        let (ours, guards) = (shared.clone(), guards.watch(control.clone()));
        let beside = async move { tokio::join!(ours.watch(), ours.renew(&mut state, safe_for), guards) };
        tokio::spawn(end.clone().run_until_cancelled_owned(beside));
        Self { lease, shared, end: end.drop_guard() }
    }

    /// From now on it is this run that is watched.
    pub fn follow(&self, run: &StoredRun) {
        let mut watcher = self.shared.watcher();
        (watcher.run, watcher.timeline) = (run.id.clone(), run.frozen.timeline.clone());
        watcher.observe();
    }

    pub fn timeline(&self) -> Timeline {
        let mut watcher = self.shared.watcher();
        watcher.observe();
        watcher.timeline.clone()
    }

    pub fn failure(&self) -> Option<Error> {
        self.shared.failure.get().cloned()
    }

    pub async fn end(self, state: &mut State) {
        drop(self.end);
        state.release(self.lease).await;
    }
}

impl Shared {
    fn watcher(&self) -> MutexGuard<'_, Watcher> {
        self.watcher.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn watch(&self) {
        loop {
            self.watcher().observe();
            tokio::time::sleep(BEAT).await;
        }
    }

    /// Goes on until the lease is lost.
    async fn renew(&self, state: &mut State, safe_for: Option<Duration>) {
        let (control, mut obeyed) = (&self.control, 0);
        loop {
            tokio::time::sleep(BEAT / 2).await;
            let began = Instant::now();
            let orders = match state.heartbeat(&control.live(), obeyed).await {
                Ok(orders) => orders,
                Err(error) => {
                    _ = self.failure.set(error);
                    return control.halt();
                }
            };
            control.steer(|steering| steering.leased_until = safe_for.map(|time| began + time));
            if orders.count > std::mem::replace(&mut obeyed, orders.count) {
                obey(orders, control);
                if orders.stopped {
                    control.stop_because(
                        if state.is_worker() { "all workers are stopping" } else { "the operator asked for it" }.into(),
                    );
                }
            }
            // After an order, this lets the next heartbeat show its effect.
            tokio::time::sleep(BEAT / 2).await;
        }
    }
}
