//! librdkafka settings, less those that isolation rests on.

use std::fmt;
use std::path::Path;

use indexmap::IndexMap;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use toml::{Spanned, Value};

use super::file::{self, Text};
use super::load::{Check, Fault};
use crate::error::{Error, Result};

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

/// librdkafka settings. They may hold passwords, so they never print.
#[derive(Clone, Default)]
pub(crate) struct Properties {
    pub settings: Vec<(String, String)>,
    /// The names of those that `client_config` has, and kreplay sets itself.
    pub overridden: Vec<String>,
}

impl fmt::Debug for Properties {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.settings.iter().map(|(name, _)| name)).finish()
    }
}

impl Properties {
    /// A `client_config` replaces what there is, and `properties` go on top.
    pub(super) fn extend(
        &mut self,
        config: Option<&Text>,
        written: Option<&IndexMap<String, Spanned<Value>>>,
        base: &Path,
    ) -> Check<()> {
        if let Some(path) = config {
            *self = Self::from_file(&base.join(path.get_ref())).map_err(Fault::at(path))?;
        }
        written
            .into_iter()
            .flatten()
            .try_for_each(|(name, value)| self.add(name.clone(), value.get_ref()).map_err(Fault::at(value)))
    }
    pub(super) fn is_reserved(name: &str) -> bool {
        RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name))
    }

    pub(super) fn is_known(name: &str) -> bool {
        let tried = ClientConfig::new().set(name, "").create_native_config();
        !matches!(tried, Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)))
    }

    /// An unquoted `fetch.max.bytes = 1` reaches us as nested tables.
    pub(super) fn add(&mut self, name: String, value: &Value) -> Result<()> {
        if let Value::Table(table) = value {
            return table.iter().try_for_each(|(rest, value)| self.add(format!("{name}.{rest}"), value));
        }
        if Self::is_reserved(&name) {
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
        self.settings.push((name, value));
        Ok(())
    }
}
