//! `type = "kafka"`.

use std::fmt;

use indexmap::IndexMap;
use toml::{Spanned, Value};

use super::Section;
use crate::job::Source;
use crate::job::file::{Names, Text};
use crate::job::load::{Check, Fault, choice};
use crate::job::properties::Properties;
use crate::job::source::{brokers, topic_name};
use crate::record::Mapping;

#[derive(Debug, Clone)]
pub(crate) struct KafkaSpec {
    /// The source's settings, with the sink's own brokers and properties if it has any.
    pub cluster: Source,
    pub target: Target,
    pub same_partition: bool,
    pub keep_timestamp: bool,
    pub allow_source_topic: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Topic(String),
    /// The selector as written. Its value is the sink's only one.
    From(String),
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    topic: Option<Text>,
    topic_from: Option<Spanned<Value>>,
    brokers: Option<Spanned<Names>>,
    properties: Option<IndexMap<String, Spanned<Value>>>,
    client_config: Option<Text>,
    partitioning: Option<Text>,
    #[serde(default)]
    keep_timestamp: bool,
    #[serde(default)]
    allow_source_topic: bool,
}

impl KafkaSpec {
    pub(super) fn check(section: &Section<'_>, values: &mut Mapping) -> Check<Self> {
        let keys: Keys = section.parse()?;
        let target = match (&keys.topic, &keys.topic_from) {
            (Some(topic), None) => Target::Topic(topic_name(topic)?),
            (None, Some(written)) => {
                let selector = section.source.selector(written.get_ref()).map_err(Fault::at(written))?;
                values.insert("topic_from".into(), selector.clone());
                Target::From(selector.to_string())
            }
            _ => return Err(section.fault("the Kafka sink needs either `topic` or `topic_from`", "Set one of them.")),
        };
        let mut cluster = section.source.clone();
        if let Some(own) = keys.brokers.as_ref().map(brokers).transpose()?.filter(|own| *own != cluster.brokers) {
            // The source's credentials are not for another cluster.
            (cluster.brokers, cluster.properties) = (own, Properties::default());
        }
        cluster.properties.extend(keys.client_config.as_ref(), keys.properties.as_ref(), section.base)?;
        Ok(Self {
            same_partition: keys
                .partitioning
                .map_or(Ok(false), |text| choice(&text, &[("key", false), ("same", true)]))?,
            keep_timestamp: keys.keep_timestamp,
            allow_source_topic: keys.allow_source_topic,
            cluster,
            target,
        })
    }
}

impl fmt::Display for KafkaSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Topic(topic) => write!(out, "topic {topic} at {}", self.cluster.brokers),
            Target::From(selector) => write!(out, "the topic in {selector} at {}", self.cluster.brokers),
        }
    }
}
