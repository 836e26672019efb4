//! Many rows as one, for PostgreSQL: sqlx spends longer on a row than the server does on finding it.
//!
//! The row has their number, and then for each column its values end to end and the number that are not NULL.

use super::session::OnRow;
use crate::record::{Cell, Kind, Row, number};

const BETWEEN: u8 = 0x1f;
const NULL: u8 = 0x1e;

/// What goes before and after a query of so many columns.
pub fn around(width: usize) -> (String, String) {
    let pack = |n| format!(", string_agg(COALESCE(c{n}::text, E'\\x{NULL:x}'), E'\\x{BETWEEN:x}'), count(c{n})");
    let names: Vec<_> = (0..width).map(|n| format!("c{n}")).collect();
    (
        format!("SELECT count(*){} FROM (", (0..width).map(pack).collect::<String>()),
        format!(") packed({})", names.join(", ")),
    )
}

/// Gives `None`, and no row, if a value holds one of the marks.
pub fn unpack(mut packed: Row<'_>, on_row: OnRow<'_>) -> Option<()> {
    let count = |cell: Cell<'_>| number::parse::<usize>(cell.bytes);
    let (rows, mut columns, mut row) = (count(packed.next()?)?, Vec::new(), Vec::new());
    while let Some((values, not_null)) = packed.next().zip(packed.next()) {
        let marks = |mark| memchr::memchr_iter(mark, values.bytes).count();
        if marks(BETWEEN) != rows.saturating_sub(1) || marks(NULL) + count(not_null)? != rows {
            return None;
        }
        columns.push(values.bytes);
    }
    for _ in 0..rows {
        row.clear();
        for rest in &mut columns {
            let (value, after) = rest.split_at(memchr::memchr(BETWEEN, rest).unwrap_or(rest.len()));
            *rest = after.get(1..).unwrap_or_default();
            Cell::or_null(Kind::Text, (value != [NULL]).then_some(value)).push(&mut row);
        }
        on_row(Row::new(&row));
    }
    Some(())
}
