//! Values packed into plain byte strings, so that millions of them need no allocation each.
//!
//! A row is its cells end to end, each with a kind and a length. No row is a prefix of another with as many
//! cells, so comparing bytes groups equal keys, and sorts non-negative integers by value.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

/// What a cell's bytes mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// No value.
    Null,
    /// `true` or `false`.
    Bool,
    /// A decimal number, in its exact digits.
    Number,
    /// UTF-8.
    Text,
    /// Any bytes.
    Bytes,
    /// A JSON object or array, as written.
    Json,
    /// A record's timestamp, as the digits of its epoch milliseconds.
    Millis,
    /// A date and time in UTC, for a column that knows zones.
    Instant,
}

const KINDS: [Kind; 8] =
    [Kind::Null, Kind::Bool, Kind::Number, Kind::Text, Kind::Bytes, Kind::Json, Kind::Millis, Kind::Instant];
/// In place of a length, says that eight bytes of length follow.
const LONG: u8 = u8::MAX;

/// One value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    /// What the bytes mean.
    pub kind: Kind,
    /// The value.
    pub bytes: &'a [u8],
}

impl<'a> Cell<'a> {
    pub const NULL: Cell<'static> = Cell { kind: Kind::Null, bytes: b"" };

    pub fn new(kind: Kind, bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { kind, bytes: bytes.as_ref() }
    }

    pub fn text(text: &'a str) -> Self {
        Self::new(Kind::Text, text)
    }

    pub fn or_null(kind: Kind, bytes: Option<&'a [u8]>) -> Self {
        bytes.map_or(Cell::NULL, |bytes| Self { kind, bytes })
    }

    pub fn non_null(self) -> Option<&'a [u8]> {
        (self.kind != Kind::Null).then_some(self.bytes)
    }

    /// Appends this cell to a row.
    #[inline]
    pub fn push(self, row: &mut Vec<u8>) {
        match u8::try_from(self.bytes.len()) {
            Ok(length) if length != LONG => row.extend_from_slice(&[self.kind as u8, length]),
            _ => {
                row.extend_from_slice(&[self.kind as u8, LONG]);
                row.extend_from_slice(&(self.bytes.len() as u64).to_be_bytes());
            }
        }
        row.extend_from_slice(self.bytes);
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, str::from_utf8(self.bytes)) {
            (Kind::Null, _) => out.write_str("NULL"),
            (_, Ok(text)) => out.write_str(text),
            (_, Err(_)) => write!(out, "base64:{}", BASE64_STANDARD.encode(self.bytes)),
        }
    }
}

/// A sequence of cells, and an iterator over them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    pub fn new(encoded: &'a [u8]) -> Self {
        Self(encoded)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Splits off the first `cells` cells.
    pub fn take_row(&mut self, cells: usize) -> Row<'a> {
        let whole = self.0;
        for _ in 0..cells {
            self.next();
        }
        Row(&whole[..whole.len() - self.0.len()])
    }

    pub fn cell(mut self, index: usize) -> Cell<'a> {
        self.nth(index).unwrap_or(Cell::NULL)
    }
}

impl<'a> Iterator for Row<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        let (&[kind, short], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match short {
            LONG => rest.split_first_chunk().map(|(long, rest)| (u64::from_be_bytes(*long) as usize, rest))?,
            _ => (usize::from(short), rest),
        };
        let (bytes, rest) = rest.split_at_checked(length)?;
        self.0 = rest;
        Some(Cell { kind: *KINDS.get(usize::from(kind))?, bytes })
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.enumerate().try_for_each(|(index, cell)| write!(out, "{}{cell}", if index == 0 { "" } else { " / " }))
    }
}

/// Many rows in one buffer.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rows {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    pub fn sized_alike(&self) -> Self {
        Self { bytes: Vec::with_capacity(self.bytes.len() * 9 / 8), ends: Vec::with_capacity(self.len() * 9 / 8) }
    }

    pub fn push(&mut self, row: Row<'_>) {
        self.push_with(|bytes| bytes.extend_from_slice(row.0));
    }

    /// Adds the row that `write` appends.
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        result
    }

    pub fn get(&self, index: usize) -> Row<'_> {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        Row(&self.bytes[start..self.ends[index]])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(self.ends.as_slice())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(parts: &[Vec<u8>]) -> Vec<u8> {
        let mut row = Vec::new();
        parts.iter().for_each(|part| Cell::new(Kind::Bytes, part).push(&mut row));
        row
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn cells_come_back_whole(parts in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..5)) {
            let row = encode(&parts);
            prop_assert_eq!(Row::new(&row).map(|cell| cell.bytes.to_vec()).collect::<Vec<_>>(), parts);
        }

        #[test]
        fn moving_a_boundary_makes_another_key(bytes in prop::collection::vec(0..5u8, 1..600), a: usize, b: usize) {
            let cut = |at: usize| encode(&[bytes[..at % bytes.len()].to_vec(), bytes[at % bytes.len()..].to_vec()]);
            prop_assert_eq!(cut(a).starts_with(&cut(b)), a % bytes.len() == b % bytes.len());
        }

        #[test]
        fn integers_sort_by_value(a: u64, b: u32) {
            let key = |number: u64| encode(&[number.to_string().into_bytes()]);
            prop_assert_eq!(key(a >> 30).cmp(&key(b.into())), (a >> 30).cmp(&b.into()));
        }
    }
}
