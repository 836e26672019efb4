//! The job file's shape, with the place of every value that may need blaming.

use indexmap::IndexMap;
use serde::de;
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

pub type Text = Spanned<String>;
pub type Selectors = Spanned<IndexMap<String, Spanned<Value>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobFile {
    pub name: Text,
    pub source: Source,
    pub window: Option<Spanned<Window>>,
    pub limit: Option<Spanned<Limit>>,
    pub idempotency: Option<Spanned<Idempotency>>,
    /// Its keys depend on its `type`, so they are read apart.
    pub sink: Option<Spanned<de::IgnoredAny>>,
    pub errors: Option<Errors>,
    pub reconcile: Option<Spanned<Reconcile>>,
    pub schedule: Option<Spanned<Schedule>>,
    pub notify: Option<Notify>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Schedule {
    pub every: Text,
    pub since: Spanned<Value>,
    pub until: Option<Spanned<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Notify {
    pub url: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Source {
    pub brokers: Spanned<Names>,
    pub topic: Option<Text>,
    pub topics: Option<Spanned<Names>>,
    pub partitions: Option<Spanned<Vec<u16>>>,
    pub format: Option<Text>,
    pub key_format: Option<Text>,
    pub schema_registry: Option<Registry>,
    pub schema: Option<Text>,
    pub key_schema: Option<Text>,
    pub message: Option<Text>,
    pub key_message: Option<Text>,
    pub framing: Option<Text>,
    pub filter: Option<Text>,
    pub client_config: Option<Text>,
    pub bytes_per_second: Option<Spanned<Whole>>,
    pub tombstones: Option<Text>,
    pub live_group: Option<Text>,
    pub group_prefix: Option<Text>,
    pub properties: Option<IndexMap<String, Spanned<Value>>>,
    pub stall_timeout: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { url = \"...\" }")]
pub struct Registry {
    pub url: Text,
    pub user: Option<Text>,
    pub password: Option<Text>,
    pub ca: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Window {
    pub from: Option<Spanned<Value>>,
    pub to: Option<Spanned<Value>>,
    pub timezone: Option<Text>,
    pub lateness: Option<Text>,
    pub gaps: Option<Text>,
    #[serde(default)]
    pub allow_empty: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Limit {
    pub rate: Option<Spanned<Value>>,
    pub bytes_per_second: Option<Spanned<Whole>>,
    pub batch: Option<Spanned<Whole>>,
    pub concurrency: Option<Spanned<Whole>>,
    pub lookup_duty: Option<Spanned<f64>>,
    pub max_applied: Option<Spanned<Whole>>,
    pub max_pause: Option<Text>,
    #[serde(default)]
    pub guard: Vec<Spanned<Guard>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Guard {
    #[serde(rename = "type")]
    pub kind: Text,
    pub max: f64,
    pub abort: Option<f64>,
    pub url: Option<Text>,
    pub query: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Idempotency {
    pub key: Selectors,
    pub url: Option<Text>,
    pub table: Option<Text>,
    #[serde(rename = "where")]
    pub done: Option<Text>,
    pub reclaim: Option<Text>,
    pub columns: Option<Selectors>,
    pub version: Option<Selectors>,
    pub redo: Option<Text>,
    #[serde(default)]
    pub allow_unmatched: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Errors {
    pub max_failed: Option<Spanned<Whole>>,
    pub retries: Option<Spanned<Whole>>,
    pub dead_letter_topic: Option<Text>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Reconcile {
    pub table: Option<Text>,
    pub url: Option<Text>,
    pub key: Option<Spanned<Value>>,
    #[serde(rename = "where")]
    pub counted: Option<Text>,
    pub rows: Option<Spanned<Value>>,
    pub compare: Option<Selectors>,
    pub sum: Option<Spanned<Names>>,
    pub group_by: Option<Spanned<Names>>,
    pub settle: Option<Text>,
    #[serde(default)]
    pub allow_scan: bool,
}

impl Reconcile {
    pub fn has_only_settle(&self) -> bool {
        matches!(
            self,
            Self {
                table: None,
                url: None,
                key: None,
                counted: None,
                rows: None,
                compare: None,
                sum: None,
                group_by: None,
                settle: _,
                allow_scan: false
            }
        )
    }
}

/// A value as text, without a string's quotes.
pub fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A count; also as a string, since only strings can hold `${VAR}`.
pub struct Whole(pub u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = scalar(&Value::deserialize(input)?);
        text.trim().parse().map(Self).map_err(|_| de::Error::custom(format!("expected a whole number, not `{text}`")))
    }
}

/// One string, or a list of them.
pub struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(name) => Ok(Self(vec![name])),
            list => list.try_into().map(Self).map_err(|_| de::Error::custom("expected a string or a list of strings")),
        }
    }
}
