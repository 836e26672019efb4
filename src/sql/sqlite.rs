//! SQLite, whose values carry their own types.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqliteQueryResult, SqliteRow, SqliteSynchronous,
};
use sqlx::{ConnectOptions, Row as _, TypeInfo, ValueRef};

use super::catalog::split_name;
use super::session::{Connection, OnRow, run_on};
use super::{
    Access, Column, DatabaseUrl, Dialect, Fault, IDLE_SECONDS, Index, Placement, Session, Sql, SqlError, SqlResult,
    Table, push_hex, push_quoted,
};
use crate::record::{Cell, ColumnType, Kind, Row, SQLITE_DIGITS, number};

pub struct Sqlite;

const TABLE: &str = "SELECT name, (SELECT count(*) FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = s.name), sql LIKE '%ON%CONFLICT%'
    FROM sqlite_schema s WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE";

const COLUMNS: &str = "SELECT name, upper(type), \"notnull\" AND dflt_value IS NULL AND NOT hidden
    AND NOT (pk AND upper(type) = 'INTEGER') FROM pragma_table_xinfo(?)";

/// An INTEGER PRIMARY KEY is the table's own order, and is listed as no index.
const INDEXES: &str = "SELECT l.name, i.name, l.\"unique\", l.partial, 0, 1, i.seqno
    FROM pragma_index_list(?) l, pragma_index_info(l.name) i
    UNION ALL SELECT 'the primary key', name, 1, 0, 0, 1, 0 FROM pragma_table_info(?)
    WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk') ORDER BY 1, 7";

#[async_trait]
impl Dialect for Sqlite {
    async fn connect(&self, url: &DatabaseUrl, access: Access) -> SqlResult<Box<dyn Connection>> {
        let file = url.file().filter(|file| file.is_file());
        let mut options = SqliteConnectOptions::new()
            .filename(file.ok_or_else(|| SqlError::new(Fault::Setup, "there is no such file"))?)
            .busy_timeout(Duration::from_secs(IDLE_SECONDS))
            .pragma("cache_size", "-32768")
            .row_buffer_size(4_096)
            .disable_statement_logging();
        if access == Access::State {
            // A power cut may lose the last checkpoints, which only means that some records are looked at again.
            options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Normal);
        }
        Ok(Box::new(options.connect().await?))
    }

    async fn describe(&self, session: &mut Session, name: &str) -> SqlResult<Option<Table>> {
        let table = match split_name(name) {
            (None | Some("main"), table) => table,
            _ => name,
        };
        let found = session.strings(TABLE, &[Cell::text(table)]).await?;
        let Some([table, triggers, own_conflict_rule]) = found.into_iter().next() else { return Ok(None) };
        let columns = session.strings(COLUMNS, &[Cell::text(&table)]).await?;
        let columns = columns.into_iter().map(|[name, declared, required]| Column {
            sql_name: self.quote(&name),
            name,
            holds: column_type(&declared),
            type_name: declared,
            required: required == "1",
        });
        Ok(Some(Table {
            name: name.to_owned(),
            sql_name: self.quote(&table),
            columns: columns.collect(),
            indexes: Index::gather(session.strings(INDEXES, &[Cell::text(&table); 3]).await?),
            transactional: true,
            has_conflict_rule: own_conflict_rule == "1",
            has_triggers: triggers != "0",
        }))
    }

    fn state_migrations(&self) -> &'static [&'static str] {
        &[
            include_str!("../../migrations/sqlite/state/0001_runs.sql"),
            include_str!("../../migrations/sqlite/state/0002_periods_and_workers.sql"),
        ]
    }

    fn now_millis(&self) -> &'static str {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    }

    fn all_columns(&self) -> &'static str {
        "SELECT s.name, c.name FROM sqlite_schema s, pragma_table_info(s.name) c WHERE s.type = 'table' ORDER BY 1"
    }

    fn own_table_ddl(&self) -> &'static str {
        include_str!("../../migrations/sqlite/idempotency.sql")
    }

    fn begin(&self) -> Vec<String> {
        vec!["BEGIN IMMEDIATE".into()]
    }

    fn literal(&self, cell: Cell<'_>, out: &mut Vec<u8>) -> SqlResult<()> {
        match cell.kind {
            Kind::Null => out.extend_from_slice(b"NULL"),
            Kind::Bool => out.extend_from_slice(cell.bytes),
            Kind::Number | Kind::Millis if number::fits_sqlite(cell.bytes) => out.extend_from_slice(cell.bytes),
            Kind::Bytes => push_hex("X'", cell.bytes, "'", out),
            _ if cell.bytes.contains(&0) => push_hex("CAST(X'", cell.bytes, "' AS TEXT)", out),
            _ => push_quoted(cell.bytes, out),
        }
        Ok(())
    }

    fn parameter(&self, cell: Cell<'_>, placement: Placement, out: &mut Vec<u8>) -> SqlResult<()> {
        match (cell.kind, placement) {
            // As text, a TEXT column keeps every digit, and a numeric column converts it.
            (Kind::Number, Placement::ByColumn) if number::parse::<i64>(cell.bytes).is_none() => {
                push_quoted(cell.bytes, out)
            }
            (Kind::Text | Kind::Json | Kind::Bytes, Placement::Arithmetic) => {
                return Err(SqlError::new(Fault::Data, "a value that is not a number is used in arithmetic"));
            }
            (Kind::Number, Placement::Arithmetic) if !number::fits_sqlite(cell.bytes) => {
                return Err(SqlError::new(Fault::Data, format!("{cell} has more digits than SQLite can compute with")));
            }
            _ => self.literal(cell, out)?,
        }
        Ok(())
    }

    /// OR ABORT overrides a table's own ON CONFLICT clause, which could ignore or replace a claim.
    /// It would override those of the table's triggers too, so it is not said without need.
    fn insert(&self, sql: &mut Sql, table: &Table, columns: &[Column], rows: &[[Row<'_>; 3]]) {
        let verb = if table.has_conflict_rule { "INSERT OR ABORT" } else { "INSERT" };
        sql.push(&format!("{verb} INTO {} ({}) VALUES ", table.sql_name, Column::names(columns)));
        sql.tuples(rows.iter().map(|parts| parts.iter().copied().flatten()));
    }

    fn any_key(&self, sql: &mut Sql, columns: &[Column], keys: &[Row<'_>]) {
        match columns {
            [column] => sql.in_list(column, keys),
            // Without the SELECT, SQLite scans the table.
            _ => {
                let start = format!("({}) IN (SELECT * FROM (VALUES ", Column::names(columns));
                sql.push(&start).tuples(keys.iter().copied()).push("))");
            }
        }
    }
}

/// By SQLite's rules of affinity, in their order. A declared length binds nothing there.
fn column_type(declared: &str) -> ColumnType {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    let scale = declared.rsplit_once(',').and_then(|(_, scale)| scale.trim_matches([' ', ')']).parse::<u8>().ok());
    let numeric = |integers, text| ColumnType::SqliteNumeric { integers, text, scale: scale.map_or(0, usize::from) };
    match () {
        () if has(&["INT"]) => numeric(true, false),
        () if has(&["CHAR", "CLOB", "TEXT"]) => ColumnType::ANY_TEXT,
        () if has(&["BLOB"]) || matches!(declared, "" | "ANY") => ColumnType::SqliteUntyped,
        () if has(&["REAL", "FLOA", "DOUB"]) => numeric(false, false),
        () => numeric(true, !has(&["DEC", "NUM"])),
    }
}

#[async_trait]
impl Connection for SqliteConnection {
    async fn run(&mut self, sql: String, counts: &mut Vec<u64>, on_row: OnRow<'_>) -> SqlResult<()> {
        run_on(self, (encode, SqliteQueryResult::rows_affected), sql, counts, on_row).await
    }

    async fn migrate(&mut self, migrator: &Migrator) -> Result<(), MigrateError> {
        migrator.run_direct(None, self, false).await
    }
}

fn encode(row: &SqliteRow, out: &mut Vec<u8>) -> sqlx::Result<()> {
    for index in 0..row.len() {
        let value = row.try_get_raw(index)?;
        match value.type_info().name() {
            _ if value.is_null() => Cell::NULL.push(out),
            "INTEGER" => {
                Cell::new(Kind::Number, itoa::Buffer::new().format(row.try_get_unchecked::<i64, _>(index)?)).push(out)
            }
            "REAL" => {
                let rounded = format!("{:.*e}", SQLITE_DIGITS - 1, row.try_get_unchecked::<f64, _>(index)?);
                match number::plain(rounded.as_bytes()) {
                    Some(digits) => Cell::new(Kind::Number, number::shortest(&digits)).push(out),
                    None => Cell::text(&rounded).push(out),
                }
            }
            "BLOB" => Cell::new(Kind::Bytes, row.try_get_unchecked::<&[u8], _>(index)?).push(out),
            _ => Cell::new(Kind::Text, row.try_get_unchecked::<&[u8], _>(index)?).push(out),
        }
    }
    Ok(())
}
