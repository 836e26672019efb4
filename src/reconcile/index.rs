//! The window, read once and sorted by key.

use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex};

use super::entry::Entry;
use super::sorter::{Sorted, Sorter};
use crate::books::Books;
use crate::control::{Control, Phase};
use crate::error::{Error, Result};
use crate::kafka::{Cluster, Coverage, Reader, Reading, Stretch};
use crate::record::{OffsetSet, Position, Record, Scratch};

/// Beyond so many, a record without a key is listed without its own reason.
const MOST_REASONS: usize = 10_000;

/// What a reading found, apart from the keys.
#[derive(Debug, Clone, Default)]
pub(crate) struct Contents {
    pub in_window: u64,
    pub filtered: u64,
    pub unkeyed: OffsetSet,
    pub unkeyed_reasons: std::collections::HashMap<Position, String>,
    /// By slot, from the first record of the window to just past its last.
    pub spans: Vec<Stretch>,
    pub coverage: Coverage,
    /// The window's limits in epoch milliseconds; where it has none, those of its records.
    pub times: Option<Range<i64>>,
}

pub(crate) struct Index {
    pub contents: Contents,
    pub(super) entries: Arc<Mutex<Sorted>>,
}

struct Indexer {
    books: Arc<Books>,
    control: Control,
    contents: Contents,
    sorter: Sorter,
    /// The sum of the offsets reached, for the progress bar.
    reached: i128,
    scratch: Scratch,
    entry: Vec<u8>,
    spare: Vec<u8>,
}

pub(super) fn spill_failure(error: std::io::Error) -> Error {
    let failure = Error::io("sort the window's keys in", &std::env::temp_dir(), error);
    Error {
        remedy: "Free about 100 bytes a record there, or point TMPDIR elsewhere, then run the same command again."
            .into(),
        ..failure
    }
}

impl Index {
    pub async fn read(reading: Reading, cluster: &Cluster, books: &Arc<Books>, control: &Control) -> Result<Self> {
        control.begin(Phase::Reading, reading.offsets());
        let indexer = Indexer {
            books: books.clone(),
            control: control.clone(),
            contents: Contents {
                spans: reading.stretches.iter().map(|stretch| stretch.over(0..0)).collect(),
                ..Contents::default()
            },
            sorter: Sorter::default(),
            reached: reading.stretches.iter().map(|stretch| i128::from(stretch.offsets.start)).sum(),
            scratch: Scratch::default(),
            entry: Vec::new(),
            spare: Vec::new(),
        };
        let limits = reading.times;
        let (Indexer { contents, sorter, .. }, coverage) = reading.spawn(&cluster.source, control, indexer).await?;
        let entries = tokio::task::spawn_blocking(|| sorter.finish()).await?.map_err(spill_failure)?;
        let times = contents.times.clone().map(|seen| limits.from.unwrap_or(seen.start)..limits.to.unwrap_or(seen.end));
        Ok(Self { contents: Contents { coverage, times, ..contents }, entries: Arc::new(Mutex::new(entries)) })
    }
}

impl Reader for Indexer {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        let (contents, layout) = (&mut self.contents, &self.books.layout);
        let span = &mut contents.spans[slot].offsets;
        *span = if span.is_empty() { record.offset } else { span.start }..record.offset + 1;
        contents.in_window += 1;
        if let Some(millis) = record.timestamp {
            let known = contents.times.take().unwrap_or(millis..millis);
            contents.times = Some(known.start.min(millis)..known.end.max(millis.saturating_add(1)));
        }
        let admitted = layout.admit(record, &mut self.scratch).transpose();
        contents.filtered += u64::from(admitted.is_none());
        if let Some(decoded) = admitted.filter(|_| layout.is_keyed()) {
            match decoded.and_then(|decoded| Entry::write(layout, slot, &decoded, &mut self.entry, &mut self.spare)) {
                Ok(()) => self.sorter.push(&self.entry).map_err(spill_failure)?,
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
