//! One attempt at one batch: wait for its turn, then hand it to the sink.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::schedule::{Rules, Task};
use crate::control::Control;
use crate::delivery::{Answer, Outcome, Sink};
use crate::error::Result;
use crate::job::Job;
use crate::limit::{BytePace, Pace, Paces, Permit};
use crate::words;

/// The longest that a destination can tell everyone to stay away.
const MOST_WAIT: Duration = Duration::from_secs(60);

pub struct Courier {
    pub sink: Arc<dyn Sink>,
    pace: Arc<Pace>,
    job_rate: Option<NonZeroU32>,
    byte_pace: Option<Arc<BytePace>>,
    deadline: Option<Duration>,
    /// Nothing is sent before this.
    hold: watch::Sender<Instant>,
    halt: Control,
}

impl Courier {
    pub fn new(job: &Job, sink: &Arc<dyn Sink>, paces: &Paces, halt: &Control) -> Arc<Self> {
        Arc::new(Self {
            sink: sink.clone(),
            pace: paces.records.clone(),
            job_rate: job.limit.rate,
            byte_pace: paces.bytes.clone(),
            deadline: sink.preferences().deadline,
            hold: watch::Sender::new(Instant::now()),
            halt: halt.clone(),
        })
    }

    /// The sink's preferences, within the job's limits.
    pub fn rules(&self, job: &Job) -> Rules {
        let mut sink = self.sink.preferences();
        sink.batch = job.limit.batch.unwrap_or(usize::MAX).min(sink.batch).max(1);
        sink.concurrency = job.limit.concurrency.unwrap_or(sink.concurrency).max(1);
        sink.order = job.sink.as_ref().and_then(|sink| sink.order).unwrap_or(sink.order);
        sink.batch_bytes =
            self.byte_pace.as_ref().map_or(sink.batch_bytes, |pace| pace.most_batch().min(sink.batch_bytes));
        Rules { sink, errors: job.errors, max_applied: job.limit.max_applied, puts_off_trouble: false }
    }

    fn rate(&self) -> Option<NonZeroU32> {
        self.halt.steering(|steering| steering.rate(self.job_rate))
    }

    pub fn per_second(&self) -> usize {
        self.rate().map_or(usize::MAX, |rate| rate.get() as usize)
    }

    /// What is read ahead goes stale, so beyond a second's worth that is only done to find lanes that are free.
    pub fn has_use_for_more(&self, unsettled: usize, seeks_lanes: bool) -> bool {
        self.rate().is_none_or(|rate| unsettled < rate.get() as usize || seeks_lanes && self.pace.is_underused(rate))
    }

    /// The most records that the present rate allows in a batch.
    pub fn most_batch(&self) -> usize {
        self.rate().map_or(usize::MAX, |rate| Pace::most_batch(rate) as usize)
    }

    /// There is no answer if, before the batch is sent, the run halts or the rate falls too low for it.
    pub async fn attempt(self: Arc<Self>, task: Task) -> (Task, Result<Option<Answer>>) {
        let Ok(Some(mut permit)) = self.halt.until_stopped(async { Ok(self.turn(&task).await) }).await else {
            return (task, Ok(None));
        };
        let delivery = self.sink.deliver(task.batch());
        let answer = match self.deadline {
            None => delivery.await,
            Some(deadline) => tokio::time::timeout(deadline, delivery).await.unwrap_or_else(|_| {
                Ok(Answer::All(Outcome::Unknown(format!("the sink gave no answer in {}", words::duration(deadline)))))
            }),
        };
        match (&answer, &mut permit) {
            (Ok(Answer::Unavailable { wait: Some(wait), reason }), _) => {
                let (wait, now) = (MOST_WAIT.min(*wait), Instant::now());
                if self.hold.send_replace(self.held_until().max(now + wait)) <= now && !wait.is_zero() {
                    tracing::warn!("all deliveries wait {}: {reason}", words::duration(wait));
                }
                self.halt.wait_because(format!("asked to stay away for {}: {reason}", words::duration(wait)), wait);
            }
            (Ok(Answer::All(_) | Answer::Each(_)), Some(permit)) => permit.delivered = true,
            _ => {}
        }
        (task, answer.map(Some))
    }

    fn held_until(&self) -> Instant {
        *self.hold.borrow()
    }

    /// The inner `None` is for an unlimited rate.
    async fn turn(&self, task: &Task) -> Option<Option<Permit>> {
        if !task.wait.is_zero() {
            sleep(task.wait).await;
        }
        if let Some(pace) = &self.byte_pace {
            pace.admit(task.batch().items().map(|item| item.record().size()).sum()).await;
        }
        let is_held =
            || self.held_until() > Instant::now() || self.halt.steering(|steering| steering.pause().is_some());
        loop {
            if is_held() {
                sleep_until(self.held_until()).await;
                self.halt.unpaused().await;
            }
            let permit = match self.rate() {
                Some(_) => Some(self.pace.admit(task.batch().len(), || self.rate()).await?),
                None => None,
            };
            if !is_held() {
                return Some(permit);
            }
        }
    }
}
