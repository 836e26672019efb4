//! What a command found and did. Its JSON form is the public one, and the state database stores it.

mod chart;
mod damage;
mod facts;
mod html;
mod markdown;
mod sheets;
mod text;
mod timeline;
mod verdict;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::damage::Damage;
pub(crate) use self::sheets::{ReportDir, Sheets};
pub use self::timeline::{Event, Span, Timeline};
pub(crate) use self::verdict::Evidence;
pub use self::verdict::Verdict;
use crate::error::Error;

/// The version of the report's JSON form.
pub const SCHEMA: u32 = 1;

/// The result of `plan`, `run` or `reconcile`. Each leaves out what it did not do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// Always [`SCHEMA`].
    pub schema: u32,
    /// The command that made it.
    pub command: String,
    /// The job's name.
    pub job: String,
    /// The run's id, which is never reused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The replay group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// A plan has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The exit code that goes with the verdict.
    pub exit_code: u8,
    /// The window's bounds.
    pub window: Window,
    /// The window in the job's zone, if it has a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_window: Option<String>,
    /// The frozen offsets.
    pub partitions: Vec<Partition>,
    /// What became of the window's records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<Records>,
    /// How the window's keys stand in the tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Keys>,
    /// One for each column of `reconcile.sum`, in each group.
    pub sums: Vec<Sum>,
    /// What the verdict does not cover.
    pub caveats: Vec<String>,
    /// What a plan wants the operator to know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// A plan's guess at the work ahead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// The first findings of each reason; `findings.csv` has them all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// How many findings there are.
    #[serde(skip_serializing_if = "is_zero")]
    pub finding_count: u64,
    /// Where in the window keys were missing, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<Damage>,
    /// How the delivery went over time.
    #[serde(skip_serializing_if = "Timeline::is_empty")]
    pub timeline: Timeline,
    /// Why the run failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// What to do now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    /// Who ran it, when, and against what.
    pub context: Context,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Times are in UTC. Any other bound stands as written.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// Inclusive.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub from: String,
    /// Exclusive.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub to: String,
    /// In their place, the ranges of `--only`.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub only: Vec<String>,
}

/// The offsets that are read in one partition.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Partition {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The first offset.
    pub start: i64,
    /// One past the last.
    pub end: i64,
    /// How many of them seem to follow the window, and are read only in case one belongs to it.
    #[serde(skip_serializing_if = "is_zero", default)]
    pub tail: u64,
}

/// `in_window` is the sum of the others.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Records {
    /// Committed records in the window.
    pub in_window: u64,
    /// Passed over, as the job says.
    pub filtered: u64,
    /// Another record of the same key came first.
    pub repeated: u64,
    /// Their key was booked already.
    pub already_applied: u64,
    /// Only a command that delivers has these.
    #[serde(flatten)]
    pub deliveries: Option<Deliveries>,
    /// Not booked, and not yet tried.
    #[serde(skip_serializing_if = "is_zero", default)]
    pub pending: u64,
}

/// What a run did with records whose key was not booked.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deliveries {
    /// The sink took them.
    pub applied: u64,
    /// The business said no.
    pub declined: u64,
    /// Set aside, with their bytes and a reason.
    pub failed: u64,
    /// They may or may not have taken effect.
    pub in_doubt: u64,
}

/// `expected` is `present` plus `missing`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Keys {
    /// Distinct keys in the window.
    pub expected: u64,
    /// With at least the rows that they should have.
    pub present: u64,
    /// With fewer.
    pub missing: u64,
    /// With more.
    pub duplicated: u64,
    /// With another value in a checked column.
    pub mismatched: u64,
    /// Whose records disagree.
    pub conflicting: u64,
}

/// Exact decimal sums of one column.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sum {
    /// The column.
    pub column: String,
    /// The values of the `group_by` columns.
    pub group: IndexMap<String, Option<String>>,
    /// Over the records, once for each key and expected row.
    pub source: String,
    /// Over the rows of those keys.
    pub destination: String,
    /// The part of `source` that this run applied.
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub applied: Option<String>,
}

/// The work ahead.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// Records to deliver.
    pub records: u64,
    /// Whether the tables were asked; if not, `records` goes by offsets alone.
    pub counted: bool,
    /// Records a second, if limited.
    pub rate: Option<u32>,
    /// How long the delivery takes at that rate.
    pub seconds: Option<u64>,
}

/// Why a key or record is listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// It has fewer rows than it should.
    Missing,
    /// It has more.
    Duplicated,
    /// A row has another value.
    Mismatched,
    /// An earlier record of its key says something else.
    Conflicting,
    /// It was set aside, and its key is missing.
    Failed,
    /// It may have taken effect, and its key is missing.
    InDoubt,
    /// No key could be read from it.
    Unkeyed,
    /// Its rows are there, and could not be compared with it.
    Unchecked,
}

/// A key or record that is not as it should be. Its fields are the columns of `findings.csv`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The key, its parts joined by ` / `.
    pub key: Option<String>,
    /// The record's topic.
    pub topic: String,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// What is wrong.
    pub reason: Reason,
    /// What differs: a column, or `rows`.
    pub column: Option<String>,
    /// What the record says.
    pub expected: Option<String>,
    /// What was found.
    pub actual: Option<String>,
    /// More, in words.
    pub detail: Option<String>,
    /// SQL that would release a claim without rows.
    pub remedy: Option<String>,
}

impl Finding {
    pub(crate) fn of(reason: Reason, partition: &crate::kafka::Stretch, offset: i64) -> Self {
        let (key, column, expected, actual, detail, remedy) = Default::default();
        Self {
            key,
            topic: partition.topic.clone(),
            partition: partition.partition,
            offset,
            reason,
            column,
            expected,
            actual,
            detail,
            remedy,
        }
    }

    pub(crate) fn with_values(self, column: &str, expected: impl ToString, actual: impl ToString) -> Self {
        Self {
            column: Some(column.to_owned()),
            expected: Some(expected.to_string()),
            actual: Some(actual.to_string()),
            ..self
        }
    }

    pub(crate) fn with_detail(self, detail: &str) -> Self {
        Self { detail: (!detail.is_empty()).then(|| detail.to_owned()), ..self }
    }
}

impl Reason {
    /// The word that reports use.
    pub fn name(self) -> &'static str {
        ["missing", "duplicated", "mismatched", "conflicting", "failed", "in_doubt", "unkeyed", "unchecked"]
            [self as usize]
    }
}

/// Who ran it, when, and against what. No address here holds a password.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Context {
    /// `user@host`.
    pub operator: String,
    /// When this invocation began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// The job's zone at the window's start, in seconds east of UTC.
    pub utc_offset: i32,
    /// kreplay's version.
    pub version: String,
    /// The job's brokers.
    pub brokers: String,
    /// The cluster's id.
    pub cluster: String,
    /// Where records go.
    pub sink: Option<String>,
    /// Where keys are claimed or checked.
    pub idempotency_table: Option<String>,
    /// What the window is compared with.
    pub reconcile_table: Option<String>,
    /// The state database.
    pub state: Option<String>,
    /// The operator's `--note`.
    pub note: Option<String>,
}
