//! Writes records to topics, and waits for the brokers' word on each.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer as _, ProducerContext};

use super::client::{self, Complaints, Handle, REQUEST_TIMEOUT};
use super::diagnosis::Contact;
use super::raw;
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;
use crate::record::Record;

/// A record's bytes and headers as they were, bound for another place.
pub(crate) struct Outgoing<'a> {
    pub record: Record<'a>,
    pub topic: &'a str,
    /// By default, where Java's producer would put the key.
    pub partition: Option<i32>,
    pub keep_timestamp: bool,
    /// Goes into a header of its own, for a dead letter.
    pub reason: Option<&'a str>,
}

/// A record that the brokers did not acknowledge.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Refusal {
    /// Its number in the call.
    pub number: usize,
    pub code: Code,
    pub may_be_written: bool,
}

impl Refusal {
    /// This record, or another that travelled with it, will never be taken.
    pub fn blames_a_record(&self) -> bool {
        matches!(
            self.code,
            Code::MessageSizeTooLarge
                | Code::MessageBatchTooLarge
                | Code::InvalidRecord
                | Code::InvalidTimestamp
                | Code::InvalidMessage
        )
    }
}

#[derive(Default)]
pub(super) struct Receipts {
    complaints: Complaints,
    refusals: Mutex<Vec<Refusal>>,
}

impl ClientContext for Receipts {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        if let Err((error, message)) = result {
            let refusal = Refusal {
                number,
                code: error.rdkafka_error_code().unwrap_or(Code::Fail),
                may_be_written: raw::may_be_written(message),
            };
            self.refusals.lock().unwrap_or_else(PoisonError::into_inner).push(refusal);
        }
    }
}

pub(crate) struct Publisher {
    producer: Handle<BaseProducer<Receipts>>,
    brokers: String,
    /// A refusal is known only by its number, so calls of [`Self::publish`] must not mix.
    turn: Mutex<()>,
}

impl Publisher {
    pub fn new(cluster: &Source) -> Result<Self> {
        let tuning = [
            ("partitioner", "murmur2_random".into()),
            ("compression.type", "lz4".into()),
            // Every call ends with a flush, which does not linger.
            ("linger.ms", "50".into()),
            ("message.max.bytes", (65 << 20).to_string()),
            ("queue.buffering.max.messages", "0".into()),
            ("message.timeout.ms", cluster.stall_timeout.as_millis().min(i32::MAX as u128).to_string()),
        ];
        let mut config = client::config(cluster, &tuning);
        config.set("enable.idempotence", "true").set("delivery.report.only.error", "true");
        Ok(Self { producer: client::create(&config)?, brokers: cluster.brokers.clone(), turn: Mutex::default() })
    }

    pub fn failure(&self, action: &str, cause: impl std::fmt::Display) -> Error {
        self.failure_at(Contact::Later, action, cause)
    }

    fn failure_at(&self, contact: Contact, action: &str, cause: impl std::fmt::Display) -> Error {
        (0..2_000).for_each(|_| self.producer.poll(Duration::ZERO));
        let remedy = "Check that those brokers are up, and that this client may write the topic, then run the same command again.";
        self.producer.context().complaints.failure(
            ErrorKind::Sink,
            contact,
            &format!("{action} at {}", self.brokers),
            cause,
            remedy,
        )
    }

    /// It blocks.
    pub fn reach(&self) -> Result<()> {
        self.cluster_id().map(drop).ok_or_else(|| self.failure_at(Contact::First, "reach Kafka", "no broker answered"))
    }

    /// `None` if there is no such topic, and an error if this client may not write it. It blocks.
    pub fn partition_count(&self, topic: &str) -> Result<Option<i32>> {
        let failure = |cause: &dyn std::fmt::Display| self.failure(&format!("describe topic {topic}"), cause);
        let metadata =
            self.producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT).map_err(|error| failure(&error))?;
        let may_write =
            || super::admin::describe_topic(self.producer.client(), topic).map_or(true, |facts| facts.may_write);
        match metadata
            .topics()
            .first()
            .map(|described| (described.error().map(Code::from), described.partitions().len()))
        {
            Some((None, partitions)) if may_write() => Ok(Some(partitions as i32)),
            Some((None | Some(Code::TopicAuthorizationFailed), _)) => {
                Err(super::diagnosis::denied("Write", &format!("topic {topic}")))
            }
            None | Some((Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::InvalidTopic), _)) => Ok(None),
            Some((Some(code), _)) => Err(failure(&code)),
        }
    }

    /// Known once any topic has been described.
    pub fn cluster_id(&self) -> Option<String> {
        self.producer.client().fetch_cluster_id(REQUEST_TIMEOUT)
    }

    /// Blocks until every record is acknowledged or given up, and returns those that were given up.
    pub fn publish<'a>(&self, records: impl Iterator<Item = (usize, Outgoing<'a>)>) -> Vec<Refusal> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut sending, mut refusals, mut id) = (raw::Sending::new(&self.producer), Vec::new(), Vec::new());
        let now = jiff::Timestamp::now().as_millisecond();
        for (number, outgoing) in records {
            id.clear();
            outgoing.record.write_id(&mut id);
            let added = [("kreplay-source", &id[..])]
                .into_iter()
                .chain(outgoing.reason.map(|reason| ("kreplay-reason", reason.as_bytes())));
            let headers = outgoing.record.headers().chain(added.map(|(name, value)| (name.as_bytes(), Some(value))));
            let timestamp = outgoing.record.timestamp.filter(|_| outgoing.keep_timestamp).unwrap_or(now);
            if let Err(code) = sending.send(&outgoing, timestamp, headers, number) {
                refusals.push(Refusal { number, code, may_be_written: false });
            }
        }
        drop(sending);
        refusals.append(&mut self.producer.context().refusals.lock().unwrap_or_else(PoisonError::into_inner));
        refusals
    }
}
