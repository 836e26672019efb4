//! The window, read once and sorted by key.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::entry::Entry;
use super::sorter::{Sorted, Sorter};
use crate::books::{Books, Layout};
use crate::control::{Control, Phase};
use crate::error::{Error, Result};
use crate::kafka::{Cluster, Coverage, Reader, Reading, Stretch};
use crate::record::{OffsetSet, Position, Record, Scratch, Selected};

/// Beyond so many, a record without a key is listed without its own reason.
const MOST_REASONS: usize = 10_000;

/// What a reading found, apart from the keys.
#[derive(Debug, Clone, Default)]
pub(crate) struct Contents {
    pub in_window: u64,
    pub filtered: u64,
    pub unkeyed: OffsetSet,
    without_cargo: u64,
    pub unkeyed_reasons: std::collections::HashMap<Position, String>,
    /// By slot, from the first record of the window to just past its last.
    pub spans: Vec<Stretch>,
    pub coverage: Coverage,
    /// The window's limits in epoch milliseconds; where it has none, those of its records.
    pub times: Option<Range<i64>>,
}

pub(crate) struct Index {
    pub contents: Contents,
    pub(super) entries: Sorted,
    /// If it was asked for, and few enough records went without.
    pub cargo: Option<Cargo>,
}

/// The rows that the SQL sink would write for the window's records, in key order.
#[derive(Clone)]
pub(crate) struct Cargo(Sorted);

impl Cargo {
    /// It blocks.
    pub fn each(&self, layout: &Layout, mut take: impl FnMut(Position, Selected<'_>) -> Result<()>) -> Result<()> {
        let mut taken = Ok(());
        let visit = |bytes: &[u8]| {
            let entry = Entry::read(layout, bytes);
            taken = entry.selected(layout).map_or(Ok(()), |selected| take(entry.at, selected));
            if taken.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.0.each(visit).map_err(spill_failure)?;
        taken
    }
}

struct Indexer {
    books: Arc<Books>,
    control: Control,
    contents: Contents,
    sorter: Sorter,
    /// How many records may go without cargo before no more is kept.
    most_misses: Option<u64>,
    /// The sum of the offsets reached, for the progress bar.
    reached: i128,
    scratch: Scratch,
    entry: Vec<u8>,
    spare: Vec<u8>,
}

pub(super) fn spill_failure(error: std::io::Error) -> Error {
    let failure = Error::io("sort the window's keys in", &std::env::temp_dir(), error);
    Error {
        remedy: "Free 150 to 400 bytes a record there, or point TMPDIR elsewhere, then run the same command again."
            .into(),
        ..failure
    }
}

impl Index {
    /// With `most_misses` it keeps the [`Cargo`], unless more records than that yield none.
    pub async fn read(
        reading: Reading,
        cluster: &Cluster,
        books: &Arc<Books>,
        most_misses: Option<u64>,
        control: &Control,
    ) -> Result<Self> {
        control.begin(Phase::Reading, reading.offsets());
        let (entries, limits, halt) = (Sorted::default(), reading.times, control.child());
        let mut contents = Contents {
            spans: reading.stretches.iter().map(|stretch| stretch.over(0..0)).collect(),
            ..Contents::default()
        };
        let read_half = |half: Reading| {
            let mut indexer = Indexer {
                books: books.clone(),
                control: control.clone(),
                contents: contents.clone(),
                sorter: Sorter::new(&entries),
                most_misses,
                reached: half.stretches.iter().map(|stretch| i128::from(stretch.offsets.start)).sum(),
                scratch: Scratch::default(),
                entry: Vec::new(),
                spare: Vec::new(),
            };
            let (source, halt) = (cluster.source.clone(), halt.clone());
            tokio::task::spawn_blocking(move || {
                indexer.contents.coverage = half.run(&source, &halt, &mut indexer)?;
                indexer.sorter.finish().map_err(spill_failure).map(|()| indexer.contents)
            })
        };
        let mut halves: FuturesUnordered<_> = reading.halves(&cluster.source).into_iter().map(read_half).collect();
        while let Some(half) = halves.next().await {
            contents.add(half?.inspect_err(|_| halt.halt())?);
        }
        let has_cargo = Some(contents.without_cargo) <= most_misses;
        contents.times = contents.times.map(|seen| limits.from.unwrap_or(seen.start)..limits.to.unwrap_or(seen.end));
        Ok(Self { contents, cargo: has_cargo.then(|| Cargo(entries.clone())), entries })
    }
}

impl Contents {
    fn cover(&mut self, times: Range<i64>) {
        let known = self.times.take().unwrap_or(times.clone());
        self.times = Some(known.start.min(times.start)..known.end.max(times.end));
    }

    /// Adds what was found in other partitions.
    fn add(&mut self, other: Self) {
        self.in_window += other.in_window;
        self.filtered += other.filtered;
        self.without_cargo += other.without_cargo;
        self.unkeyed.add(&other.unkeyed);
        self.unkeyed_reasons.extend(other.unkeyed_reasons);
        self.spans
            .iter_mut()
            .zip(other.spans)
            .filter(|(_, theirs)| theirs.len() > 0)
            .for_each(|(mine, theirs)| *mine = theirs);
        self.coverage.add(other.coverage);
        other.times.into_iter().for_each(|times| self.cover(times));
    }
}

impl Reader for Indexer {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        let (contents, layout) = (&mut self.contents, &self.books.layout);
        let span = &mut contents.spans[slot].offsets;
        *span = if span.is_empty() { record.offset } else { span.start }..record.offset + 1;
        contents.in_window += 1;
        if let Some(millis) = record.timestamp {
            contents.cover(millis..millis.saturating_add(1));
        }
        let admitted = layout.admit(record, &mut self.scratch).transpose();
        contents.filtered += u64::from(admitted.is_none());
        if let Some(decoded) = admitted.filter(|_| layout.is_keyed()) {
            let wants_cargo = Some(contents.without_cargo) <= self.most_misses;
            let written = decoded.and_then(|decoded| {
                Entry::write(layout, slot, &decoded, wants_cargo, &mut self.entry, &mut self.spare)
            });
            contents.without_cargo += u64::from(written != Ok(true));
            match written {
                Ok(_) => self.sorter.push(&self.entry).map_err(spill_failure)?,
                Err(problem) => {
                    let at = Position { slot, offset: record.offset };
                    contents.unkeyed.insert(at);
                    if contents.unkeyed_reasons.len() < MOST_REASONS {
                        contents.unkeyed_reasons.insert(at, problem.to_string());
                    }
                }
            }
        }
        Ok(())
    }

    fn between(&mut self, _: bool, reached: impl Iterator<Item = i64>) -> Result<ControlFlow<()>> {
        let reached = reached.map(i128::from).sum::<i128>().max(self.reached);
        self.control.advance((reached - std::mem::replace(&mut self.reached, reached)) as u64);
        Ok(ControlFlow::Continue(()))
    }
}
