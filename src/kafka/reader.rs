//! Reads stretches of partitions to their ends, and says what it could not read. It blocks, so it gets a thread.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use super::client::Consumer;
use super::cluster::list;
use super::cursor::{Cursor, LATE_STREAK, Place};
use super::pass::{Pass, wait_for};
use super::raw::Queue;
use super::{Nearest, Sizes, Stretch, Times};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::Source;
use crate::limit::BytePace;
use crate::record::{Chunk, OffsetSet, Record};
use crate::words;

const POLL_WAIT: Duration = Duration::from_millis(20);
const HOUSEKEEPING: Duration = Duration::from_millis(100);
/// Offsets. Fewer are read before a second client has connected.
const WORTH_HALVING: u64 = 20_000;

/// What to read, and how.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    /// By slot; an empty one is skipped.
    pub stretches: Vec<Stretch>,
    pub times: Times,
    pub committed_only: bool,
    pub headers: bool,
    pub sizes: Sizes,
    /// The records are wanted slowly, so a full queue need not be watched closely.
    pub paced: bool,
    /// How many readings share the memory that is meant for one.
    pub share: usize,
    pub stall_timeout: Duration,
    /// The window's records, if they have been read ahead.
    pub recording: Option<Arc<Chunk>>,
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

    pub nearest: Nearest,
}

impl Coverage {
    pub fn add(&mut self, other: Self) {
        self.held_back.extend(other.held_back);
        self.given_up.extend(other.given_up);
        self.unplaced.add(&other.unplaced);
        self.nearest.add(other.nearest);
    }

    /// The caveat for what `lateness` left unread.
    pub fn unread(&self) -> Option<String> {
        let (streak, unread) = (words::thousands(LATE_STREAK.into()), words::list(&self.given_up));
        (!unread.is_empty()).then(|| {
            format!(
                "Reading ended after {streak} records in a row past the window and its lateness. Not read: {unread}."
            )
        })
    }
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
    /// For a look at some records of any time and size. It reads uncommitted ones too, so that an open transaction
    /// cannot hold it up.
    pub fn sample(stretches: Vec<Stretch>, stall_timeout: Duration) -> Self {
        Self {
            stretches,
            times: Times::default(),
            committed_only: false,
            headers: false,
            sizes: Sizes::up_to(64 << 10),
            paced: false,
            share: 1,
            stall_timeout,
            recording: None,
        }
    }

    pub fn offsets(&self) -> u64 {
        self.stretches.iter().map(Stretch::len).sum()
    }

    /// The same as two readings of about one size, each with every slot; or as one, if that would gain nothing.
    pub fn halves(mut self, source: &Source) -> Vec<Self> {
        let mut slots: Vec<_> = (0..self.stretches.len()).filter(|&slot| self.stretches[slot].len() > 0).collect();
        if slots.len() < 2
            || self.offsets() < WORTH_HALVING
            || self.recording.is_some()
            || source.bytes_per_second.is_some()
        {
            return vec![self];
        }
        slots.sort_by_key(|&slot| self.stretches[slot].len());
        self.share = 2;
        let mut other = self.clone();
        for (number, slot) in slots.into_iter().enumerate() {
            let spared = &mut if number % 2 == 0 { &mut self } else { &mut other }.stretches[slot].offsets;
            spared.end = spared.start;
        }
        vec![self, other]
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
        if let Some(recording) = &self.recording {
            return self.play(recording, control, reader);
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
        let most =
            (pace.as_ref().map_or(8 << 20, BytePace::most_batch) / self.sizes.largest_record.max(1)).clamp(1, 2_048);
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
            pass.skip_unwanted();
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

    fn play(&self, recording: &Chunk, control: &Control, reader: &mut impl Reader) -> Result<Coverage> {
        let mut cursors: Vec<_> = self.stretches.iter().cloned().map(Cursor::new).collect();
        for item in (0..recording.len()).map(|index| recording.item(index)) {
            control.check()?;
            let (slot, record) = (item.position().slot, item.record());
            if cursors[slot].observe(record.offset, record.timestamp, &self.times) == Place::Inside {
                reader.record(slot, record)?;
            }
        }
        reader.between(true, self.stretches.iter().map(|stretch| stretch.offsets.end)).map(|_| Coverage::default())
    }

    fn tuning(&self) -> Vec<(&'static str, String)> {
        let fetch = self.sizes.fetch() / self.share;
        let settings = [
            ("message.max.bytes", 1_000),
            ("fetch.max.bytes", fetch),
            ("max.partition.fetch.bytes", fetch.min(1 << 20)),
            ("fetch.wait.max.ms", 20),
            ("fetch.error.backoff.ms", 200),
            ("fetch.queue.backoff.ms", if self.paced { 50 } else { 1 }),
            ("queued.min.messages", 40_000 / self.share),
            ("queued.max.messages.kbytes", (12 << 10) / self.share),
            ("socket.timeout.ms", 15_000),
        ];
        settings.map(|(name, value)| (name, value.to_string())).into()
    }
}
