//! When one range read may stand in for thousands of look-ups.
//!
//! The rows that a range read returns are facts. That a key is *not* among them only counts if the database sorts
//! the keys as we do, whatever its collation.

use crate::record::{Cell, Kind};

/// Fewer keys than this are looked up one by one.
const LEAST_KEYS: usize = 64;

/// Backs off from range reads for as long as they do not pay, so that a sparse table is never scanned.
#[derive(Debug, Default)]
pub(crate) struct RangeLuck {
    skips_left: u32,
    misses: u32,
}

impl RangeLuck {
    /// The most rows worth reading for so many keys, if a range read is worth trying.
    pub fn budget(&mut self, keys: usize) -> Option<usize> {
        if keys < LEAST_KEYS {
            return None;
        }
        let skip = self.skips_left > 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        (!skip).then_some(5 * keys)
    }

    pub fn note(&mut self, paid: bool) {
        self.misses = if paid { 0 } else { (self.misses + 1).min(3) };
        self.skips_left = (1 << (2 * self.misses)) - 1;
    }
}

/// Keys that differ only in digits at the same places sort alike, and are distinct, under every collation.
pub fn same_shape(a: Cell<'_>, b: Cell<'_>) -> bool {
    let is_negative = a.kind == Kind::Number && a.bytes.starts_with(b"-");
    let fits = |(a, b): (&u8, &u8)| (a == b) | (a.is_ascii_digit() & b.is_ascii_digit());
    a.kind == b.kind
        && a.bytes.len() == b.bytes.len()
        && !is_negative
        && a.bytes.iter().zip(b.bytes).fold(true, |all, pair| all & fits(pair))
}
