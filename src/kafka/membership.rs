//! A worker's place in the replay group. Kafka hands out the partitions through it; the records are read elsewhere.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::{oneshot, watch};

use super::client::{self, Complaints, REQUEST_TIMEOUT};
use super::diagnosis::Contact;
use super::{Commits, Stretch};
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;

/// The least that a broker allows by default.
pub(super) const SESSION: Duration = Duration::from_secs(6);

struct Seat {
    complaints: Complaints,
    /// By slot.
    partitions: Vec<Stretch>,
    /// The slots last assigned. They stay through a rebalance, so that work goes on until its result is known.
    assigned: Mutex<Vec<usize>>,
}

impl Seat {
    fn assigned(&self) -> Vec<usize> {
        self.assigned.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ClientContext for Seat {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ConsumerContext for Seat {
    /// The client is given no partition, so it fetches nothing.
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, given: &mut TopicPartitionList) {
        if event != RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            _ = consumer.unassign();
            return;
        }
        let is_given = |stretch: &Stretch| given.find_partition(&stretch.topic, stretch.partition).is_some();
        *self.assigned.lock().unwrap_or_else(PoisonError::into_inner) =
            (0..self.partitions.len()).filter(|&slot| is_given(&self.partitions[slot])).collect();
        _ = consumer.assign(&TopicPartitionList::new());
    }
}

/// Dropping it leaves the group.
pub(crate) struct Membership {
    name: String,
    seat: Arc<Seat>,
    pub commits: Commits,
    left: oneshot::Receiver<()>,
}

impl Membership {
    pub fn join(source: &Source, name: &str, partitions: Vec<Stretch>) -> Result<Self> {
        let tuning = [("session.timeout.ms", SESSION.as_millis().to_string()), ("heartbeat.interval.ms", "250".into())];
        let mut config = client::consumer_config(source, Some(name), true, &tuning);
        // The newer protocol leaves the session to the broker, which waits 45 s for a dead member.
        config.set("group.protocol", "classic").set("partition.assignment.strategy", "roundrobin");
        let seat = Seat { complaints: Complaints::default(), partitions, assigned: Mutex::default() };
        let consumer: BaseConsumer<Seat> = client::create_bare(&config, seat)?;
        consumer.subscribe(&source.topics.iter().map(String::as_str).collect::<Vec<_>>()).map_err(Error::internal)?;
        let ((checkpoint, mut changes), (leaving, left)) = (watch::channel(Vec::new()), oneshot::channel());
        let seat = consumer.context().clone();
        std::thread::spawn(move || {
            while let Ok(has_changed) = changes.has_changed() {
                if has_changed {
                    commit(&consumer, &changes.borrow_and_update().clone());
                }
                consumer.poll(Duration::from_millis(100));
            }
            drop(consumer);
            _ = leaving.send(());
        });
        Ok(Self { name: name.to_owned(), seat, commits: Commits(checkpoint), left })
    }

    /// The slots that Kafka wants this worker to have.
    pub fn assigned(&self) -> Vec<usize> {
        self.seat.assigned()
    }

    pub fn failure(&self, cause: &str) -> Error {
        let remedy = "Check the brokers, and that this client has the Read right on that group, then run the same command again.";
        self.seat.complaints.failure(
            ErrorKind::Kafka,
            Contact::Later,
            &format!("share group {}", self.name),
            cause,
            remedy,
        )
    }

    /// Waits until the others can know that it has left.
    pub async fn leave(self) {
        drop(self.commits);
        _ = tokio::time::timeout(REQUEST_TIMEOUT, self.left).await;
    }
}

/// The state database has the checkpoint, so a commit that fails in a rebalance is simply left to the next.
fn commit(consumer: &BaseConsumer<Seat>, checkpoint: &[i64]) {
    let (seat, mut list) = (consumer.context(), TopicPartitionList::new());
    for slot in seat.assigned() {
        let Stretch { topic, partition, .. } = &seat.partitions[slot];
        _ = list.add_partition_offset(topic, *partition, Offset::Offset(checkpoint[slot]));
    }
    if list.count() > 0 {
        _ = consumer.commit(&list, CommitMode::Async);
    }
}
