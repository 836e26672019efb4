//! What a column can hold exactly. Databases round and cut without a word, so values are tested here first.

use std::borrow::Cow;

use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::{Cell, Kind, number};

/// The most digits that survive a round trip through SQLite's floats.
pub(crate) const SQLITE_DIGITS: usize = 15;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ColumnType {
    /// Keeps any value as it is, like a statement's parameter.
    Untyped,
    /// The same, but a number with too many digits becomes text.
    SqliteUntyped,
    /// `padded` is CHAR(n), which forgets trailing spaces.
    Text {
        most_chars: usize,
        most_bytes: usize,
        padded: bool,
    },
    Integer {
        least: i128,
        most: i128,
    },
    /// `limits` are the digits before and after the point.
    Decimal {
        limits: Option<(usize, usize)>,
    },
    Float {
        single: bool,
    },
    /// Holds 64-bit integers unless declared REAL, and text if it was not declared as a number.
    SqliteNumeric {
        integers: bool,
        text: bool,
        scale: usize,
    },
    Bool,
    Uuid,
    /// `digits` of a second are kept.
    Time {
        zoned: bool,
        digits: u32,
    },
    Date,
    Bytes {
        least: usize,
        most: usize,
    },
    Json,
    /// The database parses it from text.
    Other,
}

/// Which spelling of a number is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    AsWritten,
    /// Equal values get equal bytes, as keys need.
    Canonical,
}

/// Completes "the value ...".
type Misfit = Cow<'static, str>;

impl ColumnType {
    pub const ANY_TEXT: Self = Self::Text { most_chars: usize::MAX, most_bytes: usize::MAX, padded: false };

    /// The digits that this column shows after the point.
    pub fn scale(&self) -> usize {
        match *self {
            Self::Decimal { limits: Some((_, scale)) } | Self::SqliteNumeric { scale, .. } => scale,
            _ => 0,
        }
    }

    /// Appends a record's value as the column would hold it.
    pub fn fit(&self, cell: Cell<'_>, form: Form, row: &mut Vec<u8>) -> Result<(), Misfit> {
        match *self {
            _ if cell.kind == Kind::Null => cell.push(row),
            Self::Decimal { .. }
            | Self::Float { .. }
            | Self::SqliteNumeric { scale: 1.., .. }
            | Self::SqliteNumeric { integers: false, .. }
                if cell.kind == Kind::Bool =>
            {
                return Err("is not a number".into());
            }
            Self::SqliteUntyped if cell.kind == Kind::Number && !number::fits_sqlite(&digits(cell)?) => {
                Cell::new(Kind::Text, &digits(cell)?).push(row)
            }
            Self::SqliteUntyped => return Self::Untyped.fit(cell, form, row),
            Self::Untyped if matches!(cell.kind, Kind::Number | Kind::Millis) => push_number(&digits(cell)?, form, row),
            Self::Untyped => cell.push(row),
            Self::Text { most_chars, most_bytes, padded: false }
                if cell.bytes.len() <= most_chars.min(most_bytes) && cell.bytes.is_ascii() =>
            {
                Cell::new(Kind::Text, cell.bytes).push(row)
            }
            Self::Text { most_chars, most_bytes, padded } => {
                let text = if padded { text(cell)?.trim_end_matches(' ') } else { text(cell)? };
                if text.len() > most_bytes {
                    return Err(format!("is longer than {most_bytes} bytes").into());
                }
                if text.len() > most_chars && text.chars().count() > most_chars {
                    return Err(format!("is longer than {most_chars} characters").into());
                }
                Cell::text(text).push(row);
            }
            Self::Integer { least, most } => {
                let digits = digits(cell)?;
                let digits = number::shortest(&digits);
                if !number::whole(digits).is_some_and(|whole| (least..=most).contains(&whole)) {
                    return Err(format!("is not a whole number from {least} to {most}").into());
                }
                push_number(digits, Form::AsWritten, row);
            }
            Self::Decimal { limits } => {
                let digits = digits(cell)?;
                let (whole, fraction) = number::halves(number::shortest(&digits));
                match limits {
                    Some((_, scale)) if fraction.len() > scale => {
                        return Err(format!("would be rounded to {scale} decimal places").into());
                    }
                    Some((most, _)) if whole != b"0" && whole.len() > most => {
                        return Err(format!("has more than {most} digits before the point").into());
                    }
                    _ => push_number(&digits, form, row),
                }
            }
            Self::Float { single } => {
                let digits = digits(cell)?;
                let comes_back = |float: f64| number::equal(float.to_string().as_bytes(), &digits);
                if !number::parse(&digits).is_some_and(comes_back) || single && number::significant_digits(&digits) > 6
                {
                    return Err("has more digits than a floating-point column keeps".into());
                }
                push_number(&digits, form, row);
            }
            Self::SqliteNumeric { integers, text: takes_text, .. } => match digits(trimmed(cell)) {
                Ok(digits) if integers && number::parse::<i64>(number::shortest(&digits)).is_some() => {
                    push_number(&digits, Form::Canonical, row);
                }
                Ok(digits) if number::significant_digits(&digits) <= SQLITE_DIGITS => push_number(&digits, form, row),
                Ok(_) => return Err("has more than the 15 digits that SQLite's numeric columns keep; use TEXT".into()),
                Err(_) if takes_text => Cell::text(text(cell)?).push(row),
                Err(misfit) => return Err(misfit),
            },
            Self::Bool => match cell.bytes {
                b"true" | b"t" | b"1" => Cell::new(Kind::Bool, "true").push(row),
                b"false" | b"f" | b"0" => Cell::new(Kind::Bool, "false").push(row),
                _ => return Err("is neither true nor false".into()),
            },
            Self::Uuid => {
                let uuid = uuid::Uuid::try_parse_ascii(cell.bytes).map_err(|_| "is not a UUID")?;
                Cell::text(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())).push(row);
            }
            Self::Time { zoned, digits } => {
                let time = utc_time(cell, zoned)?;
                if time.subsec_nanosecond() % 10_i32.pow(9 - digits.min(9)) != 0 {
                    return Err(format!("would be rounded to {digits} decimal places of a second").into());
                }
                Cell::new(if zoned { Kind::Instant } else { Kind::Text }, &time.strftime("%F %T%.f").to_string())
                    .push(row);
            }
            Self::Date => match utc_time(cell, false)? {
                time if time.time() == Time::midnight() => Cell::text(&time.date().to_string()).push(row),
                _ => return Err("has a time of day, which a date column would drop".into()),
            },
            Self::Bytes { least, most } if (least..=most).contains(&cell.bytes.len()) => {
                Cell::new(Kind::Bytes, cell.bytes).push(row);
            }
            Self::Bytes { least, most } => return Err(format!("is not {least} to {most} bytes long").into()),
            Self::Json | Self::Other => Cell::text(text(cell)?).push(row),
        }
        Ok(())
    }

    /// Appends a value from the database, spelt as [`Self::fit`] spells it. Bytes arrive in hexadecimal.
    pub fn read(&self, cell: Cell<'_>, form: Form, row: &mut Vec<u8>) {
        let fitted = match *self {
            _ if cell.kind == Kind::Null => false,
            Self::Text { padded: false, .. } => false,
            Self::Bytes { .. } => hex::decode(cell.bytes).map(|bytes| Cell::new(Kind::Bytes, &bytes).push(row)).is_ok(),

            _ => self.fit(cell, form, row).is_ok(),
        };
        if !fitted {
            cell.push(row);
        }
    }

    /// Whether two fitted cells hold one value.
    pub fn same(&self, a: Cell<'_>, b: Cell<'_>) -> bool {
        match (a.kind, b.kind) {
            (Kind::Null, _) | (_, Kind::Null) => a.kind == b.kind,
            _ if a.bytes == b.bytes => true,
            (Kind::Number, _) | (_, Kind::Number) => number::equal(a.bytes, b.bytes),
            _ => *self == Self::Json && super::json::same(a.bytes, b.bytes),
        }
    }
}

fn push_number(plain: &[u8], form: Form, row: &mut Vec<u8>) {
    Cell::new(Kind::Number, if form == Form::Canonical { number::shortest(plain) } else { plain }).push(row);
}

/// SQLite takes " 12 " for a number.
fn trimmed(cell: Cell<'_>) -> Cell<'_> {
    Cell { bytes: cell.bytes.trim_ascii(), ..cell }
}

fn digits(cell: Cell<'_>) -> Result<Cow<'_, [u8]>, Misfit> {
    match cell.kind {
        Kind::Bool => Ok(Cow::Borrowed(if cell.bytes == b"true" { b"1" } else { b"0" })),
        _ => number::plain(cell.bytes).ok_or(Cow::Borrowed("is not a number")),
    }
}

fn text(cell: Cell<'_>) -> Result<&str, Misfit> {
    str::from_utf8(cell.bytes).map_err(|_| "is not UTF-8 text".into())
}

/// For a column that knows zones, the time in UTC. For another, the time as written.
fn utc_time(cell: Cell<'_>, needs_zone: bool) -> Result<jiff::civil::DateTime, Misfit> {
    const UNREADABLE: &str = "is not a time such as 2023-05-12T14:00:00+08:00";
    let instant = match cell.kind {
        Kind::Millis => number::parse(cell.bytes).and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok()),
        Kind::Number => return Err("is a number, and its unit of time is not known".into()),
        _ => {
            let pieces = Pieces::parse(cell.bytes).map_err(|_| UNREADABLE)?;
            let written = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            match pieces.to_numeric_offset() {
                Some(offset) if needs_zone || offset == Offset::UTC => offset.to_timestamp(written).ok(),
                // One client would drop it, and another convert it.
                Some(_) => return Err("has an offset from UTC, which a column without a zone cannot keep".into()),
                None if needs_zone => return Err("has no zone, which this column needs".into()),
                None => return Ok(written),
            }
        }
    };
    instant.map(|instant| Offset::UTC.to_datetime(instant)).ok_or(UNREADABLE.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Row;

    fn fitted(column: &ColumnType, kind: Kind, text: &str) -> Option<String> {
        let mut row = Vec::new();
        column.fit(Cell::new(kind, text), Form::AsWritten, &mut row).ok().map(|()| Row::new(&row).to_string())
    }

    #[test]
    fn nothing_is_rounded_or_cut() {
        let money = ColumnType::Decimal { limits: Some((3, 2)) };
        let byte = ColumnType::Integer { least: 0, most: 255 };
        let sqlite = ColumnType::SqliteNumeric { integers: true, text: false, scale: 0 };
        let short = ColumnType::Text { most_chars: 2, most_bytes: usize::MAX, padded: false };
        let seconds = ColumnType::Time { zoned: true, digits: 0 };
        for (column, kind, text, expected) in [
            (&money, Kind::Number, "999.990", Some("999.990")),
            (&money, Kind::Text, "11", Some("11")),
            (&money, Kind::Number, "1.005", None),
            (&money, Kind::Number, "1e3", None),
            (&byte, Kind::Number, "2.50e1", Some("25")),
            (&byte, Kind::Number, "2.5", None),
            (&byte, Kind::Number, "256", None),
            (&sqlite, Kind::Number, "9223372036854775807", Some("9223372036854775807")),
            (&sqlite, Kind::Number, "12345678901234567.89", None),
            (&ColumnType::Float { single: false }, Kind::Number, "0.1", Some("0.1")),
            (&ColumnType::Float { single: false }, Kind::Number, "9007199254740993", None),
            (&short, Kind::Text, "支付", Some("支付")),
            (&short, Kind::Text, "ab ", None),
            (&seconds, Kind::Text, "2023-05-12T14:00:00+08:00", Some("2023-05-12 06:00:00")),
            (&seconds, Kind::Text, "2023-05-12T14:00:00", None),
            (&seconds, Kind::Millis, "1683871200001", None),
            (&ColumnType::Date, Kind::Text, "2023-05-12 10:00", None),
        ] {
            assert_eq!(fitted(column, kind, text).as_deref(), expected, "{text} into {column:?}");
        }
    }
}
