use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{BASE, RUNTIME, eventually, service, unique};

pub const WAIT: Duration = Duration::from_secs(30);

pub fn brokers() -> String {
    service("KREPLAY_TEST_KAFKA")
}

pub fn is_kafka_3() -> bool {
    service("KREPLAY_TEST_KAFKA_JARS").contains("kafka-3")
}

/// One of Kafka's own tools.
pub fn java(class: &str) -> std::process::Command {
    let package = match class {
        "AclCommand" if is_kafka_3() => "kafka.admin",
        "ConsoleProducer" if is_kafka_3() => "kafka.tools",
        _ => "org.apache.kafka.tools",
    };
    let (jars, mut java) = (format!("{}/*", service("KREPLAY_TEST_KAFKA_JARS")), std::process::Command::new("java"));
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &jars,
        &format!("{package}.{class}"),
        "--bootstrap-server",
        &brokers(),
    ]);
    java
}

/// What it prints.
pub fn kafka_tool(class: &str, flags: &str) -> String {
    let output = java(class).args(flags.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn config() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers()).set("allow.auto.create.topics", "false").clone()
}

fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub partition: i32,
    pub millis: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Message {
    /// In partition 0, in the middle of the usual window.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::tombstone() }
    }

    pub fn tombstone() -> Self {
        Self { millis: 150, ..Self::default() }
    }

    pub fn at(self, millis: i64) -> Self {
        Self { millis, ..self }
    }

    pub fn on(self, partition: usize) -> Self {
        Self { partition: partition as i32, ..self }
    }

    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn header(mut self, name: &str, value: Option<&[u8]>) -> Self {
        self.headers.push((name.to_owned(), value.map(<[u8]>::to_vec)));
        self
    }
}

pub struct Topic {
    pub name: String,
    pub partitions: usize,
}

impl Topic {
    pub fn new(partitions: usize, settings: &[(&str, &str)]) -> Self {
        let topic = Self { name: unique("topic"), partitions };
        topic.create(settings);
        topic
    }

    fn create(&self, settings: &[(&str, &str)]) {
        self.create_with(TopicReplication::Fixed(-1), settings);
    }

    fn create_with(&self, replication: TopicReplication<'_>, settings: &[(&str, &str)]) {
        let topic =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(&self.name, self.partitions as i32, replication) };
        let (admin, options) = (admin(), AdminOptions::new().operation_timeout(Some(WAIT)));
        eventually("the topic's creation", || {
            RUNTIME.block_on(admin.create_topics([&topic], &options)).unwrap()[0].is_ok()
        });
        let consumer: BaseConsumer = config().create().unwrap();
        eventually("the topic's leaders", || {
            consumer.fetch_watermarks(&self.name, self.partitions as i32 - 1, Duration::from_millis(500)).is_ok()
        });
    }

    pub fn recreate(&self) {
        RUNTIME
            .block_on(admin().delete_topics(&[&self.name], &AdminOptions::new().operation_timeout(Some(WAIT))))
            .unwrap();
        self.create(&[]);
    }

    /// For each partition; -1 if it has none.
    pub fn leaders(&self) -> Vec<i32> {
        let metadata = admin().inner().fetch_metadata(Some(&self.name), WAIT).unwrap();
        metadata.topics()[0].partitions().iter().map(|partition| partition.leader()).collect()
    }

    /// With one copy of each partition, on these brokers.
    pub fn on_brokers(brokers: &[&[i32]]) -> Self {
        let topic = Self { name: unique("topic"), partitions: brokers.len() };
        topic.create_with(TopicReplication::Variable(brokers), &[("min.insync.replicas", "1")]);
        topic
    }

    pub fn exists(name: &str) -> bool {
        admin().inner().fetch_metadata(None, WAIT).unwrap().topics().iter().any(|topic| topic.name() == name)
    }

    pub fn producer(settings: &[(&str, &str)]) -> FutureProducer {
        let mut config = config();
        config
            .set("message.max.bytes", "33000000")
            .set("max.in.flight", "1")
            .set("queue.buffering.max.messages", "1000000");
        config.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.create().unwrap()
    }

    /// A producer inside a transaction.
    pub fn transaction() -> FutureProducer {
        let producer =
            Self::producer(&[("transactional.id", &unique("producer")), ("transaction.timeout.ms", "300000")]);
        producer.init_transactions(WAIT).unwrap();
        producer.begin_transaction().unwrap();
        producer
    }

    pub fn write(&self, messages: impl IntoIterator<Item = Message>) {
        self.write_with(&Self::producer(&[]), messages);
    }

    pub fn write_with(&self, producer: &FutureProducer, messages: impl IntoIterator<Item = Message>) {
        let send = |message: Message| {
            let header = |all: OwnedHeaders, (key, value): &(String, Option<Vec<u8>>)| {
                all.insert(Header { key, value: value.as_ref() })
            };
            let record = FutureRecord {
                topic: &self.name,
                partition: Some(message.partition),
                payload: message.value.as_ref(),
                key: message.key.as_ref(),
                timestamp: Some(BASE + message.millis),
                headers: Some(message.headers.iter().fold(OwnedHeaders::new(), header)),
            };
            producer.send_result(record).map_err(|(error, _)| error).unwrap()
        };
        for delivery in messages.into_iter().map(send).collect::<Vec<_>>() {
            RUNTIME.block_on(delivery).unwrap().map_err(|(error, _)| error).unwrap();
        }
    }

    fn list(&self, offsets: impl IntoIterator<Item = Offset>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..)
            .zip(offsets)
            .for_each(|(partition, offset)| list.add_partition_offset(&self.name, partition, offset).unwrap());
        list
    }

    /// In partition 0.
    pub fn delete_before(&self, offset: i64) {
        RUNTIME.block_on(admin().delete_records(&self.list([Offset::Offset(offset)]), &AdminOptions::new())).unwrap();
    }

    fn member(group: &str) -> BaseConsumer {
        config()
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .create()
            .unwrap()
    }

    pub fn commit(&self, group: &str, offsets: &[i64]) {
        let (member, list) = (Self::member(group), self.list(offsets.iter().copied().map(Offset::Offset)));
        eventually("the commit", || member.commit(&list, CommitMode::Sync).is_ok());
    }

    /// Empty if the group has none.
    pub fn committed(&self, group: &str) -> Vec<i64> {
        let list =
            Self::member(group).committed_offsets(self.list(vec![Offset::Invalid; self.partitions]), WAIT).unwrap();
        list.elements().iter().filter_map(|element| element.offset().to_raw()).filter(|offset| *offset >= 0).collect()
    }

    /// Every committed record, by partition and offset.
    pub fn read(&self) -> Vec<Message> {
        use rdkafka::Message as _;
        use rdkafka::message::Headers;
        let (consumer, mut messages, mut unfinished) = (Self::member(&unique("reader")), Vec::new(), self.partitions);
        consumer.assign(&self.list(vec![Offset::Beginning; self.partitions])).unwrap();
        while unfinished > 0 {
            match consumer.poll(WAIT).unwrap() {
                Err(rdkafka::error::KafkaError::PartitionEOF(_)) => unfinished -= 1,
                read => {
                    let read = read.unwrap();
                    let headers = read.headers().into_iter().flat_map(Headers::iter);
                    messages.push(Message {
                        partition: read.partition(),
                        millis: read.timestamp().to_millis().unwrap() - BASE,
                        key: read.key().map(<[u8]>::to_vec),
                        value: read.payload().map(<[u8]>::to_vec),
                        headers: headers
                            .map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec)))
                            .collect(),
                    });
                }
            }
        }
        messages.sort_by_key(|message| message.partition);
        messages
    }
}
