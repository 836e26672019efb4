//! Writes records to topics, and waits for the brokers' word on each.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer as _, ProducerContext};

use super::client::{self, Complaints, Handle, REQUEST_TIMEOUT};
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
    job: String,
    /// Also keeps two calls of [`Self::publish`] apart.
    names: Mutex<HashMap<String, CString>>,
}

impl Publisher {
    pub fn new(cluster: &Source, job: &str) -> Result<Self> {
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
        Ok(Self {
            producer: client::create(&config)?,
            brokers: cluster.brokers.clone(),
            job: job.to_owned(),
            names: Mutex::default(),
        })
    }

    pub fn failure(&self, action: &str, cause: impl std::fmt::Display) -> Error {
        (0..2_000).for_each(|_| self.producer.poll(Duration::ZERO));
        let complaint =
            self.producer.context().complaints.last().map(|complaint| format!(" ({complaint})")).unwrap_or_default();
        let remedy = "Check that those brokers are up, and that this client may write the topic, then run the same command again.";
        Error::new(ErrorKind::Sink, format!("cannot {action} at {}: {cause}{complaint}", self.brokers), remedy)
    }

    /// `None` if there is no such topic. It blocks.
    pub fn partition_count(&self, topic: &str) -> Result<Option<i32>> {
        let failure = |cause: &dyn std::fmt::Display| self.failure(&format!("describe topic {topic}"), cause);
        let metadata =
            self.producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT).map_err(|error| failure(&error))?;
        match metadata
            .topics()
            .first()
            .map(|described| (described.error().map(Code::from), described.partitions().len()))
        {
            Some((None, partitions)) => Ok(Some(partitions as i32)),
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
        let (mut names, mut refusals, mut id) =
            (self.names.lock().unwrap_or_else(PoisonError::into_inner), Vec::new(), Vec::new());
        for (number, outgoing) in records {
            if !names.contains_key(outgoing.topic) {
                names.insert(outgoing.topic.to_owned(), CString::new(outgoing.topic).unwrap_or_default());
            }
            id.clear();
            outgoing.record.write_id(&mut id);
            let provenance = [("kreplay-source", &id[..]), ("kreplay-job", self.job.as_bytes())];
            let added =
                provenance.into_iter().chain(outgoing.reason.map(|reason| ("kreplay-reason", reason.as_bytes())));
            let headers = outgoing.record.headers().chain(added.map(|(name, value)| (name.as_bytes(), Some(value))));
            if let Err(code) = raw::produce(&self.producer, &names[outgoing.topic], &outgoing, headers, number) {
                refusals.push(Refusal { number, code, may_be_written: false });
            }
        }
        // `message.timeout.ms` ends this.
        while !raw::flush(&self.producer, Duration::from_millis(20)) {
            (0..64).for_each(|_| self.producer.poll(Duration::ZERO));
        }
        refusals.append(&mut self.producer.context().refusals.lock().unwrap_or_else(PoisonError::into_inner));
        refusals
    }
}
