//! How to ask a table: when one range read may stand in for thousands of look-ups, and how much to ask at once.
//!
//! The rows that a range read returns are facts. That a key is *not* among them only counts if the database sorts
//! the keys as we do, whatever its collation.

use std::time::Duration;

use crate::record::{Cell, Kind, Row};

/// Fewer keys than this are looked up one by one.
const LEAST_KEYS: usize = 64;
/// Past this, a range read costs more than the look-ups that it saves.
pub const MOST_ROWS_PER_KEY: usize = 5;
const BRIEF: Duration = Duration::from_millis(250);

/// Backs off from range reads for as long as they do not pay, so that a sparse table is never scanned.
#[derive(Debug, Default)]
pub(crate) struct Tactics {
    skips_left: u32,
    misses: u32,
    /// How often the queries of a round trip have been doubled.
    doublings: u32,
}

impl Tactics {
    pub fn tries_range(&mut self, keys: usize) -> bool {
        if keys < LEAST_KEYS {
            return false;
        }
        let skip = self.skips_left > 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        !skip
    }

    pub fn queries_at_once(&self) -> usize {
        1 << self.doublings
    }

    /// A distant database is asked more in a round trip, and a slow one less.
    pub fn note_round_trip(&mut self, took: Duration) {
        self.doublings = if took < BRIEF { (self.doublings + 1).min(4) } else { self.doublings.saturating_sub(1) };
    }

    pub fn note_range(&mut self, paid: bool) {
        self.misses = if paid { 0 } else { (self.misses + 1).min(3) };
        self.skips_left = (1 << (2 * self.misses)) - 1;
    }
}

/// Keys that differ only in digits at the same places sort alike, and are distinct, under every collation.
pub fn same_shape(a: Row<'_>, b: Row<'_>) -> bool {
    a.zip(b).all(parts_have_one_shape)
}

fn parts_have_one_shape((a, b): (Cell<'_>, Cell<'_>)) -> bool {
    let is_negative = a.kind == Kind::Number && a.bytes.starts_with(b"-");
    let fits = |(a, b): (&u8, &u8)| (a == b) | (a.is_ascii_digit() & b.is_ascii_digit());
    a.kind == b.kind
        && a.bytes.len() == b.bytes.len()
        && !is_negative
        && a.bytes.iter().zip(b.bytes).fold(true, |all, pair| all & fits(pair))
}
