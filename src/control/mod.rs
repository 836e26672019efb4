//! How a caller stops the work and watches it.

mod live;
mod steering;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::live::Gauges;
pub use self::live::{Backlog, GuardReading, Live};
pub(crate) use self::steering::Portion;
use self::steering::Steering;
use crate::error::{Error, Result};

/// What the work is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Nothing that can be counted.
    #[default]
    Idle,
    /// Reading the window, counted in offsets.
    Reading,
    /// Comparing the window with the tables, counted in records.
    Comparing,
    /// Delivering, counted in records.
    Replaying,
}

impl Phase {
    /// The word that `status` and the progress bar use.
    pub fn name(self) -> &'static str {
        ["starting", "reading", "comparing", "replaying"][self as usize]
    }
}

/// How far the current phase has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The phase.
    pub phase: Phase,
    /// Rises with every new phase.
    pub step: u32,
    /// Units done.
    pub done: u64,
    /// Units in all.
    pub total: u64,
}

/// A handle on running work. Clones share everything.
#[derive(Debug, Clone, Default)]
pub struct Control {
    stop: CancellationToken,
    second_stop: CancellationToken,
    progress: Arc<Mutex<Progress>>,
    steering: Arc<watch::Sender<Steering>>,
    gauges: Arc<Mutex<Gauges>>,
}

impl Control {
    /// Asks for a clean stop. A run then checks what it attempted; a second call skips that check.
    pub fn stop(&self) {
        if self.stop.is_cancelled() {
            self.second_stop.cancel();
        }
        self.stop.cancel();
    }

    /// How far the work has come.
    pub fn progress(&self) -> Progress {
        *self.counts()
    }

    fn counts(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(crate) async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_stopped() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Drops the work at a stop, so it must be work that can be dropped anywhere.
    pub async fn until_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::interrupted()))
    }

    /// A handle that stops with this one, and can also be stopped alone.
    pub(crate) fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), second_stop: CancellationToken::new(), ..self.clone() }
    }

    /// The same, but a second request to stop this one reaches it too.
    pub(crate) fn branch(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    /// For the check after a stop: only the next request stops it, and a pause from before does not hold it.
    pub(crate) fn renewed(&self) -> Self {
        match self.is_stopped() {
            true => Self { stop: self.second_stop.clone(), steering: Arc::default(), ..self.child() },
            false => self.clone(),
        }
    }

    /// A handle whose progress nobody sees.
    pub(crate) fn unwatched(&self) -> Self {
        Self { progress: Arc::default(), ..self.clone() }
    }

    pub(crate) fn begin(&self, phase: Phase, total: u64) {
        let mut now = self.counts();
        *now = Progress { phase, step: now.step + 1, done: 0, total };
    }

    pub(crate) fn advance(&self, units: u64) {
        self.counts().done += units;
    }
}
