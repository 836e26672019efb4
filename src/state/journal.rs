//! What became of each record of a run. Outcomes, set-aside records and the checkpoint are written together.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::{Identity, State, to_json};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::record::{Cell, Chunk, Item, OffsetSet, Position, Record, Row, number};
use crate::sql::{Engine, Sql};

/// Beyond so many, findings go without the record's own reason; the state database still has it.
const MOST_REASONS: usize = 200_000;

/// With one envelope more, in hexadecimal, this fits MariaDB's default `max_allowed_packet`.
const MOST_SQL_BYTES: usize = 1 << 20;
const MOST_MYSQL_ENVELOPE_BYTES: usize = 7 << 20;

/// A record's final outcome in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Settled {
    Applied,
    AlreadyApplied,
    Filtered,
    Declined,
    Failed,
    InDoubt,
}

impl Settled {
    pub const ALL: [Self; 6] =
        [Self::Applied, Self::AlreadyApplied, Self::Filtered, Self::Declined, Self::Failed, Self::InDoubt];

    /// The state database stores this.
    pub fn name(self) -> &'static str {
        ["applied", "already_applied", "filtered", "declined", "failed", "in_doubt"][self as usize]
    }
}

#[derive(Debug, Clone)]
pub(crate) struct SetAside {
    pub chunk: Arc<Chunk>,
    pub index: usize,
    pub outcome: Settled,
    pub reason: String,
    pub lane: Option<u64>,
}

impl SetAside {
    pub fn item(&self) -> Item<'_> {
        self.chunk.item(self.index)
    }
}

/// What has happened since the last write.
#[derive(Debug, Default)]
pub(crate) struct News {
    pub settled: [OffsetSet; 6],
    pub set_aside: Vec<SetAside>,
    pub checkpoint: Option<Vec<i64>>,
    pub sink_mark: Option<String>,
}

impl News {
    /// Leaves the failed records unsettled, and so the checkpoint where it was.
    pub fn forget_failures(&mut self) {
        (self.settled[Settled::Failed as usize], self.checkpoint) = (OffsetSet::default(), None);
        self.set_aside.retain(|record| record.outcome != Settled::Failed);
    }
    pub fn is_empty(&self) -> bool {
        self.checkpoint.is_none() && self.settled.iter().all(OffsetSet::is_empty)
    }
}

/// Everything that has been written. No record is in two of its sets.
#[derive(Debug, Clone, Default)]
pub(crate) struct Journal {
    settled: [OffsetSet; 6],
    /// What `retry` has taken out of the other sets.
    pub reopened: OffsetSet,
    /// For an audit: what runs sent, and the business did not decline. Each stands for its key before one that it did.
    pub sent_before: OffsetSet,
    pub checkpoint: Vec<i64>,
    pub sink_mark: Option<String>,
    pub reasons: HashMap<Position, String>,
    /// For each lane, the offset of the first record that was set aside.
    pub blocked: HashMap<u64, i64>,
}

impl Journal {
    pub fn of(&self, outcome: Settled) -> &OffsetSet {
        &self.settled[outcome as usize]
    }

    pub fn union(&self, outcomes: &[Settled]) -> OffsetSet {
        let mut all = OffsetSet::default();
        outcomes.iter().for_each(|outcome| all.add(self.of(*outcome)));
        all
    }

    /// What failed or is in doubt.
    pub fn troubled(&self) -> OffsetSet {
        self.union(&[Settled::Failed, Settled::InDoubt])
    }

    pub fn outcome(&self, at: Position) -> Option<Settled> {
        Settled::ALL.into_iter().find(|outcome| self.of(*outcome).contains(at))
    }

    /// A kill can leave a record's row behind without its outcome, and the resume may then apply it.
    fn is_set_aside(&self, at: Position) -> bool {
        matches!(self.outcome(at), Some(Settled::Declined | Settled::Failed | Settled::InDoubt))
    }

    fn note(&mut self, at: Position, reason: String, lane: Option<u64>) {
        if self.reasons.len() < MOST_REASONS {
            self.reasons.insert(at, reason);
        }
        if let Some(lane) = lane {
            self.blocked.entry(lane).and_modify(|first| *first = at.offset.min(*first)).or_insert(at.offset);
        }
    }
}

const REOPENED: &str = "reopened";

pub(super) fn encode(set: &OffsetSet) -> Result<String> {
    Ok(BASE64_STANDARD.encode(set.to_bytes().map_err(Error::internal)?))
}

fn insert_sets(sql: &mut Sql, run: &str, settled: &[OffsetSet; 6], reopened: &OffsetSet) -> Result<()> {
    let sets = Settled::ALL.map(Settled::name).into_iter().zip(settled).chain([(REOPENED, reopened)]);
    for (outcome, set) in sets.filter(|(_, set)| !set.is_empty()) {
        let bytes = encode(set)?;
        let row = [run, outcome, &bytes].map(Cell::text);
        sql.with("INSERT INTO kreplay_journal (run, outcome, offsets) VALUES (?, ?, ?);", &row);
    }
    Ok(())
}

fn delete_set_aside(sql: &mut Sql, run: &str, Position { slot, offset }: Position) {
    let delete = format!("DELETE FROM kreplay_set_aside WHERE run = ? AND slot = {slot} AND record_offset = {offset};");
    sql.with(&delete, &[Cell::text(run)]);
}

impl State {
    /// What the business declined of a plan's records, in the latest run of each window: no row is expected for those.
    /// Windows may overlap, and any other outcome weighs more.
    pub async fn declined(&mut self, identity: &Identity, plan: &Plan) -> Result<Journal> {
        let (mut all, mut declined) = (Journal::default(), OffsetSet::default());
        for run in self.latest_runs(identity).await?.into_iter().filter(|run| run.frozen.plan.topic_id == plan.topic_id)
        {
            let journal = self.journal(&run.id).await?;
            let sent = journal.union(&[Settled::Applied, Settled::AlreadyApplied, Settled::Failed, Settled::InDoubt]);
            for (slot, stretch) in plan.stretches.iter().enumerate() {
                if let Some(theirs) = run.frozen.plan.slot_of(stretch) {
                    declined.add_slot(slot, journal.of(Settled::Declined), theirs);
                    all.sent_before.add_slot(slot, &sent, theirs);
                }
            }
        }
        all.settled[Settled::Declined as usize] = declined.without(&all.sent_before);
        Ok(all)
    }

    pub async fn journal(&mut self, run: &str) -> Result<Journal> {
        let run = [Cell::text(run)];
        let rows = self
            .session
            .strings("SELECT checkpoint, sink_mark FROM kreplay_runs WHERE id = ?", &run)
            .await
            .map_err(self.failure())?;
        let [checkpoint, mark] = rows.into_iter().next().ok_or_else(|| self.damaged("a run is gone"))?;
        let mut checkpoint: Vec<i64> = self.parse(&checkpoint)?;
        let shares = self.session.strings("SELECT slot, checkpoint FROM kreplay_shares WHERE run = ?", &run).await;
        for [slot, reached] in shares.map_err(self.failure())? {
            *checkpoint
                .get_mut(self.parse::<usize>(&slot)?)
                .ok_or_else(|| self.damaged("a share has no partition"))? = self.parse(&reached)?;
        }
        let slots = checkpoint.len();
        let (mut journal, mut is_whole) =
            (Journal { checkpoint, sink_mark: Some(mark).filter(|mark| !mark.is_empty()), ..Journal::default() }, true);

        let mut add_set = |row: Row<'_>| {
            let mut sets = Settled::ALL
                .map(Settled::name)
                .into_iter()
                .zip(&mut journal.settled)
                .chain([(REOPENED, &mut journal.reopened)]);
            let set = sets.find(|(outcome, _)| outcome.as_bytes() == row.cell(0).bytes);
            is_whole &= set
                .zip(BASE64_STANDARD.decode(row.cell(1).bytes).ok())
                .is_some_and(|((_, set), bytes)| set.add_bytes(&bytes, slots).is_ok());
        };
        self.session
            .each("SELECT outcome, offsets FROM kreplay_journal WHERE run = ?", &run, &mut add_set)
            .await
            .map_err(self.failure())?;
        let mut add_reason = |row: Row<'_>| match (number::parse(row.cell(0).bytes), number::parse(row.cell(1).bytes)) {
            (Some(slot), Some(offset)) if !journal.is_set_aside(Position { slot, offset }) => {}
            (Some(slot), Some(offset)) => {
                journal.note(
                    Position { slot, offset },
                    row.cell(2).to_string(),
                    number::parse(row.cell(3).bytes).map(i64::cast_unsigned),
                );
            }
            _ => is_whole = false,
        };
        const SET_ASIDE: &str = "SELECT slot, record_offset, reason, lane FROM kreplay_set_aside WHERE run = ?";
        self.session.each(SET_ASIDE, &run, &mut add_reason).await.map_err(self.failure())?;
        if is_whole { Ok(journal) } else { Err(self.damaged("a run's journal cannot be read")) }
    }

    fn insert_set_aside(&self, sql: &mut Sql, run: &str, record @ SetAside { outcome, reason, lane, .. }: &SetAside) {
        let (Position { slot, offset }, record) = (record.item().position(), record.item().record());
        let (mut envelope, mut reason) = (record.envelope(), reason.clone());
        if self.url().engine == Engine::MySql && envelope.len() > MOST_MYSQL_ENVELOPE_BYTES {
            envelope = Record { key: None, value: None, headers: Row::default(), ..record }.envelope();
            reason += " (its bytes are too many for this state database)";
        }
        delete_set_aside(sql, run, Position { slot, offset });
        let (run, lane) = (Cell::text(run), lane.map_or("NULL".into(), |lane| lane.cast_signed().to_string()));

        sql.push("INSERT INTO kreplay_set_aside (slot, record_offset, lane, run, outcome, reason, envelope) VALUES ");
        sql.with(
            &format!("({slot}, {offset}, {lane}, ?, ?, ?, ?);"),
            &[run, Cell::text(outcome.name()), Cell::text(&reason), Cell::text(&envelope)],
        );
    }

    /// Writes the news, and only then adds it to the journal.
    pub async fn append(&mut self, run: &str, news: News, journal: &mut Journal) -> Result<()> {
        let mut sql = self.session.sql();
        for record in &news.set_aside {
            self.insert_set_aside(&mut sql, run, record);
            if sql.len() > MOST_SQL_BYTES {
                self.write(std::mem::replace(&mut sql, self.session.sql())).await?;
            }
        }
        insert_sets(&mut sql, run, &news.settled, &OffsetSet::default())?;
        match self.fence.as_ref().and_then(|fence| fence.worker.as_deref()) {
            Some(worker) => {
                let moved = news
                    .checkpoint
                    .iter()
                    .flatten()
                    .zip(&journal.checkpoint)
                    .enumerate()
                    .filter(|(_, (new, old))| new != old);
                for (slot, (reached, _)) in moved {
                    let update = format!(
                        "UPDATE kreplay_shares SET checkpoint = {reached} WHERE run = ? AND slot = {slot} AND worker = ?;"
                    );
                    sql.with(&update, &[run, worker].map(Cell::text));
                }
            }
            None => {
                let checkpoint = news.checkpoint.as_ref().map(to_json).transpose()?;
                let values = [checkpoint.as_deref(), news.sink_mark.as_deref(), Some(run)]
                    .map(|text| text.map_or(Cell::NULL, Cell::text));
                sql.with("UPDATE kreplay_runs SET checkpoint = COALESCE(?, checkpoint), sink_mark = COALESCE(?, sink_mark) WHERE id = ?", &values);
            }
        }
        self.write(sql).await?;

        journal.settled.iter_mut().zip(&news.settled).for_each(|(all, new)| all.add(new));
        news.set_aside
            .into_iter()
            .for_each(|record| journal.note(record.item().position(), record.reason, record.lane));
        journal.checkpoint = news.checkpoint.unwrap_or_else(|| std::mem::take(&mut journal.checkpoint));
        journal.sink_mark = news.sink_mark.or(journal.sink_mark.take());
        Ok(())
    }

    /// Replaces a run's many small rows with one for each outcome, and ends any workers' shares.
    pub async fn compact(&mut self, run: &str, journal: &Journal) -> Result<()> {
        self.rewrite(self.session.sql(), run, journal).await
    }

    /// Makes these records unsettled again, and moves the checkpoint back before them.
    pub async fn reopen(&mut self, run: &str, records: &OffsetSet, journal: &Journal) -> Result<Journal> {
        let (mut journal, mut sql) = (journal.clone(), self.session.sql());
        journal.troubled().within(records).iter().for_each(|at| delete_set_aside(&mut sql, run, at));
        journal.settled.iter_mut().for_each(|set| *set = set.without(records));
        journal.reopened.add(records);
        for (slot, checkpoint) in journal.checkpoint.iter_mut().enumerate() {
            *checkpoint = records.span(slot).map_or(*checkpoint, |span| span.start.min(*checkpoint));
        }

        self.rewrite(sql, run, &journal).await?;
        self.journal(run).await
    }

    async fn rewrite(&mut self, mut sql: Sql, run: &str, journal: &Journal) -> Result<()> {
        const CLEAR: &str = "UPDATE kreplay_runs SET checkpoint = ? WHERE id = ?;
            DELETE FROM kreplay_shares WHERE run = ?; DELETE FROM kreplay_journal WHERE run = ?;";
        sql.append(self.statement(CLEAR, &[&to_json(&journal.checkpoint)?, run, run, run]));
        insert_sets(&mut sql, run, &journal.settled, &journal.reopened)?;
        self.write(sql).await
    }
}
