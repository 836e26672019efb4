//! Reads a record once, however many selectors look into it.

use super::json::{Paths, Spans};
use super::selector::{Selector, Step, Target};
use super::{Cell, Kind, Record};

/// How a key's or value's bytes are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Text,
    Bytes,
}

/// The key or the value.
#[derive(Debug, Clone)]
struct Part {
    name: &'static str,
    format: Format,
    paths: Paths,
    wanted: bool,
}

impl Part {
    fn new(name: &'static str, format: Format) -> Self {
        Self { name, format, paths: Paths::default(), wanted: false }
    }

    fn want(&mut self, steps: &[Step]) -> usize {
        self.wanted = true;
        self.paths.add(steps)
    }

    fn decode<'a>(&'a self, bytes: Option<&'a [u8]>, spans: &'a mut Spans) -> DecodedPart<'a> {
        let fault = bytes.filter(|_| self.wanted && self.format != Format::Bytes).and_then(|bytes| {
            let fault = match str::from_utf8(bytes) {
                Err(error) => format!("is not UTF-8 text: {error}"),
                Ok(_) if self.format == Format::Text => return None,
                Ok(text) => format!("is not JSON: {}", self.paths.find(text, spans).err()?),
            };
            Some(format!("the {} {fault}", self.name))
        });
        DecodedPart { part: self, bytes, spans, fault }
    }
}

struct DecodedPart<'a> {
    part: &'a Part,
    bytes: Option<&'a [u8]>,
    spans: &'a Spans,
    /// Kept until a selector asks, so that a record with a broken value can still be keyed by its Kafka key.
    fault: Option<String>,
}

impl DecodedPart<'_> {
    fn with<T>(&self, slot: usize, raw_json: bool, take: impl FnOnce(Option<Cell<'_>>) -> T) -> Result<T, String> {
        let bytes = match (self.bytes, &self.fault) {
            (_, Some(fault)) => return Err(fault.clone()),
            (None, _) if slot == 0 => return Ok(take(Some(Cell::NULL))),
            (None, _) if self.part.name == "key" => return Ok(take(None)),
            (None, _) => {
                return Err("the record is a tombstone (`source.tombstones = \"skip\"` passes over those)".into());
            }
            (Some(bytes), None) => bytes,
        };
        let json = match self.part.format {
            Format::Text => return Ok(take(Some(Cell::new(Kind::Text, bytes)))),
            Format::Bytes => return Ok(take(Some(Cell::new(Kind::Bytes, bytes)))),
            Format::Json => &bytes[self.spans[slot].clone()],
        };
        let cell = match json {
            [] => return Ok(take(None)),
            b"null" => Cell::NULL,
            _ if raw_json => Cell::new(Kind::Json, json),
            [b'{' | b'[', ..] => Cell::new(Kind::Json, json),
            b"true" | b"false" => Cell::new(Kind::Bool, json),
            [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Cell::new(Kind::Text, text),
            [b'"', ..] => {
                let text: String =
                    serde_json::from_slice(json).map_err(|error| format!("a string is broken: {error}"))?;
                return Ok(take(Some(Cell::text(&text))));
            }
            _ => Cell::new(Kind::Number, json),
        };
        Ok(take(Some(cell)))
    }
}

/// A selector that a [`Decoder`] knows.
#[derive(Debug, Clone)]
pub(crate) struct Compiled {
    pub selector: Selector,
    slot: usize,
}

/// Working memory that one thread reuses for every record.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    key: Spans,
    value: Spans,
}

#[derive(Debug, Clone)]
pub(crate) struct Decoder {
    key: Part,
    value: Part,
    pub wants_headers: bool,
}

impl Decoder {
    pub fn new(key: Format, value: Format) -> Self {
        Self { key: Part::new("key", key), value: Part::new("value", value), wants_headers: false }
    }

    pub fn compile(&mut self, selector: &Selector) -> Compiled {
        self.wants_headers |= matches!(selector.target, Target::Header(_));
        let slot = match &selector.target {
            Target::Value(steps) => self.value.want(steps),
            Target::Key(steps) => self.key.want(steps),
            _ => 0,
        };
        Compiled { selector: selector.clone(), slot }
    }

    pub fn decode<'a>(&'a self, record: Record<'a>, scratch: &'a mut Scratch) -> Decoded<'a> {
        let key = self.key.decode(record.key, &mut scratch.key);
        Decoded { record, key, value: self.value.decode(record.value, &mut scratch.value) }
    }
}

pub(crate) struct Decoded<'a> {
    pub record: Record<'a>,
    key: DecodedPart<'a>,
    value: DecodedPart<'a>,
}

impl Decoded<'_> {
    /// Hands `take` what the selector finds, or `None` if the record lacks it. `raw_json` keeps a string's quotes.
    pub fn with<T>(
        &self,
        compiled: &Compiled,
        raw_json: bool,
        take: impl FnOnce(Option<Cell<'_>>) -> T,
    ) -> Result<T, String> {
        let mut digits = itoa::Buffer::new();
        let record = &self.record;
        let cell = match &compiled.selector.target {
            Target::Value(_) => return self.value.with(compiled.slot, raw_json, take),
            Target::Key(_) => return self.key.with(compiled.slot, raw_json, take),
            Target::Header(name) => {
                record.headers().filter(|header| header.0 == name.as_bytes()).last().map(|header| {
                    let is_text = header.1.is_some_and(|bytes| str::from_utf8(bytes).is_ok());
                    Cell::or_null(if is_text { Kind::Text } else { Kind::Bytes }, header.1)
                })
            }
            Target::Topic => Some(Cell::text(record.topic)),
            Target::Partition => Some(Cell::new(Kind::Number, digits.format(record.partition))),
            Target::Offset => Some(Cell::new(Kind::Number, digits.format(record.offset))),
            Target::Timestamp => record.timestamp.map(|millis| Cell::new(Kind::Millis, digits.format(millis))),
            Target::Constant(..) => compiled.selector.as_constant(),
        };
        Ok(take(cell))
    }
}
