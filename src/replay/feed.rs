//! Gathers the wanted records into chunks, with what the selectors take from each.

use std::ops::ControlFlow;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::Wanted;
use super::attempt::Courier;
use crate::books::Books;
use crate::control::Control;
use crate::error::{Error, Result};

use crate::kafka::{Reader, Stretch};
use crate::reconcile::Cargo;
use crate::record::{Chunk, Fate, OffsetSet, Position, Problem, Record, Row, Scratch, Selected};

const MOST_CHUNK_BYTES: usize = 8 << 20;

/// A chunk on its way to the schedule.
pub struct Load {
    pub chunk: Chunk,
    /// Records that were read and need no delivery.
    pub filtered: OffsetSet,
    /// The checkpoint, once this chunk and all before it are settled.
    pub reached: Vec<i64>,
    pub has_doubtful: bool,
}

pub struct Feeder {
    books: Arc<Books>,
    wanted: Wanted,
    partitions: Arc<[(String, i32)]>,
    courier: Arc<Courier>,
    /// A second's worth, so that what the last look-up said is still fresh at delivery.
    chunk_records: usize,
    most_bytes: usize,
    load: Load,
    out: mpsc::Sender<Load>,
    has_put_off: bool,

    scratch: Scratch,
    buffer: Vec<u8>,
}

impl Feeder {
    pub fn new(
        books: &Arc<Books>,
        wanted: Wanted,
        courier: &Arc<Courier>,
        batch_bytes: usize,
        out: mpsc::Sender<Load>,
    ) -> Self {
        let partitions = Stretch::names(&wanted.stretches);
        let load = Load {
            chunk: Chunk::new(partitions.clone()),
            filtered: OffsetSet::default(),
            reached: Vec::new(),
            has_doubtful: false,
        };
        let most_bytes = batch_bytes.clamp(64 << 10, MOST_CHUNK_BYTES);
        let mut feeder = Self {
            books: books.clone(),
            wanted,
            partitions,
            chunk_records: courier.per_second(),
            courier: courier.clone(),
            load,
            out,
            has_put_off: false,
            most_bytes,
            scratch: Scratch::default(),
            buffer: Vec::new(),
        };
        let starts: Vec<_> = feeder.wanted.stretches.iter().map(|stretch| stretch.offsets.start).collect();
        feeder.reach(starts.into_iter());
        feeder
    }

    fn reach(&mut self, reached: impl Iterator<Item = i64>) {
        let limits = self.wanted.stretches.iter().zip(&self.wanted.ends);
        self.load.reached.clear();
        self.load.reached.extend(
            reached
                .zip(limits)
                .map(|(next, (stretch, end))| if next >= stretch.offsets.end { *end } else { next.min(*end) }),
        );
    }

    fn take_load(&mut self) -> Load {
        self.has_put_off |=
            self.wanted.first_sight.as_mut().is_some_and(|seen| seen.put_off_repeats(&mut self.load.chunk));
        self.chunk_records = self.courier.per_second();
        let chunk = self.load.chunk.sized_alike(self.partitions.clone());
        let next =
            Load { chunk, filtered: OffsetSet::default(), reached: self.load.reached.clone(), has_doubtful: false };
        std::mem::replace(&mut self.load, next)
    }

    fn flush(&mut self) -> Result<()> {
        let load = self.take_load();
        self.out.blocking_send(load).map_err(|_| Error::interrupted())
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.load.chunk.len() >= self.chunk_records || self.load.chunk.size() >= self.most_bytes {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// It blocks.
    pub fn unload(mut self, cargo: &Cargo, halt: &Control) -> Result<Self> {
        cargo.each(&self.books.clone().layout, |at, selected| {
            if !self.wanted.includes(at) {
                // Not for every record, since it takes a lock.
                return if at.offset % 1_024 == 0 { halt.check() } else { Ok(()) };
            }
            self.load.has_doubtful |= self.wanted.doubtful.contains(at);
            self.load.chunk.push(
                at.slot,
                &Record { offset: at.offset, ..Record::default() },
                Some(selected),
                Fate::Deliver,
            );
            self.flush_if_full()
        })?;
        Ok(self)
    }

    /// Returns whether it has put off any record.
    pub async fn finish(mut self) -> Result<bool> {
        let load = self.take_load();
        self.out.send(load).await.map(|()| self.has_put_off).map_err(|_| Error::interrupted())
    }
}

impl Reader for Feeder {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        let (at, layout, load) = (Position { slot, offset: record.offset }, &self.books.layout, &mut self.load);
        if !self.wanted.includes(at) {
            return Ok(());
        }
        let selected = layout.admit(record, &mut self.scratch).transpose().map(|decoded| {
            decoded.and_then(|decoded| layout.is_keyed().then(|| layout.select(&decoded, &mut self.buffer)).transpose())
        });
        load.has_doubtful |= self.wanted.doubtful.contains(at);
        match selected {
            None => load.filtered.insert(at),
            Some(Ok(selected)) => load.chunk.push(slot, &record, selected, Fate::Deliver),
            Some(Err(problem)) => {
                let key = record.key.filter(|key| key.len() < MOST_CHUNK_BYTES);
                let kept = match problem {
                    Problem::TooLarge(_) => Record { value: None, key, headers: Row::default(), ..record },
                    _ => record,
                };
                load.chunk.push(
                    slot,
                    &kept,
                    layout.is_keyed().then(Selected::default),
                    Fate::Fail(problem.to_string().into()),
                );
            }
        }
        self.flush_if_full()
    }

    fn between(&mut self, idle: bool, reached: impl Iterator<Item = i64>) -> Result<ControlFlow<()>> {
        self.reach(reached);
        if idle && self.load.chunk.len() > 0 {
            self.flush()?;
        }
        Ok(ControlFlow::Continue(()))
    }
}
