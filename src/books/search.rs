//! Reads a table's rows for many keys at once.

use std::collections::HashMap;
use std::time::Instant;

use super::KeyedTable;
use super::tactics::{MOST_ROWS_PER_KEY, Tactics, same_shape};
use crate::record::{Cell, ColumnType, Form, Row, Rows};
use crate::sql::{Fault, Session, SqlResult, packed};

/// Keys in one query.
const KEYS_AT_ONCE: usize = 2_000;

/// Below SQLite's limit on the terms of a compound SELECT.
const PAIRINGS_AT_ONCE: usize = 200;
const NO_ROW: u32 = u32::MAX;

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

/// Some keys, ready to be asked for.
pub(crate) struct Search<'a> {
    table: &'a KeyedTable,
    /// Sorted and distinct.
    keys: Vec<Row<'a>>,
    /// Whether the database is sure to sort them as we do.
    sorts_alike: bool,
    found: Found,
    /// Where the last row's key was; rows mostly come in order.
    cursor: usize,
    row_key: Vec<u8>,
}

impl KeyedTable {
    /// Without an index, a query costs the same for any number of keys.
    fn keys_at_once(&self) -> usize {
        if self.index.is_some() { KEYS_AT_ONCE } else { 25 * KEYS_AT_ONCE }
    }
}

impl<'a> Search<'a> {
    pub fn new(table: &'a KeyedTable, asked: &[Row<'a>]) -> Self {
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
        // MariaDB does not sort UUIDs by their text.
        let sorts_alike = table.reads_ranges
            && table.key[0].holds != ColumnType::Uuid
            && keys.iter().all(|key| same_shape(keys[0], *key));
        Self { table, keys, sorts_alike, found, cursor: 0, row_key: Vec::new() }
    }

    pub async fn run(mut self, session: &mut Session, tactics: &mut Tactics) -> SqlResult<Found> {
        let mut open: Vec<_> = (0..self.keys.len()).collect();
        if tactics.tries_range(open.len()) && self.table.reads_ranges {
            open = self.read_ranges(session).await.inspect_err(|_| tactics.note_range(false))?;
            tactics.note_range(open.len() < self.keys.len() * 3 / 4);
        }

        let mut pending = Vec::from_iter(Some(&open[..]).filter(|open| !open.is_empty()));
        while let Some(places) = pending.pop() {
            let (places, later) =
                places.split_at(places.len().min(self.table.keys_at_once() * tactics.queries_at_once()));
            pending.extend(Some(later).filter(|later| !later.is_empty()));
            let started = Instant::now();
            let read = self.read_keys(session, places).await;
            tactics.note_round_trip(started.elapsed());
            match (read, places) {
                // Some key is no value of its column's type, or character set.
                (Err(error), [only]) if error.fault == Fault::Data => {
                    self.found.troubles.insert(
                        *only as u32,
                        format!("the key cannot be looked up in {}: {error}", self.table.table.name),
                    );
                }
                (Err(error), _) if error.fault == Fault::Data => {
                    self.table.probe(session).await?;
                    pending.extend(places.chunks(places.len().div_ceil(2)));
                }
                (result, _) => result?,
            }
        }
        Ok(self.found)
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
                flag.as_ref().and_then(|_| row.next()).unwrap_or(Cell::NULL).push(out);
            }
            self.table.values.iter().zip(row).for_each(|(column, cell)| column.holds.read(cell, Form::AsWritten, out));
        });
    }

    fn missed(&self, places: impl Iterator<Item = usize>) -> Vec<usize> {
        places.filter(|&place| self.found.heads[place] == NO_ROW).collect()
    }

    /// Reads from the first key to the last, and returns the places of the keys that this did not settle. Packed rows
    /// come in pieces, so that the server packs the next while this one is unpacked.
    async fn read_ranges(&mut self, session: &mut Session) -> SqlResult<Vec<usize>> {
        let (table, count) = (self.table, self.keys.len());
        let (column, is_packed, first) = (&table.key[0], table.packs_ranges, self.keys[0]);
        let size = if is_packed { count.div_ceil(count.div_ceil(2 * KEYS_AT_ONCE)) } else { count };
        let (name, most_rows) = (&column.sql_name, MOST_ROWS_PER_KEY * size);
        let select = |keys: &[Row<'_>]| {
            table.select(is_packed, |sql| {
                sql.push(name)
                    .push(" >= ")
                    .value(keys[0].cell(0))
                    .push(" AND ")
                    .push(name)
                    .push(" <= ")
                    .value(keys[keys.len() - 1].cell(0));
                sql.push(&format!(" ORDER BY {name} LIMIT {most_rows}"));
            })
        };
        let queries = self.keys.chunks(size).map(select).collect();
        let mut sorts_alike = self.sorts_alike;
        let (mut returned, mut is_whole) = (vec![0; count.div_ceil(size)], true);
        let mut take = |mut row: Row<'_>, piece: usize| {
            returned[piece] += 1;
            // Under another collation pieces may overlap, and a row must count once.
            match self.place_of(&mut row).filter(|place| place / size == piece) {
                Some(place) => self.add(place, row),
                None => sorts_alike &= same_shape(first, Row::new(&self.row_key)),
            }
        };
        let unpack = |row: Row<'_>, piece| {
            if is_packed {
                is_whole &= packed::unpack(row, &mut |row| take(row, piece)).is_some()
            } else {
                take(row, piece)
            }
        };
        match ask_together(session, queries, unpack).await {
            Err(error) if error.fault != Fault::Data => Err(error),
            Ok(()) if is_whole && returned.iter().all(|rows| *rows < most_rows) => {
                Ok(if sorts_alike { Vec::new() } else { self.missed(0..count) })
            }
            // The limit may have cut some key's rows short.
            _ => {
                self.found.heads.fill(NO_ROW);
                Ok((0..count).collect())
            }
        }
    }

    async fn read_keys(&mut self, session: &mut Session, places: &[usize]) -> SqlResult<()> {
        let keys: Vec<_> = places.iter().map(|&place| self.keys[place]).collect();
        let select = |keys| self.table.select(false, |sql| _ = sql.any_key(&self.table.key, keys));
        let size = self.table.keys_at_once();
        let (queries, pieces) = (keys.chunks(size).map(select).collect(), Vec::from_iter(places.chunks(size)));
        places.iter().for_each(|&place| self.found.heads[place] = NO_ROW);
        let mut has_stranger = vec![false; pieces.len()];
        let take = |mut row: Row<'_>, piece: usize| match self
            .place_of(&mut row)
            .filter(|place| pieces[piece].binary_search(place).is_ok())
        {
            Some(place) => self.add(place, row),
            None => has_stranger[piece] = true,
        };
        ask_together(session, queries, take).await?;
        for (piece, _) in pieces.iter().zip(has_stranger).filter(|(_, has_stranger)| *has_stranger) {
            for places in self.missed(piece.iter().copied()).chunks(PAIRINGS_AT_ONCE) {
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

/// Sends the queries in one round trip, and hands over each row with the number of its query. No row may start with NULL.
async fn ask_together(
    session: &mut Session,
    queries: SqlResult<Vec<String>>,
    mut take: impl FnMut(Row<'_>, usize) + Send,
) -> SqlResult<()> {
    let mut number = 0;
    let mut on_row = |row: Row<'_>| if row.cell(0) == Cell::NULL { number += 1 } else { take(row, number) };
    session.query(queries?.join("; SELECT NULL; "), &mut on_row).await
}
