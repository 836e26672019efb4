//! One key's story: its records, what each run did with them, and its rows.

use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::Options;
use super::connected::Connected;
use super::peek::Peeked;
use crate::books::{Books, KeyedTable, Purpose};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::kafka::Reader;
use crate::plan::Plan;
use crate::reconcile::Index;
use crate::record::{Cell, Form, Position, Projection, Record, Role, Row, Scratch};
use crate::report::{Finding, Sheets};
use crate::state::Settled;

const MOST_RECORDS: usize = 100;
const MOST_RUNS: usize = 20;

/// What is known of one key.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// The job's name.
    pub job: String,
    /// The key, as it was asked for.
    pub key: String,
    /// How many records of the window have it.
    pub record_count: u64,
    /// The first hundred.
    pub records: Vec<Told>,
    /// Its rows, by table. `None` is NULL.
    pub rows: IndexMap<String, Vec<IndexMap<String, Option<String>>>>,
    /// What a reconciliation says of it; nothing, if all is well.
    pub findings: Vec<Finding>,
}

/// A record, and what became of it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Told {
    /// The record.
    #[serde(flatten)]
    pub record: Peeked,
    /// What each run that tried it did, oldest first.
    pub history: Vec<Attempt>,
}

/// What one run did with a record.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The run's id.
    pub run: String,
    /// When that run began.
    pub started_at: Timestamp,
    /// As the report's counts are named.
    pub outcome: &'static str,
    /// Why, if it was set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

struct Finder {
    books: Arc<Books>,
    /// The key as each of the layout's two projections would write it.
    wanted: [Option<Vec<u8>>; 2],
    found: Vec<(Position, Peeked)>,
    count: u64,
    /// The key and claim key of the first record found.
    keys: Option<[Vec<u8>; 2]>,
    scratch: Scratch,
    buffer: Vec<u8>,
}

/// `text` as a key of these columns; the parts of a composite one are joined by ` / `.
fn as_key(projection: &Projection, text: &str) -> Option<Vec<u8>> {
    let mut row = Vec::new();
    if projection.role == Role::JoinedKey {
        Cell::text(text).push(&mut row);
        return Some(row);
    }
    for (field, part) in projection.fields.iter().zip(text.splitn(projection.fields.len(), " / ")) {
        // What the column cannot hold may still be some record's key.
        field
            .column
            .fit(Cell::text(part), Form::Canonical, &mut row)
            .unwrap_or_else(|_| Cell::text(part).push(&mut row));
    }
    Some(row).filter(|row| Row::new(row).count() == projection.fields.len())
}

impl Reader for Finder {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        let layout = &self.books.layout;
        let decoded = layout.decoder.decode(record, &mut self.scratch);
        let key_of = |projection: &Projection, row: &mut Vec<u8>| {
            row.clear();
            projection.write(&decoded, row).or_else(|_| projection.untyped().write(&decoded, row)).is_ok()
        };
        let mut projections = [Some(&layout.key), layout.claim_key.as_ref()].into_iter().zip(&self.wanted);
        let is_wanted = projections.any(|(projection, wanted)| {
            projection.zip(wanted.as_ref()).is_some_and(|(projection, wanted)| {
                key_of(projection, &mut self.buffer)
                    && Row::new(&self.buffer).map(|cell| cell.bytes).eq(Row::new(wanted).map(|cell| cell.bytes))
            })
        });
        self.count += u64::from(is_wanted);
        if is_wanted && self.found.len() < MOST_RECORDS {
            let mut keys = [Vec::new(), Vec::new()];
            [&layout.key, layout.claimed_by()]
                .into_iter()
                .zip(&mut keys)
                .for_each(|(projection, row)| _ = projection.write(&decoded, row));
            self.keys.get_or_insert(keys);
            self.found.push((Position { slot, offset: record.offset }, Peeked::of(layout, &decoded)?));
        }
        Ok(())
    }
}

/// Reads the window for the records of one key, and the tables for its rows. It changes nothing.
pub async fn explain(job: &Job, key: &str, options: &Options, control: &Control) -> Result<Story> {
    let at = control.until_stopped(Connected::open(job, Purpose::Audit)).await?;
    let layout = &at.books.layout;
    if !layout.is_keyed() {
        return Err(Error::job(
            "the job has no key",
            "Add `idempotency.key`, or look at a record with `kreplay peek --only`.",
        ));
    }
    let plan = control.until_stopped(at.plan(Purpose::Audit, control)).await?.plan;
    let wanted = [as_key(&layout.key, key), as_key(layout.claimed_by(), key)];
    let finder = Finder {
        books: at.books.clone(),
        wanted: wanted.clone(),
        found: Vec::new(),
        count: 0,
        keys: None,
        scratch: Scratch::default(),
        buffer: Vec::new(),
    };

    let (finder, _) =
        plan.reading(job, plan.stretches.clone(), true).spawn(&at.cluster.source, control, finder).await?;

    let mut rows = IndexMap::new();
    let keys = finder.keys.unwrap_or_else(|| wanted.map(Option::unwrap_or_default));
    for (table, key) in [&at.books.ledger, &at.books.claims].into_iter().zip(&keys) {
        if let Some(table) = table.as_ref().filter(|_| !key.is_empty()) {
            rows.insert(table.table.name.clone(), whole_rows(table, Row::new(key)).await?);
        }
    }
    let (positions, mut records): (Vec<_>, Vec<_>) =
        finder.found.into_iter().map(|(at, record)| (at, Told { record, history: Vec::new() })).unzip();
    tell_history(&at, &plan, &positions, &mut records, options).await?;
    let journal = at.declined(&plan, options).await?;
    let mut findings = Vec::new();
    if at.books.has_tables() {
        let only = |(slot, stretch): (usize, &crate::kafka::Stretch)| {
            stretch.only_at(positions.iter().filter(|at| at.slot == slot).map(|at| at.offset))
        };
        let index: Index = at.index(&plan, plan.stretches.iter().enumerate().map(only).collect(), control).await?;
        let mut sheets = Sheets::default();
        at.comparison(&journal).run(&index, &mut sheets, control).await?;
        findings = sheets.shown();
    }
    Ok(Story { job: job.name.clone(), key: key.to_owned(), record_count: finder.count, records, rows, findings })
}

async fn whole_rows(table: &KeyedTable, key: Row<'_>) -> Result<Vec<IndexMap<String, Option<String>>>> {
    let rows = table
        .whole_rows(key)
        .await
        .map_err(|error| error.while_doing(&format!("read table {}", table.table.name), &table.url))?;
    let named = |row: Row<'_>| {
        table
            .table
            .columns
            .iter()
            .zip(row)
            .map(|(column, cell)| (column.name.clone(), cell.non_null().map(|_| cell.to_string())))
            .collect()
    };
    Ok(rows.iter().map(named).collect())
}

async fn tell_history(
    at: &Connected,
    plan: &Plan,
    positions: &[Position],
    records: &mut [Told],
    options: &Options,
) -> Result<()> {
    let (mut state, true) = options.open_state().await? else { return Ok(()) };
    for run in state
        .recent_runs(&at.identity(), MOST_RUNS)
        .await?
        .into_iter()
        .rev()
        .filter(|run| run.frozen.plan.topic_id == plan.topic_id)
    {
        let journal = state.journal(&run.id).await?;
        for (position, told) in positions.iter().zip(records.iter_mut()) {
            let slot = run.frozen.plan.slot_of(&plan.stretches[position.slot]);
            let Some(theirs) = slot.map(|slot| Position { slot, ..*position }) else { continue };
            let attempt = |outcome: Settled| Attempt {
                run: run.id.clone(),
                started_at: run.frozen.plan.planned_at,
                outcome: outcome.name(),
                reason: journal.reasons.get(&theirs).cloned(),
            };
            told.history.extend(journal.outcome(theirs).map(attempt));
        }
    }
    Ok(())
}
