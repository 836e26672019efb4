//! Sorts any number of byte strings in bounded memory: sorted runs in a temporary file, merged on reading.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tempfile::SpooledTempFile;

const RUN_BYTES: usize = 16 << 20;
/// Smaller windows never touch the disk.
const SPOOL_BYTES: usize = 16 << 20;
/// Shared among the runs while they are merged.
const MERGE_BYTES: usize = 4 << 20;

/// An entry's place in the unsorted bytes, behind eight of its bytes that decide most comparisons.
#[derive(Clone, Copy)]
struct Tag {
    lead: u64,
    start: u32,
    end: u32,
}

pub struct Sorter {
    run_bytes: usize,
    bytes: Vec<u8>,
    tags: Vec<Tag>,
    sorted: Sorted,
}

/// Runs of entries, each after its length. Clones share them, so that several sorters can add theirs.
#[derive(Clone)]
pub struct Sorted(Arc<Mutex<Runs>>);

struct Runs {
    file: SpooledTempFile,
    places: Vec<Range<u64>>,
}

impl Default for Sorted {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Runs { file: SpooledTempFile::new(SPOOL_BYTES), places: Vec::new() })))
    }
}

impl Sorter {
    pub fn new(sorted: &Sorted) -> Self {
        Self { run_bytes: RUN_BYTES, bytes: Vec::new(), tags: Vec::new(), sorted: sorted.clone() }
    }

    pub fn push(&mut self, entry: &[u8]) -> io::Result<()> {
        if self.bytes.len() + entry.len() > self.run_bytes {
            self.close_run()?;
        }
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(entry);
        self.tags.push(Tag { lead: 0, start, end: self.bytes.len() as u32 });
        Ok(())
    }

    fn close_run(&mut self) -> io::Result<()> {
        let entry = |tag: &Tag| &self.bytes[tag.start as usize..tag.end as usize];
        let Some(first) = self.tags.first().map(entry) else { return Ok(()) };
        // Keys often share a long start, such as a date.
        let shared =
            self.tags.iter().map(entry).fold(first.len(), |shared, other| match other.starts_with(&first[..shared]) {
                true => shared,
                false => first.iter().zip(other).take_while(|(a, b)| a == b).count(),
            });
        for tag in &mut self.tags {
            tag.lead = u64::from_be_bytes(padded(&entry(tag)[shared..]));
        }
        self.tags.sort_unstable_by(|a, b| a.lead.cmp(&b.lead).then_with(|| entry(a).cmp(entry(b))));

        let Runs { file, places } = &mut *self.sorted.lock();
        let mut out = BufWriter::with_capacity(256 << 10, file);
        for tag in &self.tags {
            out.write_all(&(tag.end - tag.start).to_le_bytes())?;
            out.write_all(entry(tag))?;
        }
        out.flush()?;
        let start = places.last().map_or(0, |run| run.end);
        places.push(start..start + (self.bytes.len() + 4 * self.tags.len()) as u64);
        self.bytes.clear();
        self.tags.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.close_run()
    }
}

/// The first bytes, and then zeros.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

/// One run, at its current entry.
struct Head {
    /// The entry's first bytes, which decide nearly every comparison.
    lead: [u128; 2],
    unread: Range<u64>,
    buffer: Vec<u8>,
    entry: Range<usize>,
    step: usize,
}

impl Head {
    fn entry(&self) -> &[u8] {
        &self.buffer[self.entry.clone()]
    }

    /// Returns whether there is another entry.
    fn advance(&mut self, file: &mut SpooledTempFile) -> io::Result<bool> {
        loop {
            let rest = &self.buffer[self.entry.end..];
            let length = rest.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
            if let Some(length) = length.filter(|length| 4 + length <= rest.len()) {
                let lead = padded::<32>(&rest[4..4 + length]);
                self.lead = [0, 16].map(|at| u128::from_be_bytes(padded(&lead[at..])));
                self.entry = self.entry.end + 4..self.entry.end + 4 + length;
                return Ok(true);
            }
            if self.unread.is_empty() {
                return Ok(false);
            }
            let more = (self.unread.end - self.unread.start).min(self.step.max(length.unwrap_or(0)) as u64);
            self.buffer.drain(..std::mem::take(&mut self.entry).end);
            let kept = self.buffer.len();
            self.buffer.resize(kept + more as usize, 0);
            file.seek(SeekFrom::Start(self.unread.start))?;
            file.read_exact(&mut self.buffer[kept..])?;
            self.unread.start += more;
        }
    }
}

/// Reversed, so that the heap's greatest is the least entry.
impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        other.lead.cmp(&self.lead).then_with(|| other.entry().cmp(self.entry()))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.entry() == other.entry()
    }
}

impl Eq for Head {}

impl Sorted {
    fn lock(&self) -> MutexGuard<'_, Runs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Visits the entries in order. It can be called again.
    pub fn each(&self, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> io::Result<()> {
        let Runs { file, places } = &mut *self.lock();
        let (mut heads, step) = (BinaryHeap::new(), (MERGE_BYTES / places.len().max(16)).max(16 << 10));
        for run in places {
            let mut head = Head { lead: [0; 2], unread: run.clone(), buffer: Vec::new(), entry: 0..0, step };
            if head.advance(file)? {
                heads.push(head);
            }
        }
        while let Some(mut least) = heads.peek_mut() {
            if visit(least.entry()).is_break() {
                break;
            }
            if !least.advance(file)? {
                PeekMut::pop(least);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_sorts_as_memory_would(mut entries in prop::collection::vec("(abcdefghij)?[\0a]{0,12}", 0..80), run_bytes in 1..300_usize, long in 0..600_000_usize) {
            entries.push("a".repeat(long));
            let (sorted, mut merged) = (Sorted::default(), Vec::new());
            let mut sorters = [(); 2].map(|()| Sorter { run_bytes, ..Sorter::new(&sorted) });
            entries.iter().try_for_each(|entry| sorters[entry.len() % 2].push(entry.as_bytes())).unwrap();
            sorters.into_iter().try_for_each(Sorter::finish).unwrap();
            sorted.each(|entry| {
                merged.push(String::from_utf8(entry.to_vec()).unwrap());
                ControlFlow::Continue(())
            }).unwrap();
            entries.sort();
            prop_assert!(merged == entries);
        }
    }
}
