//! Where in the window the missing keys lie, which shows when the incident really began and ended.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MINUTE: i64 = 60_000;
/// A day by the minute, and some.
const MOST_BUCKETS: i64 = 1_500;

/// The window's keys by the time of their records.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    /// Where the first bucket begins.
    pub start: Timestamp,
    /// The length of each: a minute, unless the window is very short or very long.
    pub seconds: u64,
    /// For each bucket, the keys expected.
    pub expected: Vec<u64>,
    /// Of those, the ones that are missing.
    pub missing: Vec<u64>,
    /// And the ones that were, until this run applied them.
    pub applied: Vec<u64>,
}

impl Damage {
    /// For records with these epoch milliseconds.
    pub(crate) fn over(times: Range<i64>) -> Option<Self> {
        let length = times.end.checked_sub(times.start).filter(|length| *length > 0)?;
        let step = if length < 10 * MINUTE {
            (length / MINUTE).max(1) * 1_000
        } else {
            ((length - 1) / MINUTE / MOST_BUCKETS + 1) * MINUTE
        };
        let zeros = vec![0; ((length - 1) / step + 1) as usize];
        Some(Self {
            start: Timestamp::from_millisecond(times.start).ok()?,
            seconds: (step / 1_000) as u64,
            expected: zeros.clone(),
            missing: zeros.clone(),
            applied: zeros,
        })
    }

    pub(crate) fn add(&mut self, millis: i64, is_missing: bool, was_applied: bool) {
        let bucket = (millis.saturating_sub(self.start.as_millisecond()).max(0).cast_unsigned()
            / (self.seconds * 1_000)) as usize;
        let bucket = bucket.min(self.expected.len() - 1);
        self.expected[bucket] += 1;
        self.missing[bucket] += u64::from(is_missing);
        self.applied[bucket] += u64::from(was_applied && !is_missing);
    }

    /// For each bucket, the keys that were missing before any delivery.
    pub(crate) fn lost(&self) -> Vec<u64> {
        self.missing.iter().zip(&self.applied).map(|(missing, applied)| missing + applied).collect()
    }

    pub(crate) fn time_of(&self, bucket: usize) -> Timestamp {
        self.start
            .checked_add(std::time::Duration::from_secs(self.seconds.saturating_mul(bucket as u64)))
            .unwrap_or(Timestamp::MAX)
    }

    /// From the start of the first bucket with a loss to the end of the last.
    pub(crate) fn extent(&self) -> Option<Range<usize>> {
        let lost = self.lost();
        Some(lost.iter().position(|keys| *keys > 0)?..lost.iter().rposition(|keys| *keys > 0)? + 1)
    }
}
