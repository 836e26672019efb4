//! Reads a table's rows for many keys at once.

use std::collections::HashMap;

use super::ranges::{RangeLuck, same_shape};
use crate::record::{ColumnType, Form, Row, Rows};
use crate::sql::{Access, Column, DatabaseUrl, Fault, Index, Session, Sql, SqlResult, Table, packed};

/// Keys in one query.
const KEYS_AT_ONCE: usize = 2_000;
/// Below SQLite's limit on the terms of a compound SELECT.
const PAIRINGS_AT_ONCE: usize = 200;
const NO_ROW: u32 = u32::MAX;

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
    flags: Vec<Option<String>>,
    pub values: Vec<Column>,
    /// Without one, every look-up reads the whole table.
    pub index: Option<Index>,
    reads_ranges: bool,
    packs_ranges: bool,
}

/// The rows of each key that was asked for.
#[derive(Debug, Default)]
pub(crate) struct Found {
    /// For each key as asked, its place among the distinct keys.
    places: Vec<u32>,
    /// For each distinct key its latest row, and for each row the one before it.
    heads: Vec<u32>,
    links: Vec<u32>,
    rows: Rows,
    /// Why a key without rows can never have any.
    troubles: HashMap<u32, String>,
}

impl Found {
    /// The flags and values of the rows of the `asked`-th key.
    pub fn rows(&self, asked: usize) -> impl Iterator<Item = Row<'_>> + Clone {
        let row = |number: u32| (number != NO_ROW).then_some(number as usize);
        let head = self.places.get(asked).and_then(|place| row(self.heads[*place as usize]));
        std::iter::successors(head, move |previous| row(self.links[*previous])).map(|number| self.rows.get(number))
    }

    pub fn trouble(&self, asked: usize) -> Option<&str> {
        self.troubles.get(self.places.get(asked)?).map(String::as_str)
    }
}

/// One call of [`KeyedTable::find`].
struct Search<'a> {
    table: &'a KeyedTable,
    /// Sorted and distinct.
    keys: Vec<Row<'a>>,
    found: Found,
    /// Where the last row's key was; rows mostly come in order.
    cursor: usize,
    row_key: Vec<u8>,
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
        let sortable = matches!(key.as_slice(), [only] if !matches!(only.holds, ColumnType::Other | ColumnType::Json));
        let reads_ranges = sortable && index.as_ref().is_some_and(|index| index.ordered && !index.prefix);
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
    fn select(&self, is_packed: bool, condition: impl FnOnce(&mut Sql)) -> SqlResult<String> {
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

    fn bounded(&self, query: impl FnOnce(&mut Sql)) -> SqlResult<String> {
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

    pub async fn find(&self, session: &mut Session, keys: &[Row<'_>], luck: &mut RangeLuck) -> SqlResult<Found> {
        let mut search = Search::new(self, keys);
        let mut open: Vec<_> = (0..search.keys.len()).collect();
        if let Some(budget) = luck.budget(open.len()).filter(|_| self.reads_ranges) {
            open = search.read_range(session, budget).await?;
            luck.note(open.len() < search.keys.len() * 3 / 4);
        }
        // Without an index, a query costs the same for any number of keys.
        let mut pending: Vec<_> =
            open.chunks(if self.index.is_some() { KEYS_AT_ONCE } else { 25 * KEYS_AT_ONCE }).rev().collect();
        while let Some(places) = pending.pop() {
            match (search.read_keys(session, places).await, places) {
                // Some key is no value of its column's type, or character set.
                (Err(error), [only]) if error.fault == Fault::Data => {
                    search
                        .found
                        .troubles
                        .insert(*only as u32, format!("the key cannot be looked up in {}: {error}", self.table.name));
                }
                (Err(error), _) if error.fault == Fault::Data => {
                    self.probe(session).await?;
                    pending.extend(places.chunks(places.len().div_ceil(2)));
                }
                (result, _) => result?,
            }
        }
        Ok(search.found)
    }
}

impl<'a> Search<'a> {
    fn new(table: &'a KeyedTable, asked: &[Row<'a>]) -> Self {
        let mut order: Vec<_> = (0..asked.len()).collect();
        order.sort_by_key(|&index| asked[index].as_bytes());
        let (mut keys, mut places) = (Vec::with_capacity(asked.len()), vec![0; asked.len()]);
        for index in order {
            if keys.last() != Some(&asked[index]) {
                keys.push(asked[index]);
            }
            places[index] = keys.len() as u32 - 1;
        }
        let found = Found { places, heads: vec![NO_ROW; keys.len()], ..Found::default() };
        Self { table, keys, found, cursor: 0, row_key: Vec::new() }
    }

    /// Takes the key off a row, and finds it among those asked for.
    fn place_of(&mut self, row: &mut Row<'_>) -> Option<usize> {
        self.row_key.clear();
        for (column, cell) in self.table.key.iter().zip(row) {
            column.holds.read(cell, Form::Canonical, &mut self.row_key);
        }
        let wanted = self.row_key.as_slice();
        let passed = self.keys[self.cursor..].iter().take(8).take_while(|key| key.as_bytes() < wanted).count();
        let near = self.cursor + passed;
        let follows = |place: usize| place == 0 || self.keys[place - 1].as_bytes() < wanted;
        self.cursor = match self.keys.get(near) {
            Some(key) if passed < 8 && (key.as_bytes() == wanted || follows(near)) => near,
            _ => self.keys.partition_point(|key| key.as_bytes() < wanted),
        };
        self.keys.get(self.cursor).is_some_and(|key| key.as_bytes() == wanted).then_some(self.cursor)
    }

    fn add(&mut self, place: usize, mut row: Row<'_>) {
        let found = &mut self.found;
        found.links.push(std::mem::replace(&mut found.heads[place], found.rows.len() as u32));
        found.rows.push_with(|out| {
            for flag in &self.table.flags {
                flag.as_ref().and_then(|_| row.next()).unwrap_or(crate::record::Cell::NULL).push(out);
            }
            self.table.values.iter().zip(row).for_each(|(column, cell)| column.holds.read(cell, Form::AsWritten, out));
        });
    }

    fn missed(&self, places: impl Iterator<Item = usize>) -> Vec<usize> {
        places.filter(|&place| self.found.heads[place] == NO_ROW).collect()
    }

    /// Reads from the first key to the last, and returns the places of the keys that this did not settle.
    async fn read_range(&mut self, session: &mut Session, budget: usize) -> SqlResult<Vec<usize>> {
        let (column, first, is_packed) = (&self.table.key[0], self.keys[0].cell(0), self.table.packs_ranges);
        let (name, last) = (&column.sql_name, self.keys[self.keys.len() - 1].cell(0));
        let query = self.table.select(is_packed, |sql| {
            sql.push(name).push(" >= ").value(first).push(" AND ").push(name).push(" <= ").value(last);
            sql.push(&format!(" ORDER BY {name} LIMIT {budget}"));
        });
        // MariaDB does not sort UUIDs by their text.
        let mut sorts_alike =
            column.holds != ColumnType::Uuid && self.keys.iter().all(|key| same_shape(first, key.cell(0)));
        let mut returned = 0;
        let mut take = |mut row: Row<'_>| {
            returned += 1;
            match self.place_of(&mut row) {
                Some(place) => self.add(place, row),
                None => sorts_alike &= same_shape(first, Row::new(&self.row_key).cell(0)),
            }
        };
        let mut is_whole = true;
        let mut unpack =
            |row: Row<'_>| if is_packed { is_whole = packed::unpack(row, &mut take).is_some() } else { take(row) };
        let read = async { session.query(query?, &mut unpack).await }.await;
        match read {
            Err(error) if error.fault != Fault::Data => Err(error),
            Ok(()) if is_whole && returned < budget && sorts_alike => Ok(Vec::new()),
            Ok(()) if returned < budget => Ok(self.missed(0..self.keys.len())),
            // The limit may have cut some key's rows short.
            _ => {
                self.found.heads.fill(NO_ROW);
                Ok((0..self.keys.len()).collect())
            }
        }
    }

    async fn read_keys(&mut self, session: &mut Session, places: &[usize]) -> SqlResult<()> {
        let keys: Vec<_> = places.iter().map(|&place| self.keys[place]).collect();
        let query = self.table.select(false, |sql| _ = sql.any_key(&self.table.key, &keys))?;
        places.iter().for_each(|&place| self.found.heads[place] = NO_ROW);
        let mut saw_stranger = false;
        let mut take =
            |mut row: Row<'_>| match self.place_of(&mut row).filter(|place| places.binary_search(place).is_ok()) {
                Some(place) => self.add(place, row),
                None => saw_stranger = true,
            };
        session.query(query, &mut take).await?;
        if saw_stranger {
            for places in self.missed(places.iter().copied()).chunks(PAIRINGS_AT_ONCE) {
                self.pair_strangers(session, places).await?;
            }
        }
        Ok(())
    }

    /// The database took some key for another spelling of it, as `aB1` for `Ab1`. This finds out which.
    async fn pair_strangers(&mut self, session: &mut Session, places: &[usize]) -> SqlResult<()> {
        let (table, dialect) = (self.table, session.dialect());
        let (outputs, source) =
            (table.key.iter().map(|column| dialect.read_column(column)).collect::<Vec<_>>().join(", "), table.source());
        let query = table.bounded(|sql| {
            sql.separated(" UNION ALL ", places, |sql, &place| {
                table.scope(sql.push(&format!("SELECT {outputs}, {place} FROM {source}"))).equations(
                    " AND ",
                    &table.key,
                    self.keys[place],
                );
            });
        })?;
        let mut take = |mut row: Row<'_>| {
            let own_place = self.place_of(&mut row);
            let place = crate::record::number::parse::<usize>(row.cell(0).bytes);
            if let Some(place) = place.filter(|_| place != own_place) {
                let theirs = Row::new(&self.row_key);
                let trouble = format!(
                    "the key collides with `{theirs}` in {}, whose collation cannot tell them apart",
                    table.table.name
                );
                self.found.troubles.insert(place as u32, trouble);
            }
        };
        session.query(query, &mut take).await
    }
}
