//! `[source]`.

use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use toml::{Spanned, Value};

use super::file::{self, Selectors, Text};
use super::load::{Check, Fault, choice};
use crate::error::{Error, Result};
use crate::record::{Format, Kind, Mapping, Selector};

/// Isolation and the exact window rest on these, or on their aliases.
const RESERVED: [&str; 14] = [
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "check.crcs",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "isolation.level",
    "metadata.broker.list",
    "offset.store.method",
    "transactional.id",
];

#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub brokers: String,
    pub topic: String,
    /// Sorted; `None` is all of them.
    pub partitions: Option<Vec<i32>>,
    pub format: Format,
    pub key_format: Format,
    pub skip_tombstones: bool,
    pub live_group: Option<String>,
    pub group_prefix: String,
    pub properties: Properties,
    pub stall_timeout: Duration,
}

/// librdkafka settings. They may hold passwords, so they never print.
#[derive(Clone, Default)]
pub(crate) struct Properties(pub Vec<(String, String)>);

impl fmt::Debug for Properties {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

impl Properties {
    pub(super) fn extend(&mut self, written: Option<&indexmap::IndexMap<String, Spanned<Value>>>) -> Check<()> {
        written
            .into_iter()
            .flatten()
            .try_for_each(|(name, value)| self.add(name.clone(), value.get_ref()).map_err(Fault::at(value)))
    }
    /// An unquoted `fetch.max.bytes = 1` reaches us as nested tables.
    fn add(&mut self, name: String, value: &Value) -> Result<()> {
        if let Value::Table(table) = value {
            return table.iter().try_for_each(|(rest, value)| self.add(format!("{name}.{rest}"), value));
        }
        if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(&name)) {
            let remedy = "Remove it. kreplay always reads committed records under its own group, with no auto commit and no auto reset.";
            return Err(Error::job(format!("a job cannot set `{name}`"), remedy));
        }
        let value = file::scalar(value);
        if let Err(error) = ClientConfig::new().set(&name, &value).create_native_config() {
            let why = match error {
                KafkaError::ClientConfig(_, why, ..) if !value.is_empty() => {
                    why.replace(&format!("\"{value}\""), "given")
                }
                _ => "its value is not valid".into(),
            };
            return Err(Error::job(
                format!("the Kafka client refuses `{name}`: {why}"),
                "Use a name and value from librdkafka's CONFIGURATION.md.",
            ));
        }
        self.0.push((name, value));
        Ok(())
    }
}

impl Source {
    /// With every default.
    pub fn plain(brokers: &str, topic: &str) -> Result<Self> {
        let keys = toml::Table::from_iter([("brokers".into(), brokers.into()), ("topic".into(), topic.into())]);
        toml::from_str(&keys.to_string())
            .map_err(Fault::from)
            .and_then(|file| Self::check(&file))
            .map_err(|fault| fault.error)
    }
    pub(super) fn check(file: &file::Source) -> Check<Self> {
        let formats = [("json", Format::Json), ("text", Format::Text), ("bytes", Format::Bytes)];
        let format =
            |text: &Option<Text>| text.as_ref().map(|text| choice(text, &formats, &["avro", "protobuf"])).transpose();
        let mut properties = Properties::default();
        properties.extend(file.properties.as_ref())?;
        let partitions = file.partitions.as_ref().map(|listed| {
            let sorted: std::collections::BTreeSet<_> =
                listed.get_ref().iter().map(|&number| i32::from(number)).collect();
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
        let tombstones = file.tombstones.as_ref().map(|text| choice(text, &[("fail", false), ("skip", true)], &[]));
        let prefix = file.group_prefix.as_ref().map(|prefix| kafka_name(prefix, "`group_prefix`", 40));
        Ok(Self {
            brokers: brokers(&file.brokers)?,
            topic: topic_name(&file.topic)?,
            partitions: partitions.transpose()?,
            format: format(&file.format)?.unwrap_or(Format::Json),
            key_format: format(&file.key_format)?.unwrap_or(Format::Text),
            skip_tombstones: tombstones.transpose()?.unwrap_or(false),
            live_group: live_group.map(|group| group.get_ref().clone()),
            group_prefix: prefix.transpose()?.unwrap_or_else(|| "replay-".into()),
            properties,
            stall_timeout,
        })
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
        for (reaches_in, format, setting) in [
            (selector.needs_value_fields(), self.format, "format"),
            (selector.needs_key_fields(), self.key_format, "key_format"),
        ] {
            if reaches_in && format != Format::Json {
                let cause = format!("`{selector}` needs fields, and only JSON has them");
                return Err(Error::job(cause, format!("Set {setting} = \"json\" under [source].")));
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
