//! Turns a decoded record into a row: a key, or the values for some columns.

use std::borrow::Cow;
use std::fmt;

use super::decode::Compiled;
use super::{Cell, ColumnType, Decoded, Decoder, Form, Kind, Row, Selector};
use crate::words;

/// No database indexes a longer key.
const MOST_KEY_BYTES: usize = 3_072;

/// Why a record yields no row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Problem {
    /// The record cannot be read, or lacks its key.
    Unreadable(String),
    /// The value is there, and its column cannot hold it.
    Misfit(String),
    /// The record has so many bytes that it is not even copied.
    TooLarge(usize),
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(reason) | Self::Misfit(reason) => out.write_str(reason),
            Self::TooLarge(size) => write!(out, "the record has {size} bytes, and the limit is 64 MiB"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Absent values become NULL.
    Values(Form),
    /// Every part must be there.
    Key,
    /// It must be there too.
    Version,
    /// A key in one cell, whatever its parts: a single text as itself, anything else as a JSON array.
    /// `kreplay_idempotency` stores this, so it must never change.
    JoinedKey,
}

/// A column or parameter, and where its value comes from.
#[derive(Debug, Clone)]
pub(crate) struct Field {
    pub name: String,
    pub column: ColumnType,
    compiled: Compiled,
}

impl Field {
    pub fn new(decoder: &mut Decoder, name: &str, selector: &Selector, column: ColumnType) -> Self {
        Self { name: name.to_owned(), column, compiled: decoder.compile(selector) }
    }

    pub fn selector(&self) -> &Selector {
        &self.compiled.selector
    }

    pub fn is_in(&self, record: &Decoded<'_>) -> bool {
        record.with(&self.compiled, false, |cell| cell.is_some()).unwrap_or(false)
    }

    fn write(&self, record: &Decoded<'_>, role: Role, row: &mut Vec<u8>) -> Result<(), Problem> {
        let write = |cell: Option<Cell<'_>>| {
            let form = match (role, key_fault(cell)) {
                (Role::Values(form), _) => form,
                (_, None) => Form::Canonical,
                (_, Some(fault)) => {
                    let what = if role == Role::Version { "version" } else { "key" };
                    return Err(Problem::Unreadable(format!("no {what}: {} {fault}", self.selector())));
                }
            };
            let cell = cell.unwrap_or(Cell::NULL);
            self.column.fit(cell, form, row).map_err(|misfit| {
                let value = words::clipped(&cell.to_string(), 60);
                Problem::Misfit(format!("column {} cannot hold `{value}`, which {misfit}", self.name))
            })
        };
        record.with(&self.compiled, self.column == ColumnType::Json, write).map_err(Problem::Unreadable)?
    }
}

fn key_fault(cell: Option<Cell<'_>>) -> Option<&'static str> {
    match cell {
        None => Some("is absent"),
        Some(Cell { kind: Kind::Null, .. }) => Some("is null"),
        Some(Cell { kind: Kind::Json, .. }) => Some("is an object or an array"),
        Some(Cell { bytes, .. }) if bytes.iter().all(|&byte| byte == b' ') => Some("is empty"),
        Some(Cell { bytes, .. }) if bytes.len() > MOST_KEY_BYTES => Some("is longer than 3,072 bytes"),
        Some(_) => None,
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Projection {
    pub role: Role,
    pub fields: Vec<Field>,
}

impl Projection {
    pub const EMPTY: Self = Self { role: Role::Values(Form::AsWritten), fields: Vec::new() };

    /// The number of cells that [`Self::write`] appends.
    pub fn width(&self) -> usize {
        if self.role == Role::JoinedKey { 1 } else { self.fields.len() }
    }

    /// Whether both give the same row for every record.
    pub fn matches(&self, other: &Self) -> bool {
        let same = |a: &Field, b: &Field| a.selector() == b.selector() && a.column == b.column;
        self.role == other.role
            && self.fields.len() == other.fields.len()
            && self.fields.iter().zip(&other.fields).all(|(a, b)| same(a, b))
    }

    /// The same selectors with no column's limits, for showing what a column refused.
    pub fn untyped(&self) -> Self {
        let fields = self.fields.iter().map(|field| Field { column: ColumnType::Untyped, ..field.clone() });
        Self { role: self.role, fields: fields.collect() }
    }

    /// Appends the record's row; or nothing, if there is a problem.
    pub fn write(&self, record: &Decoded<'_>, row: &mut Vec<u8>) -> Result<(), Problem> {
        let start = row.len();
        let written = self.fields.iter().try_for_each(|field| field.write(record, self.role, row));
        if written.is_err() {
            row.truncate(start);
        } else if self.role == Role::JoinedKey
            && (self.fields.len() > 1 || Row::new(&row[start..]).cell(0).kind != Kind::Text)
        {
            let parts = row.split_off(start);
            Cell::text(&joined(Row::new(&parts))).push(row);
        }
        written
    }
}

pub(crate) fn joined(parts: Row<'_>) -> Cow<'_, str> {
    if let (1, Ok(text)) = (parts.count(), str::from_utf8(parts.cell(0).bytes)) {
        return text.into();
    }
    let mut array = Vec::new();
    for part in parts {
        array.push(if array.is_empty() { b'[' } else { b',' });
        crate::payload::write_bytes(Some(part.bytes), &mut array);
    }
    array.push(b']');
    String::from_utf8_lossy(&array).into_owned().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn joined(parts: &[Vec<u8>]) -> Vec<u8> {
        let mut row = Vec::new();
        parts.iter().for_each(|part| Cell::new(Kind::Bytes, part).push(&mut row));
        super::joined(Row::new(&row)).as_bytes().to_vec()
    }

    #[test]
    fn stored_keys_keep_their_form() {
        assert_eq!(joined(&[b"T1".into()]), b"T1");
        assert_eq!(joined(&[b"pay".into(), vec![0xff]]), br#"["pay",{"base64":"/w=="}]"#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn keys_that_differ_are_joined_differently(
            keys in prop::collection::vec(prop::collection::vec(prop::collection::vec(prop::sample::select(b"a\",\\\xff".to_vec()), 0..3), 2), 40),
        ) {
            let distinct = |keys: Vec<Vec<Vec<u8>>>| keys.into_iter().collect::<std::collections::BTreeSet<_>>().len();
            prop_assert_eq!(distinct(keys.iter().map(|key| vec![joined(key)]).collect()), distinct(keys));
        }
    }
}
