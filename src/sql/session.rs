//! One connection that opens when needed, has a deadline on every call, and is dropped when in doubt.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{AssertSqlSafe, Either};

use super::{DatabaseUrl, Dialect, Fault, STATEMENT_SECONDS, Sql, SqlError, SqlResult};
use crate::record::{Cell, Row};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A little over the server's own limit, whose error says more.
const CALL_TIMEOUT: Duration = Duration::from_secs(STATEMENT_SECONDS + 5);

/// What a connection is for. Only SQLite, where the file is ours to open, tells them apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// The user's database: it must exist, and its settings stay as they are.
    Business,
    /// kreplay's own.
    State,
}

pub(crate) type OnRow<'a> = &'a mut (dyn FnMut(Row<'_>) + Send);

#[async_trait]
pub(crate) trait Connection: Send {
    /// Runs statements, and appends for each that succeeds the number of rows it matched or returned.
    async fn run(&mut self, sql: String, counts: &mut Vec<u64>, on_row: OnRow<'_>) -> SqlResult<()>;

    async fn migrate(&mut self, migrator: &Migrator) -> Result<(), MigrateError>;
}

/// [`Connection::run`] for any driver.
pub(super) async fn run_on<'c, D: sqlx::Database>(
    connection: impl sqlx::Executor<'c, Database = D> + 'c,
    (encode, affected): (impl Fn(&D::Row, &mut Vec<u8>) -> sqlx::Result<()>, impl Fn(&D::QueryResult) -> u64),
    sql: String,
    counts: &mut Vec<u64>,
    on_row: OnRow<'_>,
) -> SqlResult<()> {
    let mut answers = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(connection);
    let (mut encoded, mut returned) = (Vec::new(), 0);
    while let Some(answer) = answers.try_next().await? {
        match answer {
            Either::Left(done) => counts.push(affected(&done).max(std::mem::take(&mut returned))),
            Either::Right(row) => {
                encoded.clear();
                encode(&row, &mut encoded)?;
                on_row(Row::new(&encoded));
                returned += 1;
            }
        }
    }
    Ok(())
}

pub(crate) struct Session {
    pub url: DatabaseUrl,
    access: Access,
    connection: Option<Box<dyn Connection>>,
}

impl Session {
    pub fn new(url: &DatabaseUrl, access: Access) -> Self {
        Self { url: url.clone(), access, connection: None }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.url.engine.dialect()
    }

    pub fn sql(&self) -> Sql {
        Sql::new(self.url.engine)
    }

    /// Ends the connection, and so any transaction on it.
    pub fn close(&mut self) {
        self.connection = None;
    }

    pub async fn connect(&mut self) -> SqlResult<()> {
        self.connection = Some(self.take_connection().await?);
        Ok(())
    }

    /// A call holds the connection itself, so a call that is dropped half way closes it.
    async fn take_connection(&mut self) -> SqlResult<Box<dyn Connection>> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => within(CONNECT_TIMEOUT, self.dialect().connect(&self.url, self.access)).await,
        }
    }

    async fn call(&mut self, sql: String, counts: &mut Vec<u64>, on_row: OnRow<'_>) -> SqlResult<()> {
        let mut connection = self.take_connection().await?;
        let result = within(CALL_TIMEOUT, connection.run(sql, counts, on_row)).await;
        if !result.as_ref().is_err_and(|error| error.fault == Fault::Connection) {
            self.connection = Some(connection);
        }
        result
    }

    /// Runs statements outside a transaction of ours. A failure closes the connection, since they may have opened one.
    pub async fn query(&mut self, sql: String, on_row: OnRow<'_>) -> SqlResult<()> {
        let result = self.call(sql, &mut Vec::new(), on_row).await;
        result.inspect_err(|_| self.close())
    }

    /// Runs SQL of ours, with a value in place of each `?`.
    pub async fn each(&mut self, sql: &str, values: &[Cell<'_>], on_row: OnRow<'_>) -> SqlResult<()> {
        let mut query = self.sql();
        query.with(sql, values);
        self.query(query.finish()?, on_row).await
    }

    /// The first `N` columns of every row as text, with NULL as the empty string.
    pub async fn strings<const N: usize>(&mut self, sql: &str, values: &[Cell<'_>]) -> SqlResult<Vec<[String; N]>> {
        let mut rows = Vec::new();
        let text = |row: Row<'_>, index| String::from_utf8_lossy(row.cell(index).bytes).into_owned();
        self.each(sql, values, &mut |row| rows.push(std::array::from_fn(|index| text(row, index)))).await?;
        Ok(rows)
    }

    /// Opens a transaction and runs the statements in it, in one round trip, and leaves it for [`Self::commit`] or
    /// [`Self::rollback`]. `counts` gets the rows matched by each statement up to the first that fails.
    pub async fn begin(&mut self, statements: Sql, counts: &mut Vec<u64>) -> SqlResult<()> {
        let opening = self.dialect().begin();
        let sql = format!("{}; {}", opening.join("; "), statements.finish()?);
        let result = self.call(sql, counts, &mut |_| ()).await;
        counts.drain(..opening.len().min(counts.len()));
        if result.is_err() {
            self.rollback().await;
        }
        result
    }

    pub async fn commit(&mut self) -> SqlResult<()> {
        self.query(self.dialect().end("COMMIT"), &mut |_| ()).await
    }

    pub async fn rollback(&mut self) {
        if self.connection.is_some() {
            // If this fails the connection closes, which rolls back too.
            _ = self.query(self.dialect().end("ROLLBACK"), &mut |_| ()).await;
        }
    }

    pub async fn migrate(&mut self, migrator: &Migrator) -> SqlResult<Result<(), MigrateError>> {
        Ok(self.take_connection().await?.migrate(migrator).await)
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = SqlResult<T>>) -> SqlResult<T> {
    let silence = || SqlError::new(Fault::Connection, format!("no answer within {} seconds", limit.as_secs()));
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(silence()))
}
