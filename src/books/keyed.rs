//! A table whose rows are found by key, and the queries for that.

use crate::record::{ColumnType, Row, Rows};
use crate::sql::{Access, Column, DatabaseUrl, Index, Session, Sql, SqlResult, Table, packed};

/// A table, and how its rows are found by key.
#[derive(Debug)]
pub(crate) struct KeyedTable {
    pub url: DatabaseUrl,
    pub table: Table,
    /// The key's varying columns.
    pub key: Vec<Column>,
    /// The key's constant columns, and the row of their values.
    pub fixed: (Vec<Column>, Vec<u8>),
    /// The user's conditions. Each reads as `1`, or as NULL if it does not hold or is not set.
    pub(super) flags: Vec<Option<String>>,
    pub values: Vec<Column>,
    /// Without one, every look-up reads the whole table.
    pub index: Option<Index>,
    pub(super) reads_ranges: bool,
    pub(super) packs_ranges: bool,
}

impl KeyedTable {
    pub(super) fn new(
        url: DatabaseUrl,
        table: Table,
        key: Vec<Column>,
        fixed: (Vec<Column>, Vec<u8>),
        flags: Vec<Option<String>>,
        values: Vec<Column>,
    ) -> Self {
        let is_in = |columns: &[Column], name: &String| columns.iter().any(|column| column.name == *name);
        let leading_parts = |index: &Index| {
            let leading = index.columns.iter().take_while(|name| is_in(&key, name) || is_in(&fixed.0, name));
            leading.filter(|name| is_in(&key, name)).count()
        };
        let usable = table.indexes.iter().filter(|index| !index.partial && leading_parts(index) > 0);
        let index =
            usable.max_by_key(|index| (leading_parts(index), index.ordered && !index.prefix, index.unique)).cloned();
        // Keys are sorted by their first part. The constants must precede it, or LIMIT would not bound the rows visited.
        let leads = |index: &Index| {
            index.columns.iter().position(|name| !is_in(&fixed.0, name)) == Some(fixed.0.len())
                && index.columns.get(fixed.0.len()) == key.first().map(|first| &first.name)
        };
        let sortable = key.iter().all(|part| !matches!(part.holds, ColumnType::Other | ColumnType::Json));
        let reads_ranges =
            sortable && index.as_ref().is_some_and(|index| index.ordered && !index.prefix && leads(index));
        // Packed rows are held all at once, and a type of the user's own may be cast to other text than it prints.
        let is_small = |column: &Column| {
            !matches!(
                column.holds,
                ColumnType::Other
                    | ColumnType::Json
                    | ColumnType::Bytes { .. }
                    | ColumnType::Text { most_chars: 256.., .. }
            )
        };
        let packs_ranges = url.engine.dialect().packs_rows() && values.iter().all(is_small);
        Self { url, table, key, fixed, flags, values, index, reads_ranges, packs_ranges }
    }

    /// Appends `WHERE` with the key's constant parts, ready for one more condition.
    pub fn scope<'a>(&self, sql: &'a mut Sql) -> &'a mut Sql {
        let (columns, values) = &self.fixed;
        sql.push(" WHERE ").equations(" AND ", columns, Row::new(values)).push(if columns.is_empty() {
            ""
        } else {
            " AND "
        })
    }

    pub fn source(&self) -> String {
        self.url.engine.dialect().lookup_source(&self.table, self.index.as_ref().filter(|index| index.ordered))
    }

    /// `SELECT key, flags, values ... WHERE`, with `condition` after it.
    pub(super) fn select(&self, is_packed: bool, condition: impl FnOnce(&mut Sql)) -> SqlResult<String> {
        let dialect = self.url.engine.dialect();
        // The newline ends a comment in the user's condition.
        let flags = self.flags.iter().flatten().map(|flag| format!("CASE WHEN ({flag}\n) THEN 1 END"));
        let read = |column| dialect.read_column(column);
        let outputs: Vec<_> = self.key.iter().map(read).chain(flags).chain(self.values.iter().map(read)).collect();
        let (before, after) = if is_packed { packed::around(outputs.len()) } else { Default::default() };
        self.bounded(|sql| {
            condition(self.scope(sql.push(&format!("{before}SELECT {} FROM {}", outputs.join(", "), self.source()))));
            sql.push(&after);
        })
    }

    pub(super) fn bounded(&self, query: impl FnOnce(&mut Sql)) -> SqlResult<String> {
        let (before, after) = self.url.engine.dialect().around_lookup(self.index.is_none());
        let mut sql = Sql::new(self.url.engine);
        query(sql.push(&before));
        sql.push(after);
        sql.finish()
    }

    /// Shows that the table may be read and the user's conditions are SQL.
    pub(super) async fn probe(&self, session: &mut Session) -> SqlResult<()> {
        session.query(self.select(false, |sql| _ = sql.push("1 = 0"))?, &mut |_| ()).await
    }

    /// Every column of the first hundred rows of one key.
    pub async fn whole_rows(&self, key: Row<'_>) -> SqlResult<Rows> {
        let (dialect, columns, mut rows) = (self.url.engine.dialect(), &self.table.columns, Rows::default());
        let outputs: Vec<_> = columns.iter().map(|column| dialect.read_column(column)).collect();
        let select = format!("SELECT {} FROM {}", outputs.join(", "), self.source());
        let query = self
            .bounded(|sql| _ = self.scope(sql.push(&select)).equations(" AND ", &self.key, key).push(" LIMIT 100"))?;
        Session::new(&self.url, Access::Business).query(query, &mut |row| rows.push(row)).await.map(|()| rows)
    }

    pub fn has_conditions(&self) -> bool {
        self.flags.iter().any(Option::is_some)
    }
}
