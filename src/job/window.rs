//! `[window]`, and the flags that replace it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use toml::{Spanned, Value};

use super::load::{Check, Fault, choice};
use super::{Bound, Overrides, Period, Schedule, Source, file, parse_zone};
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Window {
    pub extent: Extent,
    pub zone: TimeZone,
    pub lateness: Lateness,
    pub gaps: Gaps,
    pub allow_empty: bool,
    pub schedule: Option<Schedule>,
    /// Set if the extent is one period of that.
    pub period: Option<Period>,
    /// The extent is all the periods that are due, for a command that only reads.
    pub spans_schedule: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Extent {
    Between(Bound, Bound),
    /// Ranges of offsets, by topic and partition, sorted by their starts.
    Only(BTreeMap<(String, i32), Vec<Range<i64>>>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lateness {
    Unset,
    Unbounded,
    Within(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gaps {
    Refuse,
    TrustRetention,
    Allow,
}

impl Window {
    pub(super) fn check(job: &file::JobFile, overrides: &Overrides, source: &Source, base: &Path) -> Check<Self> {
        let section = job.window.as_ref();
        let file = section.map(Spanned::get_ref);
        let zone = file.and_then(|file| file.timezone.as_ref());
        let zone = zone.map(|zone| parse_zone(zone.get_ref()).map_err(Fault::at(zone))).transpose()?;
        let lateness = match file.and_then(|file| file.lateness.as_ref()) {
            Some(text) if text.get_ref() == "unbounded" => Lateness::Unbounded,
            text => super::duration(text)?.map_or(Lateness::Unset, Lateness::Within),
        };
        let schedule =
            job.schedule.as_ref().map(|section| Schedule::check(section, zone.as_ref(), lateness)).transpose()?;
        if let Some(bound) =
            file.and_then(|file| file.from.as_ref().or(file.to.as_ref())).filter(|_| schedule.is_some())
        {
            return Err(Fault::new(bound, "[schedule] replaces `from` and `to`", "Remove them, or the schedule."));
        }
        let now = Timestamp::now();
        let whole_schedule = schedule
            .as_ref()
            .filter(|_| overrides.from.is_none() && overrides.to.is_none() && overrides.only.is_empty());
        let bound = |name: &str, flag: &Option<String>, written: Option<&Spanned<Value>>| {
            let parse = |value: &Value| match Bound::parse(value, zone.as_ref(), &source.topics, base)? {
                Bound::Time(time, _) if time > now => Err(Error::job(
                    format!("`{name}` is in the future: {time}, and it is now {now:.0}"),
                    "Check the date and the zone. To read up to the present, set to = \"now\".",
                )),
                bound => Ok(bound),
            };
            match (flag, written) {
                (Some(flag), _) => parse(&flag.as_str().into())
                    .map_err(|error| Error { cause: format!("--{name}: {error}"), ..error }.into()),
                (None, Some(written)) => parse(written.get_ref()).map_err(Fault::at(written)),
                (None, None) => {
                    let remedy = format!(
                        "Set `{name}` under [window], or pass --{name}. Both ends are required, so that a replay always ends."
                    );
                    Err(Fault::near(section)(Error::job(format!("the window has no `{name}`"), remedy)))
                }
            }
        };
        let extent = if let Some(schedule) = whole_schedule {
            let last = schedule.due(now).last().or_else(|| schedule.periods().next());
            Extent::of(&(schedule.since..last.map_or(Timestamp::MAX, |last| last.end)))
        } else if overrides.only.is_empty() {
            let written_to = file.and_then(|file| file.to.as_ref());
            let from = bound("from", &overrides.from, file.and_then(|file| file.from.as_ref()))?;
            let to = bound("to", &overrides.to, written_to)?;
            check_order(&from, &to, now).map_err(Fault::near(written_to.filter(|_| overrides.to.is_none())))?;
            Extent::Between(from, to)
        } else if overrides.from.is_some() || overrides.to.is_some() {
            return Err(Error::job(
                "--only replaces the window, so it cannot go with --from or --to",
                "Drop one or the other.",
            )
            .into());
        } else {
            only(&overrides.only, &source.topics)?
        };
        let gaps = [("refuse", Gaps::Refuse), ("trust-retention", Gaps::TrustRetention), ("allow", Gaps::Allow)];
        let written_zone = match &extent {
            Extent::Between(Bound::Time(_, Some(offset)), _) | Extent::Between(_, Bound::Time(_, Some(offset))) => {
                offset.to_time_zone()
            }
            _ => TimeZone::UTC,
        };
        let period = match (&schedule, &extent) {
            (Some(schedule), Extent::Between(Bound::Time(from, _), Bound::Time(to, _))) if whole_schedule.is_none() => {
                let next = schedule.periods().find(|times| times.start >= *from);
                next.filter(|times| *times == (*from..*to)).map(|times| schedule.period(times, now))
            }
            _ => None,
        };
        Ok(Self {
            spans_schedule: whole_schedule.is_some(),
            schedule,
            period,
            extent,
            zone: zone.unwrap_or(written_zone),
            lateness,
            gaps: file.and_then(|file| file.gaps.as_ref()).map_or(Ok(Gaps::Refuse), |text| choice(text, &gaps))?,
            allow_empty: file.is_some_and(|file| file.allow_empty),
        })
    }

    pub fn is_relative(&self) -> bool {
        matches!(&self.extent, Extent::Between(from, to) if from.is_relative() || to.is_relative())
    }
}

impl Extent {
    pub fn of(times: &Range<Timestamp>) -> Self {
        Self::Between(Bound::Time(times.start, None), Bound::Time(times.end, None))
    }
    /// The partitions that a bound names.
    pub fn partitions(&self) -> Vec<(String, i32)> {
        let named = |bound: &Bound| {
            if let Bound::Offsets(offsets) = bound { offsets.keys().cloned().collect() } else { Vec::new() }
        };
        match self {
            Self::Between(from, to) => [named(from), named(to)].concat(),
            Self::Only(ranges) => ranges.keys().cloned().collect(),
        }
    }
}

/// The window as written: with the job's name and the cluster, this identifies a run.
impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(from, to) => write!(out, "{from} to {to}"),
            Self::Only(partitions) => {
                out.write_str("only")?;
                let mut ranges = partitions
                    .iter()
                    .flat_map(|(partition, ranges)| ranges.iter().map(move |range| (partition, range)));
                ranges.try_for_each(|((topic, partition), range)| {
                    write!(out, " {topic}:{partition}:{}-{}", range.start, range.end - 1)
                })
            }
        }
    }
}

fn check_order(from: &Bound, to: &Bound, now: Timestamp) -> Result<()> {
    let backwards = match (from, to) {
        (Bound::Offset(from), Bound::Offset(to)) => from >= to,
        (Bound::Latest, _) | (_, Bound::Earliest) => true,
        _ => from.time(now).zip(to.time(now)).is_some_and(|(from, to)| from >= to),
    };
    if backwards {
        let remedy = "Put `from` before `to`. The record at `to` itself is not part of the window.";
        return Err(Error::job(format!("the window from {from} to {to} can hold nothing"), remedy));
    }
    Ok(())
}

fn only(flags: &[String], topics: &[String]) -> Result<Extent> {
    let mut partitions = BTreeMap::<_, Vec<Range<i64>>>::new();
    for flag in flags {
        let parse = || {
            let (topic, rest) = flag.split_once(':')?;
            let (topic, (partition, offsets)) = (topics.iter().find(|known| *known == topic)?, rest.split_once(':')?);
            let (first, last) = offsets.split_once('-').unwrap_or((offsets, offsets));
            let range = first.parse().ok()?..last.parse::<i64>().ok()?.checked_add(1)?;
            (!range.is_empty()).then_some(((topic.clone(), i32::from(partition.parse::<u16>().ok()?)), range))
        };
        let topic = if let [only] = topics { only } else { "TOPIC" };
        let remedy =
            || format!("Write {topic}:PARTITION:OFFSET, or {topic}:PARTITION:FIRST-LAST; the topic is the job's.");
        let (partition, range) = parse().ok_or_else(|| Error::job(format!("--only cannot use `{flag}`"), remedy()))?;
        partitions.entry(partition).or_default().push(range);
    }
    partitions.values_mut().for_each(|ranges| ranges.sort_by_key(|range| (range.start, range.end)));
    Ok(Extent::Only(partitions))
}
