//! What a key's rows must come up to, in a job that may write them again.

use std::cmp::Ordering;

use super::Layout;
use crate::error::{Error, Result};
use crate::job::Idempotency;
use crate::record::{Cell, ColumnType, Decoded, Decoder, Field, Kind, Problem, Projection, Role, Row, number};
use crate::sql::Table;

#[derive(Debug)]
pub(crate) enum Goal {
    /// The record's version, or a later one. A table's rows are read with theirs last.
    Version(Projection),
    /// The number of rows, and then the checked values that each must hold.
    Agreement,
}

impl Goal {
    pub(super) fn of(spec: &Idempotency, decoder: &mut Decoder, table: Option<&Table>) -> Result<Option<Self>> {
        let Some((name, selector)) = spec.version() else { return Ok(spec.redo().map(|_| Self::Agreement)) };
        let column = table.map(|table| table.column(name, "idempotency.version")).transpose()?;
        let holds = match column.map_or(ColumnType::Untyped, |column| column.holds.clone()) {
            ColumnType::SqliteNumeric { integers, scale, .. } => {
                ColumnType::SqliteNumeric { integers, scale, text: false }
            }
            ordered @ (ColumnType::Untyped
            | ColumnType::Integer { .. }
            | ColumnType::Decimal { .. }
            | ColumnType::Time { .. }
            | ColumnType::Date) => ordered,
            _ => {
                return Err(Error::refused(
                    format!(
                        "the version column `{name}` holds neither exact numbers nor times; as text, 10 comes before 9"
                    ),
                    "Keep the version in an integer, decimal or time column.",
                ));
            }
        };
        Ok(Some(Self::Version(Projection {
            role: Role::Version,
            fields: vec![Field::new(decoder, name, selector, holds)],
        })))
    }

    /// Appends the record's goal.
    pub fn write(&self, layout: &Layout, record: &Decoded<'_>, out: &mut Vec<u8>) -> Result<(), Problem> {
        match self {
            Self::Version(version) => version.write(record, out),
            Self::Agreement => {
                Cell::new(Kind::Number, itoa::Buffer::new().format(layout.rows(record, &mut Vec::new())?)).push(out);
                layout.checked.write(record, out)
            }
        }
    }

    /// `Less` if the rows fall short of the goal, and `Greater` if they are newer.
    pub fn compare<'a>(
        &self,
        layout: &Layout,
        mut rows: impl Iterator<Item = Row<'a>> + Clone,
        mut goal: Row<'_>,
    ) -> Ordering {
        match self {
            Self::Version(_) => rows.next().map_or(Ordering::Less, |row| compare_versions(row, goal)),
            Self::Agreement => {
                let count = goal.next().and_then(|count| number::parse(count.bytes));
                let agrees = count == Some(rows.clone().count()) && layout.difference(goal, rows).is_none();
                if agrees { Ordering::Equal } else { Ordering::Less }
            }
        }
    }
}

/// By the last cell of each. NULL, and what is no number where a number is wanted, is older than any version.
pub(crate) fn compare_versions(row: Row<'_>, goal: Row<'_>) -> Ordering {
    match [row, goal].map(|row| row.last().unwrap_or(Cell::NULL)) {
        [theirs, ours] if ours.kind == Kind::Number => {
            number::compare(theirs.bytes, ours.bytes).unwrap_or(Ordering::Less)
        }
        [theirs, ours] => theirs.bytes.cmp(ours.bytes),
    }
}
