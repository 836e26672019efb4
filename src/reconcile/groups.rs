//! Of the records that share a key, picks the one that counts.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use super::entry::Entry;
use super::sorter::Sorted;
use crate::books::{Asked, Goal, Layout, compare_versions};
use crate::record::{OffsetSet, Position, Row, Rows};

/// More variants of one key add nothing: it is conflicting already.
const MOST_VARIANTS: usize = 4;

/// Neighbouring keys. For each, the winning entry and then those that conflict with it.
#[derive(Default)]
pub struct Slice {
    entries: Rows,
    /// For each key, the end of its entries and the number of its records.
    keys: Vec<(usize, u64)>,
    /// Records of these keys, and of those that were out of scope.
    pub passed: u64,
}

/// One key's records.
pub struct Group<'a> {
    pub winner: Entry<'a>,
    pub rivals: Vec<Entry<'a>>,
    pub records: u64,
}

impl Slice {
    pub fn asked<'a>(&'a self, layout: &'a Layout) -> Vec<Asked<'a>> {
        self.groups(layout).map(|group| group.winner.asked()).collect()
    }

    pub fn groups<'a>(&'a self, layout: &'a Layout) -> impl Iterator<Item = Group<'a>> {
        let (entry, mut start) = (|index| Entry::read(layout, self.entries.get(index).as_bytes()), 0);
        let group = move |&(end, records): &(usize, u64)| {
            let first = std::mem::replace(&mut start, end);
            Group { winner: entry(first), rivals: (first + 1..end).map(entry).collect(), records }
        };
        self.keys.iter().map(group)
    }
}

pub struct Grouping<'a> {
    pub layout: &'a Layout,
    /// A record that the run has dealt with stays its key's winner.
    pub settled: &'a OffsetSet,
    /// These win even over those.
    pub sent_before: &'a OffsetSet,
    /// Only keys whose winner is in here are wanted.
    pub scope: Option<&'a OffsetSet>,
    pub keys_in_a_slice: usize,
}

/// The key that is being gathered.
#[derive(Default)]
struct Gathering {
    winner: Vec<u8>,
    key_bytes: usize,
    /// One entry for each fingerprint; empty while there is only one record.
    variants: Vec<(u64, Vec<u8>)>,
    last_slot: usize,
    at: Option<Position>,
    records: u64,
}

impl Grouping<'_> {
    pub fn slices(&self, entries: &Sorted, mut emit: impl FnMut(Slice) -> ControlFlow<()>) -> std::io::Result<()> {
        let (mut slice, mut key) = (Slice::default(), Gathering::default());
        entries.each(|bytes| {
            if key.records > 0 && bytes.starts_with(&key.winner[..key.key_bytes]) {
                self.add(&mut key, bytes);
                return ControlFlow::Continue(());
            }
            self.close(&mut key, &mut slice);
            let entry = Entry::read(self.layout, bytes);
            bytes.clone_into(&mut key.winner);
            (key.key_bytes, key.last_slot, key.at, key.records) =
                (entry.key.as_bytes().len(), entry.at.slot, Some(entry.at), 1);
            let is_full = slice.keys.len() >= self.keys_in_a_slice || slice.entries.size() > 16 << 20;
            if !is_full {
                return ControlFlow::Continue(());
            }
            let next = Slice { entries: slice.entries.sized_alike(), ..Slice::default() };
            emit(std::mem::replace(&mut slice, next))
        })?;
        self.close(&mut key, &mut slice);
        _ = emit(slice);
        Ok(())
    }

    /// The newest version wins. Among equals, within a partition the first record does; between partitions, the one with the
    /// earlier timestamp.
    fn add(&self, key: &mut Gathering, bytes: &[u8]) {
        let (winner, entry) = (Entry::read(self.layout, &key.winner), Entry::read(self.layout, bytes));
        key.records += 1;
        if let Some(Goal::Version(_)) = self.layout.goal {
            match compare_versions(entry.goal, winner.goal) {
                Ordering::Less => return,
                Ordering::Equal => {}
                Ordering::Greater => {
                    (key.at, key.last_slot) = (Some(entry.at), entry.at.slot);
                    key.variants.clear();
                    return bytes.clone_into(&mut key.winner);
                }
            }
        }
        for (fingerprint, bytes) in [(winner.fingerprint, key.winner.as_slice()), (entry.fingerprint, bytes)] {
            if key.variants.len() < MOST_VARIANTS && key.variants.iter().all(|(known, _)| *known != fingerprint) {
                key.variants.push((fingerprint, bytes.to_vec()));
            }
        }
        let is_earlier = entry.at.slot != key.last_slot && entry.timestamp < winner.timestamp;
        key.last_slot = entry.at.slot;
        let [held, new] = [winner.at, entry.at].map(|at| (self.sent_before.contains(at), self.settled.contains(at)));
        if new > held || is_earlier && held == (false, false) {
            key.at = Some(entry.at);
            bytes.clone_into(&mut key.winner);
        }
    }

    fn close(&self, key: &mut Gathering, slice: &mut Slice) {
        slice.passed += key.records;
        if key.at.is_some_and(|at| self.scope.is_none_or(|scope| scope.contains(at))) {
            slice.entries.push(Row::new(&key.winner));
            if key.variants.len() > 1 {
                let own = Entry::read(self.layout, &key.winner).fingerprint;
                key.variants
                    .iter()
                    .filter(|(fingerprint, _)| *fingerprint != own)
                    .for_each(|(_, bytes)| slice.entries.push(Row::new(bytes)));
            }
            slice.keys.push((slice.entries.len(), key.records));
        }
        key.variants.clear();
    }
}
