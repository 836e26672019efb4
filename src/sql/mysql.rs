//! MySQL and MariaDB.

use async_trait::async_trait;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlQueryResult, MySqlRow};
use sqlx::{ConnectOptions, Row as _};

use super::catalog::split_name;
use super::session::{Connection, OnRow, run_on};
use super::{
    Access, Column, DatabaseUrl, Dialect, Fault, IDLE_SECONDS, Index, LOCK_SECONDS, Placement, STATEMENT_SECONDS,
    Session, Sql, SqlError, SqlResult, Table, push_hex, push_quoted,
};
use crate::record::{Cell, ColumnType, Kind, Row, number};

pub struct MySql;

const TABLE: &str = "SELECT t.table_schema, t.table_name, COALESCE(e.transactions, 'YES'),
    (SELECT count(*) FROM information_schema.triggers g
     WHERE g.event_object_schema = t.table_schema AND g.event_object_table = t.table_name)
    FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
    WHERE t.table_schema = COALESCE(?, DATABASE()) AND t.table_name = ?";

const COLUMNS: &str = "SELECT column_name, data_type, column_type,
    COALESCE(character_maximum_length, numeric_precision), COALESCE(numeric_scale, datetime_precision),
    is_nullable = 'NO' AND column_default IS NULL AND extra = '' AND data_type <> 'enum'
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";

const INDEXES: &str = "SELECT index_name, column_name, non_unique = 0, 0, sub_part IS NOT NULL, index_type = 'BTREE'
    FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? AND index_type IN ('BTREE', 'HASH')
    ORDER BY index_name, seq_in_index";

const NON_TRANSACTIONAL: &str = "SELECT t.table_name FROM information_schema.tables t
    JOIN information_schema.engines e ON e.engine = t.engine WHERE e.transactions <> 'YES'
    AND t.table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')
    AND (t.table_schema = DATABASE() OR FIND_IN_SET(LOWER(t.table_schema), ?)) AND FIND_IN_SET(LOWER(t.table_name), ?)";

#[async_trait]
impl Dialect for MySql {
    async fn connect(&self, url: &DatabaseUrl, _: Access) -> SqlResult<Box<dyn Connection>> {
        let options: MySqlConnectOptions = url.secret().parse()?;
        // The escaping below is for UTF-8, and `||` and NOW() must mean what they mean to the user's own client.
        let options = options.charset("utf8mb4").pipes_as_concat(false).timezone(None).disable_statement_logging();
        let mut server = Server { connection: options.connect().await?, most_bytes: usize::MAX };
        let (mut is_mariadb, mut most_bytes) = (false, None);
        let mut read = |row: Row<'_>| {
            is_mariadb = row.cell(0).to_string().contains("MariaDB");
            most_bytes = number::parse(row.cell(1).bytes);
        };
        server.run("SELECT VERSION(), @@max_allowed_packet".into(), &mut Vec::new(), &mut read).await?;
        let own_settings = match is_mariadb {
            // MariaDB would turn a long IN list into a join, which may scan.
            true => format!("max_statement_time = {STATEMENT_SECONDS}, in_predicate_conversion_threshold = 0"),
            false => format!("max_execution_time = {STATEMENT_SECONDS}000"),
        };
        let settings = format!(
            "SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), autocommit = 1, sql_select_limit = {}, \
             innodb_lock_wait_timeout = {LOCK_SECONDS}, lock_wait_timeout = {LOCK_SECONDS}, \
             net_read_timeout = {IDLE_SECONDS}, net_write_timeout = {IDLE_SECONDS}, {own_settings}",
            u64::MAX
        );
        server.run(settings, &mut Vec::new(), &mut |_| ()).await?;
        server.most_bytes = most_bytes.unwrap_or(usize::MAX);
        Ok(Box::new(server))
    }

    async fn describe(&self, session: &mut Session, name: &str) -> SqlResult<Option<Table>> {
        let (schema, table) = split_name(name);
        let found = session.strings(TABLE, &[schema.map_or(Cell::NULL, Cell::text), Cell::text(table)]).await?;
        let Some([schema, table, transactions, triggers]) = found.into_iter().next() else { return Ok(None) };
        let place = [Cell::text(&schema), Cell::text(&table)];
        let columns = session.strings(COLUMNS, &place).await?;
        let columns = columns.into_iter().map(|[name, base, declared, length, scale, required]| Column {
            sql_name: self.quote(&name),
            name,
            holds: column_type(&base, &declared, length.parse().unwrap_or(usize::MAX), scale.parse().ok()),
            type_name: base,
            required: required == "1",
        });
        Ok(Some(Table {
            name: name.to_owned(),
            sql_name: format!("{}.{}", self.quote(&schema), self.quote(&table)),
            columns: columns.collect(),
            indexes: Index::gather(session.strings(INDEXES, &place).await?),
            transactional: transactions == "YES",
            has_triggers: triggers != "0",
            has_conflict_rule: false,
        }))
    }

    async fn non_transactional(&self, session: &mut Session, names: &[String]) -> SqlResult<Vec<String>> {
        let names = names.join(",");
        Ok(session.strings::<1>(NON_TRANSACTIONAL, &[Cell::text(&names); 2]).await?.into_flattened())
    }

    fn state_migrations(&self) -> &'static [&'static str] {
        &[
            include_str!("../../migrations/mysql/state/0001_runs.sql"),
            include_str!("../../migrations/mysql/state/0002_periods_and_workers.sql"),
        ]
    }

    fn now_millis(&self) -> &'static str {
        "CAST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000 AS SIGNED)"
    }

    fn running_sessions(&self) -> Option<(&'static str, usize)> {
        Some(("SHOW GLOBAL STATUS LIKE 'Threads_running'", 1))
    }

    fn all_columns(&self) -> &'static str {
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY 1"
    }

    fn own_table_ddl(&self) -> &'static str {
        include_str!("../../migrations/mysql/idempotency.sql")
    }

    /// MySQL has no timeout for idle transactions, so the one for idle sessions is shortened while one is open.
    fn begin(&self) -> Vec<String> {
        vec![format!("SET SESSION wait_timeout = {IDLE_SECONDS}"), "BEGIN".into()]
    }

    fn end(&self, verb: &str) -> String {
        format!("{verb} AND NO CHAIN NO RELEASE; SET SESSION wait_timeout = DEFAULT")
    }

    fn lookup_source(&self, table: &Table, index: Option<&Index>) -> String {
        let hint = index.map(|index| format!(" FORCE INDEX ({})", self.quote(&index.name)));
        format!("{}{}", table.sql_name, hint.unwrap_or_default())
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn literal(&self, cell: Cell<'_>, out: &mut Vec<u8>) -> SqlResult<()> {
        match cell.kind {
            Kind::Null => out.extend_from_slice(b"NULL"),
            Kind::Number | Kind::Millis | Kind::Bool => out.extend_from_slice(cell.bytes),
            Kind::Bytes => push_hex("_binary X'", cell.bytes, "'", out),
            Kind::Instant => out.extend([b"CONVERT_TZ('", cell.bytes, b"', '+00:00', @@session.time_zone)"].concat()),
            // What a backslash means depends on sql_mode; hexadecimal does not.
            _ if cell.bytes.iter().any(|byte| matches!(byte, b'\\' | 0)) => {
                push_hex("_utf8mb4 X'", cell.bytes, "'", out)
            }
            _ => push_quoted(cell.bytes, out),
        }
        Ok(())
    }

    fn parameter(&self, cell: Cell<'_>, placement: Placement, out: &mut Vec<u8>) -> SqlResult<()> {
        let (whole, fraction) = number::halves(cell.bytes);
        if cell.kind == Kind::Number && (whole.len() + fraction.len() > 65 || fraction.len() > 30) {
            return Err(SqlError::new(Fault::Data, "a number has more digits than MySQL's decimals hold"));
        }
        // Against a text column a bare number is compared as a float: 7 matches '007', and no index is used.
        let is_quoted = cell.kind == Kind::Number && placement == Placement::ByColumn;
        self.literal(if is_quoted { Cell { kind: Kind::Text, ..cell } } else { cell }, out)
    }

    fn any_key(&self, sql: &mut Sql, columns: &[Column], keys: &[Row<'_>]) {
        match columns {
            [column] => sql.in_list(column, keys),
            _ => _ = sql.push(&format!("({}) IN (", Column::names(columns))).tuples(keys.iter().copied()).push(")"),
        }
    }

    fn read_column(&self, column: &Column) -> String {
        match column.holds {
            ColumnType::Bytes { .. } => format!("HEX({})", column.sql_name),
            ColumnType::Time { zoned: true, .. } => {
                format!("CONCAT(CONVERT_TZ({}, @@session.time_zone, '+00:00'), 'Z')", column.sql_name)
            }
            _ if column.type_name == "bit" => format!("{} + 0", column.sql_name),
            _ => column.sql_name.clone(),
        }
    }
}

fn column_type(base: &str, declared: &str, length: usize, scale: Option<usize>) -> ColumnType {
    let integer = |bits: usize| match declared.contains("unsigned") || base == "bit" {
        true => ColumnType::Integer { least: 0, most: (1 << bits) - 1 },
        false => ColumnType::Integer { least: -(1 << (bits - 1)), most: (1 << (bits - 1)) - 1 },
    };
    let decimal =
        |digits: usize, scale: usize| ColumnType::Decimal { limits: Some((digits.saturating_sub(scale), scale)) };
    match (base, scale) {
        ("tinyint", _) => integer(8),
        ("smallint", _) => integer(16),
        ("mediumint", _) => integer(24),
        ("int", _) => integer(32),
        ("bigint", _) => integer(64),
        ("bit", _) => integer(length.min(64)),
        ("decimal", Some(scale)) => decimal(length, scale),
        ("double", Some(scale)) => decimal(length.min(15), scale),
        ("float", Some(scale)) => decimal(length.min(6), scale),
        ("float" | "double", None) => ColumnType::Float { single: base == "float" },
        ("char" | "varchar", _) => {
            ColumnType::Text { most_chars: length, most_bytes: usize::MAX, padded: base == "char" }
        }
        _ if base.ends_with("text") => ColumnType::Text { most_chars: usize::MAX, most_bytes: length, padded: false },
        ("binary", _) => ColumnType::Bytes { least: length, most: length },
        _ if base == "varbinary" || base.ends_with("blob") => ColumnType::Bytes { least: 0, most: length },
        ("datetime" | "timestamp", _) => {
            ColumnType::Time { zoned: base == "timestamp", digits: scale.unwrap_or(0) as u32 }
        }
        ("date", _) => ColumnType::Date,
        ("uuid", _) => ColumnType::Uuid,
        ("json", _) => ColumnType::Json,
        _ => ColumnType::Other,
    }
}

struct Server {
    connection: MySqlConnection,
    /// The server hangs up on a larger message, which would look like an outage for ever.
    most_bytes: usize,
}

#[async_trait]
impl Connection for Server {
    async fn run(&mut self, sql: String, counts: &mut Vec<u64>, on_row: OnRow<'_>) -> SqlResult<()> {
        if sql.len() + 8 >= self.most_bytes {
            let message = format!("it needs {} bytes, and max_allowed_packet is {}", sql.len(), self.most_bytes);
            return Err(SqlError::new(Fault::Data, message));
        }
        run_on(&mut self.connection, (encode, MySqlQueryResult::rows_affected), sql, counts, on_row).await
    }

    async fn migrate(&mut self, migrator: &Migrator) -> Result<(), MigrateError> {
        // sqlx waits for its own lock with a timeout of -1, which MariaDB answers by not locking. Closing frees this one.
        sqlx::raw_sql("SELECT GET_LOCK('kreplay_migrations', 20)").execute(&mut self.connection).await?;
        migrator.run_direct(None, &mut self.connection, false).await
    }
}

fn encode(row: &MySqlRow, out: &mut Vec<u8>) -> sqlx::Result<()> {
    (0..row.len())
        .try_for_each(|index| row.try_get_unchecked(index).map(|bytes| Cell::or_null(Kind::Text, bytes).push(out)))
}
