//! Avro and Protobuf, rewritten as JSON with every digit kept, so that one kind of path serves all formats.

mod avro;
mod protobuf;
mod registry;

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::SignedDuration;
use jiff::civil::DateTime;

pub(crate) use self::registry::Registry;

/// Bounds the recursion through a schema that contains itself.
const MOST_DEPTH: usize = 100;
const MOST_DECIMAL_BYTES: usize = 400;

/// Stands before the default of a Protobuf field that was not set.
pub(crate) const UNSET: u8 = b' ';

/// Completes "cannot be read as avro: ...".
type Decoding<T = ()> = Result<T, String>;

/// How a key's or value's bytes are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Text,
    Bytes,
    Avro,
    Protobuf,
}

impl Format {
    pub const ALL: [(&str, Self); 5] = [
        ("json", Self::Json),
        ("text", Self::Text),
        ("bytes", Self::Bytes),
        ("avro", Self::Avro),
        ("protobuf", Self::Protobuf),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub fn needs_schema(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf)
    }

    pub fn has_fields(self) -> bool {
        self == Self::Json || self.needs_schema()
    }
}

#[derive(Debug)]
pub(crate) enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
}

impl Schema {
    pub fn avro(text: &str) -> Decoding<Self> {
        avro::Schema::parse(text, &[]).map(Self::Avro)
    }

    /// Imports are looked for beside the file, and in the folders above it.
    pub fn protobuf(path: &Path, text: String, message: Option<&str>) -> Decoding<Self> {
        protobuf::Schema::from_file(path, text, message).map(Self::Protobuf)
    }
}

/// Where a record's schema comes from.
#[derive(Debug, Clone)]
pub(crate) enum Schemas {
    Registry(Arc<Registry>),
    Local { schema: Arc<Schema>, framed: bool },
}

#[derive(Debug, Clone)]
pub(crate) struct Encoding {
    pub format: Format,
    /// Present if the format needs them.
    pub schemas: Option<Schemas>,
}

/// One thread's working memory.
#[derive(Debug, Default)]
pub(crate) struct Rewritten {
    json: Vec<u8>,
    /// Spares most records the registry's lock.
    last: Option<(u32, Arc<Schema>)>,
}

/// Confluent's framing: a zero, the schema's id, and the rest.
pub(crate) fn unframe(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}

impl Encoding {
    /// The registry and the id that it must know before these bytes can be read.
    pub fn needs(&self, bytes: Option<&[u8]>) -> Option<(&Registry, u32)> {
        let Some(Schemas::Registry(registry)) = &self.schemas else { return None };
        Some((registry, unframe(bytes?)?.0))
    }

    /// The bytes as JSON. Of the outermost fields, those that are not `wanted` may be left out.
    pub fn json<'a>(
        &self,
        bytes: &'a [u8],
        wanted: &dyn Fn(&str) -> bool,
        out: &'a mut Rewritten,
    ) -> Decoding<&'a [u8]> {
        let frame =
            || unframe(bytes).ok_or("it does not start with a zero and a schema id, as Confluent's serializers write");
        let (schema, body, framed) = match &self.schemas {
            None => return Ok(unframe(bytes).map_or(bytes, |(_, rest)| rest)),
            Some(Schemas::Local { schema, framed }) => (schema, if *framed { frame()?.1 } else { bytes }, *framed),
            Some(Schemas::Registry(registry)) => {
                let (id, body) = frame()?;
                let last = match out.last.take() {
                    Some(last) if last.0 == id => last,
                    _ => (id, registry.get(id)?),
                };
                (&out.last.insert(last).1, body, true)
            }
        };
        out.json.clear();
        match (&**schema, self.format) {
            (Schema::Avro(schema), Format::Avro) => schema.write_json(body, wanted, &mut out.json),
            (Schema::Protobuf(schema), Format::Protobuf) => schema.write_json(body, framed, wanted, &mut out.json),
            (Schema::Avro(_), _) => Err("its schema is Avro; set the format to \"avro\"".into()),
            (Schema::Protobuf(_), _) => Err("its schema is Protobuf; set the format to \"protobuf\"".into()),
        }
        .map_err(|why| match !framed && unframe(bytes).is_some() {
            true => format!("{why}; it seems to start with a schema id, so set framing = \"confluent\""),
            false => why,
        })?;
        Ok(&out.json)
    }
}

fn write_json(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    _ = serde_json::to_writer(out, value);
}

/// A string if the bytes are UTF-8, `{"base64": ...}` if not, or null.
pub(crate) fn write_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = bytes else { return out.extend_from_slice(b"null") };
    match str::from_utf8(bytes) {
        Ok(text) => json_escape_simd::escape_into(text, out),
        Err(_) => out.extend_from_slice(format!("{{\"base64\":\"{}\"}}", BASE64_STANDARD.encode(bytes)).as_bytes()),
    }
}

/// JSON has no NaN, and a null in its place would go unnoticed.
fn write_float<T: serde::Serialize + Into<f64> + Copy>(float: T, out: &mut Vec<u8>) {
    if float.into().is_finite() { write_json(&float, out) } else { write_json(&float.into().to_string(), out) }
}

/// From big-endian two's complement.
fn write_decimal(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) -> Decoding {
    if unscaled.len() > MOST_DECIMAL_BYTES || scale.unsigned_abs() > 1_000 {
        return Err("a decimal has more than 1,000 digits".into());
    }
    let number = BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale);
    out.extend_from_slice(number.with_scale(scale.max(0)).to_plain_string().as_bytes());
    Ok(())
}

/// Not through a timestamp, which stops short of 9999-12-31, the usual date for "no end".
fn utc(nanoseconds: i128) -> Decoding<DateTime> {
    let since = SignedDuration::try_from_nanos_i128(nanoseconds);
    let time = since.and_then(|since| jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).ok());
    time.ok_or_else(|| "a time lies outside the years -9999 to 9999".into())
}

/// Writes the comma, if an item came before.
fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'[' | b'{')) {
        out.push(b',');
    }
}

fn write_name(name: &str, out: &mut Vec<u8>) {
    separate(out);
    write_json(name, out);
    out.push(b':');
}

fn zigzag(input: &mut &[u8]) -> Decoding<i64> {
    let raw = prost::encoding::decode_varint(input).map_err(|_| "it ends too soon")?;
    Ok((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
}
