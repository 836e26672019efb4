//! `[schedule]`: hours or days of the job's zone, in place of one window.

use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use toml::{Spanned, Value};

use super::load::{Check, Fault, choice};
use super::{Bound, Lateness, file};
use crate::error::Error;

const HOUR_SECONDS: i64 = 3_600;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Every {
    Hour,
    Day,
}

#[derive(Debug, Clone)]
pub(crate) struct Schedule {
    every: Every,
    pub since: Timestamp,
    until: Timestamp,
    zone: TimeZone,
    lateness: Duration,
}

/// An hour or a day of a schedule, or what is left of one.
#[derive(Debug, Clone)]
pub(crate) struct Period {
    pub times: Range<Timestamp>,
    /// For `{period}`. No two hours or days have the same.
    pub name: String,
    /// For the replay group.
    pub stamp: String,
    /// Its lateness has passed, so that a success settles it for good.
    pub is_due: bool,
}

impl Schedule {
    pub(super) fn check(section: &Spanned<file::Schedule>, zone: Option<&TimeZone>, lateness: Lateness) -> Check<Self> {
        let file = section.get_ref();
        let zone = zone.ok_or_else(|| {
            let remedy = "Add timezone = \"UTC\", or the zone whose days you mean, under [window].";
            Fault::new(section, "a schedule needs `window.timezone`", remedy)
        })?;
        let Lateness::Within(lateness) = lateness else {
            let remedy = "Say how late a record can be, as in lateness = \"10m\" under [window]. A period is due that long after its end.";
            return Err(Fault::new(section, "a schedule needs a length of time as `window.lateness`", remedy));
        };
        let every = choice(&file.every, &[("hour", Every::Hour), ("day", Every::Day)])?;
        let schedule = Self { every, since: Timestamp::MIN, until: Timestamp::MAX, zone: zone.clone(), lateness };
        let edge = |written: &Spanned<Value>| {
            let text = file::scalar(written.get_ref());
            match Bound::from_text(text.trim(), Some(zone)) {
                Ok(Bound::Time(time, _)) if schedule.starts_at(time) => Ok(time),
                Ok(Bound::Time(..)) => Err(Error::job(
                    format!("no {} begins at `{text}` in the job's zone", file.every.get_ref()),
                    "Write a date, as in \"2023-05-12\", or for hours also \"2023-05-12 14:00\".",
                )),
                Ok(_) => {
                    Err(Error::job(format!("`{text}` is not a fixed time"), "Write a date, as in \"2023-05-12\"."))
                }
                Err(error) => Err(error),
            }
            .map_err(Fault::at(written))
        };
        let (since, until) = (edge(&file.since)?, file.until.as_ref().map_or(Ok(Timestamp::MAX), edge)?);
        if since >= until {
            return Err(Fault::new(
                &file.since,
                "the schedule has no period",
                "Put `since` before `until`, which is exclusive.",
            ));
        }
        Ok(Self { since, until, ..schedule })
    }

    fn seconds_into_hour(&self, time: Timestamp) -> SignedDuration {
        let local = time.as_second() + i64::from(self.zone.to_offset(time).seconds());
        SignedDuration::from_secs(local.rem_euclid(HOUR_SECONDS))
    }

    fn starts_at(&self, time: Timestamp) -> bool {
        time.subsec_nanosecond() == 0
            && match self.every {
                Every::Hour => self.seconds_into_hour(time).is_zero(),
                Every::Day => self.local(time, "%F") != self.local(time - SignedDuration::from_secs(1), "%F"),
            }
    }

    fn local(&self, time: Timestamp, format: &str) -> String {
        time.to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
    }

    /// Days follow the calendar, and so may have 23 or 25 hours. `None` only at the end of time.
    fn end_of(&self, start: Timestamp) -> Option<Timestamp> {
        match self.every {
            Every::Hour => {
                // Some clocks change by half an hour.
                let later = start.checked_add(SignedDuration::from_hours(1)).ok()?;
                Some(later - self.seconds_into_hour(later))
            }
            Every::Day => {
                let tomorrow = self.zone.to_datetime(start).date().tomorrow().ok()?;
                self.zone.to_timestamp(tomorrow.at(0, 0, 0, 0)).ok()
            }
        }
    }

    /// Every period's times, oldest first.
    pub fn periods(&self) -> impl Iterator<Item = Range<Timestamp>> {
        let from = |start: Timestamp| Some(start..self.end_of(start).filter(|_| start < self.until)?);
        std::iter::successors(from(self.since), move |last| from(last.end))
    }

    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
        self.periods().take_while(move |times| self.is_due(times, now))
    }

    fn is_due(&self, times: &Range<Timestamp>, now: Timestamp) -> bool {
        times.end.checked_add(self.lateness).is_ok_and(|due| due <= now)
    }

    pub fn period(&self, times: Range<Timestamp>, now: Timestamp) -> Period {
        let (name, stamp) = match self.every {
            Every::Hour => ("%FT%H", "%Y%m%d%H"),
            Every::Day => ("%F", "%Y%m%d"),
        };
        let is_repeat = self.local(times.start - SignedDuration::from_secs(1), name) == self.local(times.start, name);
        let name = match self.every {
            _ if !is_repeat => name,
            Every::Hour => "%FT%H%z",
            Every::Day => "%FT%H%M%z",
        };
        Period {
            name: self.local(times.start, name),
            stamp: self.local(times.start, stamp),
            is_due: self.is_due(&times, now),
            times,
        }
    }
}

/// The parts of `times` that none of `done` covers. Those are sorted, and do not overlap.
pub(crate) fn uncovered<T: Ord + Copy>(times: Range<T>, done: &[Range<T>]) -> Vec<Range<T>> {
    let (mut parts, mut start) = (Vec::new(), times.start);
    for covered in
        done[done.partition_point(|done| done.end <= times.start)..].iter().take_while(|done| done.start < times.end)
    {
        parts.push(start..covered.start);
        start = covered.end;
    }
    parts.push(start..times.end);
    parts.retain(|part| part.start < part.end);
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn schedule(every: Every, zone: &str, since: &str) -> Schedule {
        let zone = TimeZone::get(zone).unwrap();
        let since = zone.to_timestamp(since.parse().unwrap()).unwrap();
        Schedule { every, since, until: Timestamp::MAX, zone, lateness: Duration::from_secs(600) }
    }

    #[test]
    fn a_period_is_due_at_its_end_plus_the_lateness() {
        let hours = schedule(Every::Hour, "UTC", "2023-05-12T00:00");
        let due = |now: &str| hours.due(now.parse().unwrap()).count();
        assert_eq!([due("2023-05-12T01:09:59Z"), due("2023-05-12T01:10:00Z"), due("2023-05-13T00:10:00Z")], [0, 1, 24]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

        #[test]
        fn periods_tile_time_under_names_of_their_own(
            zone in prop::sample::select(vec!["America/Los_Angeles", "Australia/Lord_Howe", "America/Sao_Paulo", "America/Havana", "Pacific/Apia", "Asia/Kathmandu"]),
            (every, year) in (prop::sample::select(vec![Every::Hour, Every::Day]), 2009..2024),
        ) {
            let schedule = schedule(every, zone, &format!("{year}-01-15T00:00"));
            let periods: Vec<_> = schedule.due(schedule.since + SignedDuration::from_hours(366 * 24)).collect();
            let least = if every == Every::Day { 364 } else { 8_780 };
            prop_assert!(periods.len() >= least);
            prop_assert!(periods.windows(2).all(|pair| pair[0].start < pair[0].end && pair[0].end == pair[1].start));
            prop_assert!(every == Every::Hour || periods.iter().all(|times| schedule.starts_at(times.start)));
            let names: BTreeSet<_> = periods.iter().map(|times| schedule.period(times.clone(), Timestamp::MAX).name).collect();
            prop_assert_eq!(names.len(), periods.len());
        }

        #[test]
        fn what_is_uncovered_is_exactly_the_rest(edges in prop::collection::btree_set(0..30, 0..10), start in 0..30, end in 0..30) {
            let done: Vec<_> = Vec::from_iter(edges).chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
            let rest: Vec<_> = (start..end).filter(|time| !done.iter().any(|done| done.contains(time))).collect();
            prop_assert_eq!(uncovered(start..end, &done).into_iter().flatten().collect::<Vec<_>>(), rest);
        }
    }
}
