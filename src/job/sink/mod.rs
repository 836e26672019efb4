//! `[sink]`: what every type shares. Each type's own keys are in its file.

mod command;
mod file;
mod http;
mod kafka;
mod sql;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(crate) use self::command::CommandSpec;
pub(crate) use self::file::{FileFormat, FileSpec};
pub(crate) use self::http::HttpSpec;
pub(crate) use self::kafka::{KafkaSpec, Target};
pub(crate) use self::sql::{Effect, Statement};
use super::Source;
use super::file::Text;
use super::load::{Check, Fault, choice};
use crate::delivery::{Custom, Order, Sinks};
use crate::record::Mapping;
use crate::sql::DatabaseUrl;
use crate::words;

#[derive(Debug, Clone)]
pub(crate) struct SinkSpec {
    pub kind: SinkKind,
    /// What the job takes from each record for it: columns, parameters, or a topic's name.
    pub values: Mapping,
    /// If the job sets one.
    pub order: Option<Order>,
}

#[derive(Debug, Clone)]
pub(crate) enum SinkKind {
    Sql(Effect),
    File(FileSpec),
    Http(Box<HttpSpec>),
    Kafka(Box<KafkaSpec>),
    Command(CommandSpec),
    Custom(Custom),
}

/// The table without `type` and `order`, and what else a sink's keys are checked against.
pub(super) struct Section<'a> {
    keys: Spanned<DeTable<'a>>,
    pub source: &'a Source,
    pub base: &'a Path,
    pub url: Option<&'a DatabaseUrl>,
}

impl Section<'_> {
    fn parse<T: DeserializeOwned>(&self) -> Check<T> {
        T::deserialize(toml::Deserializer::from(self.keys.clone()))
            .map_err(|error| Fault::from(error).or_at(&self.keys))
    }

    fn fault(&self, cause: &str, remedy: &str) -> Fault {
        Fault::new(&self.keys, cause, remedy)
    }
}

impl SinkSpec {
    pub(super) fn check(
        table: Spanned<DeValue<'_>>,
        source: &Source,
        base: &Path,
        url: Option<&DatabaseUrl>,
        sinks: &Sinks,
    ) -> Check<Self> {
        let mut keys = table
            .get_ref()
            .as_table()
            .cloned()
            .ok_or_else(|| Fault::new(&table, "`sink` is not a table", "Write [sink], with a `type`."))?;
        let mut take = |name: &str| {
            keys.remove(name).map(|word| Text::new(word.span(), word.get_ref().as_str().unwrap_or_default().to_owned()))
        };
        let (kind, order) = (take("type"), take("order"));
        let types: Vec<_> = ["sql", "http", "kafka", "file", "command"]
            .into_iter()
            .chain(sinks.names())
            .map(|name| (name, name))
            .collect();
        let no_type = || {
            Fault::new(
                &table,
                "the sink has no `type`",
                format!("Set one of {}.", words::list(types.iter().map(|(name, _)| name))),
            )
        };
        let name = choice(&kind.ok_or_else(no_type)?, &types)?;

        let (section, mut values) =
            (Section { keys: Spanned::new(table.span(), keys), source, base, url }, Mapping::new());
        let kind = match (sinks.configure(name, section.keys.clone()), name) {
            (Some(custom), _) => SinkKind::Custom(custom.map_err(|error| Fault::from(error).or_at(&table))?),
            (None, "sql") => SinkKind::Sql(Effect::check(&section, &mut values)?),
            (None, "http") => SinkKind::Http(HttpSpec::check(&section)?.into()),
            (None, "kafka") => SinkKind::Kafka(KafkaSpec::check(&section, &mut values)?.into()),
            (None, "file") => SinkKind::File(FileSpec::check(&section)?),
            (None, _) => SinkKind::Command(CommandSpec::check(&section)?),
        };
        if let (Some(order), SinkKind::Sql(Effect::Table(_)) | SinkKind::File(_) | SinkKind::Kafka(_)) = (&order, &kind)
        {
            let remedy = "Remove it. A file or topic gets each partition in order, and a table's rows have none.";
            return Err(Fault::new(order, "`order` does not apply to this sink", remedy));
        }
        let orders = [("key", Order::Key), ("partition", Order::Partition), ("none", Order::None)];
        Ok(Self { kind, values, order: order.map(|text| choice(&text, &orders)).transpose()? })
    }

    pub fn is_sql(&self) -> bool {
        matches!(self.kind, SinkKind::Sql(_))
    }

    pub fn table(&self) -> Option<&str> {
        match &self.kind {
            SinkKind::Sql(Effect::Table(table)) => Some(table),
            _ => None,
        }
    }

    pub fn statement_list(&self) -> &[Statement] {
        match &self.kind {
            SinkKind::Sql(Effect::Statements(statements)) => statements,
            _ => &[],
        }
    }

    /// In words, and without secrets.
    pub fn describe(&self, database: Option<&DatabaseUrl>) -> String {
        let database = database.map(ToString::to_string).unwrap_or_default();
        match &self.kind {
            SinkKind::Sql(Effect::Table(table)) => format!("table {table} at {database}"),
            SinkKind::Sql(Effect::Statements(all)) => {
                format!("{} at {database}", words::count(all.len() as u64, "statement"))
            }
            SinkKind::File(spec) => {
                spec.path.as_ref().map_or("standard output".into(), |path| format!("file {}", path.display()))
            }
            SinkKind::Http(spec) => spec.to_string(),
            SinkKind::Kafka(spec) => spec.to_string(),
            SinkKind::Command(spec) => spec.to_string(),
            SinkKind::Custom(custom) => custom.name.clone(),
        }
    }

    /// What must not change within a run: where records go and in what form, but no credential or timeout.
    pub(super) fn identity(&self) -> serde_json::Value {
        match &self.kind {
            SinkKind::Sql(Effect::Table(table)) => json!(table),
            SinkKind::Sql(Effect::Statements(all)) => {
                json!(all.iter().map(|statement| &statement.text).collect::<Vec<_>>())
            }
            SinkKind::File(spec) => {
                json!([spec.path.as_ref().map(|path| path.to_string_lossy()), spec.format == FileFormat::Value])
            }
            SinkKind::Http(spec) => json!([spec.to_string(), spec.url.0.path(), spec.sends_envelope, spec.batch > 1]),
            SinkKind::Kafka(spec) => json!([spec.to_string(), spec.same_partition, spec.keep_timestamp]),
            SinkKind::Command(spec) => json!([spec.program, spec.arguments.0]),
            SinkKind::Custom(custom) => json!([custom.name, custom.identity]),
        }
    }
}
