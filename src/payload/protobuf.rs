//! Protobuf messages as JSON. Unlike the canonical mapping, 64-bit integers stay numbers and defaults are present.

use std::collections::HashMap;
use std::path::Path;

use prost_reflect::{DynamicMessage, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};

use super::{Decoding, UNSET, separate, utc, write_bytes, write_decimal, write_float, write_json, write_name, zigzag};

const ROOT: &str = "kreplay-root.proto";

/// Files that a registry has built in, and so never lists among a schema's references.
const BUILT_IN: [(&str, &str); 12] = [
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "confluent/meta.proto",
        "package confluent; import 'google/protobuf/descriptor.proto';
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/datetime.proto", "package google.type; import 'google/protobuf/duration.proto';
        message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
            oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }
        message TimeZone { string id = 1; string version = 2; }"),
    ("google/type/dayofweek.proto", "package google.type; enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0;
        MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }"),
    ("google/type/fraction.proto", "package google.type; message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    ("google/type/interval.proto", "package google.type; import 'google/protobuf/timestamp.proto';
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/postal_address.proto", "package google.type; message PostalAddress { int32 revision = 1; string region_code = 2;
        string language_code = 3; string postal_code = 4; string sorting_code = 5; string administrative_area = 6; string locality = 7;
        string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10; string organization = 11; }"),
    ("google/type/decimal.proto", "package google.type; message Decimal { string value = 1; }"),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

#[derive(Debug)]
pub(crate) struct Schema {
    file: FileDescriptor,
    /// For records that do not say which message they are.
    message: Option<MessageDescriptor>,
}

/// The texts of files, by name.
struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        self.0
            .get(name)
            .ok_or_else(|| protox::Error::file_not_found(name))
            .and_then(|text| File::from_source(name, text.trim_start_matches('\u{feff}')))
    }
}

impl Schema {
    /// `imports` are texts, by the names under which they are imported.
    pub(super) fn parse(
        text: String,
        imports: impl Iterator<Item = (String, String)>,
        folders: &[&Path],
    ) -> Decoding<Self> {
        let mut files = ChainFileResolver::new();
        files.add(Texts(imports.chain([(ROOT.into(), text)]).collect()));
        folders.iter().for_each(|folder| files.add(IncludeFileResolver::new(folder.into())));
        files.add(Texts(BUILT_IN.map(|(name, text)| (name.into(), format!("syntax = 'proto3'; {text}"))).into()));
        files.add(GoogleFileResolver::new());
        let mut compiler = protox::Compiler::with_file_resolver(files);
        compiler.open_file(ROOT).map_err(|error| error.to_string())?;
        Ok(Self { file: compiler.descriptor_pool().get_file_by_name(ROOT).ok_or("it is empty")?, message: None })
    }

    pub(super) fn from_file(path: &Path, text: String, name: Option<&str>) -> Decoding<Self> {
        let Self { file, .. } = Self::parse(text, std::iter::empty(), &path.ancestors().skip(1).collect::<Vec<_>>())?;
        let message = match name {
            Some(name) => file
                .parent_pool()
                .get_message_by_name(name)
                .or_else(|| file.messages().find(|message| message.name() == name)),
            None => file.messages().next().filter(|_| file.messages().len() == 1),
        };
        match (&message, name) {
            (None, Some(name)) => Err(format!("it has no message {name}")),
            _ => Ok(Self { file, message }),
        }
    }

    /// Whether a record with no frame can be read.
    pub fn has_one_message(&self) -> bool {
        self.message.is_some()
    }

    /// A frame ends with the message's place in the file: a count and so many indexes, where none means the first.
    fn framed_message(&self, input: &mut &[u8]) -> Decoding<MessageDescriptor> {
        let count = zigzag(input)?;
        let mut index = || if count == 0 { Some(0) } else { usize::try_from(zigzag(input).ok()?).ok() };
        let outer = index().and_then(|index| self.file.messages().nth(index));
        let message =
            outer.and_then(|outer| (1..count).try_fold(outer, |outer, _| outer.child_messages().nth(index()?)));
        message.ok_or_else(|| "its frame names a message that the schema lacks".into())
    }

    pub(super) fn write_json(
        &self,
        mut input: &[u8],
        framed: bool,
        wanted: &dyn Fn(&str) -> bool,
        out: &mut Vec<u8>,
    ) -> Decoding {
        let framed = framed.then(|| self.framed_message(&mut input)).transpose()?;
        if let Some((actual, wanted)) =
            framed.as_ref().zip(self.message.as_ref()).filter(|(actual, wanted)| actual != wanted)
        {
            return Err(format!("it is a {}, and not a {}", actual.name(), wanted.name()));
        }
        let descriptor = self.message.clone().or(framed).ok_or("its message is not known")?;
        write_fields(&DynamicMessage::decode(descriptor, input).map_err(|error| error.to_string())?, wanted, out)
    }
}

fn write_fields(message: &DynamicMessage, wanted: &dyn Fn(&str) -> bool, out: &mut Vec<u8>) -> Decoding {
    out.push(b'{');
    for field in message.descriptor().fields().filter(|field| wanted(field.name())) {
        let is_set = message.has_field(&field);
        if is_set || !field.supports_presence() {
            write_name(field.name(), out);
            out.extend((!is_set).then_some(UNSET));
            write_value(&message.get_field(&field), &field.kind(), out)?;
        }
    }
    out.push(b'}');
    Ok(())
}

fn write_value(value: &Value, kind: &Kind, out: &mut Vec<u8>) -> Decoding {
    match value {
        Value::Bool(flag) => write_json(flag, out),
        Value::I32(number) => write_json(number, out),
        Value::I64(number) => write_json(number, out),
        Value::U32(number) => write_json(number, out),
        Value::U64(number) => write_json(number, out),
        Value::F32(float) => write_float(*float, out),
        Value::F64(float) => write_float(*float, out),
        Value::String(text) => write_json(text, out),
        Value::Bytes(bytes) => write_bytes(Some(bytes), out),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|symbols| symbols.get_value(*number)) {
            Some(symbol) => write_json(symbol.name(), out),
            None => write_json(number, out),
        },
        Value::Message(message) => write_message(message, out)?,
        Value::List(items) => {
            out.push(b'[');
            for item in items {
                separate(out);
                write_value(item, kind, out)?;
            }
            out.push(b']');
        }
        Value::Map(entries) => {
            let kind = kind.as_message().ok_or("a map has no type")?.map_entry_value_field().kind();
            // Sorted, so that every reading gives the same text.
            let sorted: std::collections::BTreeMap<_, _> = entries.iter().collect();
            out.push(b'{');
            for (key, item) in sorted {
                write_name(&map_key(key), out);
                write_value(item, &kind, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn map_key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}

fn write_message(message: &DynamicMessage, out: &mut Vec<u8>) -> Decoding {
    let field = |number| message.get_field_by_number(number).ok_or("a well-known type lacks a field");
    let whole = |number| field(number).map(|value| value.as_i64().or(value.as_i32().map(i64::from)).unwrap_or(0));
    let descriptor = message.descriptor();
    match descriptor.full_name() {
        "google.protobuf.Timestamp" => {
            write_json(&format!("{}Z", utc(i128::from(whole(1)?) * 1_000_000_000 + i128::from(whole(2)?))?), out)
        }
        "google.type.Date" => write_json(&format!("{:04}-{:02}-{:02}", whole(1)?, whole(2)?, whole(3)?), out),
        "confluent.type.Decimal" => write_decimal(field(1)?.as_bytes().map_or(&[], |bytes| bytes), whole(3)?, out)?,
        _ if descriptor.parent_file().name() == "google/protobuf/wrappers.proto" => {
            write_value(&*field(1)?, &Kind::Bytes, out)?
        }
        _ => write_fields(message, &|_| true, out)?,
    }
    Ok(())
}
