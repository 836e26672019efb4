//! One attempt at one batch: wait for its turn, then hand it to the sink.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::schedule::{Rules, Task};
use crate::control::Control;
use crate::error::Result;
use crate::job::Job;
use crate::limit::{BytePace, Pace, Permit};
use crate::sink::{Answer, Outcome, Sink};
use crate::words;

/// The longest that a destination can tell everyone to stay away.
const MOST_WAIT: Duration = Duration::from_secs(60);

pub struct Courier {
    sink: Arc<dyn Sink>,
    pace: Option<Arc<Pace>>,
    byte_pace: Option<BytePace>,
    deadline: Option<Duration>,
    /// Nothing is sent before this.
    hold: watch::Sender<Instant>,
    halt: Control,
}

impl Courier {
    pub fn new(job: &Job, sink: &Arc<dyn Sink>, halt: &Control) -> Arc<Self> {
        Arc::new(Self {
            sink: sink.clone(),
            pace: job.limit.rate.map(Pace::new),
            byte_pace: job.limit.bytes_per_second.map(BytePace::new),
            deadline: sink.preferences().deadline,
            hold: watch::Sender::new(Instant::now()),
            halt: halt.clone(),
        })
    }

    /// The sink's preferences, within the job's limits.
    pub fn rules(&self, job: &Job) -> Rules {
        let mut sink = self.sink.preferences();
        sink.batch = [job.limit.batch, self.pace.as_deref().map(Pace::most_batch)]
            .into_iter()
            .flatten()
            .fold(sink.batch, usize::min)
            .max(1);
        sink.concurrency = job.limit.concurrency.unwrap_or(sink.concurrency).max(1);
        sink.order = job.sink.as_ref().and_then(|sink| sink.order).unwrap_or(sink.order);
        sink.batch_bytes =
            self.byte_pace.as_ref().map_or(sink.batch_bytes, |pace| pace.most_batch().min(sink.batch_bytes));
        Rules { sink, errors: job.errors, max_applied: job.limit.max_applied }
    }

    /// There is no answer if the run halts before the batch is sent.
    pub async fn attempt(self: Arc<Self>, task: Task) -> (Task, Result<Option<Answer>>) {
        let Ok(mut permit) = self.halt.until_stopped(async { Ok(self.turn(&task).await) }).await else {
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
            }
            (Ok(Answer::All(_) | Answer::Each(_)), Some(permit)) => permit.delivered = true,
            _ => {}
        }
        (task, answer.map(Some))
    }

    fn held_until(&self) -> Instant {
        *self.hold.borrow()
    }

    async fn turn(&self, task: &Task) -> Option<Permit> {
        if !task.wait.is_zero() {
            sleep(task.wait).await;
        }
        if let Some(pace) = &self.byte_pace {
            pace.admit(task.batch().items().map(|item| item.record().size()).sum()).await;
        }
        loop {
            if self.held_until() > Instant::now() {
                sleep_until(self.held_until()).await;
            }
            let permit = match &self.pace {
                Some(pace) => Some(pace.admit(task.batch().len()).await),
                None => None,
            };
            if self.held_until() <= Instant::now() {
                return permit;
            }
        }
    }
}
