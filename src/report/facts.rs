//! The words of a report, which every rendering shares. None of it is escaped.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::{Damage, Estimate, Finding, Keys, Records, Report, Sum, Verdict};
use crate::words::{self, clipped, count, thousands};

impl Report {
    /// The verdict in one sentence.
    pub fn headline(&self) -> String {
        let Some(verdict) = self.verdict else { return format!("Plan for {}", self.job) };
        let keys = self.keys.unwrap_or_default();
        let faults = || counts(key_counts(keys).into_iter().skip(1).filter(|(number, _)| *number > 0));
        let meaning = match (verdict, &self.error) {
            (Verdict::Failed, error) => error.as_ref().map_or("the run did not finish", |error| &error.cause).into(),
            (Verdict::Mismatch, _) if !faults().is_empty() => {
                format!("of {}: {}", count(keys.expected, "key"), faults())
            }
            (Verdict::Mismatch, _) => "some records failed or are in doubt".into(),
            (Verdict::Incomplete, _) => "part of the window could not be read, keyed or checked".into(),
            (Verdict::Stopped, _) => "the run is not finished, and can be resumed".into(),
            (Verdict::Empty, _) => "the window holds no record".into(),
            (Verdict::Delivered, _) => "every record was acknowledged; no table of the business confirms it".into(),
            (Verdict::Verified, _) => "nothing is missing and nothing is doubled".to_owned(),
        };
        format!("{}: {}, {meaning}", self.job, verdict.name())
    }

    /// Who ran what against what.
    pub(super) fn circumstances(&self) -> Vec<(&'static str, String)> {
        let context = &self.context;
        let window = match self.window.only.as_slice() {
            [] => format!("{} to {}", clipped(&self.window.from, 200), clipped(&self.window.to, 200)),
            ranges => words::list(ranges),
        };
        let mut topics: Vec<_> = self.partitions.iter().map(|partition| &partition.topic).collect();
        topics.dedup();
        let took = words::duration(context.finished_at.duration_since(context.started_at).unsigned_abs());
        let by = format!("by {} at {:.0}, in {took}", context.operator, context.started_at);
        let lines = [
            (
                "Window",
                Some(self.local_window.as_ref().map_or_else(|| window.clone(), |local| format!("{local} ({window})"))),
            ),
            (
                "Source",
                Some(format!(
                    "{} at {}, {}",
                    words::list(topics),
                    context.brokers,
                    count(self.partitions.len() as u64, "partition")
                )),
            ),
            ("Sink", context.sink.clone()),
            ("Key table", context.idempotency_table.clone()),
            ("Checked", context.reconcile_table.clone()),
            ("Group", self.group.clone()),
            ("Run", self.verdict.map(|_| self.run.as_ref().map_or_else(|| by.clone(), |run| format!("{run}, {by}")))),
            ("Note", context.note.clone()),
        ];
        lines.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }

    /// In the job's zone.
    pub(super) fn local(&self, time: Timestamp, format: &str) -> String {
        time.to_zoned_datetime(Offset::from_seconds(self.context.utc_offset).map_or(TimeZone::UTC, TimeZone::fixed))
            .strftime(format)
            .to_string()
    }

    /// When the keys that were missing begin and end.
    pub(super) fn damage_sentence(&self, damage: &Damage) -> Option<String> {
        let [from, to] = damage
            .extent()
            .map(|extent| [extent.start, extent.end].map(|bucket| self.local(damage.time_of(bucket), "%F %T")))?;
        let worst = thousands(damage.lost().into_iter().max().unwrap_or(0));
        Some(format!(
            "from {from} to {to}, at worst {worst} in {}",
            words::duration(Duration::from_secs(damage.seconds))
        ))
    }

    /// What to say after `shown` findings.
    pub(super) fn more_findings(&self, shown: usize) -> Option<String> {
        let more = self.finding_count.saturating_sub(shown as u64);
        (more > 0).then(|| format!("and {} more; with --report-dir, findings.csv lists them all", thousands(more)))
    }
}

pub(super) fn counts<'a>(counts: impl IntoIterator<Item = (u64, &'a str)>) -> String {
    counts.into_iter().map(|(number, what)| format!("{} {what}", thousands(number))).collect::<Vec<_>>().join(", ")
}

/// Those that add up to `in_window`, without the zeros that say nothing.
pub(super) fn record_counts(records: Records) -> Vec<(u64, &'static str)> {
    let done = records.deliveries.unwrap_or_default();
    let parts = [
        (records.already_applied, "already applied"),
        (done.applied, "applied"),
        (records.repeated, "repeated"),
        (records.filtered, "filtered"),
        (done.declined, "declined"),
        (done.failed, "failed"),
        (done.in_doubt, "in doubt"),
        (records.pending, "pending"),
    ];
    parts
        .into_iter()
        .filter(|&(number, what)| number > 0 || what == "applied" && records.deliveries.is_some())
        .collect()
}

pub(super) fn key_counts(keys: Keys) -> [(u64, &'static str); 5] {
    [
        (keys.present, "present"),
        (keys.missing, "missing"),
        (keys.duplicated, "duplicated"),
        (keys.mismatched, "mismatched"),
        (keys.conflicting, "conflicting"),
    ]
}

impl Sum {
    pub(super) const HEADER: [&str; 5] =
        ["Column", "In the records", "In the table", "Difference", "Applied by this run"];

    /// The column, and its group's values.
    pub(super) fn name(&self) -> String {
        let group = self
            .group
            .iter()
            .map(|(name, value)| format!(", {name} {}", clipped(value.as_deref().unwrap_or("NULL"), 40)));
        self.column.clone() + &group.collect::<String>()
    }

    pub(super) fn cells(&self) -> [String; 5] {
        let [source, destination] =
            [&self.source, &self.destination].map(|sum| sum.parse::<bigdecimal::BigDecimal>().unwrap_or_default());
        let difference = (&destination - &source).with_scale(source.fractional_digit_count()).to_plain_string();
        [
            self.name(),
            self.source.clone(),
            self.destination.clone(),
            difference,
            self.applied.clone().unwrap_or_default(),
        ]
    }
}

impl Finding {
    pub(super) const HEADER: [&str; 4] = ["Finding", "Key", "Record", "What is wrong"];

    pub(super) fn cells(&self) -> [String; 4] {
        let values = self.column.as_ref().zip(self.expected.as_ref().zip(self.actual.as_ref()));
        let values = values.map(|(column, (expected, actual))| {
            format!("{column} should be {}, not {}", clipped(expected, 60), clipped(actual, 60))
        });
        let wrong: Vec<_> = values.into_iter().chain(self.detail.as_ref().map(|detail| clipped(detail, 300))).collect();
        let record = format!("{}:{}:{}", self.topic, self.partition, self.offset);
        [self.reason.name().into(), clipped(self.key.as_deref().unwrap_or_default(), 100), record, wrong.join("; ")]
    }
}

impl super::Partition {
    pub(super) const HEADER: [&str; 4] = ["Partition", "Start", "End", "Of which tail"];

    pub(super) fn cells(&self) -> [String; 4] {
        [
            format!("{}:{}", self.topic, self.partition),
            self.start.to_string(),
            self.end.to_string(),
            self.tail.to_string(),
        ]
    }
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.counted {
            true => write!(out, "{} to deliver, ", count(self.records, "record"))?,
            false => write!(out, "about {} if none is booked yet, ", count(self.records, "record"))?,
        }
        match self.rate.zip(self.seconds) {
            Some((rate, seconds)) => {
                write!(out, "{} at {} a second", words::duration(Duration::from_secs(seconds)), thousands(rate.into()))
            }
            None => out.write_str("at an unlimited rate"),
        }
    }
}
