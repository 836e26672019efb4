//! Reads a record once, however many selectors look into it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::Value;

use super::expression::Expression;
use super::json::{Paths, Spans};
use super::selector::{Selector, Step, Target};
use super::{Cell, Kind, Record, cel_values};
use crate::payload::{self, Encoding, Format, Rewritten};

/// The key or the value.
#[derive(Debug, Clone)]
struct Part {
    name: &'static str,
    encoding: Encoding,
    paths: Paths,
    wanted: bool,
    wanted_whole: bool,
}

impl Part {
    fn new(name: &'static str, encoding: &Encoding) -> Self {
        Self { name, encoding: encoding.clone(), paths: Paths::default(), wanted: false, wanted_whole: false }
    }

    fn want(&mut self, steps: &[Step]) -> usize {
        self.wanted = true;
        self.wanted_whole |= steps.is_empty();
        self.paths.add(steps)
    }

    /// The bytes that the spans refer to, or what completes "the value ...".
    fn read<'a>(&self, bytes: &'a [u8], spans: &mut Spans, rewritten: &'a mut Rewritten) -> Result<&'a [u8], String> {
        let as_text = |bytes| str::from_utf8(bytes).map_err(|error| format!("is not UTF-8 text: {error}"));
        match self.encoding.format {
            Format::Bytes => return Ok(bytes),
            Format::Text => return as_text(bytes).map(str::as_bytes),
            _ => {}
        }
        let is_wanted = |name: &str| self.wanted_whole || self.paths.starts_with(name);
        let json = self
            .encoding
            .json(bytes, &is_wanted, rewritten)
            .map_err(|why| format!("cannot be read as {}: {why}", self.encoding.format.name()))?;
        let found = as_text(json)
            .and_then(|text| self.paths.find(text, spans).map_err(|error| format!("is not JSON: {error}")));
        found.map(|()| json).map_err(|fault| match payload::unframe(bytes) {
            Some((id, _)) => {
                let setting = if self.name == "key" { "key_format" } else { "format" };
                format!("is not JSON, and starts with schema id {id}: set {setting} = \"avro\" or \"protobuf\", and `schema_registry`")
            }
            None => fault,
        })
    }

    fn decode<'a>(
        &'a self,
        bytes: Option<&'a [u8]>,
        (spans, rewritten): &'a mut (Spans, Rewritten),
    ) -> DecodedPart<'a> {
        let bytes = match bytes {
            Some(bytes) if self.wanted => {
                self.read(bytes, spans, rewritten).map(Some).map_err(|fault| format!("the {} {fault}", self.name))
            }
            unread => Ok(unread),
        };
        DecodedPart { part: self, bytes, spans }
    }
}

struct DecodedPart<'a> {
    part: &'a Part,
    /// A fault is kept until a selector asks, so that a record with a broken value can still be keyed by its Kafka key.
    bytes: Result<Option<&'a [u8]>, String>,
    spans: &'a Spans,
}

impl DecodedPart<'_> {
    fn with<T>(&self, slot: usize, raw_json: bool, take: impl FnOnce(Option<Cell<'_>>) -> T) -> Result<T, String> {
        let bytes = match &self.bytes {
            Err(fault) => return Err(fault.clone()),
            Ok(None) if slot == 0 => return Ok(take(Some(Cell::NULL))),
            Ok(None) if self.part.name == "key" => return Ok(take(None)),
            Ok(None) => {
                return Err("the record is a tombstone (`source.tombstones = \"skip\"` passes over those)".into());
            }
            Ok(Some(bytes)) => *bytes,
        };
        let json = match self.part.encoding.format {
            Format::Text => return Ok(take(Some(Cell::new(Kind::Text, bytes)))),
            Format::Bytes => return Ok(take(Some(Cell::new(Kind::Bytes, bytes)))),
            _ => &bytes[self.spans[slot].clone()],
        };
        let cell = match json {
            [] => return Ok(take(None)),
            b"null" => Cell::NULL,
            _ if raw_json => Cell::new(Kind::Json, json),
            [b'{' | b'[', ..] => match self.binary(json) {
                Some(bytes) => return Ok(take(Some(Cell::new(Kind::Bytes, &bytes)))),
                None => Cell::new(Kind::Json, json),
            },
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

    /// Avro has only null for a field that is absent, and Protobuf only the default.
    fn is_unset(&self, slot: usize) -> bool {
        let (Ok(Some(json)), Some(span)) = (&self.bytes, self.spans.get(slot)) else { return false };
        self.part.encoding.format.needs_schema()
            && (&json[span.clone()] == b"null" || json[..span.start].ends_with(&[payload::UNSET]))
    }

    /// A field of bytes, which the rewriting as JSON has wrapped.
    fn binary(&self, json: &[u8]) -> Option<Vec<u8>> {
        let encoded = json.strip_prefix(b"{\"base64\":\"").filter(|_| self.part.encoding.format.needs_schema())?;
        BASE64_STANDARD.decode(encoded.strip_suffix(b"\"}")?).ok()
    }
}

/// A selector that a [`Decoder`] knows.
#[derive(Debug, Clone)]
pub(crate) struct Compiled {
    pub selector: Selector,
    slot: usize,
    /// The paths of a computed one.
    inputs: Vec<Compiled>,
}

/// Working memory that one thread reuses for every record.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    key: (Spans, Rewritten),
    value: (Spans, Rewritten),
}

#[derive(Debug, Clone)]
pub(crate) struct Decoder {
    key: Part,
    value: Part,
    pub wants_headers: bool,
}

impl Decoder {
    pub fn new(key: &Encoding, value: &Encoding) -> Self {
        Self { key: Part::new("key", key), value: Part::new("value", value), wants_headers: false }
    }

    pub fn compile(&mut self, selector: &Selector) -> Compiled {
        self.wants_headers |= matches!(selector.target, Target::Header(_));
        let (mut slot, mut inputs) = (0, Vec::new());
        match &selector.target {
            Target::Value(steps) => slot = self.value.want(steps),
            Target::Key(steps) => slot = self.key.want(steps),
            Target::Computed(expression) => {
                inputs.extend(expression.inputs.iter().map(|input| self.compile(&input.path)))
            }
            _ => {}
        }
        Compiled { selector: selector.clone(), slot, inputs }
    }

    /// Has all of an Avro or Protobuf value rewritten, for showing it.
    pub fn want_whole_value(&mut self) {
        if self.value.encoding.format.needs_schema() {
            self.value.want(&[]);
        }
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
            Target::Computed(expression) => {
                return self
                    .compute(compiled, expression, raw_json)
                    .map(|(kind, bytes)| take(Some(Cell::new(kind, &bytes))));
            }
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

    /// Whether a condition holds.
    pub fn test(&self, condition: &Compiled) -> Result<bool, String> {
        let truth = self.with(condition, false, |cell| {
            cell.filter(|cell| cell.kind == Kind::Bool).map(|cell| cell.bytes == b"true")
        })?;
        truth.ok_or_else(|| format!("`{}` gives neither true nor false", condition.selector))
    }

    fn compute(
        &self,
        compiled: &Compiled,
        expression: &Arc<Expression>,
        raw_json: bool,
    ) -> Result<(Kind, Vec<u8>), String> {
        let read = |index: usize| {
            let (input, path) = (&expression.inputs[index], &compiled.inputs[index]);
            let is_unset = || match path.selector.target {
                Target::Value(_) => self.value.is_unset(path.slot),
                Target::Key(_) => self.key.is_unset(path.slot),
                _ => false,
            };
            self.with(path, false, |cell| match cell {
                _ if input.presence => Ok(Value::Bool(cell.is_some() && !is_unset())),
                Some(cell) => cel_values::from_cell(cell, expression.purpose),
                None => Err(format!("{} is absent (has() tests for that)", input.path)),
            })?
        };
        let value = expression.evaluate(read).and_then(|value| match value {
            Value::String(text) if raw_json => {
                Ok((Kind::Json, serde_json::Value::from(text.as_str()).to_string().into_bytes()))
            }
            value => cel_values::to_cell(value),
        });
        value.map_err(|why| format!("`{}` failed: {why}", crate::words::clipped(&compiled.selector.to_string(), 80)))
    }

    /// The value as JSON, if it is Avro or Protobuf and was wanted whole.
    pub fn rewritten_value(&self) -> Option<&[u8]> {
        self.value
            .bytes
            .as_ref()
            .ok()?
            .filter(|_| self.value.part.encoding.format.needs_schema() && self.value.part.wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::super::expression::Purpose;
    use super::*;

    const JSON: Encoding = Encoding { format: Format::Json, schemas: None };
    const VALUE: &str = r#"{"amount": 19.99, "round": 10.00, "account": 42, "big": 20230512140000000001234, "status": "OK",
        "at": 1683871200000, "items": [{"price": 0.10}, {"price": 0.20}]}"#;

    fn select(selector: crate::Result<Selector>) -> Result<String, String> {
        let mut decoder = Decoder::new(&JSON, &JSON);
        let compiled = decoder.compile(&selector.map_err(|error| error.cause)?);
        let record = Record { topic: "t", value: Some(VALUE.as_bytes()), ..Record::default() };
        decoder.decode(record, &mut Scratch::default()).with(&compiled, false, |cell| cell.unwrap().to_string())
    }

    #[test]
    fn computed_selectors_are_exact_or_fail() {
        for (text, expected) in [
            ("to_minor(value.amount, 2)", Ok("1999")),
            ("from_minor(-to_minor(value.amount, 2) * 3, 2)", Ok("-59.97")),
            ("from_minor(5, 2)", Ok("0.05")),
            ("value.account + 1", Ok("43")),
            ("topic + ':' + string(value.account)", Ok("t:42")),
            ("value.status == 'OK' ? value.big : 0", Ok("20230512140000000001234")),
            ("value.items.map(value, to_minor(value.price, 2))[1]", Ok("20")),
            ("epoch_ms(value.at)", Ok("1683871200000")),
            ("has(value.note) ? value.note : 'none'", Ok("none")),
            ("value.note + 'x'", Err("value.note is absent")),
            ("value.amount * 100", Err("fractional")),
            ("int(value.amount)", Err("fractional")),
            ("value.round / 3", Err("fractional")),
            ("value.round == 10 && value.amount != 19", Ok("true")),
            ("int(value.amount * 100.0)", Err("float")),
            ("to_minor(value.amount, 1)", Err("199.9 is not")),
            ("to_minr(value.amount, 2)", Err("not a function")),
            ("valeu.account + 1", Err("`valeu` is not known")),
        ] {
            match (select(Selector::parse(text)), expected) {
                (Err(why), Err(words)) if why.contains(words) => {}
                (actual, _) => {
                    assert_eq!(actual.as_deref(), expected.map_err(String::from).as_ref().copied(), "{text}")
                }
            }
        }
    }

    #[test]
    fn filters_compare_numbers_by_value() {
        for text in [
            "value.account == 42 && value.amount > 19 && value.amount == 19.99 && value.round == 10 && value.account < 42.5",
            "value.status in ['OK', 'PAID'] && value.status.startsWith('O') && size(value.items) == 2 && value.status.matches('^O')",
            "value.missing == 1 || !('x-id' in headers)",
            "to_minor(value.amount, 2) == 1999 && value.items.exists(item, item.price == 0.2)",
            "epoch_ms(value.at) == timestamp('2023-05-12T14:00:00+08:00') && type(value.status) == string",
        ] {
            assert_eq!(select(Selector::condition(text, Purpose::Filter)).as_deref(), Ok("true"), "{text}");
        }
        for (text, words) in [
            ("value.big == 1", "too many digits"),
            ("value.amount + value.round > 1", "fractional"),
            ("value.account != '42'", "text with a number"),
            ("value.status in [1, 2]", "text with a number"),
        ] {
            assert!(select(Selector::condition(text, Purpose::Filter)).unwrap_err().contains(words), "{text}");
        }
    }

    #[test]
    fn the_deepest_expression_that_fits_is_refused_without_overflow() {
        for text in [
            "(".repeat(16_000),
            "value".to_owned() + &".a".repeat(8_000) + "+1",
            "1".to_owned() + &"+1".repeat(8_000),
            "!-".repeat(8_000) + "1",
        ] {
            assert!(Selector::parse(&text).is_err());
        }
    }
}
