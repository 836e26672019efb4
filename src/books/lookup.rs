//! Asks the tables where keys stand, gently: on one connection, for at most `lookup_duty` of the time.

use std::cmp::Ordering;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::bind::Sessions;
use super::tactics::Tactics;
use super::{Books, Found, Goal, KeyedTable, Search, compare_versions};
use crate::control::Control;
use crate::error::Result;
use crate::job::Job;
use crate::limit::backoff;
use crate::record::{Kind, Row};
use crate::sql::{DatabaseUrl, SqlResult};

/// What the tables say about a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing<'a> {
    /// The reconcile table has rows for it; or there is no such table, and its claim is done.
    Booked,
    Absent,
    /// Its claim is done, and its rows are not there.
    ClaimedOnly,
    /// Its claim may be taken over: it fits `reclaim`, or has an older version.
    Reclaimable,
    /// Its claim is done, and the job's `redo` has yet to repair its rows.
    Redoable,
    /// Its claim fits neither `where` nor `reclaim`.
    InDoubt,
    /// A table cannot tell it from another key, or cannot hold it.
    Unfit(&'a str),
}

impl<'a> Standing<'a> {
    pub const DOUBT: &'static str =
        "its claim fits neither `where` nor `reclaim`, so the live consumer may be working on it";

    /// By the idempotency table alone.
    pub fn of_claim(table: &KeyedTable, found: &'a Found, asked: usize, goal: Row<'_>) -> Self {
        let holds = |row: Row<'_>, flag| row.cell(flag).kind != Kind::Null;
        let mut rows = found.rows(asked);
        match rows.clone().next() {
            None => found.trouble(asked).map_or(Self::Absent, Self::Unfit),
            Some(row) if !table.values.is_empty() && compare_versions(row, goal).is_lt() => Self::Reclaimable,
            Some(_) if !table.has_conditions() || rows.clone().any(|row| holds(row, 0)) => Self::Booked,
            Some(_) if rows.all(|row| holds(row, 1)) => Self::Reclaimable,
            Some(_) => Self::InDoubt,
        }
    }
}

/// One record's keys. An empty one is not looked up.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Asked<'a> {
    pub key: Row<'a>,
    pub claim_key: Row<'a>,
    pub goal: Row<'a>,
}

/// What one table holds for some of the keys asked for.
#[derive(Default)]
struct Partial {
    found: Found,
    /// For each key asked for, its number in `found`.
    numbers: Vec<Option<u32>>,
}

impl Partial {
    fn number(&self, asked: usize) -> usize {
        self.numbers.get(asked).copied().flatten().map_or(usize::MAX, |number| number as usize)
    }
}

/// The answer to one look-up, by the place of each key in the question.
pub(crate) struct Entries {
    books: Arc<Books>,
    ledger: Partial,
    claims: Partial,
    redone: Partial,
    /// How each key's rows stand to its goal; empty if the job has none.
    ages: Vec<Ordering>,
}

impl Entries {
    /// The checked values of the key's rows in the reconcile table.
    pub fn rows(&self, asked: usize) -> impl Iterator<Item = Row<'_>> + Clone {
        let all_count = self.books.ledger.as_ref().is_some_and(|ledger| !ledger.has_conditions());
        let rows = self.ledger.found.rows(self.ledger.number(asked));
        rows.filter_map(move |mut row| (row.next()?.kind != Kind::Null || all_count).then_some(row))
    }

    pub fn claim(&self, asked: usize) -> Standing<'_> {
        let claims = self.books.claims.as_ref();
        claims.map_or(Standing::Absent, |table| {
            Standing::of_claim(table, &self.claims.found, self.claims.number(asked), Row::default())
        })
    }

    /// `Less` if the job would write the key's rows again, and `Greater` if they are newer than its record.
    pub fn age(&self, asked: usize) -> Ordering {
        self.ages.get(asked).copied().unwrap_or(Ordering::Equal)
    }

    fn is_booked(&self, asked: usize) -> bool {
        self.rows(asked).next().is_some() && self.age(asked).is_ge()
    }

    fn lacks_rows(&self, asked: usize) -> bool {
        self.rows(asked).next().is_none() && self.claim(asked) == Standing::Booked
    }

    pub fn standing(&self, asked: usize) -> Standing<'_> {
        if self.is_booked(asked) {
            return Standing::Booked;
        }
        let has_rows = self.rows(asked).next().is_some();
        let is_redone = || self.redone.found.rows(self.redone.number(asked)).next().is_some();
        match (self.ledger.found.trouble(self.ledger.number(asked)), &self.books.layout.goal, self.claim(asked)) {
            (Some(trouble), ..) => Standing::Unfit(trouble),
            (_, Some(Goal::Version(_)), _) if has_rows => Standing::Reclaimable,
            (_, Some(Goal::Agreement), _) if is_redone() && has_rows => Standing::Booked,
            (_, Some(Goal::Agreement), _) if is_redone() => Standing::ClaimedOnly,
            (_, Some(Goal::Agreement), Standing::Booked) if self.age(asked).is_lt() => Standing::Redoable,
            (.., Standing::Booked) if self.books.ledger.is_some() => Standing::ClaimedOnly,
            (.., claim) => claim,
        }
    }
}

/// What look-ups take turns at.
struct Line {
    sessions: Sessions,
    /// For the reconcile table, the claims, and those of a `redo`.
    tactics: [Tactics; 3],
    rested_at: Instant,
}

pub(crate) struct Lookup {
    books: Arc<Books>,
    line: Mutex<Line>,
    duty: f64,
    retries: u32,
    control: Control,
    /// Also reads the claims of keys that have their rows.
    pub reads_all_claims: bool,
}

impl Lookup {
    pub fn new(job: &Job, books: &Arc<Books>, control: &Control) -> Self {
        Self {
            control: control.clone(),
            books: books.clone(),
            line: Mutex::new(Line {
                sessions: Sessions::default(),
                tactics: Default::default(),
                rested_at: Instant::now(),
            }),
            duty: job.limit.lookup_duty,
            retries: job.errors.retries,
            reads_all_claims: false,
        }
    }

    pub async fn entries(&self, asked: &[Asked<'_>]) -> Result<Entries> {
        let books = &self.books;
        let (ledger, claims, redone, ages) = Default::default();
        let mut entries = Entries { books: books.clone(), ledger, claims, redone, ages };
        self.read_ledger(asked, &mut entries).await?;
        let is_open = |index| self.reads_all_claims || !entries.is_booked(index);
        let open: Vec<_> = (0..asked.len())
            .map(|index| if is_open(index) { asked[index].claim_key } else { Row::default() })
            .collect();
        entries.claims = self.find(books.claims.as_ref(), 1, open.iter().copied()).await?;
        if let Some(table) = &books.redone {
            entries.redone = self.find(Some(table), 2, books.redo_keys(open.into_iter()).iter()).await?;
        }
        // The live consumer may have committed both between the two reads.
        if (0..asked.len()).any(|index| entries.lacks_rows(index)) {
            self.read_ledger(asked, &mut entries).await?;
        }
        Ok(entries)
    }

    async fn read_ledger(&self, asked: &[Asked<'_>], entries: &mut Entries) -> Result<()> {
        let books = &self.books;
        entries.ledger = self.find(books.ledger.as_ref(), 0, asked.iter().map(|asked| asked.key)).await?;
        if let Some(goal) = &books.layout.goal {
            let age =
                |(index, asked): (usize, &Asked<'_>)| goal.compare(&books.layout, entries.rows(index), asked.goal);
            entries.ages = asked.iter().enumerate().map(age).collect();
        }
        Ok(())
    }

    async fn find(
        &self,
        table: Option<&KeyedTable>,
        which: usize,
        asked: impl Iterator<Item = Row<'_>>,
    ) -> Result<Partial> {
        let Some(table) = table else { return Ok(Partial::default()) };
        let (mut keys, mut numbers) = (Vec::new(), Vec::new());
        for key in asked {
            let is_asked = !key.is_empty();
            numbers.push(is_asked.then_some(keys.len() as u32));
            keys.extend(is_asked.then_some(key));
        }
        if keys.is_empty() {
            return Ok(Partial::default());
        }
        let mut failures = 0;
        loop {
            match self.take_turn(Search::new(table, &keys), &table.url, which).await {
                Ok(found) => return Ok(Partial { found, numbers }),
                Err(error) if error.may_pass() && failures < self.retries => {
                    tracing::warn!("cannot read {}, trying again: {error}", table.table.name);
                    let wait = backoff(failures);
                    self.control.wait_because(format!("cannot read {}: {error}", table.table.name), wait);
                    tokio::time::sleep(wait).await;
                    failures += 1;
                }
                Err(error) => return Err(error.while_doing(&format!("read table {}", table.table.name), &table.url)),
            }
        }
    }

    async fn take_turn(&self, search: Search<'_>, url: &DatabaseUrl, which: usize) -> SqlResult<Found> {
        let mut line = self.line.lock().await;
        let Line { sessions, tactics, rested_at } = &mut *line;
        if self.duty < 1.0 {
            tokio::time::sleep_until(*rested_at).await;
        }
        self.control.unpaused().await;
        let started = Instant::now();
        let found = search.run(sessions.session(url), &mut tactics[which]).await?;
        *rested_at = started + started.elapsed().div_f64(self.duty);
        drop(line);
        // The next in line asks before this answer is worked on, so that the database is not kept waiting.
        tokio::task::yield_now().await;
        Ok(found)
    }
}
