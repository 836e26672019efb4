//! The SQL sink: claims and effects in one transaction, which commits only once every row count is as expected.

mod script;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;

use self::script::{Claim, Expect, Script};
use super::{Answer, Order, Outcome, Preferences, Sink};
use crate::books::{Books, Found, KeyedTable, Search, Standing, Tactics};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Effect, Job};
use crate::record::{Batch, Item, Row, Rows};
use crate::sql::{Access, Engine, Fault, Session, SqlError, SqlResult};

/// How often a batch's claims are planned anew because someone else changed them.
const MOST_RACES: usize = 3;

/// What came of one transaction.
enum Attempt {
    Answered(Answer),
    /// A claim was not as planned, or so it seems; with the database's words.
    Raced(String),
}

pub struct SqlSink {
    books: Arc<Books>,
    script: Script,
    preferences: Preferences,
    samples: Rows,
    /// Last in, first out: a paced run then opens no more connections than it needs.
    idle: Mutex<Vec<Session>>,
}

impl SqlSink {
    pub fn new(job: &Job, effect: &Effect, books: &Arc<Books>, samples: &Rows) -> Result<Self> {
        let script = Script::new(job, books);
        let base = Preferences { atomic: true, idempotent: true, deadline: None, ..Preferences::default() };
        let preferences = match (effect, script.claims()?.url.engine) {
            // Side by side, transactions that update shared rows would mostly deadlock.
            (Effect::Statements(_), _) => Preferences { batch: job.limit.batch.unwrap_or(500), ..base },
            (Effect::Table(_), engine) => {
                let concurrency = if engine == Engine::Sqlite { 1 } else { 3 };
                Preferences {
                    batch: job.limit.batch.unwrap_or(5_000),
                    concurrency,
                    order: Order::None,
                    sorted: true,
                    ..base
                }
            }
        };
        Ok(Self { books: books.clone(), script, preferences, samples: samples.clone(), idle: Mutex::default() })
    }

    async fn explain(&self, claims: &KeyedTable, session: &mut Session, sample: Option<Row<'_>>) -> Result<()> {
        for (what, explain) in self.script.explanations(claims, sample) {
            match session.begin(explain, &mut Vec::new()).await {
                Err(error) if matches!(error.fault, Fault::Setup | Fault::Typing) => {
                    return Err(error.while_doing(&what, &claims.url));
                }
                _ => session.rollback().await,
            }
        }
        Ok(())
    }

    async fn write(&self, claims: &KeyedTable, session: &mut Session, batch: &Batch) -> Result<Answer> {
        let mut plan: Vec<_> = batch.items().map(Claim::planned).collect();
        for _ in 0..MOST_RACES {
            let reason = match self.attempt(claims, session, batch, &plan).await? {
                Attempt::Answered(answer) => return Ok(answer),
                Attempt::Raced(reason) => reason,
            };
            let planned = plan.clone();
            match self.replan(claims, session, batch, &mut plan).await {
                Err(error) => return refused_by(claims, error),
                Ok(outcomes) if outcomes.iter().any(|outcome| *outcome != Outcome::Again) => {
                    return Ok(Answer::Each(outcomes));
                }
                // There was no race, so it is some record's fault.
                Ok(_) if plan == planned => return Ok(Answer::Split(reason)),
                Ok(_) => {}
            }
        }
        Ok(Answer::All(Outcome::Retry("someone else keeps changing its claim".into())))
    }

    async fn attempt(
        &self,
        claims: &KeyedTable,
        session: &mut Session,
        batch: &Batch,
        plan: &[Claim],
    ) -> Result<Attempt> {
        let classify = |error: SqlError| match error.fault {
            Fault::Duplicate => Ok(Attempt::Raced(error.message)),
            _ => refused_by(claims, error).map(Attempt::Answered),
        };
        let ((sql, expectations), mut counts) = (self.script.write(claims, batch, plan), Vec::new());
        if let Err(error) = session.begin(sql, &mut counts).await {
            return classify(error);
        }
        if let Some((expectation, count)) =
            expectations.iter().zip(&counts).find(|(expectation, count)| !expectation.accepts(**count))
        {
            session.rollback().await;
            return unmet(expectation, *count, &claims.table.name);
        }
        if counts.len() != expectations.len() && self.script.counts_statements() {
            session.rollback().await;
            return Err(refusal(
                "a procedure returned rows, so the statements' row counts cannot be told apart",
                "Have it return none.",
            ));
        }
        let outcome = match session.commit().await {
            Ok(()) => Outcome::Applied,
            Err(error) if error.fault == Fault::Connection => {
                Outcome::Unknown(format!("the connection to {} broke at COMMIT: {error}", claims.url))
            }
            Err(error) => return classify(error),
        };
        Ok(Attempt::Answered(Answer::All(outcome)))
    }

    /// Looks at the claims again. Those records that can still go are [`Outcome::Again`], as `plan` then says.
    async fn replan(
        &self,
        claims: &KeyedTable,
        session: &mut Session,
        batch: &Batch,
        plan: &mut [Claim],
    ) -> SqlResult<Vec<Outcome>> {
        let keys: Vec<_> = batch.items().map(|item| item.selected().claim_key).collect();
        let (found, mut redone) =
            (Search::new(claims, &keys).run(session, &mut Tactics::default()).await?, Found::default());
        if let Some(table) = &self.books.redone {
            let keys = self.books.redo_keys(keys.into_iter());
            redone = Search::new(table, &keys.iter().collect::<Vec<_>>()).run(session, &mut Tactics::default()).await?;
        }
        let outcome = |(index, (item, claim)): (usize, (Item<'_>, &mut Claim))| {
            *claim = match Standing::of_claim(claims, &found, index, item.selected().goal) {
                _ if redone.rows(index).next().is_some() => return Outcome::AlreadyApplied,
                _ if *claim == Claim::Held => Claim::Held,
                Standing::Absent => Claim::New,
                Standing::Reclaimable => Claim::TakeOver,
                Standing::Booked | Standing::ClaimedOnly | Standing::Redoable => return Outcome::AlreadyApplied,
                Standing::Unfit(trouble) => return Outcome::Rejected(trouble.into()),
                Standing::InDoubt => return Outcome::Contested(Standing::DOUBT.into()),
            };
            Outcome::Again
        };
        Ok(batch.items().zip(plan).enumerate().map(outcome).collect())
    }
}

/// What it means that a statement matched `count` rows instead.
fn unmet(expectation: &Expect, count: u64, table: &str) -> Result<Attempt> {
    match expectation {
        Expect::Reclaimed => Ok(Attempt::Raced(format!("its row in {table} could not be updated"))),
        Expect::Statement { number, rows, .. } => Ok(Attempt::Answered(Answer::Split(format!(
            "statement {number} matched {}, not {rows}",
            crate::words::count(count, "row")
        )))),
        Expect::Claimed(_) | Expect::Anything => Err(refusal(
            &format!("{table} did not take the claims as rows of its own, so they would guard nothing"),
            "Claim in a plain table, with no trigger or rule that diverts inserts.",
        )),
        Expect::Done(_) => Err(refusal(
            &format!("a claim in {table} does not fit `idempotency.where`, so its key would not count as done"),
            "Set `idempotency.columns` so that it does, as in { status = \"'DONE'\" }. That batch was rolled back.",
        )),
    }
}

fn refused_by(claims: &KeyedTable, error: SqlError) -> Result<Answer> {
    match error.fault {
        Fault::Connection | Fault::Passing => {
            Ok(Answer::Unavailable { reason: format!("{}: {error}", claims.url), wait: None })
        }
        Fault::Data | Fault::Typing | Fault::Duplicate => Ok(Answer::Split(error.message)),
        Fault::Setup => Err(error.while_doing("write", &claims.url)),
    }
}

fn refusal(cause: &str, remedy: &str) -> Error {
    Error::new(ErrorKind::Sink, cause, remedy)
}

#[async_trait]
impl Sink for SqlSink {
    fn preferences(&self) -> Preferences {
        self.preferences
    }

    /// EXPLAIN tests the SQL and the rights, and writes nothing.
    async fn check(&self, _: bool) -> Result<()> {
        let claims = self.script.claims()?;
        let (mut session, mut samples) = (Session::new(&claims.url, Access::Business), self.samples.iter());
        // One odd record is no reason to refuse the job.
        loop {
            let explained = self.explain(claims, &mut session, samples.next()).await;
            if explained.is_ok() || samples.len() == 0 {
                return explained;
            }
        }
    }

    async fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let claims = self.script.claims()?;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut session = idle().pop().unwrap_or_else(|| Session::new(&claims.url, Access::Business));
        let answer = self.write(claims, &mut session, batch).await;
        idle().push(session);
        answer
    }

    async fn close(&self) -> Result<()> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        Ok(())
    }
}
