//! PostgreSQL, also behind PgBouncer: no startup options, and every setting local to a transaction.

use async_trait::async_trait;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgQueryResult, PgRow};
use sqlx::{ConnectOptions, Row as _, ValueRef};

use super::catalog::split_name;
use super::session::{Connection, OnRow, run_on};
use super::{
    Access, Column, DatabaseUrl, Dialect, Fault, IDLE_SECONDS, Index, LOCK_SECONDS, Placement, STATEMENT_SECONDS,
    Session, Sql, SqlError, SqlResult, Table, push_doubling, push_hex,
};
use crate::record::{Cell, ColumnType, Kind, Row};

pub struct Postgres;

const TABLE: &str = "SELECT oid, oid::regclass, (relkind <> 'f')::int,
    (SELECT count(*) FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
    FROM pg_class c WHERE oid = COALESCE(to_regclass(?), to_regclass(?))";

/// sqlx forces UTC, under which `now()` would fill and compare a column without a zone differently than for other
/// clients. That also hides the server's own setting; the log's zone, which initdb sets alike, stands in for it.
/// PgBouncer keeps this setting for each client.
const OWN_ZONE: &str = "SELECT set_config('TimeZone', COALESCE((SELECT substr(setting, 10)
    FROM pg_db_role_setting, unnest(setconfig) setting WHERE lower(setting) LIKE 'timezone=%'
    AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    ORDER BY setrole DESC, setdatabase DESC LIMIT 1), current_setting('log_timezone')), false)";

/// Follows domains down to their base type: a cast to a domain over varchar(n) would cut silently.
const COLUMNS: &str = "WITH RECURSIVE c(name, number, type, modifier, required) AS (
      SELECT attname, attnum, atttypid, atttypmod, attnotnull AND NOT atthasdef AND attidentity = ''
      FROM pg_attribute WHERE attrelid = ? AND attnum > 0 AND NOT attisdropped
      UNION ALL SELECT name, number, typbasetype, typtypmod, required AND typdefault IS NULL
      FROM c JOIN pg_type t ON t.oid = type AND typtype = 'd')
    SELECT name, typname, modifier, format_type(type, -1), required::int
    FROM c JOIN pg_type t ON t.oid = type AND typtype <> 'd' ORDER BY number";

const INDEXES: &str =
    "SELECT c.relname, a.attname, indisunique::int, (indpred IS NOT NULL)::int, 0, (amname = 'btree')::int
    FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = c.relam
    CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY k(number, place)
    LEFT JOIN pg_attribute a ON a.attrelid = indrelid AND a.attnum = k.number
    WHERE indrelid = ? AND indisvalid AND place <= indnkeyatts AND amname IN ('btree', 'hash') ORDER BY 1, place";

#[async_trait]
impl Dialect for Postgres {
    async fn connect(&self, url: &DatabaseUrl, _: Access) -> SqlResult<Box<dyn Connection>> {
        let mut options: PgConnectOptions = url.secret().parse()?;
        if options.get_application_name().is_none() {
            options = options.application_name("kreplay");
        }
        let mut connection = options.extra_float_digits(None).disable_statement_logging().connect().await?;
        Connection::run(&mut connection, OWN_ZONE.into(), &mut Vec::new(), &mut |_| ()).await?;
        Ok(Box::new(connection))
    }

    async fn describe(&self, session: &mut Session, name: &str) -> SqlResult<Option<Table>> {
        let (schema, table) = split_name(name);
        let exact = schema.into_iter().chain([table]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".");
        let found = session.strings(TABLE, &[Cell::text(&exact), Cell::text(&exact.to_lowercase())]).await?;
        let Some([oid, sql_name, transactional, triggers]) = found.into_iter().next() else { return Ok(None) };
        let columns = session.strings(COLUMNS, &[Cell::text(&oid)]).await?;
        let columns = columns.into_iter().map(|[name, base, modifier, type_name, required]| Column {
            sql_name: self.quote(&name),
            name,
            holds: column_type(&base, modifier.parse().ok()),
            // Money's text depends on the server's locale; numeric converts to it exactly.
            type_name: if base == "money" { "numeric".into() } else { type_name },
            required: required == "1",
        });
        Ok(Some(Table {
            name: name.to_owned(),
            sql_name,
            columns: columns.collect(),
            indexes: Index::gather(session.strings(INDEXES, &[Cell::text(&oid)]).await?),
            transactional: transactional == "1",
            has_triggers: triggers != "0",
            has_conflict_rule: false,
        }))
    }

    fn state_migrations(&self) -> &'static [&'static str] {
        &[
            include_str!("../../migrations/postgres/state/0001_runs.sql"),
            include_str!("../../migrations/postgres/state/0002_periods_and_workers.sql"),
        ]
    }

    fn now_millis(&self) -> &'static str {
        "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    }

    /// Other users' sessions are hidden from a user without the right, who would otherwise always read zero.
    fn running_sessions(&self) -> Option<(&'static str, usize)> {
        const QUERY: &str = "SELECT CASE WHEN bool_or(state IS NULL AND usesysid IS NOT NULL AND datid IS NOT NULL AND query LIKE '<insufficient%')
            THEN 'sessions are hidden: GRANT pg_read_all_stats TO ' || current_user
            ELSE (count(*) FILTER (WHERE state = 'active' AND backend_type = 'client backend') - 1)::text END FROM pg_stat_activity";
        Some((QUERY, 0))
    }

    fn all_columns(&self) -> &'static str {
        "SELECT attrelid::regclass, attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
         AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"
    }

    fn own_table_ddl(&self) -> &'static str {
        include_str!("../../migrations/postgres/idempotency.sql")
    }

    fn begin(&self) -> Vec<String> {
        vec!["BEGIN".into(), timeouts()]
    }

    fn around_lookup(&self, may_scan: bool) -> (String, &'static str) {
        // With stale statistics, as after a replay, the planner would rather read the whole table.
        let plans = ["enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit"];
        let plans = plans.iter().filter(|_| !may_scan).map(|plan| format!("SET LOCAL {plan} = off; "));
        let timeout = format!("SET LOCAL statement_timeout = '{STATEMENT_SECONDS}s'");
        (format!("BEGIN READ ONLY; {timeout}; {}", plans.collect::<String>()), "; COMMIT")
    }

    fn packs_rows(&self) -> bool {
        true
    }

    fn literal(&self, cell: Cell<'_>, out: &mut Vec<u8>) -> SqlResult<()> {
        match cell.kind {
            Kind::Null => out.extend_from_slice(b"NULL"),
            Kind::Bytes => push_hex("E'\\\\x", cell.bytes, "'", out),
            Kind::Instant => out.extend([b"'", cell.bytes, b"+00'"].concat()),
            _ if cell.bytes.contains(&0) => {
                return Err(SqlError::new(Fault::Data, "a value holds a NUL character, which PostgreSQL cannot store"));
            }
            // Quoted, so that it takes its column's type. E'' reads the same under every server setting.
            _ => {
                out.extend_from_slice(b"E'");
                push_doubling(cell.bytes, b"'\\", out);
                out.push(b'\'');
            }
        }
        Ok(())
    }

    fn parameter(&self, cell: Cell<'_>, placement: Placement, out: &mut Vec<u8>) -> SqlResult<()> {
        self.literal(cell, out)?;
        // Next to a column, a number takes that column's type: its index is used, and a fraction for an integer fails.
        if cell.kind == Kind::Number && placement != Placement::ByColumn {
            out.extend_from_slice(b"::numeric");
        }
        Ok(())
    }

    fn insert(&self, sql: &mut Sql, table: &Table, columns: &[Column], rows: &[[Row<'_>; 3]]) {
        sql.push(&format!("INSERT INTO {} ({}) ", table.sql_name, Column::names(columns)));
        select_from_arrays(sql, columns, rows.iter().map(|parts| parts.iter().copied().flatten()));
    }

    fn any_key(&self, sql: &mut Sql, columns: &[Column], keys: &[Row<'_>]) {
        if let [column] = columns {
            let array = arrays(1, keys.iter().copied()).concat();
            sql.push(&column.sql_name).push(" = ANY(").value(Cell::new(Kind::Text, &array)).push(")");
        } else {
            sql.push(&format!("({}) IN (", Column::names(columns)));
            select_from_arrays(sql, columns, keys.iter().copied());
            sql.push(")");
        }
    }

    fn read_column(&self, column: &Column) -> String {
        match column.holds {
            ColumnType::Bytes { .. } => format!("encode({}, 'hex')", column.sql_name),
            ColumnType::Time { zoned: true, .. } => format!("({} AT TIME ZONE 'UTC')::text || 'Z'", column.sql_name),
            ColumnType::Decimal { .. } => format!("{}::numeric", column.sql_name),
            _ => column.sql_name.clone(),
        }
    }
}

fn timeouts() -> String {
    let limits = [
        ("lock_timeout", LOCK_SECONDS),
        ("statement_timeout", STATEMENT_SECONDS),
        ("idle_in_transaction_session_timeout", IDLE_SECONDS),
    ];
    let calls = limits.map(|(name, seconds)| format!("set_config('{name}', '{seconds}s', true)"));
    format!("SELECT {}", calls.join(", "))
}

/// An array for each column parses several times faster than a list of VALUES.
fn select_from_arrays<'a>(
    sql: &mut Sql,
    columns: &[Column],
    rows: impl Iterator<Item = impl Iterator<Item = Cell<'a>>>,
) {
    sql.push("SELECT ").separated(", ", columns.iter().zip(arrays(columns.len(), rows)), |sql, (column, array)| {
        sql.push("unnest(").value(Cell::new(Kind::Text, &array)).push("::text[])::").push(&column.type_name);
    });
}

fn arrays<'a>(width: usize, rows: impl Iterator<Item = impl Iterator<Item = Cell<'a>>>) -> Vec<Vec<u8>> {
    let mut arrays = vec![vec![b'{']; width];
    for (array_index, cell) in rows.flat_map(Iterator::enumerate) {
        let array = &mut arrays[array_index];
        if array.len() > 1 {
            array.push(b',');
        }
        match cell.kind {
            Kind::Null => array.extend_from_slice(b"NULL"),
            Kind::Number => array.extend_from_slice(cell.bytes),
            Kind::Instant => array.extend([b"\"", cell.bytes, b"+00\""].concat()),
            Kind::Bytes => push_hex("\"\\\\x", cell.bytes, "\"", array),
            _ => {
                array.push(b'"');
                for &byte in cell.bytes {
                    if matches!(byte, b'"' | b'\\') {
                        array.push(b'\\');
                    }
                    array.push(byte);
                }
                array.push(b'"');
            }
        }
    }
    arrays.iter_mut().for_each(|array| array.push(b'}'));
    arrays
}

/// `modifier` is the catalogue's packing of a type's length or precision.
fn column_type(name: &str, modifier: Option<usize>) -> ColumnType {
    let integer = |most: i64| ColumnType::Integer { least: -i128::from(most) - 1, most: most.into() };
    let declared = modifier.and_then(|modifier| modifier.checked_sub(4));
    match name {
        "int2" => integer(i16::MAX.into()),
        "int4" => integer(i32::MAX.into()),
        "int8" => integer(i64::MAX),
        "numeric" => ColumnType::Decimal {
            limits: declared.map(|packed| match (packed >> 16, packed & 0x7ff) {
                // A negative scale rounds to tens or more, so no value is safe in it but zero.
                (_, 0x400..) => (0, 0),
                (precision, scale) => (precision.saturating_sub(scale), scale),
            }),
        },
        "money" => ColumnType::Decimal { limits: Some((17, 2)) },
        "float4" | "float8" => ColumnType::Float { single: name == "float4" },
        "text" | "citext" | "varchar" | "bpchar" => ColumnType::Text {
            most_chars: declared.unwrap_or(usize::MAX),
            most_bytes: usize::MAX,
            padded: name == "bpchar",
        },
        "bool" => ColumnType::Bool,
        "uuid" => ColumnType::Uuid,
        "timestamp" | "timestamptz" => {
            ColumnType::Time { zoned: name == "timestamptz", digits: modifier.map_or(6, |digits| digits as u32) }
        }
        "date" => ColumnType::Date,
        "bytea" => ColumnType::Bytes { least: 0, most: usize::MAX },
        "json" | "jsonb" => ColumnType::Json,
        _ => ColumnType::Other,
    }
}

#[async_trait]
impl Connection for PgConnection {
    async fn run(&mut self, sql: String, counts: &mut Vec<u64>, on_row: OnRow<'_>) -> SqlResult<()> {
        run_on(self, (encode, PgQueryResult::rows_affected), sql, counts, on_row).await
    }

    /// One transaction keeps the migrator's prepared statements on one server connection behind PgBouncer.
    async fn migrate(&mut self, migrator: &Migrator) -> Result<(), MigrateError> {
        let mut transaction = sqlx::Connection::begin(self).await?;
        sqlx::raw_sql("SELECT pg_advisory_xact_lock(hashtext('kreplay_migrations')); DEALLOCATE ALL")
            .execute(&mut *transaction)
            .await?;
        migrator.run_direct(None, &mut *transaction, false).await?;
        sqlx::raw_sql("DEALLOCATE ALL").execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

fn encode(row: &PgRow, out: &mut Vec<u8>) -> sqlx::Result<()> {
    for index in 0..row.len() {
        let value = row.try_get_raw(index)?;
        Cell::or_null(Kind::Text, if value.is_null() { None } else { value.as_bytes().ok() }).push(out);
    }
    Ok(())
}
