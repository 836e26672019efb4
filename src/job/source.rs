//! `[source]`.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use toml::{Spanned, Value};

use super::file::{self, Selectors, Text};
use super::load::{Check, Fault, choice};
use super::properties::Properties;
use crate::error::{Error, Result};
use crate::payload::Encoding;
use crate::record::{Kind, Mapping, Purpose, Selector};

#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub brokers: String,
    /// Sorted.
    pub topics: Vec<String>,
    /// Of each topic, sorted; `None` is all of them.
    pub partitions: Option<Vec<i32>>,
    pub value: Encoding,
    pub key: Encoding,
    pub filter: Option<Selector>,
    pub bytes_per_second: Option<NonZeroU64>,
    pub skip_tombstones: bool,
    pub live_group: Option<String>,
    pub group_prefix: String,
    pub properties: Properties,
    pub stall_timeout: Duration,
}

impl Source {
    /// With every default. With no topic, it serves only to ask about groups.
    pub fn plain(brokers: &str, topic: Option<&str>, client_config: Option<&Path>) -> Result<Self> {
        let keys =
            toml::Table::from_iter([("brokers".into(), brokers.into()), ("topic".into(), topic.unwrap_or("-").into())]);
        let checked =
            toml::from_str(&keys.to_string()).map_err(Fault::from).and_then(|file| Self::check(&file, Path::new("")));
        Ok(Self {
            topics: topic.map(str::to_owned).into_iter().collect(),
            properties: client_config.map(Properties::from_file).transpose()?.unwrap_or_default(),
            ..checked.map_err(|fault| fault.error)?
        })
    }

    /// How a message names a partition: by its number, unless the job has several topics.
    pub fn partition_name(&self, topic: &str, partition: i32) -> String {
        if self.topics.len() > 1 { format!("{topic}:{partition}") } else { partition.to_string() }
    }

    pub(super) fn check(file: &file::Source, base: &Path) -> Check<Self> {
        let (key, value) = super::encoding::check(file, base)?;
        let mut properties = Properties::default();
        properties.extend(file.client_config.as_ref(), file.properties.as_ref(), base)?;
        let partitions = file.partitions.as_ref().map(|listed| {
            let sorted: BTreeSet<_> = listed.get_ref().iter().map(|&number| i32::from(number)).collect();
            match sorted.is_empty() {
                true => {
                    Err(Fault::new(listed, "`partitions` is empty", "List some, or remove the key to read them all."))
                }
                false => Ok(Vec::from_iter(sorted)),
            }
        });
        let stall_timeout = super::duration(file.stall_timeout.as_ref())?.unwrap_or(Duration::from_secs(60));
        if stall_timeout < Duration::from_secs(1) {
            return Err(Fault::near(file.stall_timeout.as_ref())(Error::job(
                "`stall_timeout` is too short",
                "Set at least \"1s\".",
            )));
        }
        let live_group = file.live_group.as_ref();
        if let Some(group) = live_group.filter(|group| group.get_ref().is_empty() || group.get_ref().contains('\0')) {
            return Err(Fault::new(
                group,
                "`live_group` is not a group's name",
                "Name the live consumer's group, or remove the key.",
            ));
        }
        let tombstones = file.tombstones.as_ref().map(|text| choice(text, &[("fail", false), ("skip", true)]));
        let prefix = file.group_prefix.as_ref().map(|prefix| kafka_name(prefix, "`group_prefix`", 40));
        let mut source = Self {
            brokers: brokers(&file.brokers)?,
            topics: topics(file)?,
            partitions: partitions.transpose()?,
            key,
            value,
            filter: None,
            bytes_per_second: super::within(file.bytes_per_second.as_ref(), 1, u64::MAX)?.and_then(NonZeroU64::new),
            skip_tombstones: tombstones.transpose()?.unwrap_or(false),
            live_group: live_group.map(|group| group.get_ref().clone()),
            group_prefix: prefix.transpose()?.unwrap_or_else(|| "replay-".into()),
            properties,
            stall_timeout,
        };
        if let Some(text) = &file.filter {
            let filter = Selector::condition(text.get_ref(), Purpose::Filter).and_then(|filter| source.served(filter));
            source.filter = Some(filter.map_err(Fault::at(text))?);
        }
        Ok(source)
    }

    /// A selector that these formats can serve.
    pub(super) fn selector(&self, value: &Value) -> Result<Selector> {
        let selector = match value {
            Value::String(text) => Selector::parse(text)?,
            Value::Integer(number) => Selector::constant(Kind::Number, &number.to_string()),
            Value::Boolean(flag) => Selector::constant(Kind::Bool, &flag.to_string()),
            _ => {
                return Err(Error::job(
                    "this is not a selector",
                    "Write it as a string, as in \"value.amount\" or \"1.50\".",
                ));
            }
        };
        self.served(selector)
    }

    fn served(&self, selector: Selector) -> Result<Selector> {
        for (reaches_in, format, setting) in [
            (selector.needs_value_fields(), self.value.format, "format"),
            (selector.needs_key_fields(), self.key.format, "key_format"),
        ] {
            if reaches_in && !format.has_fields() {
                let cause = format!("`{selector}` needs fields, and the format {} has none", format.name());
                return Err(Error::job(
                    cause,
                    format!("Set {setting} = \"json\", \"avro\" or \"protobuf\" under [source]."),
                ));
            }
        }
        Ok(selector)
    }

    pub(super) fn mapping(&self, selectors: Option<&Selectors>) -> Check<Mapping> {
        let mut mapping = Mapping::new();
        for (name, value) in selectors.map(Spanned::get_ref).into_iter().flatten() {
            if mapping.keys().any(|known| known.eq_ignore_ascii_case(name)) {
                return Err(Fault::new(value, format!("`{name}` is given twice"), "Keep one."));
            }
            mapping.insert(name.clone(), self.selector(value.get_ref()).map_err(Fault::at(value))?);
        }
        Ok(mapping)
    }
}

fn topics(file: &file::Source) -> Check<Vec<String>> {
    match (&file.topic, &file.topics) {
        (Some(topic), None) => Ok(vec![topic_name(topic)?]),
        (None, Some(listed)) if !listed.get_ref().0.is_empty() => {
            let names = listed.get_ref().0.iter().map(|name| topic_name(&Text::new(listed.span(), name.clone())));
            Ok(names.collect::<Check<BTreeSet<_>>>()?.into_iter().collect())
        }
        (_, listed) => Err(Fault::new(
            listed.as_ref().unwrap_or(&file.brokers),
            "[source] needs either `topic` or `topics`",
            "Set one of them.",
        )),
    }
}

/// Text that is, or becomes part of, a topic's or group's name.
pub(super) fn kafka_name(text: &Text, what: &str, most: usize) -> Check<String> {
    let name = text.get_ref();
    if name.len() <= most && is_topic_name(name) {
        return Ok(name.clone());
    }
    Err(Fault::new(
        text,
        format!("this cannot be {what}"),
        format!("Use 1 to {most} letters, digits, dots, hyphens and underscores."),
    ))
}

pub(crate) fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub(super) fn topic_name(text: &Text) -> Check<String> {
    kafka_name(text, "a topic's name", 249)
}

pub(super) fn brokers(written: &Spanned<file::Names>) -> Check<String> {
    let brokers: Vec<_> = written.get_ref().0.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    if brokers.is_empty() || brokers.iter().any(|broker| broker.is_empty() || broker.contains(['@', ' ', '\0'])) {
        return Err(Fault::new(
            written,
            "`brokers` is not a list of addresses",
            "Write \"HOST:PORT\", or a list of those.",
        ));
    }
    Ok(brokers.join(","))
}
