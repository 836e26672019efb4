//! Copies failed records to `errors.dead_letter_topic`, before the checkpoint passes them.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::job::Job;
use crate::kafka::{Outgoing, Publisher};
use crate::state::{SetAside, Settled};

pub(crate) struct DeadLetters {
    topic: String,
    publisher: Publisher,
}

impl DeadLetters {
    /// `None` if the job wants none.
    pub async fn prepare(job: &Job) -> Result<Option<Arc<Self>>> {
        let Some(topic) = job.dead_letter_topic.clone() else { return Ok(None) };
        let letters = Self { topic, publisher: Publisher::new(&job.source)? };
        let check = move || match letters.publisher.partition_count(&letters.topic)? {
            Some(_) => Ok(Some(Arc::new(letters))),
            None => Err(Error::refused(
                format!("topic {} does not exist", letters.topic),
                "Create it, or correct `errors.dead_letter_topic`.",
            )),
        };
        tokio::task::spawn_blocking(check).await?
    }

    pub(super) async fn send(self: Arc<Self>, set_aside: &[SetAside]) -> Result<()> {
        let failed: Vec<_> = set_aside.iter().filter(|record| record.outcome == Settled::Failed).cloned().collect();
        if failed.is_empty() {
            return Ok(());
        }
        tokio::task::spawn_blocking(move || self.publish(&failed)).await?
    }

    fn publish(&self, failed: &[SetAside]) -> Result<()> {
        let letters = failed.iter().map(|failed| Outgoing {
            record: failed.item().record(),
            topic: &self.topic,
            partition: None,
            keep_timestamp: false,
            reason: Some(&failed.reason),
        });
        for refusal in self.publisher.publish(letters.enumerate()) {
            match failed {
                _ if !refusal.blames_a_record() => {
                    return Err(self.publisher.failure(&format!("write to {}", self.topic), refusal.code));
                }
                [only] => tracing::warn!(
                    "{} is only in the state database, since {} refused it: {}",
                    only.item().record().id(),
                    self.topic,
                    refusal.code
                ),
                // It may only have travelled with the one at fault.
                _ => self.publish(&failed[refusal.number..=refusal.number])?,
            }
        }
        Ok(())
    }
}
