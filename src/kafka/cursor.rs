//! The window's arithmetic for one partition: which records count, and when the partition is done.

use super::Stretch;

/// So many records in a row past the lateness end a partition. One alone could be a producer's wrong clock.
pub(crate) const LATE_STREAK: u32 = 10_000;

/// Fewer unwanted offsets in a row than this are quicker read than skipped.
pub(crate) const LEAP: i64 = 2_000;

/// The window's limits in epoch milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Times {
    pub from: Option<i64>,
    pub to: Option<i64>,
    /// `to` plus the lateness.
    pub give_up: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Inside,
    Early(i64),
    Late(i64),
    /// It has no timestamp to test.
    Unknown,
    /// Its offset rules it out.
    Outside,
}

/// The timestamps closest to the window, on each side of it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Nearest {
    pub before: Option<i64>,
    pub after: Option<i64>,
}

impl Nearest {
    pub fn note(&mut self, place: Place) {
        match place {
            Place::Early(millis) => self.add(Self { before: Some(millis), after: None }),
            Place::Late(millis) => self.add(Self { before: None, after: Some(millis) }),
            _ => {}
        }
    }

    pub fn add(&mut self, other: Self) {
        *self = Self { before: self.before.max(other.before), after: self.after.into_iter().chain(other.after).min() };
    }
}

impl Times {
    pub fn place(&self, timestamp: Option<i64>) -> Place {
        match timestamp {
            _ if self.from.is_none() && self.to.is_none() => Place::Inside,
            None => Place::Unknown,
            Some(millis) if self.from.is_some_and(|from| millis < from) => Place::Early(millis),
            Some(millis) if self.to.is_some_and(|to| millis >= to) => Place::Late(millis),
            Some(_) => Place::Inside,
        }
    }
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub stretch: Stretch,
    /// Everything before this offset has been seen.
    pub next: i64,
    /// Where `lateness` ended the reading.
    pub gave_up_at: Option<i64>,

    streak: u32,
}

impl Cursor {
    pub fn new(stretch: Stretch) -> Self {
        Self { next: stretch.offsets.start, stretch, gave_up_at: None, streak: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.next >= self.stretch.offsets.end
    }

    /// Notes that no record before `offset` is still to come. Markers and compaction leave holes, also at the end.
    pub fn reach(&mut self, offset: i64) {
        self.next = self.next.max(offset.min(self.stretch.offsets.end));
    }

    /// Moves on to the next offset that counts, if that is far off, and returns it.
    pub fn leap(&mut self) -> Option<i64> {
        let start = self.stretch.only.iter().find(|range| range.end > self.next)?.start;
        (start - self.next > LEAP).then(|| self.reach(start)).map(|()| self.next)
    }

    pub fn observe(&mut self, offset: i64, timestamp: Option<i64>, times: &Times) -> Place {
        let only = &self.stretch.only;
        let counts = (self.next..self.stretch.offsets.end).contains(&offset)
            && (only.is_empty() || only.iter().any(|range| range.contains(&offset)));
        self.reach(offset + 1);

        if !counts {
            return Place::Outside;
        }
        let is_far_past = timestamp.zip(times.give_up).is_some_and(|(millis, give_up)| millis >= give_up);
        self.streak = if is_far_past { self.streak + 1 } else { 0 };
        if self.streak == LATE_STREAK && !self.is_done() {
            self.gave_up_at = Some(self.next);
            self.reach(i64::MAX);
        }
        times.place(timestamp)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIMES: Times = Times { from: Some(100), to: Some(200), give_up: Some(250) };

    #[test]
    fn only_an_unbroken_streak_gives_up() {
        let mut cursor = Cursor::new(Stretch::new("t", 0, 0..1_000_000));
        let late = |count| std::iter::repeat_n(250, count as usize);
        let timestamps = late(LATE_STREAK - 1).chain([120]).chain(late(LATE_STREAK)).chain([130]);
        let inside = (0..)
            .zip(timestamps)
            .filter(|&(offset, millis)| cursor.observe(offset, Some(millis), &TIMES) == Place::Inside);
        assert_eq!(inside.map(|(_, millis)| millis).collect::<Vec<_>>(), [120]);
        assert_eq!(cursor.gave_up_at, Some(2 * i64::from(LATE_STREAK)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exactly_the_window_counts_and_once(
            log in prop::collection::btree_map(0..60_i64, prop::option::of(0..300_i64), 0..40),
            (start, end, refetched) in (0..60_i64, 0..60_i64, 0..40_usize),
        ) {
            let mut cursor = Cursor::new(Stretch::new("t", 0, start..end));
            let arrivals = log.iter().take(refetched).chain(&log);
            let counted = arrivals.filter(|(offset, millis)| cursor.observe(**offset, **millis, &TIMES) == Place::Inside);
            let in_window = log.iter().filter(|(offset, millis)| (start..end).contains(offset) && matches!(millis, Some(100..200)));
            prop_assert_eq!(counted.collect::<Vec<_>>(), in_window.collect::<Vec<_>>());
            prop_assert_eq!(cursor.is_done(), start >= end || log.keys().any(|offset| *offset >= end - 1));
        }
    }
}
