//! Cells as CEL's values and back, and the exact functions. In a selector no number becomes a float.

use std::collections::HashMap;
use std::sync::Arc;

use bigdecimal::{BigDecimal, ToPrimitive};
use cel::objects::Opaque;
use cel::{Context, ExecutionError, Value};
use serde_json::value::RawValue;

use super::expression::Purpose;
use super::{Cell, Kind, number};
use crate::words;

/// Each with its number of arguments.
pub const FUNCTIONS: [(&str, usize); 3] = [("epoch_ms", 1), ("to_minor", 2), ("from_minor", 2)];
/// Names that no expression can spell, for the checks that are woven into it.
pub const EQUAL: &str = "@equal";
pub const AMONG: &str = "@among";
pub const EXACT: &str = "@exact";
const FRACTION: &str = "it computes with a fractional number; use to_minor(x, 2) for whole units";
/// A float gives so many digits back unchanged.
const FLOAT_DIGITS: usize = 15;
const MOST_DEPTH: usize = 64;

/// A number with no arithmetic: it can only be passed on, or given to `to_minor`.
#[derive(Debug, PartialEq, Eq)]
struct Decimal(BigDecimal);

impl Opaque for Decimal {
    fn runtime_type_name(&self) -> &str {
        "decimal"
    }
}

pub fn context() -> Context<'static, 'static> {
    let mut context = Context::default();
    // Only a name of the standard library would be refused.
    _ = context.add_function("epoch_ms", epoch_ms);
    _ = context.add_function("to_minor", to_minor);
    _ = context.add_function("from_minor", from_minor);
    _ = context.add_function(EQUAL, equal);
    _ = context.add_function(AMONG, among);
    _ = context.add_function(EXACT, exact);
    context
}

/// CEL would call `"1"` and 1 unequal, and a filter would then drop records unnoticed.
fn equal(left: Value, right: Value) -> Result<bool, ExecutionError> {
    let is_number =
        |value: &Value| matches!(value, Value::Int(_) | Value::UInt(_) | Value::Float(_) | Value::Opaque(_));
    match (&left, &right) {
        (Value::String(_), other) | (other, Value::String(_)) if is_number(other) => {
            Err(ExecutionError::function_error("==", "it compares text with a number; use int() or string()"))
        }
        (Value::Opaque(_), other) | (other, Value::Opaque(_)) if is_number(other) => {
            Ok(decimal("==", &left)? == decimal("==", &right)?)
        }
        _ => Ok(left == right),
    }
}

/// The same for `in`, unless some item is equal.
fn among(value: Value, items: Arc<Vec<Value>>) -> Result<bool, ExecutionError> {
    let mut answer = Ok(false);
    for item in items.iter() {
        match equal(value.clone(), item.clone()) {
            Ok(true) => return Ok(true),
            other => answer = answer.and(other),
        }
    }
    answer
}

/// Stands around each operand of arithmetic.
fn exact(operand: Value) -> Result<Value, ExecutionError> {
    if matches!(operand, Value::Float(_)) {
        Err(ExecutionError::function_error("arithmetic", FRACTION))
    } else {
        Ok(operand)
    }
}

fn decimal(function: &str, value: &Value) -> Result<BigDecimal, ExecutionError> {
    let parsed = |text: &str| number::parse(&number::plain(text.as_bytes())?);
    let exact = match value {
        Value::Int(whole) => Some((*whole).into()),
        Value::UInt(whole) => Some((*whole).into()),
        Value::Float(float) => parsed(&float.to_string()),
        Value::String(text) => parsed(text),
        Value::Opaque(opaque) => opaque.downcast_ref::<Decimal>().map(|decimal| decimal.0.clone()),
        _ => None,
    };
    exact.ok_or_else(|| ExecutionError::function_error(function, "its argument is not a number"))
}

fn whole(function: &str, number: &BigDecimal) -> Result<i64, ExecutionError> {
    let refusal = || {
        ExecutionError::function_error(
            function,
            format!("{} is not a 64-bit whole number", words::clipped(&number.to_plain_string(), 60)),
        )
    };
    number.to_i64().filter(|_| number.is_integer()).ok_or_else(refusal)
}

fn shift(function: &str, number: BigDecimal, places: i64, direction: i64) -> Result<BigDecimal, ExecutionError> {
    let (digits, scale) = number.into_bigint_and_scale();
    (0..=38)
        .contains(&places)
        .then(|| BigDecimal::new(digits, scale + direction * places))
        .ok_or_else(|| ExecutionError::function_error(function, "the decimal places are not 0 to 38"))
}

fn to_minor(amount: Value, places: i64) -> Result<Value, ExecutionError> {
    whole("to_minor", &shift("to_minor", decimal("to_minor", &amount)?, places, -1)?).map(Value::Int)
}

fn from_minor(minor: Value, places: i64) -> Result<Value, ExecutionError> {
    let minor = whole("from_minor", &decimal("from_minor", &minor)?)?;
    Ok(Value::Opaque(Arc::new(Decimal(shift("from_minor", minor.into(), places, 1)?))))
}

fn epoch_ms(millis: Value) -> Result<Value, ExecutionError> {
    let time = chrono::DateTime::from_timestamp_millis(whole("epoch_ms", &decimal("epoch_ms", &millis)?)?);
    time.map(|time| Value::Timestamp(time.fixed_offset()))
        .ok_or_else(|| ExecutionError::function_error("epoch_ms", "that is not a time"))
}

pub fn explain(error: &ExecutionError) -> String {
    let text = words::clipped(&error.to_string(), 200);
    if text.to_lowercase().contains("decimal") && !matches!(error, ExecutionError::FunctionError { .. }) {
        return FRACTION.into();
    }
    text
}

pub fn from_cell(cell: Cell<'_>, purpose: Purpose) -> Result<Value, String> {
    Ok(match cell.kind {
        Kind::Null => Value::Null,
        Kind::Bool => Value::Bool(cell.bytes == b"true"),
        Kind::Number | Kind::Millis => from_number(cell.bytes, purpose)?,
        Kind::Bytes => cell.bytes.to_vec().into(),
        Kind::Json => from_json(cell.bytes, purpose, 0)?,
        Kind::Text | Kind::Instant => String::from_utf8_lossy(cell.bytes).into_owned().into(),
    })
}

fn from_number(written: &[u8], purpose: Purpose) -> Result<Value, String> {
    let too_long =
        || format!("{} has too many digits to be compared", words::clipped(&String::from_utf8_lossy(written), 60));
    let plain = number::plain(written).ok_or_else(too_long)?;
    let digits = &*plain;
    let inexact = || match purpose {
        Purpose::Selector => number::parse(&plain).map(|exact| Value::Opaque(Arc::new(Decimal(exact)))),
        _ => number::parse(digits).filter(|_| number::significant_digits(digits) <= FLOAT_DIGITS).map(Value::Float),
    };
    number::parse(digits)
        .map(Value::Int)
        .or_else(|| number::parse(digits).map(Value::UInt))
        .or_else(inexact)
        .ok_or_else(too_long)
}

fn from_json(json: &[u8], purpose: Purpose, depth: usize) -> Result<Value, String> {
    fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
        serde_json::from_slice(json).map_err(|error| error.to_string())
    }
    let part = |raw: &RawValue| from_json(raw.get().as_bytes(), purpose, depth + 1);
    Ok(match json {
        _ if depth > MOST_DEPTH => return Err(format!("it reads JSON that is nested deeper than {MOST_DEPTH} levels")),
        [b'{', ..] => {
            let fields =
                parse::<HashMap<String, &RawValue>>(json)?.into_iter().map(|(name, raw)| Ok((name, part(raw)?)));
            fields.collect::<Result<HashMap<_, _>, String>>()?.into()
        }
        [b'[', ..] => {
            Value::List(Arc::new(parse::<Vec<&RawValue>>(json)?.into_iter().map(part).collect::<Result<_, _>>()?))
        }
        [b'"', ..] => parse::<String>(json)?.into(),
        b"null" => Value::Null,
        b"true" | b"false" => Value::Bool(json == b"true"),
        _ => from_number(json, purpose)?,
    })
}

pub fn to_cell(value: Value) -> Result<(Kind, Vec<u8>), String> {
    let (kind, text) = match value {
        Value::Null => (Kind::Null, String::new()),
        Value::Bool(flag) => (Kind::Bool, flag.to_string()),
        Value::String(text) => (Kind::Text, Arc::unwrap_or_clone(text)),
        Value::Bytes(bytes) => return Ok((Kind::Bytes, Arc::unwrap_or_clone(bytes))),
        Value::Timestamp(time) if time.timestamp_subsec_nanos() % 1_000_000 == 0 => {
            (Kind::Millis, time.timestamp_millis().to_string())
        }
        Value::Timestamp(time) => (Kind::Text, time.to_utc().to_rfc3339()),
        Value::Int(_) | Value::UInt(_) | Value::Opaque(_) => {
            (Kind::Number, decimal("the selector", &value).map_err(|error| error.to_string())?.to_plain_string())
        }
        other => return Err(format!("it gives a {}, which no column takes", other.type_of())),
    };
    Ok((kind, text.into_bytes()))
}
