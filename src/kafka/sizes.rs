//! How much to fetch at once. A fetch is unpacked whole, so that depends on what the records look like.

use serde::{Deserialize, Serialize};

use crate::record::Record;

const MOST_UNPACKED: usize = 32 << 20;
const FETCH: std::ops::RangeInclusive<usize> = 2_000..=2 << 20;
/// A record of any size may compress to this.
const LEAST_PACKED: usize = 100;
/// Producers make no larger batches unless told to.
const BATCH: usize = 1 << 20;
/// Compressing takes time, so only the start of so many records is tried, and of each that is the largest so far.
const TRIES: u32 = 64;
const TRIED_BYTES: usize = 64 << 10;

/// What some records showed. The state database stores it with the plan.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sizes {
    pub largest_record: usize,
    /// The fewest bytes that a large record compressed to.
    #[serde(default)]
    least_packed: Option<usize>,
    #[serde(skip)]
    tries: u32,
}

impl Sizes {
    /// For records that may compress to nothing.
    pub fn up_to(largest_record: usize) -> Self {
        Self { largest_record, ..Self::default() }
    }

    pub fn note(&mut self, record: &Record<'_>) {
        let (size, value) = (record.size(), record.value.unwrap_or_default());
        if Self::up_to(size).fetch() < *FETCH.end() && (self.tries < TRIES || size > self.largest_record) {
            let packed = miniz_oxide::deflate::compress_to_vec(&value[..value.len().min(TRIED_BYTES)], 1).len();
            self.least_packed = Some(self.least_packed.map_or(packed, |least| least.min(packed)));
            self.tries += 1;
        }
        self.largest_record = self.largest_record.max(size);
    }

    /// In compressed bytes.
    pub fn fetch(&self) -> usize {
        let by_records = MOST_UNPACKED / self.largest_record.max(1) * LEAST_PACKED;
        // However alike its records are, a batch is no smaller than one of them alone.
        let by_batches = MOST_UNPACKED / self.largest_record.max(BATCH) * self.least_packed.unwrap_or(0);
        // Later records may compress better than those that were tried.
        by_batches.clamp(by_records, 8 * by_records).clamp(*FETCH.start(), *FETCH.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(values: &[&[u8]]) -> usize {
        let mut sizes = Sizes::default();
        values.iter().for_each(|value| sizes.note(&Record { value: Some(value), ..Record::default() }));
        sizes.fetch()
    }

    #[test]
    fn only_large_records_that_compress_well_make_fetches_small() {
        let mut random = fastrand::Rng::with_seed(1);
        let (noise, zeros): (Vec<_>, _) = ((0..100_000).map(|_| random.u8(..)).collect(), vec![0; 1 << 20]);
        assert_eq!(fetch(&[&zeros[..200]]), 2 << 20);
        assert_eq!(fetch(&[&zeros[..200], &noise]), 8 * Sizes::up_to(noise.len()).fetch());
        assert!(fetch(&[[&noise[..]; 100].as_slice(), &[&zeros]].concat()) < 20_000);
    }
}
