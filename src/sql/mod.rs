//! All that differs between PostgreSQL, MySQL and SQLite, and nothing else.
//!
//! SQL goes out as text, with values as escaped literals. That lets a whole batch travel in one round trip with
//! a row count for each statement, has no limit on parameters, and keeps no prepared statement that a pooler
//! could hand to someone else. PostgreSQL's COPY is avoided too: no timeout ends a client that freezes inside one.

mod catalog;
mod error;
mod mysql;
pub(crate) mod packed;
mod postgres;
mod script;
mod session;
mod sqlite;
mod template;
mod url;

use async_trait::async_trait;
pub(crate) use catalog::{Column, Index, Table};
pub(crate) use error::{Fault, SqlError, SqlResult};
pub(crate) use script::Sql;
pub(crate) use session::{Access, Session};
pub(crate) use template::{Placement, Template};
pub use url::DatabaseUrl;

use crate::record::{Cell, ColumnType, Row};

/// How long one of our statements waits for another session's lock, while holding its own.
const LOCK_SECONDS: u64 = 2;
/// How long the server lets a transaction of ours lie idle before it frees the locks.
const IDLE_SECONDS: u64 = 5;
const STATEMENT_SECONDS: u64 = 30;

/// The kinds of database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

impl Engine {
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Postgres => &postgres::Postgres,
            Self::MySql => &mysql::MySql,
            Self::Sqlite => &sqlite::Sqlite,
        }
    }
}

/// One kind of database. The provided methods are standard SQL.
#[async_trait]
pub(crate) trait Dialect: Send + Sync {
    async fn connect(&self, url: &DatabaseUrl, access: Access) -> SqlResult<Box<dyn session::Connection>>;

    /// `None` if there is no such table.
    async fn describe(&self, session: &mut Session, name: &str) -> SqlResult<Option<Table>>;

    /// Those of the names that are tables on which a rollback has no effect.
    async fn non_transactional(&self, _session: &mut Session, _names: &[String]) -> SqlResult<Vec<String>> {
        Ok(Vec::new())
    }

    /// The statement that creates `kreplay_idempotency`.
    fn own_table_ddl(&self) -> &'static str;

    /// The migrations of the state database, from version 1.
    fn state_migrations(&self) -> &'static [&'static str];

    /// An expression for the server's clock, in epoch milliseconds.
    fn now_millis(&self) -> &'static str;

    /// A query for the number of sessions that are running a statement, and the column that holds it.
    fn running_sessions(&self) -> Option<(&'static str, usize)> {
        None
    }

    /// A query for every table's name with each of its columns', by table.
    fn all_columns(&self) -> &'static str;

    /// The statements that open a writing transaction, with its timeouts.
    fn begin(&self) -> Vec<String>;

    /// Ends a transaction with `COMMIT` or `ROLLBACK`.
    fn end(&self, verb: &str) -> String {
        verb.to_owned()
    }

    /// What goes before and after a look-up, so that it is bounded and, unless it `may_scan`, uses an index.
    fn around_lookup(&self, _may_scan: bool) -> (String, &'static str) {
        (String::new(), "")
    }

    /// Whether it can send rows [`packed`].
    fn packs_rows(&self) -> bool {
        false
    }

    /// The table as a look-up names it.
    fn lookup_source(&self, table: &Table, _index: Option<&Index>) -> String {
        table.sql_name.clone()
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Appends a value for a column of known type.
    fn literal(&self, cell: Cell<'_>, out: &mut Vec<u8>) -> SqlResult<()>;

    /// Appends a value for a parameter of the user's statement, whose column is unknown.
    fn parameter(&self, cell: Cell<'_>, placement: Placement, out: &mut Vec<u8>) -> SqlResult<()>;

    /// Appends an insert that fails on any conflict.
    fn insert(&self, sql: &mut Sql, table: &Table, columns: &[Column], rows: &[[Row<'_>; 3]]) {
        sql.push(&format!("INSERT INTO {} ({}) VALUES ", table.sql_name, Column::names(columns)));
        sql.tuples(rows.iter().map(|parts| parts.iter().copied().flatten()));
    }

    /// Appends a condition that holds for the rows with any of these keys.
    fn any_key(&self, sql: &mut Sql, columns: &[Column], keys: &[Row<'_>]);

    /// The expression that reads a column in the form that [`ColumnType::read`] takes.
    fn read_column(&self, column: &Column) -> String {
        match column.holds {
            ColumnType::Bytes { .. } => format!("HEX({})", column.sql_name),
            _ => column.sql_name.clone(),
        }
    }
}

/// Appends the bytes with each of `special` doubled.
fn push_doubling(bytes: &[u8], special: &[u8], out: &mut Vec<u8>) {
    for piece in bytes.split_inclusive(|byte| special.contains(byte)) {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|last| special.contains(last)));
    }
}

/// A standard string literal, in which only the quote is special.
fn push_quoted(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    push_doubling(bytes, b"'", out);
    out.push(b'\'');
}

fn push_hex(before: &str, bytes: &[u8], after: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(hex::encode(bytes).as_bytes());
    out.extend_from_slice(after.as_bytes());
}
