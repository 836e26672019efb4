//! Asks the tables where keys stand, gently: on one connection, for at most `lookup_duty` of the time.

use std::sync::Arc;

use tokio::time::Instant;

use super::bind::Catalog;
use super::ranges::RangeLuck;
use super::{Books, Found, KeyedTable};
use crate::control::Control;
use crate::error::Result;
use crate::job::Job;
use crate::limit::backoff;
use crate::record::{Kind, Row};

/// What the tables say about a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing<'a> {
    /// The reconcile table has rows for it; or there is no such table, and its claim is done.
    Booked,
    Absent,
    /// Its claim is done, and its rows are not there.
    ClaimedOnly,
    Reclaimable,
    /// Its claim fits neither `where` nor `reclaim`.
    InDoubt,
    /// A table cannot tell it from another key, or cannot hold it.
    Unfit(&'a str),
}

impl<'a> Standing<'a> {
    pub const DOUBT: &'static str =
        "its claim fits neither `where` nor `reclaim`, so the live consumer may be working on it";

    /// By the idempotency table alone.
    pub fn of_claim(table: &KeyedTable, found: &'a Found, asked: usize) -> Self {
        let holds = |row: Row<'_>, flag| row.cell(flag).kind != Kind::Null;
        let mut rows = found.rows(asked);
        match rows.clone().next() {
            None => found.trouble(asked).map_or(Self::Absent, Self::Unfit),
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
        claims
            .map_or(Standing::Absent, |table| Standing::of_claim(table, &self.claims.found, self.claims.number(asked)))
    }

    pub fn standing(&self, asked: usize) -> Standing<'_> {
        if self.rows(asked).next().is_some() {
            return Standing::Booked;
        }
        match (self.ledger.found.trouble(self.ledger.number(asked)), self.claim(asked)) {
            (Some(trouble), _) => Standing::Unfit(trouble),
            (None, Standing::Booked) if self.books.ledger.is_some() => Standing::ClaimedOnly,
            (None, claim) => claim,
        }
    }
}

pub(crate) struct Lookup {
    books: Arc<Books>,
    sessions: Catalog,
    /// For the reconcile table, and for the claims.
    luck: [RangeLuck; 2],
    duty: f64,
    rested_at: Instant,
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
            sessions: Catalog::default(),
            luck: Default::default(),
            duty: job.limit.lookup_duty,
            rested_at: Instant::now(),
            retries: job.errors.retries,
            reads_all_claims: false,
        }
    }

    pub async fn entries(&mut self, asked: &[Asked<'_>]) -> Result<Entries> {
        let books = self.books.clone();
        let mut entries = Entries { books: books.clone(), ledger: Partial::default(), claims: Partial::default() };
        let keys = || asked.iter().map(|asked| asked.key);
        entries.ledger = self.find(books.ledger.as_ref(), 0, keys()).await?;
        let is_open = |index| self.reads_all_claims || entries.rows(index).next().is_none();
        let open: Vec<_> = asked
            .iter()
            .enumerate()
            .map(|(index, asked)| if is_open(index) { asked.claim_key } else { Row::default() })
            .collect();
        entries.claims = self.find(books.claims.as_ref(), 1, open.into_iter()).await?;
        // The live consumer may have committed both between the two reads.
        if (0..asked.len()).any(|index| entries.standing(index) == Standing::ClaimedOnly) {
            entries.ledger = self.find(books.ledger.as_ref(), 0, keys()).await?;
        }
        Ok(entries)
    }

    async fn find(
        &mut self,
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
        let mut failures = 0;
        loop {
            if self.duty < 1.0 {
                tokio::time::sleep_until(self.rested_at).await;
            }
            self.control.unpaused().await;
            let started = Instant::now();
            match table.find(self.sessions.session(&table.url), &keys, &mut self.luck[which]).await {
                Ok(found) => {
                    self.rested_at = started + started.elapsed().div_f64(self.duty);
                    return Ok(Partial { found, numbers });
                }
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
}
