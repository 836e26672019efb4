//! Records, and the values that selectors take from them.

mod batch;
mod cel_values;
mod cell;
mod column;
mod decode;
pub(crate) mod envelope;
mod expression;
mod json;
pub(crate) mod number;
mod offsets;
mod projection;
mod selector;

pub use batch::{Batch, Item};
pub(crate) use batch::{Chunk, Fate, Selected};
pub(crate) use cell::{Cell, Kind, Row, Rows};
pub(crate) use column::{ColumnType, Form, SQLITE_DIGITS};
pub(crate) use decode::{Compiled, Decoded, Decoder, Scratch};
pub(crate) use expression::Purpose;
pub(crate) use offsets::{OffsetSet, Position};
pub(crate) use projection::{Field, Problem, Projection, Role, joined};
pub(crate) use selector::{Mapping, Selector};

const MOST_RECORD_BYTES: usize = 64 << 20;

/// One Kafka record, borrowed from the buffer that holds it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
    /// Epoch milliseconds, if the record has a timestamp.
    pub timestamp: Option<i64>,
    /// The key; `None` is null, which is not the same as empty.
    pub key: Option<&'a [u8]>,
    /// The value; `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Names and values in turn.
    pub(crate) headers: Row<'a>,
}

impl<'a> Record<'a> {
    /// The headers in order. Names may repeat, and need not be UTF-8.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut cells = self.headers;
        std::iter::from_fn(move || Some((cells.next()?.bytes, cells.next()?.non_null())))
    }

    /// `TOPIC:PARTITION:OFFSET`, as `--only` takes it.
    pub fn id(&self) -> String {
        let mut id = Vec::new();
        self.write_id(&mut id);
        String::from_utf8_lossy(&id).into_owned()
    }

    /// The record as one line of JSON, without the newline.
    pub fn envelope(&self) -> String {
        let mut line = Vec::new();
        envelope::write(self, &mut line);
        String::from_utf8_lossy(&line).into_owned()
    }

    pub(crate) fn write_id(&self, out: &mut Vec<u8>) {
        for piece in
            [self.topic, ":", itoa::Buffer::new().format(self.partition), ":", itoa::Buffer::new().format(self.offset)]
        {
            out.extend_from_slice(piece.as_bytes());
        }
    }

    pub(crate) fn check_size(&self) -> Result<(), Problem> {
        match self.size() {
            ..=MOST_RECORD_BYTES => Ok(()),
            size => Err(Problem::TooLarge(size)),
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.as_bytes().len()
    }
}
