//! Builds SQL text. Values enter only as cells, which the dialect escapes.

use super::{Column, Dialect, Engine, Fault, Placement, SqlError, SqlResult, Table};
use crate::record::{Cell, Kind, Row};

#[derive(Clone)]
pub(crate) struct Sql {
    dialect: &'static dyn Dialect,
    text: Vec<u8>,
    /// The first value that this database cannot take; it surfaces when the SQL is run.
    refusal: Option<SqlError>,
}

impl Sql {
    pub fn new(engine: Engine) -> Self {
        Self { dialect: engine.dialect(), text: Vec::new(), refusal: None }
    }

    /// Appends SQL, which must not come from a record.
    pub fn push(&mut self, sql: &str) -> &mut Self {
        self.text.extend_from_slice(sql.as_bytes());
        self
    }

    pub fn append(&mut self, other: Self) -> &mut Self {
        self.text.extend(other.text);
        self.refusal = self.refusal.take().or(other.refusal);
        self
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    /// Appends what a dialect writes.
    pub(super) fn write(&mut self, write: impl FnOnce(&mut Vec<u8>) -> SqlResult<()>) -> &mut Self {
        if let Err(refusal) = write(&mut self.text) {
            self.refusal.get_or_insert(refusal);
        }
        self
    }

    pub fn value(&mut self, cell: Cell<'_>) -> &mut Self {
        let dialect = self.dialect;
        self.write(|out| dialect.literal(cell, out))
    }

    /// Appends SQL of ours, with a value in place of each `?`.
    pub fn with(&mut self, sql: &str, values: &[Cell<'_>]) -> &mut Self {
        for (index, piece) in sql.split('?').enumerate() {
            self.push(piece);
            if let Some(value) = values.get(index) {
                self.value(*value);
            }
        }
        self
    }

    pub fn parameter(&mut self, cell: Cell<'_>, placement: Placement) -> &mut Self {
        let dialect = self.dialect;
        if cell.kind == Kind::Null && placement == Placement::Arithmetic {
            let message = "a null or absent value is used in arithmetic, which would erase the result; COALESCE gives it a default";
            return self.write(|_| Err(SqlError::new(Fault::Data, message)));
        }
        // Money often travels as a JSON string, which MySQL and SQLite would add up as a float.
        let digits = crate::record::number::plain(cell.bytes).filter(|_| placement == Placement::Arithmetic);
        let cell = digits.as_ref().map_or(cell, |digits| Cell::new(Kind::Number, digits));
        self.push(" ").write(|out| dialect.parameter(cell, placement, out)).push(" ")
    }

    pub fn separated<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.push(separator);
            }
            write(self, item);
        }
        self
    }

    /// `(1,'a'),(2,'b')`.
    pub fn tuples<'a>(&mut self, rows: impl Iterator<Item = impl Iterator<Item = Cell<'a>>>) -> &mut Self {
        self.separated(",", rows, |sql, row| {
            sql.push("(").separated(",", row, |sql, cell| _ = sql.value(cell)).push(")");
        })
    }

    /// `a = 1, b = 'x'`, or with another separator.
    pub fn equations(&mut self, separator: &str, columns: &[Column], row: Row<'_>) -> &mut Self {
        self.separated(separator, columns.iter().zip(row), |sql, (column, cell)| {
            sql.push(&column.sql_name).push(" = ").value(cell);
        })
    }

    pub fn insert(&mut self, table: &Table, columns: &[Column], rows: &[[Row<'_>; 3]]) -> &mut Self {
        self.dialect.insert(self, table, columns, rows);
        self
    }

    pub fn any_key(&mut self, columns: &[Column], keys: &[Row<'_>]) -> &mut Self {
        self.dialect.any_key(self, columns, keys);
        self
    }

    /// `a IN (1,2)`.
    pub(super) fn in_list(&mut self, column: &Column, keys: &[Row<'_>]) {
        self.push(&column.sql_name).push(" IN (").separated(",", keys, |sql, key| _ = sql.value(key.cell(0))).push(")");
    }

    pub fn finish(self) -> SqlResult<String> {
        match self.refusal {
            Some(refusal) => Err(refusal),
            None => String::from_utf8(self.text).map_err(|_| SqlError::new(Fault::Data, "a value is not UTF-8 text")),
        }
    }
}
