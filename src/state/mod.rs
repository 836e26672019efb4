//! The state database: runs, what became of their records, and who holds each job's lease.

mod crew;
mod fence;
mod files;
mod journal;
mod lease;
mod periods;
mod runs;

use std::cmp::Ordering;

use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

pub(crate) use self::crew::{Assignment, Board, Share, Stage};
pub(crate) use self::files::local_folder;
pub(crate) use self::journal::{Journal, News, SetAside, Settled};
pub use self::lease::Steer;
pub(crate) use self::lease::{Lease, LeaseRow, Orders};
pub(crate) use self::runs::{Frozen, Identity, StoredRun};
pub use self::runs::{RunSummary, Status};
use crate::error::{Error, ErrorKind, Result};
use crate::limit::backoff;
use crate::record::Cell;
use crate::sql::{Access, DatabaseUrl, Fault, Session, Sql, SqlError};

const MIGRATIONS: &str = "kreplay_migrations";
/// About as long as a failover takes.
const RETRIES: u32 = 7;

pub(crate) struct State {
    session: Session,
    /// While this is set, nothing is written unless the lease is still this one.
    fence: Option<fence::Fence>,
}

impl State {
    /// Touches nothing yet.
    pub fn at(url: Option<&DatabaseUrl>) -> Result<Self> {
        let url = url.cloned().map_or_else(files::default_url, Ok)?;
        Ok(Self { session: Session::new(&url, Access::State), fence: None })
    }

    /// Another connection, under the same lease.
    pub fn twin(&self) -> Self {
        Self { session: Session::new(self.url(), Access::State), fence: self.fence.clone() }
    }

    pub fn url(&self) -> &DatabaseUrl {
        &self.session.url
    }

    /// Opens the database if kreplay has used it before, and says whether it has.
    pub async fn open_existing(&mut self) -> Result<bool> {
        let exists = self.url().file().is_none_or(std::path::Path::exists) && self.has_tables().await?;
        if exists {
            self.open().await?;
        }
        Ok(exists)
    }

    async fn has_tables(&mut self) -> Result<bool> {
        Ok(self.session.dialect().describe(&mut self.session, MIGRATIONS).await.map_err(self.failure())?.is_some())
    }

    /// Creates or upgrades it if need be.
    pub async fn open(&mut self) -> Result<()> {
        let _turn = files::prepare(self.url()).await?;
        let migration = |(version, sql): (i64, &&'static str)| {
            Migration::new(version, "state".into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        let mut migrator =
            Migrator::with_migrations((1..).zip(self.session.dialect().state_migrations()).map(migration).collect());
        migrator.dangerous_set_table_name(MIGRATIONS);
        // Asked first, so that a user who may only read can watch.
        let newest = migrator.iter().map(|migration| migration.version).max();
        let known = self.session.strings::<1>("SELECT max(version) FROM kreplay_migrations WHERE success", &[]).await;
        let (why, remedy) = match known.ok().and_then(|known| known.as_flattened().first()?.parse().ok()).cmp(&newest) {
            Ordering::Equal => return Ok(()),
            Ordering::Greater => {
                ("its format is not known".into(), "A newer kreplay wrote it. Upgrade, or name another with --state.")
            }
            Ordering::Less => match self.session.migrate(&migrator).await.map_err(self.failure())? {
                Ok(()) => return Ok(()),
                Err(error) => (error.to_string(), "Check that this user may create and alter tables there."),
            },
        };
        Err(Error::new(ErrorKind::State, format!("cannot open the state database {}: {why}", self.url()), remedy))
    }

    fn failure(&self) -> impl Fn(SqlError) -> Error + use<> {
        let url = self.url().clone();
        move |error| {
            let remedy = "Check --state, and that the database is up and has space, then run the same command again.";
            Error::new(ErrorKind::State, format!("the state database {url} failed: {error}"), remedy)
        }
    }

    fn damaged(&self, what: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::State,
            format!("the state database {} is damaged: {what}", self.url()),
            "Name another with --state.",
        )
    }

    fn parse<T: serde::de::DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|error| self.damaged(error))
    }

    async fn rows<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<Vec<[String; N]>> {
        let values: Vec<_> = values.iter().map(|text| Cell::text(text)).collect();
        match self.session.strings(sql, &values).await {
            // The server may have closed a connection that lay idle.
            Err(error) if error.fault == Fault::Connection && self.fence.is_some() => {
                self.session.strings(sql, &values).await
            }
            rows => rows,
        }
        .map_err(self.failure())
    }

    /// SQL of ours, with a text in place of each `?`.
    fn statement(&self, text: &str, values: &[&str]) -> Sql {
        let mut sql = self.session.sql();
        sql.with(text, &values.iter().map(|value| Cell::text(value)).collect::<Vec<_>>());
        sql
    }

    /// The database's clock, as an expression.
    fn now(&self) -> &'static str {
        self.session.dialect().now_millis()
    }

    /// Runs the statements as one transaction. It may run them twice.
    async fn write(&mut self, statements: Sql) -> Result<()> {
        let mut sql = self.session.sql();
        self.fence.iter().for_each(|fence| fence.renew(&mut sql));
        sql.append(statements);
        let mut failures = 0;
        loop {
            let mut counts = Vec::new();
            let mut written = self.session.begin(sql.clone(), &mut counts).await;
            if let Some(fence) = self.fence.as_ref().filter(|_| counts.first() == Some(&0)) {
                self.session.rollback().await;
                return Err(fence.fall());
            }
            if written.is_ok() {
                written = self.session.commit().await;
            }
            match written {
                Err(error) if error.may_pass() && failures < RETRIES => tokio::time::sleep(backoff(failures)).await,
                // The attempt before had committed after all.
                Err(error) if error.fault == Fault::Duplicate && failures > 0 => return Ok(()),
                written => return written.map_err(self.failure()),
            }
            failures += 1;
        }
    }
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}
