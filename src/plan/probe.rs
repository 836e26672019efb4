//! Reads a few records around each partition's start: to test the broker's look-up, and the job against real data.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::{Log, Plan};
use crate::books::Books;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::kafka::{Cluster, Nearest, Place, Reader, Reading, Sizes, Stretch};
use crate::record::{Problem, Record, Row, Rows, Scratch};
use crate::words;

/// About so many records are read on each side of the start, in all partitions together.
const PROBED: usize = 200;
/// So many records of the window must lack a path before it is called wrong.
const MOST_SAMPLED: usize = 10_000;
/// Partitions.
const WAVE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

/// What some records showed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sample {
    pub nearest: Nearest,
    /// The sink's values for a few records of the window.
    pub effects: Rows,
    /// Key and claim key, in turn, of records from before the window.
    pub(super) earlier_keys: Rows,
    in_window: usize,
    /// For each required field of the layout, whether some record of the window had it.
    has_field: Vec<bool>,
    example: Option<(String, String)>,
    /// The filter gave an answer for some record.
    has_judged: bool,
    /// The records of the window for which it gave none, and why not.
    unjudged: usize,
    filter_fault: Option<String>,
}

/// What one partition showed.
#[derive(Debug, Default, Clone, Copy)]
struct Seen {
    has_older: bool,
    /// A record before the start has a timestamp that the look-up should have found; or the one at the start has not.
    contradicts: bool,
    reached_start: bool,
}

struct Probe {
    books: Arc<Books>,
    plan: Plan,
    seen: Vec<Seen>,
    sample: Sample,
    sizes: Sizes,
    stops_when_all_fit: bool,
    scratch: Scratch,
    buffer: Vec<u8>,
}

impl Reader for Probe {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        self.sizes.note(&record);
        let (seen, sample, layout) = (&mut self.seen[slot], &mut self.sample, &self.books.layout);
        let (offsets, place) = (&self.plan.stretches[slot].offsets, self.plan.times.place(record.timestamp));
        let (is_before, is_older) = (record.offset < offsets.start, matches!(place, Place::Early(_)));
        seen.has_older |= is_older;
        if self.plan.times.from.is_some() && place != Place::Unknown && !seen.reached_start {
            seen.contradicts |= is_before != is_older && record.offset < offsets.end;
            seen.reached_start = !is_before;
        }
        sample.nearest.note(place);
        let decoded = match layout.admit(record, &mut self.scratch) {
            Ok(decoded) => decoded,
            Err(Problem::TooLarge(_)) => return Ok(()),
            Err(problem) => {
                sample.unjudged += usize::from(place == Place::Inside);
                sample.filter_fault.get_or_insert_with(|| format!("for {}, {problem}", record.id()));
                return Ok(());
            }
        };
        sample.has_judged |= record.value.is_some();
        let Some(decoded) = decoded else { return Ok(()) };
        let selected = layout.select(&decoded, &mut self.buffer);
        if is_before || is_older {
            selected
                .iter()
                .flat_map(|selected| [selected.key, selected.claim_key])
                .for_each(|key| sample.earlier_keys.push(key));
        } else if place == Place::Inside && record.offset < offsets.end {
            sample.in_window += 1;
            layout
                .required_fields()
                .zip(&mut sample.has_field)
                .for_each(|((field, _), has)| *has = *has || field.is_in(&decoded));
            match selected {
                Ok(selected) if sample.effects.len() < 5 => sample.effects.push(selected.effect),
                Err(problem) if sample.example.is_none() => sample.example = Some((record.id(), problem.to_string())),
                _ => {}
            }
        }
        Ok(())
    }

    fn between(&mut self, _: bool, _: impl Iterator<Item = i64>) -> Result<ControlFlow<()>> {
        let is_done = self.sample.in_window + self.sample.unjudged >= MOST_SAMPLED
            || self.sample.unmatched(&self.books).is_none() && self.sample.in_window > 0;
        Ok(if self.stops_when_all_fit && is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

impl Probe {
    /// A small fetch serves one partition, yet costs the broker work for each that it names.
    async fn read_in_waves(mut self, stretches: &[Stretch], cluster: &Cluster, control: &Control) -> Result<Self> {
        for wave in 0..stretches.len().div_ceil(WAVE) {
            let own = |(slot, stretch): (usize, &Stretch)| {
                if slot / WAVE == wave { stretch.clone() } else { stretch.over(0..0) }
            };
            self = self.read(stretches.iter().enumerate().map(own).collect(), cluster, control).await?;
        }
        Ok(self)
    }

    async fn read(self, stretches: Vec<Stretch>, cluster: &Cluster, control: &Control) -> Result<Self> {
        let mut reading = Reading::sample(stretches, cluster.source.stall_timeout.min(PATIENCE));
        reading.headers = self.books.layout.decoder.wants_headers;
        if self.sizes.largest_record > reading.sizes.largest_record {
            reading.sizes = self.sizes;
        }
        Ok(reading.spawn(&cluster.source, control, self).await?.0)
    }
}

/// Moves a start that cannot be trusted back to the log's. Returns, for each partition, whether a record older than
/// the window survives.
pub(super) async fn cross_check(
    plan: &mut Plan,
    log: &Log,
    cluster: &Cluster,
    books: &Arc<Books>,
    control: &Control,
) -> Result<(Sample, Vec<bool>)> {
    let reach = (PROBED / log.whole.len().max(1)).clamp(3, 50) as i64;
    let around = |whole: &Stretch, offset: i64| {
        let offset = offset.clamp(whole.offsets.start, whole.offsets.end);
        whole.over((offset - reach).max(whole.offsets.start)..(offset + reach).min(whole.offsets.end))
    };
    let mut probe = Probe {
        books: books.clone(),
        plan: plan.clone(),
        seen: vec![Seen::default(); log.whole.len()],
        sample: Sample { has_field: vec![false; books.layout.required_fields().count()], ..Sample::default() },
        sizes: Sizes::default(),
        stops_when_all_fit: false,
        scratch: Scratch::default(),
        buffer: Vec::new(),
    };
    let starts = log.whole.iter().zip(&plan.stretches).map(|(whole, stretch)| around(whole, stretch.offsets.start));
    probe = probe.read_in_waves(&starts.collect::<Vec<_>>(), cluster, control).await?;

    let mut heads = Vec::new();
    for (slot, whole) in log.whole.iter().enumerate() {
        let (stretch, seen) = (&mut plan.stretches[slot], &mut probe.seen[slot]);
        // The broker searches one segment, and after a deletion that can be one with no live match.
        let is_doubtful_no_match = stretch.offsets.start == whole.offsets.end && whole.offsets.start > 0;
        let is_distrusted = plan.times.from.is_some() && (seen.contradicts || is_doubtful_no_match);
        if is_distrusted {
            stretch.offsets.start = whole.offsets.start.min(stretch.offsets.end);
            plan.likely_ends[slot] = stretch.offsets.end;
        }
        seen.has_older |= stretch.offsets.start - whole.offsets.start > reach;
        heads.push(if is_distrusted && !seen.has_older { around(whole, 0) } else { whole.over(0..0) });
    }
    probe.plan = plan.clone();
    probe = probe.read_in_waves(&heads, cluster, control).await?;
    let has_older = probe.seen.iter().map(|seen| seen.has_older).collect();

    // With a filter, the first records that count may lie anywhere.
    if probe.sample.in_window > 0 && probe.sample.unmatched(books).is_some()
        || probe.sample.in_window == 0 && books.layout.filter.is_some()
    {
        (probe.stops_when_all_fit, probe.sample.in_window, probe.sample.unjudged) = (true, 0, 0);
        let readable = |(stretch, whole): (&Stretch, &Stretch)| {
            stretch.over(stretch.offsets.start.max(whole.offsets.start)..stretch.offsets.end)
        };
        probe = probe.read(plan.stretches.iter().zip(&log.whole).map(readable).collect(), cluster, control).await?;
    }
    plan.sizes = probe.sizes;
    Ok((probe.sample, has_older))
}

impl Sample {
    fn unmatched<'a>(&self, books: &'a Books) -> Option<(&'a crate::record::Field, bool)> {
        let mut fields = books.layout.required_fields().zip(&self.has_field);
        fields.find(|(_, has)| !**has).map(|(field, _)| field)
    }

    /// A misspelt path would fail every record, or quietly fill its column with NULL.
    pub fn check_paths(&self, books: &Books) -> Result<()> {
        if let Some(fault) = self.filter_fault.as_ref().filter(|_| self.unjudged > 0 && !self.has_judged) {
            let cause = format!(
                "`source.filter` fits none of {}; {fault}",
                words::count(self.unjudged as u64, "sampled record")
            );
            return Err(Error::refused(
                cause,
                "Correct the filter or `source.format`; `kreplay peek` shows the records.",
            ));
        }
        let Some((field, is_key)) = self.unmatched(books).filter(|_| self.in_window > 0) else { return Ok(()) };
        let example = self.example.as_ref().map(|(id, problem)| format!("; for {id}, {problem}")).unwrap_or_default();
        let sampled = words::count(self.in_window as u64, "sampled record");
        let optional = if is_key { "" } else { " If records may lack it, mark the step with `?`, as in value.?note." };
        Err(Error::refused(
            format!("`{}`, for {}, fits none of {sampled}{example}", field.selector(), field.name),
            format!("Correct the path or `source.format`; `kreplay peek` shows the records.{optional}"),
        ))
    }

    pub(super) fn earlier_keys(&self) -> impl Iterator<Item = (Row<'_>, Row<'_>)> {
        self.earlier_keys.iter().step_by(2).zip(self.earlier_keys.iter().skip(1).step_by(2))
    }
}
