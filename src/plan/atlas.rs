//! Plans many periods from one reading of the log.
//!
//! Planned alone, each period would read on past its end until `lateness` lets it stop. Here one reading notes where
//! every period's records lie, so that each reads only those; and small periods are then read many at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Outline, Plan, Planned};
use crate::books::{Books, Purpose};
use crate::control::Control;
use crate::error::Result;
use crate::job::Job;
use crate::kafka::{Cluster, LEAP, Reader, Sizes, Stretch, Times};
use crate::record::{Chunk, Fate, Record, Scratch};

/// Periods times partitions, which bounds the memory.
const MOST_CELLS: usize = 100_000;
/// A period's records in one partition are read as at most so many ranges.
const MOST_RANGES: usize = 16;
const MOST_RECORDED_BYTES: usize = 16 << 20;
/// What holding a record costs beyond its bytes.
const RECORD_OVERHEAD: usize = 64;

/// Where one period's records lie.
#[derive(Clone)]
struct Page {
    /// Epoch milliseconds.
    times: Range<i64>,
    /// By slot, in order.
    ranges: Vec<Vec<Range<i64>>>,
    records: u64,
    bytes: usize,
    /// Whether some record has every field that the job needs. `None` while all are filtered out.
    fits: Option<bool>,
}

/// Pages of periods that follow each other.
struct Census {
    pages: VecDeque<Page>,
    /// By slot, the earliest timestamp on any page.
    oldest: Vec<i64>,
    sizes: Sizes,
    books: Arc<Books>,
    scratch: Scratch,
}

pub(crate) struct Atlas {
    outline: Outline,
    census: Census,
    /// For the first pages.
    recordings: VecDeque<Chunk>,
    /// An open transaction or a record with no timestamp could belong to any period.
    is_exact: bool,
}

/// The page on which a record of the window belongs.
fn page_of(pages: &VecDeque<Page>, record: &Record<'_>) -> usize {
    pages.partition_point(|page| Some(page.times.end) <= record.timestamp)
}

/// Adds offsets that start no earlier than any before them.
fn extend(ranges: &mut Vec<Range<i64>>, offsets: Range<i64>) {
    let is_full = ranges.len() == MOST_RANGES;
    match ranges.last_mut().filter(|last| is_full || offsets.start - last.end <= LEAP) {
        Some(last) => last.end = last.end.max(offsets.end),
        None => ranges.extend([offsets]),
    }
}

impl Reader for Census {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        let number = page_of(&self.pages, &record);
        let page = &mut self.pages[number];
        extend(&mut page.ranges[slot], record.offset..record.offset + 1);
        (page.records, page.bytes) = (page.records + 1, page.bytes + record.size() + RECORD_OVERHEAD);
        if page.fits != Some(true)
            && let Some(admitted) = self.books.layout.admit(record, &mut self.scratch).transpose()
        {
            page.fits = Some(
                admitted
                    .is_ok_and(|decoded| self.books.layout.required_fields().all(|(field, _)| field.is_in(&decoded))),
            );
        }
        self.oldest[slot] = self.oldest[slot].min(record.timestamp.unwrap_or(i64::MAX));
        self.sizes.note(&record);
        Ok(())
    }
}

struct Recorder {
    pages: VecDeque<Page>,
    recordings: VecDeque<Chunk>,
}

impl Reader for Recorder {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        self.recordings[page_of(&self.pages, &record)].push(slot, &record, None, Fate::Deliver);
        Ok(())
    }
}

impl Atlas {
    /// How many periods one atlas may cover.
    pub fn most_periods(cluster: &Cluster) -> usize {
        (MOST_CELLS / cluster.partitions.len().max(1)).max(1)
    }

    /// `job`'s window is made up of `periods`, which are in epoch milliseconds.
    pub async fn draw(
        job: &Job,
        periods: impl Iterator<Item = Range<i64>>,
        cluster: &Cluster,
        books: &Arc<Books>,
        control: &Control,
    ) -> Result<Self> {
        let mut outline = Outline::draw(job, cluster, books, control).await?;

        let (plan, slots) = (&mut outline.plan, outline.log.whole.len());
        let census = Census {
            pages: periods
                .map(|times| Page { times, ranges: vec![Vec::new(); slots], records: 0, bytes: 0, fits: None })
                .collect(),
            oldest: vec![i64::MAX; slots],
            sizes: plan.sizes,
            books: books.clone(),
            scratch: Scratch::default(),
        };
        let (census, coverage) =
            plan.reading(job, plan.stretches.clone(), true).spawn(&cluster.source, control, census).await?;
        plan.caveats.extend(coverage.unread());
        plan.sizes = census.sizes;
        let is_exact = coverage.held_back.is_empty() && coverage.unplaced.is_empty();
        Ok(Self { outline, census, recordings: VecDeque::new(), is_exact })
    }

    pub fn has_more(&self) -> bool {
        !self.census.pages.is_empty()
    }

    /// Plans the next period, whose job this is; or gives `None` if it must be planned by itself.
    pub async fn plan_next(
        &mut self,
        job: &Job,
        cluster: &Cluster,
        books: &Arc<Books>,
        control: &Control,
    ) -> Result<Option<Planned>> {
        let recorded =
            if self.is_exact && self.recordings.is_empty() { self.record(job, cluster, control).await } else { Ok(()) };
        let (page, recording) = (self.census.pages.pop_front(), self.recordings.pop_front());
        recorded?;
        let Some(page) = page.filter(|page| self.is_exact && page.fits != Some(false)) else { return Ok(None) };
        let mut outline = Outline { plan: self.plan_of(&page.times, &page.ranges), ..self.outline.clone() };
        // Two readings that disagree are no substitute for the check's own.
        outline.plan.recording = recording.filter(|recording| recording.len() as u64 == page.records).map(Arc::new);
        for (has_older, oldest) in outline.has_older.iter_mut().zip(&self.census.oldest) {
            *has_older |= *oldest < page.times.start;
        }
        outline.sample.nearest = Default::default();
        Ok(Some(Planned { counted: page.records, ..outline.judge(job, cluster, books, Purpose::Deliver).await? }))
    }

    fn plan_of(&self, times: &Range<i64>, ranges: &[Vec<Range<i64>>]) -> Plan {
        let stretch = |(whole, ranges): (&Stretch, &Vec<Range<i64>>)| match &ranges[..] {
            [] => whole.over(whole.offsets.start..whole.offsets.start),
            [only] => whole.over(only.clone()),
            [first, .., last] => Stretch { only: ranges.clone(), ..whole.over(first.start..last.end) },
        };
        let stretches: Vec<_> = self.outline.plan.stretches.iter().zip(ranges).map(stretch).collect();
        Plan {
            times: Times { from: Some(times.start), to: Some(times.end), give_up: None },
            likely_ends: stretches.iter().map(|stretch| stretch.offsets.end).collect(),
            stretches,
            ..self.outline.plan.clone()
        }
    }

    /// Reads as many of the next periods as fit in memory together, if the first one does.
    async fn record(&mut self, job: &Job, cluster: &Cluster, control: &Control) -> Result<()> {
        let mut bytes = 0;
        let fits = |page: &&Page| {
            bytes += page.bytes;
            bytes <= MOST_RECORDED_BYTES
        };
        let pages: VecDeque<_> = self.census.pages.iter().take_while(fits).cloned().collect();
        let Some((first, last)) = pages.front().zip(pages.back()) else { return Ok(()) };
        let in_slot = |slot: usize| {
            let (mut all, mut merged): (Vec<_>, _) =
                (pages.iter().flat_map(|page| &page.ranges[slot]).collect(), Vec::new());
            all.sort_by_key(|range| range.start);
            all.into_iter().for_each(|range| extend(&mut merged, range.clone()));
            merged
        };
        let plan = self
            .plan_of(&(first.times.start..last.times.end), &(0..first.ranges.len()).map(in_slot).collect::<Vec<_>>());
        let partitions = Stretch::names(&plan.stretches);
        let recorder = Recorder { recordings: pages.iter().map(|_| Chunk::new(partitions.clone())).collect(), pages };
        let reading = plan.reading(job, plan.stretches.clone(), true);
        self.recordings = reading.spawn(&cluster.source, control, recorder).await?.0.recordings;
        Ok(())
    }
}
