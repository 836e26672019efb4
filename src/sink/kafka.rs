//! Another topic; or, for dead letters, the topic that each record names.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;

use super::{Answer, Order, Outcome, Preferences, Sink};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Job, KafkaSpec, Target, is_topic_name};
use crate::kafka::{Cluster, Outgoing, Publisher};
use crate::record::{Batch, Item};
use crate::words;

pub struct KafkaSink(Arc<Shared>);

struct Shared {
    spec: KafkaSpec,
    /// Asks about topics.
    publisher: Arc<Publisher>,
    /// A publisher takes one batch at a time, so there come to be as many as batches in flight.
    idle: Mutex<Vec<Arc<Publisher>>>,
    batch: usize,
    source_cluster: String,
    last_source_partition: i32,
    /// For each topic named so far, its partitions or why it is no target.
    topics: Mutex<BTreeMap<String, Result<i32, String>>>,
    /// Records that named no target.
    strays: AtomicUsize,
}

const REMEDY: &str = "Create the topic, or correct the sink. kreplay never creates one, and writes to its own source only with allow_source_topic = true.";

impl KafkaSink {
    pub fn new(job: &Job, spec: &KafkaSpec, source: &Cluster) -> Result<Self> {
        let publisher = Arc::new(Publisher::new(&spec.cluster)?);
        Ok(Self(Arc::new(Shared {
            spec: spec.clone(),
            idle: Mutex::new(vec![publisher.clone()]),
            publisher,
            batch: job.limit.batch.unwrap_or(50_000),
            source_cluster: source.id.clone(),
            last_source_partition: match &job.source.partitions {
                Some(listed) => listed.last().copied(),
                None => source.partitions.iter().map(|stretch| stretch.partition).max(),
            }
            .unwrap_or(0),
            topics: Mutex::default(),
            strays: AtomicUsize::new(0),
        })))
    }
}

impl Shared {
    fn describe(&self, topic: &str) -> Result<Result<i32, String>> {
        let partitions = if is_topic_name(topic) { self.publisher.partition_count(topic)? } else { None };
        let is_source = || {
            self.spec.cluster.topics.iter().any(|source| source == topic)
                && self.publisher.cluster_id().is_none_or(|id| id == self.source_cluster)
        };
        Ok(match partitions {
            None => {
                Err(format!("topic {} does not exist at {}", words::clipped(topic, 250), self.spec.cluster.brokers))
            }
            Some(_) if !self.spec.allow_source_topic && is_source() => {
                Err(format!("topic {topic} is the source, whose consumers would all get the records again"))
            }
            Some(partitions) => Ok(partitions),
        })
    }

    fn too_few_partitions(&self, topic: &str, partitions: i32, needed: i32) -> Option<String> {
        (self.spec.same_partition && needed >= partitions)
            .then(|| format!("topic {topic} has no partition {needed}, which partitioning = \"same\" needs"))
    }

    /// The topic that a record goes to, or why it can go nowhere.
    fn route<'a>(
        &'a self,
        item: Item<'a>,
        topics: &mut BTreeMap<String, Result<i32, String>>,
    ) -> Result<Result<&'a str, String>> {
        let topic = match &self.spec.target {
            // The preflight has passed it.
            Target::Topic(topic) => return Ok(Ok(topic)),
            Target::From(selector) => match item.selected().effect.cell(0).non_null() {
                Some(name) => str::from_utf8(name).unwrap_or("(not UTF-8)"),
                None => return Ok(Err(format!("{selector} is absent or null"))),
            },
        };
        let described = match topics.get(topic) {
            Some(described) => described.clone(),
            None => topics.entry(topic.to_owned()).or_insert(self.describe(topic)?).clone(),
        };
        let needed = item.record().partition;
        Ok(described.and_then(|partitions| self.too_few_partitions(topic, partitions, needed).map_or(Ok(topic), Err)))
    }

    fn route_all<'a>(&'a self, batch: &'a Batch) -> Result<Vec<Result<&'a str, String>>> {
        let mut topics = self.topics.lock().unwrap_or_else(PoisonError::into_inner);
        let routes = batch.items().map(|item| self.route(item, &mut topics)).collect::<Result<Vec<_>>>()?;
        let strays = routes.iter().filter(|route| route.is_err()).count();
        let strays = self.strays.fetch_add(strays, Ordering::Relaxed) + strays;
        // Where many records name one topic, and it is no target, the job is wrong rather than the records.
        match &topics.values().take(2).collect::<Vec<_>>()[..] {
            [Err(reason)] if strays >= 10 => Err(Error::new(ErrorKind::Sink, reason.clone(), REMEDY)),
            _ => Ok(routes),
        }
    }

    /// Asking about a topic connects it at once; otherwise librdkafka's timers would take up to a second.
    fn another_publisher(&self, topic: Option<&str>) -> Result<Arc<Publisher>> {
        let publisher = Publisher::new(&self.spec.cluster)?;
        _ = topic.map(|topic| publisher.partition_count(topic));
        Ok(Arc::new(publisher))
    }

    fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let routes = self.route_all(batch)?;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let publisher = spare.map_or_else(|| self.another_publisher(routes.iter().flatten().next().copied()), Ok)?;
        let answer = self.publish(&publisher, batch, routes);
        idle().push(publisher);
        answer
    }

    fn publish(&self, publisher: &Publisher, batch: &Batch, routes: Vec<Result<&str, String>>) -> Result<Answer> {
        let outgoing = batch.items().zip(&routes).enumerate().filter_map(|(number, (item, route))| {
            let (record, topic) = (item.record(), *route.as_ref().ok()?);
            let partition = self.spec.same_partition.then_some(record.partition);
            Some((
                number,
                Outgoing { record, topic, partition, keep_timestamp: self.spec.keep_timestamp, reason: None },
            ))
        });
        let refusals = publisher.publish(outgoing);
        let mut outcomes: Vec<_> =
            routes.into_iter().map(|route| route.map_or_else(Outcome::Rejected, |_| Outcome::Applied)).collect();
        for refusal in &refusals {
            let is_unknown = refusal.may_be_written && !refusal.blames_a_record();
            outcomes[refusal.number] = if is_unknown {
                Outcome::Unknown(format!("the brokers did not acknowledge it: {}", refusal.code))
            } else {
                Outcome::Again
            };
        }

        match refusals.first().filter(|_| outcomes.iter().all(|outcome| *outcome == Outcome::Again)) {
            None => Ok(Answer::Each(outcomes)),
            Some(refusal) if refusal.blames_a_record() => Ok(Answer::Split(refusal.code.to_string())),
            // The client has done the retrying.
            Some(refusal) => Err(publisher.failure("write", refusal.code)),
        }
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn preferences(&self) -> Preferences {
        Preferences {
            batch: self.0.batch,
            // Each partition that a batch touches costs a request.
            batch_bytes: 6 << 20,
            // While one batch is compressed and acknowledged, the next is queued.
            concurrency: 2,
            partitions_apart: true,
            order: Order::None,
            deadline: None,
            ..Preferences::default()
        }
    }

    async fn check(&self, _: bool) -> Result<()> {
        let shared = self.0.clone();
        let check = move || {
            let Target::Topic(topic) = &shared.spec.target else {
                return shared.publisher.reach();
            };
            let partitions = shared.describe(topic)?.map_err(|reason| Error::refused(reason, REMEDY))?;
            let too_few = shared.too_few_partitions(topic, partitions, shared.last_source_partition);
            too_few
                .map_or(Ok(()), |reason| Err(Error::refused(reason, "Add partitions, or set partitioning = \"key\".")))
        };
        tokio::task::spawn_blocking(check).await?
    }

    async fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let (shared, batch) = (self.0.clone(), batch.clone());
        tokio::task::spawn_blocking(move || shared.deliver(&batch)).await?
    }
}
