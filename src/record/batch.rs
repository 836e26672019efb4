//! Records on their way to a sink. A chunk owns the bytes of many; batches are views into it.

use std::borrow::Cow;
use std::sync::Arc;

use super::projection::joined;
use super::{Cell, Kind, Position, Record, Row, Rows};

/// What is to be done with a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fate {
    Deliver,
    /// Deliver, taking over a claim that an earlier attempt gave up.
    Reclaim,
    /// Deliver under the claim that is there, to repair its rows.
    Redo,
    /// A survey will decide.
    PutOff,
    AlreadyApplied,
    InDoubt(Box<str>),
    Fail(Box<str>),
}

/// What the job's selectors took from one record.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Selected<'a> {
    /// By this it is deduplicated and reconciled.
    pub key: Row<'a>,
    /// By this it is claimed.
    pub claim_key: Row<'a>,
    /// The claim's other columns.
    pub claim_values: Row<'a>,
    /// The sink's columns or parameters.
    pub effect: Row<'a>,
    /// What its rows must come up to, if the job may write them again.
    pub goal: Row<'a>,
}

#[derive(Debug)]
struct Head {
    at: Position,
    timestamp: Option<i64>,
}

#[derive(Debug)]
pub(crate) struct Chunk {
    /// Topic and partition, by slot.
    partitions: Arc<[(String, i32)]>,
    heads: Vec<Head>,
    /// Key, value and headers.
    records: Rows,
    /// Five rows a record, or none at all if the job has no selectors.
    selected: Rows,
    pub fates: Vec<Fate>,
}

impl Chunk {
    pub fn new(partitions: Arc<[(String, i32)]>) -> Self {
        Self { partitions, heads: Vec::new(), records: Rows::default(), selected: Rows::default(), fates: Vec::new() }
    }

    /// An empty chunk with room for as much as this one holds.
    pub fn sized_alike(&self, partitions: Arc<[(String, i32)]>) -> Self {
        let (heads, fates) = (Vec::with_capacity(self.len() * 9 / 8), Vec::with_capacity(self.len() * 9 / 8));
        Self { partitions, heads, records: self.records.sized_alike(), selected: self.selected.sized_alike(), fates }
    }

    pub fn push(&mut self, slot: usize, record: &Record<'_>, selected: Option<Selected<'_>>, fate: Fate) {
        self.heads.push(Head { at: Position { slot, offset: record.offset }, timestamp: record.timestamp });
        self.records.push_with(|row| {
            Cell::or_null(Kind::Bytes, record.key).push(row);
            Cell::or_null(Kind::Bytes, record.value).push(row);
            row.extend_from_slice(record.headers.as_bytes());
        });
        if let Some(Selected { key, claim_key, claim_values, effect, goal }) = selected {
            [key, claim_key, claim_values, effect, goal].into_iter().for_each(|row| self.selected.push(row));
        }
        self.fates.push(fate);
    }

    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn size(&self) -> usize {
        self.records.size() + self.selected.size() + self.len() * (size_of::<Head>() + size_of::<Fate>())
    }

    pub fn size_of(&self, index: usize) -> usize {
        self.records.get(index).as_bytes().len()
    }

    pub fn item(&self, index: usize) -> Item<'_> {
        Item { chunk: self, index }
    }

    /// Every record's index, by key.
    pub fn in_key_order(&self) -> Vec<usize> {
        let mut keys: Vec<_> = (0..self.len()).map(|index| (self.item(index).row(0).as_bytes(), index)).collect();
        keys.sort();
        keys.into_iter().map(|(_, index)| index).collect()
    }
}

/// One record of a [`Batch`].
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    chunk: &'a Chunk,
    index: usize,
}

impl<'a> Item<'a> {
    /// The record as Kafka holds it.
    pub fn record(&self) -> Record<'a> {
        let Head { at, timestamp } = self.chunk.heads[self.index];
        let (topic, partition) = &self.chunk.partitions[at.slot];
        let mut cells = self.chunk.records.get(self.index);
        let (key, value) = (cells.next().and_then(Cell::non_null), cells.next().and_then(Cell::non_null));
        Record { topic, partition: *partition, offset: at.offset, timestamp, key, value, headers: cells }
    }

    /// The idempotency key: its one part as text, or else a JSON array of its parts. It is the same in every run.
    pub fn key(&self) -> Cow<'a, str> {
        joined(self.row(1))
    }

    pub(crate) fn selected(&self) -> Selected<'a> {
        Selected {
            key: self.row(0),
            claim_key: self.row(1),
            claim_values: self.row(2),
            effect: self.row(3),
            goal: self.row(4),
        }
    }

    pub(crate) fn position(&self) -> Position {
        self.chunk.heads[self.index].at
    }

    pub(crate) fn fate(&self) -> &'a Fate {
        &self.chunk.fates[self.index]
    }

    fn row(&self, which: usize) -> Row<'a> {
        if self.chunk.selected.len() == 0 { Row::default() } else { self.chunk.selected.get(self.index * 5 + which) }
    }
}

/// The records of one delivery.
#[derive(Debug, Clone)]
pub struct Batch {
    pub(crate) chunk: Arc<Chunk>,
    pub(crate) indexes: Vec<usize>,
}

impl Batch {
    /// The records, in the order in which they must take effect.
    pub fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> + Clone {
        self.indexes.iter().map(|&index| self.chunk.item(index))
    }

    pub(crate) fn len(&self) -> usize {
        self.indexes.len()
    }

    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        Self { chunk: self.chunk.clone(), indexes: self.indexes.split_off(at) }
    }
}
