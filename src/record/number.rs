//! Decimal numbers as digits. Nothing here passes through a float.

use std::borrow::Cow;
use std::cmp::Ordering;

use bigdecimal::BigDecimal;

/// Keeps `1e999999999` from being written out.
const MOST_DIGITS: usize = 1_000;

/// The number without an exponent, `+` or leading zeros. The digits after the point stay as written.
#[inline]
pub fn plain(text: &[u8]) -> Option<Cow<'_, [u8]>> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let is_plain = match digits.split_at(digits.iter().take_while(|byte| byte.is_ascii_digit()).count()) {
        _ if text.len() > MOST_DIGITS => return None,
        ([] | [b'0', _, ..], _) => false,
        (_, [b'.', fraction @ ..]) => !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit),
        (_, rest) => rest.is_empty(),
    };
    if is_plain { Some(Cow::Borrowed(text)) } else { written_out(text).map(Cow::Owned) }
}

#[cold]
fn written_out(text: &[u8]) -> Option<Vec<u8>> {
    if !text.iter().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte))
        || text.windows(2).any(|pair| matches!(pair, [b'.', b'+' | b'-']))
    {
        return None;
    }
    let number: BigDecimal = str::from_utf8(text).ok()?.parse().ok()?;
    let scale = number.fractional_digit_count();
    (scale.unsigned_abs() <= MOST_DIGITS as u64).then(|| number.with_scale(scale.max(0)).to_plain_string().into_bytes())
}

/// The one spelling of a [`plain`] number's value: no trailing zeros, and no negative zero.
#[inline]
pub fn shortest(mut plain: &[u8]) -> &[u8] {
    if plain.ends_with(b"0") && plain.contains(&b'.') {
        while let [rest @ .., b'0'] = plain {
            plain = rest;
        }
        plain = plain.strip_suffix(b".").unwrap_or(plain);
    }
    if plain == b"-0" { b"0" } else { plain }
}

/// The digits before and after the point.
#[inline]
pub fn halves(plain: &[u8]) -> (&[u8], &[u8]) {
    let digits = plain.strip_prefix(b"-").unwrap_or(plain);
    match digits.iter().position(|&byte| byte == b'.') {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, b""),
    }
}

/// The digits from the first to the last that is not zero.
pub fn significant_digits(plain: &[u8]) -> usize {
    let counts = |byte: &u8| matches!(byte, b'1'..=b'9');
    match (plain.iter().position(counts), plain.iter().rposition(counts)) {
        (Some(first), Some(last)) => plain[first..=last].iter().filter(|&&byte| byte != b'.').count(),
        _ => 0,
    }
}

/// Whether SQLite keeps every digit of it as a number.
pub fn fits_sqlite(plain: &[u8]) -> bool {
    parse::<i64>(plain).is_some() || significant_digits(plain) <= super::SQLITE_DIGITS
}

/// The value of a [`plain`] number that has no point.
#[inline]
pub fn whole(plain: &[u8]) -> Option<i128> {
    let add = |value: u64, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + u64::from(digit - b'0'));
    if plain.len() <= 18 && !plain.starts_with(b"-") {
        plain.iter().try_fold(0, add).map(i128::from)
    } else {
        parse(plain)
    }
}

pub fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Whether both are numbers, and of one value.
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    plain(a).zip(plain(b)).is_some_and(|(a, b)| shortest(&a) == shortest(&b))
}

/// Orders two numbers by value; `None` unless both are numbers.
pub fn compare(a: &[u8], b: &[u8]) -> Option<Ordering> {
    let (a, b) = (plain(a)?, plain(b)?);
    let (a, b) = (shortest(&a), shortest(&b));
    let (a_halves, b_halves) = (halves(a), halves(b));
    let by_size = (a_halves.0.len(), a_halves).cmp(&(b_halves.0.len(), b_halves));
    Some(match (a.starts_with(b"-"), b.starts_with(b"-")) {
        (false, false) => by_size,
        (true, true) => by_size.reverse(),
        (a_is_negative, b_is_negative) => b_is_negative.cmp(&a_is_negative),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_decimal_numbers_are_numbers() {
        for text in ["", "-", ".", "1,5", "1_000", "0x10", "NaN", " 1", "1e999999999", "1.2.3", "--1", ".-5", "1;DROP"]
        {
            assert_eq!(plain(text.as_bytes()), None, "{text}");
        }
        for (text, expected) in [("10.50", "10.50"), ("1.5e3", "1500"), ("+007", "7"), ("25E-3", "0.025"), ("0e5", "0")]
        {
            assert_eq!(plain(text.as_bytes()).as_deref(), Some(expected.as_bytes()), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn numbers_are_ordered_by_value(a in "-?[0-2]{1,3}(\\.[0-2]{1,3})?", b in "-?[0-2]{1,3}(\\.[0-2]{1,3})?") {
            let [exact_a, exact_b] = [&a, &b].map(|text| text.parse::<BigDecimal>().unwrap());
            prop_assert_eq!(compare(a.as_bytes(), b.as_bytes()), Some(exact_a.cmp(&exact_b)));
        }

        #[test]
        fn spelling_never_changes_the_value(text in "-?[0-9]{1,25}(\\.[0-9]{0,5}0{0,3})?(e-?[0-9]{1,2})?") {
            let plain = plain(text.as_bytes()).unwrap();
            prop_assert_eq!(parse::<BigDecimal>(shortest(&plain)), text.parse().ok());
            prop_assert!(matches!(super::plain(&plain), Some(Cow::Borrowed(_))));
        }
    }
}
