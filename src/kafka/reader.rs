//! Reads stretches of partitions to their ends, and says what it could not read. It blocks, so it gets a thread.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::{Consumer, REQUEST_TIMEOUT};
use super::cluster::{list, offsets};
use super::cursor::{Cursor, Place};
use super::raw::{Message, Queue};
use super::{Stretch, Times, diagnosis};
use crate::control::Control;
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;
use crate::limit::BytePace;
use crate::record::{Cell, Kind, OffsetSet, Position, Record, Row};
use crate::words;

const POLL_WAIT: Duration = Duration::from_millis(20);
const HOUSEKEEPING: Duration = Duration::from_millis(100);

/// What to read, and how.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    /// By slot; an empty one is skipped.
    pub stretches: Vec<Stretch>,
    pub times: Times,
    pub committed_only: bool,
    pub headers: bool,
    /// The size of the largest record expected, which bounds the size of a fetch.
    pub largest_record: usize,
    /// The records are wanted slowly, so a full queue need not be watched closely.
    pub paced: bool,
    pub stall_timeout: Duration,
}

/// What a reading did and did not see.
#[derive(Debug, Clone, Default)]
pub(crate) struct Coverage {
    /// What an open transaction kept from being read.
    pub held_back: Vec<Stretch>,
    /// What `lateness` left unread.
    pub given_up: Vec<Stretch>,
    /// Records with no timestamp.
    pub unplaced: OffsetSet,
    /// The timestamps closest to the window, before and after it.
    pub nearest: (Option<i64>, Option<i64>),
}

/// Takes what a reading finds.
pub(crate) trait Reader {
    /// A record of the window. Within a partition they come in offset order.
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()>;

    /// Called between polls, with the offset in each partition before which every record is accounted for.
    fn between(&mut self, _idle: bool, _reached: impl Iterator<Item = i64>) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

impl Reading {
    pub fn offsets(&self) -> u64 {
        self.stretches.iter().map(Stretch::len).sum()
    }

    /// Reads on a thread of its own, and hands the reader back.
    pub async fn spawn<R: Reader + Send + 'static>(
        self,
        source: &Arc<Source>,
        control: &Control,
        mut reader: R,
    ) -> Result<(R, Coverage)> {
        let (source, control) = (source.clone(), control.clone());
        tokio::task::spawn_blocking(move || self.run(&source, &control, &mut reader).map(|coverage| (reader, coverage)))
            .await?
    }

    pub fn run(&self, source: &Source, control: &Control, reader: &mut impl Reader) -> Result<Coverage> {
        if self.offsets() == 0 {
            return Ok(Coverage::default());
        }
        // librdkafka wants a group even for reading assigned partitions; one that gets no commit never comes to exist.
        let unused_group = format!("{}read-only", source.group_prefix);
        let consumer = Consumer::new(source, Some(&unused_group), self.committed_only, &self.tuning())?;
        let unready = || Error::internal("librdkafka gave no queue");
        let mut queue = Queue::new(&consumer).ok_or_else(unready)?;
        let wanted = || self.stretches.iter().filter(|stretch| stretch.len() > 0);
        wanted().try_for_each(|stretch| queue.receive(&stretch.topic, stretch.partition)).ok_or_else(unready)?;
        let assigned =
            list(wanted(), |stretch| Offset::Offset(stretch.offsets.start)).and_then(|list| consumer.assign(&list));
        assigned.map_err(|error| consumer.failure("start reading", error))?;

        let mut pass = Pass::new(self, &consumer, source, control);
        let pace = source.bytes_per_second.map(BytePace::new);
        let most = (pace.as_ref().map_or(8 << 20, BytePace::most_batch) / self.largest_record.max(1)).clamp(1, 2_048);
        let (mut silence, mut last_housekeeping) = (Duration::ZERO, Instant::now());
        while !pass.unfinished.is_empty() {
            control.check()?;
            let (before, asked) = (pass.advanced, Instant::now());
            let messages = queue.take(most, POLL_WAIT);
            // Capped, so that the time for which this process was frozen is not held against the brokers.
            let waited = asked.elapsed().min(2 * POLL_WAIT);
            if let Some(pace) = &pace {
                let bytes = messages
                    .iter()
                    .flat_map(|message| [message.key(), message.value()])
                    .flatten()
                    .map(<[u8]>::len)
                    .sum();
                wait_for(control, pace.admit(bytes).map(Ok))?;
            }
            messages.iter().try_for_each(|message| pass.take(message, reader))?;
            if last_housekeeping.elapsed() > HOUSEKEEPING {
                pass.follow_positions();
                last_housekeeping = Instant::now();
            }
            pass.retire_finished();
            if reader.between(messages.is_empty() || pace.is_some(), pass.reached())?.is_break() {
                break;
            }
            silence = if pass.advanced > before { Duration::ZERO } else { silence + waited };
            if silence > self.stall_timeout {
                pass.give_up_waiting()?;
            }
        }
        Ok(pass.into_coverage())
    }

    fn tuning(&self) -> Vec<(&'static str, String)> {
        // A fetch is unpacked whole, and a record of any size may compress to a hundred bytes.
        let fetch = ((32 << 20) / self.largest_record.max(1) * 100).clamp(1_000, 2 << 20);
        let settings = [
            ("message.max.bytes", 1_000),
            ("fetch.max.bytes", fetch),
            ("max.partition.fetch.bytes", fetch.min(1 << 20)),
            ("fetch.wait.max.ms", 20),
            ("fetch.error.backoff.ms", 200),
            ("fetch.queue.backoff.ms", if self.paced { 50 } else { 1 }),
            ("queued.min.messages", 40_000),
            ("queued.max.messages.kbytes", 12 << 10),
            ("socket.timeout.ms", 15_000),
        ];
        settings.map(|(name, value)| (name, value.to_string())).into()
    }
}

fn wait_for(control: &Control, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Handle::try_current().map_err(Error::internal)?.block_on(control.until_stopped(work))
}

/// One reading under way.
struct Pass<'a> {
    reading: &'a Reading,
    consumer: &'a Consumer,
    source: &'a Source,
    control: &'a Control,
    /// The ids of the last key's and value's schemas, which the registry is known to have.
    last_schemas: [Option<u32>; 2],
    cursors: Vec<Cursor>,
    unfinished: Vec<usize>,
    slots: HashMap<(usize, i32), usize>,
    last_origin: Option<((usize, i32), usize)>,
    /// Offsets passed, in all partitions.
    advanced: i64,
    headers: Vec<u8>,
    last_error: Option<String>,
    coverage: Coverage,
}

impl<'a> Pass<'a> {
    fn new(reading: &'a Reading, consumer: &'a Consumer, source: &'a Source, control: &'a Control) -> Self {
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

    fn reached(&self) -> impl Iterator<Item = i64> {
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

    fn take(&mut self, message: &Message, reader: &mut impl Reader) -> Result<()> {
        let slot = self
            .slot(message)
            .ok_or_else(|| Error::internal("a record came from a partition that was not assigned"))?;
        if let Some(code) = message.error() {
            return self.take_error(slot, code, message);
        }
        let (offset, timestamp) = (message.offset(), message.timestamp());
        let cursor = &mut self.cursors[slot];
        self.advanced += i64::from(!cursor.is_done());
        let (before, after) = &mut self.coverage.nearest;
        match cursor.observe(offset, timestamp, &self.reading.times) {
            Place::Outside => {}
            Place::Early(millis) => *before = (*before).max(Some(millis)),
            Place::Late(millis) => *after = Some(after.map_or(millis, |nearest| nearest.min(millis))),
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
    fn follow_positions(&mut self) {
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

    fn retire_finished(&mut self) {
        let finished: Vec<_> = self.unfinished.extract_if(.., |slot| self.cursors[*slot].is_done()).collect();
        if !finished.is_empty() && !self.unfinished.is_empty() {
            // Only to spare the brokers: what a finished partition still sends is ignored.
            _ = list(finished.iter().map(|&slot| &self.cursors[slot].stretch), |_| Offset::Invalid)
                .and_then(|list| self.consumer.pause(&list));
        }
    }

    /// Silence is never taken for the end: it is an open transaction, or a failure.
    fn give_up_waiting(&mut self) -> Result<()> {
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

    fn into_coverage(self) -> Coverage {
        let given_up = self
            .cursors
            .iter()
            .filter_map(|cursor| Some(cursor.stretch.over(cursor.gave_up_at?..cursor.stretch.offsets.end)));
        Coverage { given_up: given_up.collect(), ..self.coverage }
    }
}
