//! Decides what is sent next, what an answer means, and how far the checkpoint may move. It never waits.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::feed::Load;
use super::queue::{Queue, lane};
use crate::control::Control;
use crate::delivery::{Answer, Order, Outcome, Preferences};
use crate::error::{Error, ErrorKind, Result};
use crate::job::Errors;
use crate::limit::backoff;
use crate::record::{Batch, Chunk, Fate, Item};
use crate::state::{News, SetAside, Settled};
use crate::words;

/// How much may be read ahead in search of lanes that are free.
const MOST_OPEN_BYTES: usize = 48 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub sink: Preferences,

    pub errors: Errors,
    pub max_applied: Option<u64>,
    /// Nothing is set aside: a later pass will meet those records again.
    pub puts_off_trouble: bool,
}

/// Records that go together, and what they have been through.
struct Part {
    batch: Batch,
    failures: u32,
    /// The schedule's count of successes at the last failure.
    successes_then: u64,
    /// An earlier attempt may have taken effect.
    uncertain: bool,
}

/// A batch with its lanes. If it is split, its parts go one after the other.
pub struct Task {
    part: Part,
    /// The next is the last.
    later: Vec<Part>,
    lanes: Vec<u64>,
    /// Before the next attempt.
    pub wait: Duration,
}

impl Task {
    pub fn batch(&self) -> &Batch {
        &self.part.batch
    }

    fn split_at(&mut self, records: usize) {
        let second = self.part.batch.split_off(records);
        self.later.push(Part { batch: second, ..self.part });
    }
}

/// A chunk that holds the checkpoint back.
struct Open {
    chunk: Weak<Chunk>,
    unsettled: usize,
    bytes: usize,
    reached: Vec<i64>,
}

pub struct Scheduler {
    pub rules: Rules,
    queue: Queue,
    /// Tasks that have been answered and have more to do.
    returned: VecDeque<Task>,
    open: VecDeque<Open>,
    /// For each lane, the offset of a record that was set aside. None after it may be delivered.
    blocked: HashMap<u64, i64>,
    news: News,
    control: Control,
    /// Applied in this invocation, or in a task and so possibly about to be.
    spent: u64,
    successes: u64,
    failed: u64,
    last_failure: String,
    warned_at: Option<Instant>,
}

impl Scheduler {
    pub fn new(rules: Rules, blocked: HashMap<u64, i64>, control: Control) -> Self {
        let (queue, returned, open, news, last_failure) = Default::default();
        Self {
            rules,
            queue,
            returned,
            open,
            blocked,
            news,
            control,
            spent: 0,
            successes: 0,
            failed: 0,
            last_failure,
            warned_at: None,
        }
    }

    pub fn has_room(&self) -> bool {
        // The next chunk has another partition, unless there is only one.
        let most = if self.rules.sink.partitions_apart {
            self.rules.sink.concurrency * self.rules.sink.batch_bytes
        } else {
            MOST_OPEN_BYTES
        };
        !self.queue.has_ready()
            && self.open.iter().filter(|open| open.unsettled > 0).map(|open| open.bytes).sum::<usize>() < most.max(1)
    }

    pub fn unsettled(&self) -> usize {
        self.open.iter().map(|open| open.unsettled).sum()
    }

    pub fn has_waiting(&self) -> bool {
        self.queue.has_ready()
    }

    pub fn is_drained(&self) -> bool {
        self.open.is_empty()
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub fn check_failures(&self) -> Result<()> {
        if self.failed <= self.rules.errors.max_failed {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::TooManyFailed,
            format!(
                "more than {} failed; the last was {}",
                words::count(self.rules.errors.max_failed, "record"),
                self.last_failure
            ),
            "Mend the cause, or raise `errors.max_failed`. The same command then goes on after the records that were set aside.",
        ))
    }

    pub fn admit(&mut self, Load { chunk, filtered, reached, .. }: Load) {
        let (chunk, sink) = (Arc::new(chunk), self.rules.sink);
        self.news.settled[Settled::Filtered as usize].add(&filtered);
        self.open.push_back(Open {
            chunk: Arc::downgrade(&chunk),
            unsettled: chunk.len(),
            bytes: chunk.size(),
            reached,
        });
        let mut indexes =
            if sink.sorted && sink.order == Order::None { chunk.in_key_order() } else { (0..chunk.len()).collect() };
        indexes.retain(|&index| {
            let item = chunk.item(index);
            match item.fate() {
                Fate::Deliver | Fate::Reclaim | Fate::Redo => return true,
                // Past the limit they stay as they are, for the next invocation.
                _ if self.check_failures().is_err() => return false,
                Fate::PutOff => {}
                Fate::AlreadyApplied => self.settle(item, Settled::AlreadyApplied),
                Fate::InDoubt(reason) => self.set_aside((&chunk, index), Settled::InDoubt, reason),
                Fate::Fail(reason) => self.fail((&chunk, index), Settled::Failed, reason),
            }
            self.count_settled(&chunk, 1);
            false
        });
        let order = match sink {
            Preferences { partitions_apart: true, .. } => Order::Partition,
            // One whole batch at a time is in order as it is.
            Preferences { atomic: true, concurrency: 1, .. } => Order::None,
            _ => sink.order,
        };
        self.queue.push(&chunk, indexes, order);
        self.count_settled(&chunk, 0);
    }

    /// A task whose batch has at most `most` records.
    pub fn next_task(&mut self, most: usize) -> Option<Task> {
        loop {
            let mut task = self.returned.pop_front().or_else(|| self.new_task(most))?;
            if task.part.batch.len() > most {
                task.split_at(most);
            }
            self.set_aside_followers(&mut task.part.batch);
            if task.part.batch.len() > 0 {
                return Some(task);
            }
            self.carry_on(task);
        }
    }

    /// For a task that was not sent.
    pub fn take_back(&mut self, task: Task) {
        self.returned.push_front(Task { wait: Duration::ZERO, ..task });
    }

    fn new_task(&mut self, most: usize) -> Option<Task> {
        let allowed = self
            .rules
            .max_applied
            .map_or(u64::MAX, |most| most.saturating_sub(self.spent))
            .min(self.rules.sink.batch.min(most) as u64);
        let (batch, lanes) = self.queue.take(
            Some(allowed as usize).filter(|most| *most > 0)?,
            self.rules.sink.batch_bytes,
            if self.rules.sink.atomic || self.rules.sink.partitions_apart && self.rules.sink.order == Order::None {
                usize::MAX
            } else {
                1
            },
        )?;
        self.spent += batch.len() as u64;
        Some(Task {
            part: Part { batch, failures: 0, successes_then: 0, uncertain: false },
            later: Vec::new(),
            lanes,
            wait: Duration::ZERO,
        })
    }

    fn set_aside_followers(&mut self, Batch { chunk, indexes }: &mut Batch) {
        if self.blocked.is_empty() {
            return;
        }
        let before = indexes.len();
        indexes.retain(|&index| {
            let (item, offset) = (chunk.item(index), chunk.item(index).position().offset);
            let leader = lane(self.rules.sink.order, item)
                .and_then(|lane| self.blocked.get(&lane).copied())
                .filter(|leader| *leader < offset);
            leader
                .inspect(|leader| {
                    self.set_aside(
                        (chunk, index),
                        Settled::Failed,
                        &format!(
                            "it must follow offset {leader}, which was set aside; order = \"none\" would let it pass"
                        ),
                    )
                })
                .is_none()
        });
        self.spent -= (before - indexes.len()) as u64;
        self.count_settled(chunk, before - indexes.len());
    }

    /// An error means that the destination has been away for too long.
    pub fn take_answer(&mut self, mut task: Task, answer: Answer, mark: Option<String>) -> Result<()> {
        self.news.sink_mark = mark;
        task.wait = Duration::ZERO;
        let size = task.part.batch.len();
        match answer {
            Answer::All(outcome) => self.take_outcomes(&mut task, &[outcome]),
            Answer::Each(outcomes) if outcomes.len() == size => self.take_outcomes(&mut task, &outcomes),
            Answer::Each(outcomes) => {
                let cause = format!("the sink gave {} outcomes for {size} records", outcomes.len());
                return Err(Error::new(ErrorKind::Sink, cause, "Have it answer once for each record."));
            }
            Answer::Split(reason) if size == 1 => self.take_outcomes(&mut task, &[Outcome::Rejected(reason)]),
            Answer::Split(_) => task.split_at(size.div_ceil(2)),
            Answer::Unavailable { reason, .. } => {
                // While other batches get through, the destination is only busy.
                if task.part.failures >= self.rules.errors.retries
                    && (task.part.successes_then == self.successes || task.part.failures == 0)
                {
                    let cause = format!(
                        "gave up after {}: {reason}",
                        words::count(u64::from(task.part.failures) + 1, "attempt")
                    );
                    return Err(Error::new(
                        ErrorKind::Sink,
                        cause,
                        "Check that the destination is up and not locked, then run the same command again.",
                    ));
                }
                self.back_off(&mut task, &reason);
                // Fewer rows take fewer locks, and less time.
                if task.part.failures > 1 && size > 1 {
                    task.split_at(size.div_ceil(2));
                }
            }
        }
        self.carry_on(task);
        Ok(())
    }

    fn back_off(&mut self, task: &mut Task, reason: &str) {
        task.wait = backoff(task.part.failures);
        task.part.failures = task.part.failures.saturating_add(1);
        task.part.successes_then = self.successes;
        self.control.wait_because(format!("trying again: {}", words::clipped(reason, 300)), task.wait);
        if self.warned_at.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("trying again in {}: {}", words::duration(task.wait), words::clipped(reason, 300));
        }
    }

    /// Leaves in the task's batch the records that must go again. A single outcome stands for all.
    fn take_outcomes(&mut self, task: &mut Task, outcomes: &[Outcome]) {
        let mut outcomes = outcomes.iter().cycle();
        let Part { batch: Batch { chunk, indexes }, failures, uncertain, .. } = &mut task.part;
        let (before, may_retry, was_uncertain) = (indexes.len(), *failures < self.rules.errors.retries, *uncertain);
        let (mut applied, mut trouble) = (0, None);
        indexes.retain(|&index| {
            let item = chunk.item(index);
            match outcomes.next().unwrap_or(&Outcome::Again) {
                Outcome::AlreadyApplied if !was_uncertain => self.settle(item, Settled::AlreadyApplied),
                Outcome::Applied | Outcome::AlreadyApplied => {
                    applied += 1;
                    self.settle(item, Settled::Applied);
                }
                Outcome::Declined(reason) => self.set_aside((chunk, index), Settled::Declined, reason),
                Outcome::Contested(reason) => self.set_aside((chunk, index), Settled::InDoubt, reason),
                Outcome::Rejected(reason) => self.fail((chunk, index), Settled::Failed, reason),
                outcome @ (Outcome::Retry(reason) | Outcome::Unknown(reason)) => {
                    let is_unknown = matches!(outcome, Outcome::Unknown(_));
                    if may_retry && (!is_unknown || self.rules.sink.idempotent) {
                        (*uncertain, trouble) = (*uncertain || is_unknown, Some(reason));
                        return true;
                    }
                    self.fail(
                        (chunk, index),
                        if is_unknown || was_uncertain { Settled::InDoubt } else { Settled::Failed },
                        reason,
                    );
                }
                Outcome::Again => return true,
            }
            false
        });
        let settled = before - indexes.len();
        self.spent -= settled as u64 - applied;
        self.control.gauges().applied += applied;
        self.successes += u64::from(settled > 0);
        self.count_settled(chunk, settled);
        match trouble {
            Some(reason) => self.back_off(task, reason),
            // "Again" for every record would never end.
            None if settled == 0 => self.take_outcomes(task, &[Outcome::Retry("the sink put it off".into())]),
            None => {}
        }
    }

    fn carry_on(&mut self, mut task: Task) {
        if task.part.batch.len() == 0 {
            match task.later.pop() {
                Some(part) => task.part = part,
                None => return self.queue.release(&task.lanes),
            }
        }
        self.returned.push_back(task);
    }

    fn settle(&mut self, item: Item<'_>, outcome: Settled) {
        self.news.settled[outcome as usize].insert(item.position());
    }

    fn set_aside(&mut self, (chunk, index): (&Arc<Chunk>, usize), outcome: Settled, reason: &str) {
        if self.rules.puts_off_trouble {
            return;
        }
        let item = chunk.item(index);
        let (at, lane) = (item.position(), lane(self.rules.sink.order, item).filter(|_| outcome != Settled::Declined));
        if let Some(lane) = lane {
            self.blocked.entry(lane).and_modify(|first| *first = at.offset.min(*first)).or_insert(at.offset);
        }
        self.news.set_aside.push(SetAside {
            chunk: chunk.clone(),
            index,
            outcome,
            reason: words::printable(&words::clipped(reason, 1_000)),
            lane,
        });
        self.settle(item, outcome);
    }

    /// Sets a record aside, and counts it towards `max_failed`.
    fn fail(&mut self, (chunk, index): (&Arc<Chunk>, usize), outcome: Settled, reason: &str) {
        self.failed += 1;
        if self.rules.puts_off_trouble {
            return;
        }
        self.control.gauges().failed += 1;
        self.last_failure = format!("{}: {}", chunk.item(index).record().id(), words::clipped(reason, 300));
        if self.failed <= 10 {
            tracing::warn!("set aside {}", self.last_failure);
        }
        self.set_aside((chunk, index), outcome, reason);
    }

    fn count_settled(&mut self, chunk: &Arc<Chunk>, records: usize) {
        if let Some(open) = self.open.iter_mut().find(|open| std::ptr::eq(open.chunk.as_ptr(), Arc::as_ptr(chunk))) {
            open.unsettled -= records;
        }
        while let Some(done) = self.open.pop_front_if(|open| open.unsettled == 0) {
            self.news.checkpoint = Some(done.reached);
        }
        self.control.advance(records as u64);
    }
}
