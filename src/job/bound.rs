//! One end of the window.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use toml::Value;

use super::export::{FORM, PartitionOffsets, read_export};
use crate::error::{Error, Result};
use crate::words;

const FORMS: &str = "Write a time (2023-05-12T14:00:00+08:00, epoch milliseconds, \"now\", \"-2h\"), \"earliest\", \"latest\", \
    { offset = 500 }, { offsets = { 0 = 59 } }, { group = \"NAME\", shift = -100 } or { csv = \"FILE\" }.";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Bound {
    /// With the offset from UTC, if one was written.
    Time(Timestamp, Option<Offset>),
    Ago(Duration),
    Earliest,
    Latest,
    /// The same in every partition.
    Offset(i64),
    Offsets(PartitionOffsets),
    Group {
        name: String,
        shift: i64,
    },
}

impl Bound {
    pub fn parse(value: &Value, zone: Option<&TimeZone>, topics: &[String], base: &Path) -> Result<Self> {
        let table = match value {
            Value::Table(table) => table,
            Value::String(text) if text.trim_start().starts_with('{') => {
                return Self::parse(&text.trim().parse().map_err(|_| unreadable(text))?, zone, topics, base);
            }
            _ => return Self::from_text(super::file::scalar(value).trim(), zone),
        };
        let whole = |value: &Value| super::file::scalar(value).parse::<i64>().ok();
        let offset = |value: &Value| whole(value).filter(|offset| *offset >= 0);
        let shift = table.get("shift");
        let mut entries = table.iter().filter(|(name, _)| *name != "shift").map(|(name, value)| (name.as_str(), value));
        let bound = match (entries.next(), entries.next(), shift) {
            (Some(("group", Value::String(name))), None, _) if !name.is_empty() && !name.contains('\0') => {
                shift.map_or(Some(0), whole).map(|shift| Self::Group { name: name.clone(), shift })
            }
            (Some(("offset", value)), None, None) => offset(value).map(Self::Offset),
            (Some(("offsets", Value::Table(offsets))), None, None) => {
                let [topic] = topics else {
                    return Err(Error::job(
                        "`offsets` does not say of which topic",
                        "With several topics, use { csv = \"FILE\" }.",
                    ));
                };
                let pairs = offsets.iter().map(|(partition, value)| {
                    Some(((topic.clone(), partition.parse::<u16>().ok()?.into()), offset(value)?))
                });
                pairs
                    .collect::<Option<BTreeMap<_, _>>>()
                    .filter(|parsed| parsed.len() == offsets.len())
                    .map(Self::Offsets)
            }
            (Some(("csv", Value::String(path))), None, None) => {
                Some(Self::Offsets(exported(&base.join(path), topics)?))
            }
            _ => None,
        };
        bound.ok_or_else(|| unreadable(&value.to_string()))
    }

    pub fn from_text(text: &str, zone: Option<&TimeZone>) -> Result<Self> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            "now" => Ok(Self::Ago(Duration::ZERO)),
            _ if text.starts_with(['-', 'P', 'p']) => super::parse_duration(text.strip_prefix('-').unwrap_or(text))
                .map(Self::Ago)
                .map_err(|_| unreadable(text)),
            _ if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) => epoch(text),
            _ => time(text, zone),
        }
    }

    /// The instant, if it is one.
    pub fn time(&self, now: Timestamp) -> Option<Timestamp> {
        match *self {
            Self::Time(time, _) => Some(time),
            Self::Ago(ago) => Some(now.checked_sub(ago).unwrap_or_default().max(Timestamp::UNIX_EPOCH)),
            _ => None,
        }
    }

    /// Whether it will mean something else in an hour.
    pub fn is_relative(&self) -> bool {
        matches!(self, Self::Ago(_) | Self::Latest | Self::Group { .. })
    }
}

/// Part of a run's identity in the state database, so the wording must stay.
impl fmt::Display for Bound {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time, _) => write!(out, "{time}"),
            Self::Ago(ago) if ago.is_zero() => out.write_str("now"),
            Self::Ago(ago) => write!(out, "-{}s", ago.as_secs_f64()),
            Self::Earliest => out.write_str("earliest"),
            Self::Latest => out.write_str("latest"),
            Self::Offset(offset) => write!(out, "offset {offset}"),
            Self::Offsets(offsets) => {
                out.write_str("offsets")?;
                offsets.iter().try_for_each(|((topic, partition), offset)| write!(out, " {topic}:{partition}={offset}"))
            }
            Self::Group { name, shift: 0 } => write!(out, "group {name}"),
            Self::Group { name, shift } => write!(out, "group {name} {shift:+}"),
        }
    }
}

/// An IANA name, or an offset such as `+08:00`.
pub(crate) fn parse_zone(text: &str) -> Result<TimeZone> {
    let is_offset = text.starts_with(['+', '-']);
    let zone = if is_offset { DateTimeParser::new().parse_time_zone(text) } else { TimeZone::get(text) };
    zone.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        Error::job(
            format!("`{text}` is not a time zone"),
            "Use a name such as \"Asia/Shanghai\" or \"UTC\", or an offset such as \"+08:00\".",
        )
    })
}

fn unreadable(text: &str) -> Error {
    Error::job(format!("`{}` is not a bound of the window", words::clipped(text, 80)), FORMS)
}

fn epoch(digits: &str) -> Result<Bound> {
    let millis = digits.parse().ok().filter(|millis| (100_000_000_000..10_000_000_000_000).contains(millis));
    millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()).map(|time| Bound::Time(time, None)).ok_or_else(|| {
        let remedy = match digits.len() {
            10 => format!("It looks like seconds; in milliseconds that is {digits}000."),
            _ => "Epoch milliseconds have 13 digits. For an offset write { offset = 500 }; for the log's start, \"earliest\".".into(),
        };
        Error::job(format!("{} is not a plausible time in epoch milliseconds", words::clipped(digits, 30)), remedy)
    })
}

fn time(text: &str, zone: Option<&TimeZone>) -> Result<Bound> {
    const ADD_ZONE: &str = "Write the date, time and offset, as in 2023-05-12T14:00:00+08:00; or the date and time, \
        with timezone = \"Asia/Shanghai\" (or yours) under [window].";
    let compact = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&compact).map_err(|_| match text.parse::<jiff::civil::Time>() {
        Ok(_) => Error::job(format!("`{text}` has no date and no time zone"), ADD_ZONE),
        Err(_) => unreadable(text),
    })?;
    let written = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let named_zone = pieces.to_time_zone().map_err(|_| unreadable(text))?;
    let offset = match (pieces.to_numeric_offset(), named_zone.as_ref().or(zone)) {
        (Some(offset), _) => offset,
        (None, None) => {
            return Err(Error::job(
                format!("`{text}` has no time zone, and Kafka's tools disagree on the default"),
                ADD_ZONE,
            ));
        }
        (None, Some(zone)) => match zone.to_ambiguous_timestamp(written).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Fold { before, after } => {
                let cause = format!("`{text}` is ambiguous: a clock change made it happen twice");
                return Err(Error::job(
                    cause,
                    format!("Add the offset: {written}{before} for the first, {written}{after} for the second."),
                ));
            }
            AmbiguousOffset::Gap { .. } => {
                return Err(Error::job(
                    format!("`{text}` never happened: a clock change skipped it"),
                    "Choose another time, or add its offset from UTC.",
                ));
            }
        },
    };
    let time = offset.to_timestamp(written).ok().filter(|time| *time >= Timestamp::UNIX_EPOCH);
    let implausible =
        || Error::job(format!("`{text}` is not a plausible time"), "Check the year. The log's start is \"earliest\".");
    Ok(Bound::Time(time.ok_or_else(implausible)?, Some(offset)))
}

fn exported(path: &Path, topics: &[String]) -> Result<PartitionOffsets> {
    let mut offsets = read_export(path, None)?;
    offsets.retain(|(topic, _), _| topics.contains(topic));
    if offsets.is_empty() {
        return Err(Error::job(format!("{} has no line for topic {}", path.display(), words::list(topics)), FORM));
    }
    Ok(offsets)
}

/// The first whole millisecond at or after the time, so that `from <= timestamp < to` keeps its meaning.
pub(crate) fn millis(time: Timestamp) -> i64 {
    time.as_millisecond() + i64::from(time.subsec_nanosecond() % 1_000_000 != 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str, zone: Option<&str>) -> Result<Bound> {
        Bound::parse(&text.into(), zone.map(|zone| parse_zone(zone).unwrap()).as_ref(), &["t".into()], Path::new(""))
    }

    #[test]
    fn every_spelling_of_a_time_is_exact() {
        let now = "2023-05-12T08:00:00Z".parse().unwrap();
        for text in [
            "2023-05-12T11:30:00+05:30",
            "2023-05-12 14:00",
            "2023-05-12 06:00 UTC",
            "2023-05-12 01:00:00 -0500",
            "1683871200000",
            "-2h",
            "PT2H",
            "-120m",
        ] {
            let time = parse(text, Some("Asia/Shanghai")).unwrap().time(now).unwrap();
            assert_eq!(time.to_string(), "2023-05-12T06:00:00Z", "{text}");
        }
    }

    #[test]
    fn a_time_that_could_be_misread_is_refused() {
        let pacific = Some("America/Los_Angeles");
        for (text, zone, cause) in [
            ("2023-05-12 14:00", None, "no time zone"),
            ("14:00", pacific, "no date"),
            ("2022-11-06 01:30", pacific, "ambiguous"),
            ("2022-03-13 02:30", pacific, "skipped"),
            ("1683871200", None, "not a plausible time"),
            ("0023-05-12T14:00:00Z", None, "not a plausible time"),
            ("05/12/2023 14:00", pacific, "not a bound"),
            ("{ offset = -1 }", None, "not a bound"),
            ("{ offset = 1, shift = 1 }", None, "not a bound"),
        ] {
            let error = parse(text, zone).unwrap_err();
            assert!(error.cause.contains(cause), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_time_means_the_same_at_any_offset(millis in 86_400_000..4_000_000_000_000_i64, minutes in -720..840) {
            let time = Timestamp::from_millisecond(millis).unwrap();
            let written = time.display_with_offset(Offset::from_seconds(minutes * 60).unwrap()).to_string();
            prop_assert_eq!(parse(&written, Some("Asia/Shanghai")).unwrap().time(time), Some(time));
        }
    }
}
