//! Walks Avro's binary encoding along a parsed schema. The library's own decoder would allocate for every field.

use std::collections::HashMap;

use apache_avro::Schema as Type;
use apache_avro::schema::{InnerDecimalSchema, Name, ResolvedSchema, UuidSchema};
use serde_json::Value;

use super::{
    Decoding, MOST_DEPTH, separate, utc, write_bytes, write_decimal, write_float, write_json, write_name, zigzag,
};

/// An array of nulls takes no bytes, however long it claims to be.
const MOST_EMPTY_ITEMS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Schema {
    root: Type,
    named: HashMap<Name, Type>,
}

impl Schema {
    /// `references` are the schemas that it names, each after those that it needs.
    pub(super) fn parse(text: &str, references: &[&str]) -> Decoding<Self> {
        let lenient = |text: &str| {
            let mut schema =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?;
            forgive(&mut schema, false);
            Ok(schema.to_string())
        };
        let references = references.iter().copied().map(lenient).collect::<Decoding<Vec<_>>>()?;
        let (root, others) =
            Type::parse_str_with_list(&lenient(text)?, references).map_err(|error| error.to_string())?;
        let resolved = ResolvedSchema::new_with_schemata(others.iter().chain([&root]).collect());
        let named = resolved
            .map_err(|error| error.to_string())?
            .get_names()
            .iter()
            .map(|(name, ty)| (name.clone(), (*ty).clone()))
            .collect();
        Ok(Self { root, named })
    }

    pub(super) fn write_json(&self, input: &[u8], wanted: &dyn Fn(&str) -> bool, out: &mut Vec<u8>) -> Decoding {
        let mut walk =
            Walk { schema: self, input, wanted, out, steps_left: input.len() * MOST_DEPTH + MOST_EMPTY_ITEMS };
        walk.value::<true>(&self.root, 0)?;
        match walk.input.len() {
            0 => Ok(()),
            left => Err(format!("{left} bytes are left over, so the schema is not its writer's")),
        }
    }
}

/// Java accepts defaults of the wrong type and hyphens in namespaces. Neither matters for reading.
fn forgive(schema: &mut Value, is_namespace: bool) {
    match schema {
        Value::Object(keys) => {
            keys.remove("default");
            keys.iter_mut().for_each(|(name, part)| forgive(part, name == "namespace"));
        }
        Value::Array(parts) => parts.iter_mut().for_each(|part| forgive(part, false)),
        Value::String(name) if is_namespace || name.contains('.') => *name = name.replace('-', "_"),
        _ => {}
    }
}

struct Walk<'a> {
    schema: &'a Schema,
    input: &'a [u8],
    wanted: &'a dyn Fn(&str) -> bool,
    out: &'a mut Vec<u8>,
    steps_left: usize,
}

impl<'a> Walk<'a> {
    fn take(&mut self, length: usize) -> Decoding<&'a [u8]> {
        self.input.split_off(..length).ok_or_else(|| "it ends too soon".into())
    }

    fn array<const N: usize>(&mut self) -> Decoding<[u8; N]> {
        Ok(self.take(N)?.try_into().unwrap_or([0; N]))
    }

    fn long(&mut self) -> Decoding<i64> {
        zigzag(&mut self.input)
    }

    fn index(&mut self) -> Decoding<usize> {
        self.long()?.try_into().map_err(|_| "a length or an index is negative".into())
    }

    fn bytes(&mut self) -> Decoding<&'a [u8]> {
        self.index().and_then(|length| self.take(length))
    }

    fn text(&mut self) -> Decoding<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8".into())
    }

    /// With `WRITE` off, what it leaves in `out` is to be discarded.
    fn value<const WRITE: bool>(&mut self, ty: &'a Type, depth: usize) -> Decoding {
        self.steps_left = self
            .steps_left
            .checked_sub(1)
            .filter(|_| depth <= MOST_DEPTH)
            .ok_or("it is nested too deeply, or has too many items")?;
        match ty {
            Type::Ref { name } => {
                return self
                    .value::<WRITE>(self.schema.named.get(name).ok_or("its schema names an unknown type")?, depth);
            }
            Type::Union(union) => {
                return self.index().and_then(|index| {
                    self.value::<WRITE>(union.variants().get(index).ok_or("a union has no such branch")?, depth)
                });
            }
            Type::Record(record) => {
                self.out.push(b'{');
                for field in &record.fields {
                    if WRITE && (depth > 0 || (self.wanted)(&field.name)) {
                        write_name(&field.name, self.out);
                        self.value::<true>(&field.schema, depth + 1)?;
                    } else {
                        let kept = self.out.len();
                        self.value::<false>(&field.schema, depth + 1)?;
                        self.out.truncate(kept);
                    }
                }
                self.out.push(b'}');
            }
            Type::Array(array) => self.blocks(*b"[]", |walk| {
                separate(walk.out);
                walk.value::<WRITE>(&array.items, depth + 1)
            })?,
            Type::Map(map) => self.blocks(*b"{}", |walk| {
                write_name(walk.text()?, walk.out);
                walk.value::<WRITE>(&map.types, depth + 1)
            })?,
            Type::String | Type::Bytes if !WRITE => _ = self.bytes()?,
            _ => self.scalar(ty, WRITE)?,
        }
        Ok(())
    }

    fn blocks(&mut self, [open, close]: [u8; 2], mut item: impl FnMut(&mut Self) -> Decoding) -> Decoding {
        self.out.push(open);
        while let count @ (..=-1 | 1..) = self.long()? {
            if count < 0 {
                // The block's size in bytes.
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
        self.out.push(close);
        Ok(())
    }

    fn scalar(&mut self, ty: &Type, is_wanted: bool) -> Decoding {
        match ty {
            Type::Null => self.out.extend_from_slice(b"null"),
            Type::Boolean => write_json(&(self.array()? != [0]), self.out),
            Type::Int | Type::Long => write_json(&self.long()?, self.out),
            Type::Float => write_float(f32::from_le_bytes(self.array()?), self.out),
            Type::Double => write_float(f64::from_le_bytes(self.array()?), self.out),
            Type::String | Type::Uuid(UuidSchema::String) => write_json(self.text()?, self.out),
            Type::Bytes => write_bytes(Some(self.bytes()?), self.out),
            Type::Fixed(fixed) | Type::Duration(fixed) => write_bytes(Some(self.take(fixed.size)?), self.out),
            Type::Enum(symbols) => {
                write_json(symbols.symbols.get(self.index()?).ok_or("an enum has no such symbol")?, self.out)
            }
            Type::Uuid(form) => {
                let bytes = if matches!(form, UuidSchema::Bytes) { self.bytes()? } else { self.take(16)? };
                write_json(
                    &uuid::Uuid::from_slice(bytes).map_err(|_| "a UUID is not 16 bytes long")?.to_string(),
                    self.out,
                );
            }
            Type::Decimal(decimal) => {
                let unscaled = match &decimal.inner {
                    InnerDecimalSchema::Bytes => self.bytes()?,
                    InnerDecimalSchema::Fixed(fixed) => self.take(fixed.size)?,
                };
                write_decimal(unscaled, decimal.scale as i64, self.out)?;
            }
            Type::BigDecimal => {
                self.index()?;
                write_decimal(self.bytes()?, self.long()?, self.out)?;
            }
            _ if is_wanted => write_json(&time(ty, self.long()?)?, self.out),
            _ => _ = self.long()?,
        }
        Ok(())
    }
}

fn time(ty: &Type, count: i64) -> Decoding<String> {
    let nanoseconds: i128 = match ty {
        Type::Date => 86_400_000_000_000,
        Type::TimeMillis | Type::TimestampMillis | Type::LocalTimestampMillis => 1_000_000,
        Type::TimeMicros | Type::TimestampMicros | Type::LocalTimestampMicros => 1_000,
        _ => 1,
    };
    let civil = utc(i128::from(count) * nanoseconds)?;
    Ok(match ty {
        Type::Date => civil.date().to_string(),
        Type::TimeMillis | Type::TimeMicros => civil.time().to_string(),
        Type::TimestampMillis | Type::TimestampMicros | Type::TimestampNanos => format!("{civil}Z"),
        _ => civil.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TREE: &str = r#"{"type": "record", "name": "Tree", "namespace": "my-shop", "fields": [
        {"name": "at", "type": ["null", {"type": "int", "logicalType": "date"}, "double", "string"], "default": 5},
        {"name": "nulls", "type": {"type": "array", "items": "null"}},
        {"name": "children", "type": {"type": "map", "values": "Tree"}}]}"#;

    fn json(bytes: &[u8]) -> Decoding<String> {
        let mut out = Vec::new();
        Schema::parse(TREE, &[])?.write_json(bytes, &|_| true, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn a_schema_may_contain_itself_and_a_record_may_not_be_endless() {
        let expected =
            r#"{"at":"1969-12-31","nulls":[null,null],"children":{"a":{"at":null,"nulls":[],"children":{}}}}"#;
        assert_eq!(json(b"\x02\x01\x03\x00\x00\x02\x02a\0\0\0\0").unwrap(), expected);
        assert!(json(b"\x02\xc0\x82\xe6\x02\0\0").unwrap().contains("9999-12-31"));
        assert!(json(b"\0\xfe\xff\xff\xff\xff\xff\xff\x7f\0\0").unwrap_err().contains("too many"));
        assert!(json(&b"\0\0\x02\0".repeat(10_000)).unwrap_err().contains("too deeply"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fuzz_any_bytes_give_json_or_a_reason(bytes in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..12)) {
            prop_assert!(json(&bytes).map_or(true, |json| serde_json::from_str::<serde_json::Value>(&json).is_ok()));
        }
    }
}
