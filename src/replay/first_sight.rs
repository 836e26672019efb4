//! Lets delivery start before the window has been surveyed, in a job that has no table to ask.
//!
//! A key whose hash is new is certainly new, and can go at once. Any other record is put off; if there was one, the
//! survey follows and decides it exactly.

use std::collections::HashSet;

use foldhash::fast::FixedState;
use xxhash_rust::xxh3::xxh3_64;

use crate::record::{Chunk, Fate};

/// They fill 75 MB.
const MOST_KEYS: usize = 7_000_000;

pub(crate) struct FirstSight(HashSet<u64, FixedState>);

impl FirstSight {
    /// `None` for more records than it can hold.
    pub fn for_about(records: u64) -> Option<Self> {
        (records <= MOST_KEYS as u64)
            .then(|| Self(HashSet::with_capacity_and_hasher(records as usize, Default::default())))
    }

    /// Returns whether there were any.
    pub(super) fn put_off_repeats(&mut self, chunk: &mut Chunk) -> bool {
        // Hashed first, so that the processor can wait for many of the set's cache misses at once.
        let hashes: Vec<_> =
            (0..chunk.len()).map(|index| xxh3_64(chunk.item(index).selected().key.as_bytes())).collect();
        for (fate, hash) in chunk.fates.iter_mut().zip(hashes).filter(|(fate, _)| matches!(fate, Fate::Deliver)) {
            if self.0.len() >= MOST_KEYS || !self.0.insert(hash) {
                *fate = Fate::PutOff;
            }
        }
        chunk.fates.contains(&Fate::PutOff)
    }
}
