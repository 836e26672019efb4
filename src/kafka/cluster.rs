//! Questions to the brokers: partitions, offsets, settings and groups. None of them changes anything.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Complaints, Consumer, REQUEST_TIMEOUT, code};
use super::{Stretch, admin, diagnosis};
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;
use crate::words;

/// Which offset of each partition is wanted.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Seek {
    LogStart,
    /// Past open transactions too.
    LogEnd,
    /// Where the first open transaction starts, or else the log's end.
    StableEnd,
    /// The first record in offset order whose timestamp is at least these milliseconds.
    Time(i64),
}

/// What the topic's configuration says about records going away.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TopicSettings {
    pub compacted: bool,
    pub log_append_time: bool,
    pub retention_millis: Option<i64>,
    pub limited_by_size: bool,
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub id: String,
    /// The topics' partitions as empty stretches, and those of them that had no leader at the start.
    pub partitions: Vec<Stretch>,
    pub leaderless: Vec<Stretch>,
    /// A broker that was up then.
    leader: Option<i32>,
    pub source: Arc<Source>,
    pub(super) consumer: Arc<Consumer>,
    /// How long a question is asked again while the brokers fail.
    patience: Duration,
}

impl Cluster {
    /// Reaches the brokers, and finds the topic's partitions.
    pub async fn connect(source: &Source) -> Result<Self> {
        let consumer = Arc::new(Consumer::new(source, None, false, &[])?);
        let (id, partitions, leaderless, leader) = Default::default();
        let cluster = Self {
            id,
            partitions,
            leaderless,
            leader,
            source: Arc::new(source.clone()),
            consumer,
            patience: Duration::ZERO,
        };
        cluster.blocking(Self::described).await
    }

    /// The first question must be this one. After any other, librdkafka drops its bootstrap connection, and a request
    /// for metadata then waits a second for the next.
    fn described(&self) -> Result<Self> {
        let (consumer, mut cluster) = (&self.consumer, self.clone());
        let unreachable = |why: &str| {
            consumer.failure_at(diagnosis::Contact::First, &format!("reach Kafka at {}", self.source.brokers), why)
        };
        let ask = |topic: &str| {
            let deadline = Instant::now() + REQUEST_TIMEOUT;
            loop {
                match consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT / 2) {
                    Ok(metadata) => return Ok(metadata),
                    Err(_) if Instant::now() < deadline && !consumer.is_misconfigured() => {
                        std::thread::sleep(Duration::from_millis(200))
                    }
                    Err(_) => return Err(unreachable("no broker answered")),
                }
            }
        };
        if self.source.topics.is_empty() {
            ask("__consumer_offsets")?;
        }
        for topic in &self.source.topics {
            let metadata = ask(topic)?;
            let described = metadata.topics().first().ok_or_else(|| self.unknown_topic(topic))?;
            match described.error().map(RDKafkaErrorCode::from) {
                None => {}
                Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => {
                    return Err(self.unknown_topic(topic));
                }
                Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                    return Err(diagnosis::denied("Describe", &format!("topic {topic}")));
                }
                Some(code) => return Err(consumer.failure(&format!("describe topic {topic}"), code)),
            }
            let leaders: BTreeMap<_, _> =
                described.partitions().iter().map(|partition| (partition.id(), partition.leader())).collect();
            for (partition, leader) in leaders {
                cluster.partitions.push(Stretch::new(topic, partition, 0..0));
                cluster.leaderless.extend((leader < 0).then(|| Stretch::new(topic, partition, 0..0)));
                cluster.leader = cluster.leader.or((leader >= 0).then_some(leader));
            }
        }
        cluster.id = consumer
            .client()
            .fetch_cluster_id(REQUEST_TIMEOUT)
            .ok_or_else(|| unreachable("the brokers gave no cluster id"))?;
        Ok(cluster)
    }

    pub fn topics(&self) -> String {
        words::list(&self.source.topics)
    }

    /// These partitions of a topic, or all of them.
    pub fn choose(&self, topic: &str, numbers: Option<&[i32]>) -> Result<Vec<Stretch>> {
        let all = || self.partitions.iter().filter(|partition| partition.topic == topic);
        let find = |number: &i32| {
            all().find(|partition| partition.partition == *number).cloned().ok_or_else(|| {
                let remedy = format!(
                    "Its partitions are 0 to {}. Correct the job or the flag.",
                    all().count().saturating_sub(1)
                );
                Error::refused(format!("topic {topic} has no partition {number}"), remedy)
            })
        };
        numbers.map_or_else(|| Ok(all().cloned().collect()), |numbers| numbers.iter().map(find).collect())
    }

    /// For use once work has begun, when a restarting broker is worth waiting for.
    pub fn patient(&self) -> Self {
        Self { patience: self.source.stall_timeout, ..self.clone() }
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cluster = self.clone();
        tokio::task::spawn_blocking(move || work(&cluster)).await?
    }

    /// Leaders and coordinators move at any time, so even an impatient question gets some seconds of attempts.
    pub(super) fn persist<T>(&self, mut ask: impl FnMut() -> KafkaResult<T>) -> KafkaResult<T> {
        let deadline = Instant::now() + self.patience.max(REQUEST_TIMEOUT);
        loop {
            match ask() {
                Err(error) if Instant::now() < deadline && !diagnosis::is_denied(code(&error)) => {
                    std::thread::sleep(Duration::from_millis(200))
                }
                answer => return answer,
            }
        }
    }

    fn unknown_topic(&self, topic: &str) -> Error {
        let everything = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT).ok();
        let guess =
            words::did_you_mean(topic, everything.iter().flat_map(|all| all.topics()).map(|topic| topic.name()));
        let cause = format!("topic {topic} does not exist at {}", self.source.brokers);
        Error::new(ErrorKind::Kafka, cause, format!("{guess}Check its name, and the brokers."))
    }

    /// The ids of all the topics.
    pub async fn topic_id(&self) -> Result<String> {
        self.blocking(|cluster| {
            let id = |topic: &String| {
                let facts = cluster.persist(|| admin::describe_topic(cluster.consumer.client(), topic));
                facts.map(|facts| facts.id).map_err(|_| {
                    cluster.consumer.failure(&format!("describe topic {topic}"), "it is gone, or no broker answered")
                })
            };
            Ok(cluster.source.topics.iter().map(id).collect::<Result<Vec<_>>>()?.join(","))
        })
        .await
    }

    /// An offset for each partition; `None` where no record matches a time.
    pub async fn seek(&self, partitions: &[Stretch], seek: Seek) -> Result<Vec<Option<i64>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let partitions = partitions.to_vec();
        let wanted = match seek {
            Seek::LogStart => Offset::Beginning,
            Seek::LogEnd | Seek::StableEnd => Offset::End,
            Seek::Time(millis) => Offset::Offset(millis),
        };
        self.blocking(move |cluster| {
            let careful =
                matches!(seek, Seek::StableEnd).then(|| Consumer::new(&cluster.source, None, true, &[])).transpose()?;
            let consumer = careful.as_ref().unwrap_or(&cluster.consumer);
            let ask =
                || offsets(&consumer.offsets_for_times(list(&partitions, |_| wanted)?, REQUEST_TIMEOUT)?, &partitions);
            cluster
                .persist(ask)
                .map_err(|error| cluster.consumer.failure(&format!("look up offsets of {}", cluster.topics()), error))
        })
        .await
    }

    /// The log's start or end in each partition.
    pub async fn edges(&self, partitions: &[Stretch], seek: Seek) -> Result<Vec<i64>> {
        let edges = self.seek(partitions, seek).await?.into_iter().collect::<Option<_>>();
        edges.ok_or_else(|| {
            self.consumer.failure(&format!("look up offsets of {}", self.topics()), "a partition gave none")
        })
    }

    /// What a group has committed in each partition.
    pub async fn committed(&self, group: &str, partitions: &[Stretch]) -> Result<Vec<Option<i64>>> {
        self.committed_through(Arc::new(Consumer::new(&self.source, Some(group), false, &[])?), group, partitions).await
    }

    pub(super) async fn committed_through(
        &self,
        consumer: Arc<Consumer>,
        group: &str,
        partitions: &[Stretch],
    ) -> Result<Vec<Option<i64>>> {
        let (group, partitions) = (group.to_owned(), partitions.to_vec());
        self.blocking(move |cluster| {
            // A new cluster makes its offsets topic at the first such question, which takes a while.
            let within = |timeout| {
                offsets(&consumer.committed_offsets(list(&partitions, |_| Offset::Invalid)?, timeout)?, &partitions)
            };
            let ask = || match within(Duration::from_secs(1)) {
                Err(_) if consumer.is_denied_its_group() => {
                    Err(KafkaError::OffsetFetch(RDKafkaErrorCode::GroupAuthorizationFailed))
                }
                Err(_) => within(2 * REQUEST_TIMEOUT),
                answer => answer,
            };
            cluster.persist(ask).map_err(|error| consumer.group_failure(&group, &error))
        })
        .await
    }

    pub async fn knows_group(&self, group: &str, partitions: &[Stretch]) -> Result<bool> {
        let name = group.to_owned();
        let is_listed = self.blocking(move |cluster| {
            let listed = cluster.consumer.fetch_group_list(Some(&name), REQUEST_TIMEOUT);
            // Listing needs every broker, and a right that the job may lack. The offsets below are what a commit could harm.
            Ok(listed.is_ok_and(|listed| listed.groups().iter().any(|known| known.name() == name)))
        });
        Ok(is_listed.await? || self.committed(group, partitions).await?.iter().any(Option::is_some))
    }

    /// The least safe of the topics' settings; `None` if the brokers will not say.
    pub async fn settings(&self) -> Option<TopicSettings> {
        let admin = client::create::<_, AdminClient<Complaints>>(&client::config(&self.source, &[])).ok()?;
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).broker_id(self.leader);
        let topics: Vec<_> = self.source.topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let mut all =
            TopicSettings { compacted: false, log_append_time: true, retention_millis: None, limited_by_size: false };
        for described in admin.describe_configs(&topics, &options).await.ok()? {
            let settings: HashMap<_, _> =
                described.ok()?.entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect();
            let policy = settings.get("cleanup.policy")?;
            let limit = |name: &str| {
                settings.get(name)?.parse::<i64>().ok().filter(|limit| *limit >= 0 && policy.contains("delete"))
            };
            all.compacted |= policy.contains("compact");
            all.log_append_time &= settings.get("message.timestamp.type").is_some_and(|kind| kind == "LogAppendTime");
            all.retention_millis = all.retention_millis.into_iter().chain(limit("retention.ms")).min();
            all.limited_by_size |= limit("retention.bytes").is_some();
        }
        Some(all)
    }
}

pub(super) fn list<'a>(
    partitions: impl IntoIterator<Item = &'a Stretch>,
    mut offset: impl FnMut(&Stretch) -> Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for stretch in partitions {
        list.add_partition(&stretch.topic, stretch.partition).set_offset(offset(stretch))?;
    }
    Ok(list)
}

/// An answer can be `Ok` although a partition failed, and that element then still holds the question.
pub(super) fn offsets(answer: &TopicPartitionList, partitions: &[Stretch]) -> KafkaResult<Vec<Option<i64>>> {
    let elements = answer.elements();
    let by_name: HashMap<_, _> =
        elements.iter().map(|element| ((element.topic(), element.partition()), element)).collect();
    let offset = |stretch: &Stretch| {
        let element = by_name.get(&(stretch.topic.as_str(), stretch.partition));
        let element = element.ok_or(KafkaError::OffsetFetch(RDKafkaErrorCode::UnknownPartition))?;
        element.error().map(|()| element.offset().to_raw().filter(|offset| *offset >= 0))
    };
    partitions.iter().map(offset).collect()
}
