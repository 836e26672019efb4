//! The SQL sink: claims and effects in one transaction, which commits only once every row count is as expected.

mod script;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;

use self::script::{Expect, Script};
use super::{Answer, Order, Outcome, Preferences, Sink};
use crate::books::{Books, KeyedTable, RangeLuck, Standing};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Effect, Job};
use crate::record::{Batch, Fate, Row, Rows};
use crate::sql::{Access, Engine, Fault, Session, SqlError};

pub struct SqlSink {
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
        Ok(Self { script, preferences, samples: samples.clone(), idle: Mutex::default() })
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

    async fn attempt(&self, claims: &KeyedTable, session: &mut Session, batch: &Batch) -> Result<Answer> {
        let ((sql, expectations), mut counts) = (self.script.write(claims, batch), Vec::new());
        if let Err(error) = session.begin(sql, &mut counts).await {
            return self.classify(claims, session, batch, error).await;
        }
        let Some((expectation, count)) =
            expectations.iter().zip(&counts).find(|(expectation, count)| !expectation.accepts(**count))
        else {
            if counts.len() != expectations.len() && self.script.counts_statements() {
                session.rollback().await;
                return Err(refusal(
                    "a procedure returned rows, so the statements' row counts cannot be told apart",
                    "Have it return none.",
                ));
            }
            return match session.commit().await {
                Ok(()) => Ok(Answer::All(Outcome::Applied)),
                Err(error) if error.fault == Fault::Connection => Ok(Answer::All(Outcome::Unknown(format!(
                    "the connection to {} broke at COMMIT: {error}",
                    claims.url
                )))),
                Err(error) => self.classify(claims, session, batch, error).await,
            };
        };
        session.rollback().await;
        let table = &claims.table.name;
        match expectation {
            Expect::Reclaimed => {
                self.after_race(claims, session, batch, "its claim could not be taken over".into()).await
            }
            Expect::Statement { number, rows, .. } => Ok(Answer::Split(format!(
                "statement {number} matched {}, not {rows}",
                crate::words::count(*count, "row")
            ))),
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

    async fn classify(
        &self,
        claims: &KeyedTable,
        session: &mut Session,
        batch: &Batch,
        error: SqlError,
    ) -> Result<Answer> {
        match error.fault {
            Fault::Duplicate => self.after_race(claims, session, batch, error.message).await,
            _ => refused_by(claims, error),
        }
    }

    /// Finds the keys that someone claimed since they were looked up. If there is none, `reason` is some record's fault.
    async fn after_race(
        &self,
        claims: &KeyedTable,
        session: &mut Session,
        batch: &Batch,
        reason: String,
    ) -> Result<Answer> {
        let keys: Vec<_> = batch.items().map(|item| item.selected().claim_key).collect();
        let found = match claims.find(session, &keys, &mut RangeLuck::default()).await {
            Ok(found) => found,
            Err(error) => return refused_by(claims, error),
        };
        let outcome = |(index, item): (usize, crate::record::Item<'_>)| match (
            Standing::of_claim(claims, &found, index),
            item.fate(),
        ) {
            (Standing::Absent, Fate::Deliver) | (Standing::Reclaimable, Fate::Reclaim) => Outcome::Again,
            (Standing::Booked | Standing::ClaimedOnly, _) => Outcome::AlreadyApplied,
            (Standing::Unfit(trouble), _) => Outcome::Rejected(trouble.into()),
            (Standing::InDoubt, _) => Outcome::Contested(Standing::DOUBT.into()),
            (Standing::Absent | Standing::Reclaimable, _) => {
                Outcome::Contested("someone else changed its claim a moment ago".into())
            }
        };
        let outcomes: Vec<_> = batch.items().enumerate().map(outcome).collect();
        Ok(if outcomes.iter().all(|outcome| *outcome == Outcome::Again) {
            Answer::Split(reason)
        } else {
            Answer::Each(outcomes)
        })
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
        let answer = self.attempt(claims, &mut session, batch).await;
        idle().push(session);
        answer
    }

    async fn close(&self) -> Result<()> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        Ok(())
    }
}
