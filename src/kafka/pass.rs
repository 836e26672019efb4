//! One reading under way: where each partition stands, and what the brokers' errors and silences mean.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::{Consumer, REQUEST_TIMEOUT};
use super::cluster::{list, offsets};
use super::cursor::{Cursor, Place};
use super::raw::Message;
use super::{Coverage, Reader, Reading, Stretch, diagnosis};
use crate::control::Control;
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;
use crate::record::{Cell, Kind, Position, Record, Row};
use crate::words;

pub(super) fn wait_for(control: &Control, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Handle::try_current().map_err(Error::internal)?.block_on(control.until_stopped(work))
}

pub(super) struct Pass<'a> {
    reading: &'a Reading,
    consumer: &'a Consumer,
    source: &'a Source,
    control: &'a Control,
    /// The ids of the last key's and value's schemas, which the registry is known to have.
    last_schemas: [Option<u32>; 2],
    cursors: Vec<Cursor>,
    pub unfinished: Vec<usize>,
    slots: HashMap<(usize, i32), usize>,
    last_origin: Option<((usize, i32), usize)>,
    /// Offsets passed, in all partitions.
    pub advanced: i64,
    headers: Vec<u8>,
    last_error: Option<String>,
    coverage: Coverage,
}

impl<'a> Pass<'a> {
    pub fn new(reading: &'a Reading, consumer: &'a Consumer, source: &'a Source, control: &'a Control) -> Self {
        let cursors: Vec<_> = reading.stretches.iter().cloned().map(Cursor::new).collect();
        let unfinished = (0..cursors.len()).filter(|&slot| !cursors[slot].is_done()).collect();
        let (slots, headers, coverage) = Default::default();
        Self {
            reading,
            consumer,
            source,
            control,
            last_schemas: [None; 2],
            cursors,
            unfinished,
            slots,
            last_origin: None,
            advanced: 0,
            headers,
            last_error: None,
            coverage,
        }
    }

    pub fn reached(&self) -> impl Iterator<Item = i64> {
        self.cursors.iter().enumerate().map(|(slot, cursor)| match self.coverage.unplaced.span(slot) {
            Some(unplaced) => unplaced.start,
            None => cursor.gave_up_at.unwrap_or(cursor.next),
        })
    }

    fn slot(&mut self, message: &Message) -> Option<usize> {
        let origin = message.origin();
        if self.last_origin.is_none_or(|(last, _)| last != origin) {
            let is_it =
                |stretch: &Stretch| stretch.partition == origin.1 && stretch.topic.as_bytes() == message.topic();
            let slot = self.slots.get(&origin).copied().or_else(|| self.reading.stretches.iter().position(is_it))?;
            self.slots.insert(origin, slot);
            self.last_origin = Some((origin, slot));
        }
        self.last_origin.map(|(_, slot)| slot)
    }

    pub fn take(&mut self, message: &Message, reader: &mut impl Reader) -> Result<()> {
        let slot = self
            .slot(message)
            .ok_or_else(|| Error::internal("a record came from a partition that was not assigned"))?;
        if let Some(code) = message.error() {
            return self.take_error(slot, code, message);
        }
        let (offset, timestamp) = (message.offset(), message.timestamp());
        let cursor = &mut self.cursors[slot];
        self.advanced += i64::from(!cursor.is_done());
        match cursor.observe(offset, timestamp, &self.reading.times) {
            place @ (Place::Outside | Place::Early(_) | Place::Late(_)) => self.coverage.nearest.note(place),
            Place::Unknown => self.coverage.unplaced.insert(Position { slot, offset }),
            Place::Inside => {
                let parts = [(&self.source.key, message.key()), (&self.source.value, message.value())];
                for ((encoding, bytes), last) in parts.into_iter().zip(&mut self.last_schemas) {
                    if let Some((registry, id)) = encoding.needs(bytes)
                        && last.replace(id) != Some(id)
                        && !registry.knows(id)
                    {
                        wait_for(self.control, registry.learn(id, self.reading.stall_timeout))?;
                    }
                }
                self.headers.clear();
                if self.reading.headers {
                    message.each_header(|name, value| {
                        Cell::new(Kind::Bytes, name).push(&mut self.headers);
                        Cell::or_null(Kind::Bytes, value).push(&mut self.headers);
                    });
                }
                let (topic, partition, headers) =
                    (&cursor.stretch.topic, cursor.stretch.partition, Row::new(&self.headers));
                reader.record(
                    slot,
                    Record { topic, partition, offset, timestamp, key: message.key(), value: message.value(), headers },
                )?;
            }
        }
        Ok(())
    }

    fn take_error(&mut self, slot: usize, code: Code, message: &Message) -> Result<()> {
        let cursor = &mut self.cursors[slot];
        let detail = String::from_utf8_lossy(message.value().unwrap_or_default());
        let rest = cursor.stretch.over(cursor.next..cursor.stretch.offsets.end);
        match code {
            _ if cursor.is_done() => {}
            Code::PartitionEOF => cursor.reach(message.offset()),
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                return Err(self.lost(rest, &detail));
            }
            Code::TopicAuthorizationFailed => return Err(diagnosis::denied("Read", &format!("topic {}", rest.topic))),
            // What a restarting broker says; librdkafka tries again from the same offset.
            Code::UnknownTopicOrPartition
            | Code::UnknownPartition
            | Code::UnknownTopic
            | Code::UnknownTopicId
            | Code::BrokerTransportFailure => {
                self.last_error = Some(detail.into_owned());
            }
            // Anything else may have skipped records, as a bad checksum does.
            _ => {
                let remedy = "Check the partition's health, then run the same command again.";
                return Err(Error::new(ErrorKind::Kafka, format!("cannot read {rest}: {code}: {detail}"), remedy));
            }
        }
        Ok(())
    }

    fn lost(&self, rest: Stretch, detail: &str) -> Error {
        let cause = match self.consumer.fetch_watermarks(&rest.topic, rest.partition, REQUEST_TIMEOUT) {
            Ok((start, _)) if start > rest.offsets.start => {
                format!(
                    "records were deleted before they could be read: {}",
                    rest.over(rest.offsets.start..start.min(rest.offsets.end))
                )
            }
            _ => format!("the log no longer holds {rest}: {detail}"),
        };
        let remedy = "Raise the topic's retention. To go on with what is left, set gaps = \"allow\" under [window] and run the same command again.";
        Error::new(ErrorKind::Kafka, cause, remedy)
    }

    /// The client's position also moves over transaction markers, which come as no record.
    pub fn follow_positions(&mut self) {
        self.consumer.serve_events(16);
        let stretches: Vec<_> = self.unfinished.iter().map(|&slot| self.cursors[slot].stretch.clone()).collect();
        let positions =
            self.consumer.position().and_then(|positions| offsets(&positions, &stretches)).unwrap_or_default();
        for (&slot, position) in self.unfinished.iter().zip(positions) {
            let cursor = &mut self.cursors[slot];
            self.advanced += i64::from(position > Some(cursor.next));
            cursor.reach(position.unwrap_or_default());
        }
    }

    /// Only to spare the brokers: if they send unwanted records all the same, the cursors ignore them.
    pub fn skip_unwanted(&mut self) {
        for &slot in &self.unfinished {
            let cursor = &mut self.cursors[slot];
            if let Some(offset) = cursor.leap() {
                _ = self.consumer.seek(
                    &cursor.stretch.topic,
                    cursor.stretch.partition,
                    Offset::Offset(offset),
                    Duration::ZERO,
                );
            }
        }
        let finished: Vec<_> = self.unfinished.extract_if(.., |slot| self.cursors[*slot].is_done()).collect();
        if !finished.is_empty() && !self.unfinished.is_empty() {
            _ = list(finished.iter().map(|&slot| &self.cursors[slot].stretch), |_| Offset::Invalid)
                .and_then(|list| self.consumer.pause(&list));
        }
    }

    /// Silence is never taken for the end: it is an open transaction, or a failure.
    pub fn give_up_waiting(&mut self) -> Result<()> {
        let waiting: Vec<_> = self.unfinished.drain(..).map(|slot| &self.cursors[slot]).collect();
        let rests = waiting.iter().map(|cursor| cursor.stretch.over(cursor.next..cursor.stretch.offsets.end));
        // For a client that reads only committed records, the end is where the first open transaction starts.
        let stable_end = |stretch: &Stretch| {
            self.consumer.fetch_watermarks(&stretch.topic, stretch.partition, REQUEST_TIMEOUT).map(|(_, end)| end)
        };
        if waiting.iter().all(|cursor| {
            self.reading.committed_only && stable_end(&cursor.stretch).is_ok_and(|end| end <= cursor.next)
        }) {
            self.coverage.held_back = rests.collect();
            return Ok(());
        }
        let why = self.last_error.as_ref().map(|error| format!(", after: {error}")).unwrap_or_default();
        let cause = format!("nothing came for {}{why}", words::duration(self.reading.stall_timeout));
        Err(self.consumer.failure(&format!("read {}", words::list(rests)), cause))
    }

    pub fn into_coverage(self) -> Coverage {
        let given_up = self
            .cursors
            .iter()
            .filter_map(|cursor| Some(cursor.stretch.over(cursor.gave_up_at?..cursor.stretch.offsets.end)));
        Coverage { given_up: given_up.collect(), ..self.coverage }
    }
}
