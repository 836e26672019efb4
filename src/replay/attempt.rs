//! One attempt at one batch: wait for its turn, then hand it to the sink.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::schedule::Task;
use crate::control::Control;
use crate::error::Result;
use crate::limit::{Pace, Permit};
use crate::sink::{Answer, Sink};
use crate::words;

/// The longest that a destination can tell everyone to stay away.
const MOST_WAIT: Duration = Duration::from_secs(60);

pub struct Courier {
    sink: Arc<dyn Sink>,
    pace: Option<Arc<Pace>>,
    /// Nothing is sent before this.
    hold: watch::Sender<Instant>,
    halt: Control,
}

impl Courier {
    pub fn new(sink: &Arc<dyn Sink>, pace: Option<Arc<Pace>>, halt: &Control) -> Arc<Self> {
        Arc::new(Self { sink: sink.clone(), pace, hold: watch::Sender::new(Instant::now()), halt: halt.clone() })
    }

    /// There is no answer if the run halts before the batch is sent.
    pub async fn attempt(self: Arc<Self>, task: Task) -> (Task, Result<Option<Answer>>) {
        let Ok(mut permit) = self.halt.until_stopped(async { Ok(self.turn(&task).await) }).await else {
            return (task, Ok(None));
        };
        let answer = self.sink.deliver(task.batch()).await;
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
