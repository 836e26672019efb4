//! Random sequences of each parser's own tokens, which must never panic it. `PROPTEST_CASES` makes this a long run.

use std::path::Path;

use proptest::prelude::*;

use crate::job::{Bound, parse_zone};
use crate::record::{Cell, Kind, Row, Selector};
use crate::sql::{Engine, Sql, Template};

/// Up to sixteen of the space-separated tokens, blanks and arbitrary characters, after one of `starts`.
fn soup(starts: &'static [&'static str], tokens: &'static str) -> impl Strategy<Value = String> {
    let token = prop::sample::select(tokens.split(' ').chain([" ", "\n", "é", "\0"]).collect::<Vec<_>>())
        .prop_map(str::to_owned);
    let tokens = prop::collection::vec(prop_oneof![12 => token, 1 => any::<char>().prop_map(String::from)], 0..16);
    (prop::sample::select(starts), tokens).prop_map(|(start, tokens)| start.to_owned() + &tokens.concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn selectors(text in soup(&["", "value", "key.", "headers[", "'"], r#". [ ] ? ' " \ a 0 99999999999999999999 - 1e9 e ( ) null"#)) {
        match Selector::parse(&text) {
            Ok(selector) => prop_assert_eq!(Selector::parse(&selector.to_string()).ok(), Some(selector)),
            Err(error) => prop_assert!(!error.remedy.is_empty()),
        }
    }

    #[test]
    fn bounds(text in soup(
        &["", "2023-05-12", "2022-11-06 01:30", "9999-12-31T23:59:59", "-", "PT", "{ offset", "{ group = 'g', shift = "],
        "T Z UTC + - : . 00 08 60 23:59 1683871200000 9223372036854775807 h d y s w [Asia/Shanghai] [ ] { } = , s={0=1}",
    )) {
        let (zone, now) = (parse_zone("America/Los_Angeles").unwrap(), jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_hours(470_000));
        let parse = |text: &str| Bound::parse(&text.into(), Some(&zone), &["t".into()], Path::new("/nonexistent"));
        match parse(&text).map(|bound| (bound.time(now), bound.to_string())) {
            Ok((Some(time), _)) => prop_assert_eq!(parse(&time.to_string()).unwrap().time(now), Some(time)),
            Ok((None, words)) => prop_assert!(!words.is_empty()),
            Err(error) => prop_assert!(!error.remedy.is_empty()),
        }
    }

    #[test]
    fn statements(
        text in soup(&["", "SELECT ", "UPDATE t SET a = ", "INSERT INTO t VALUES ("], r#":a :b :: : ' " ` [ ] $ $$ $q$ \ /* */ -- # ; ( ) , = - 1 E update"#),
        engine in prop::sample::select(vec![Engine::Postgres, Engine::MySql, Engine::Sqlite]),
    ) {
        if let Ok(template) = Template::parse(&text, engine, &["a"]) {
            let (mut row, mut sql) = (Vec::new(), Sql::new(engine));
            Cell::new(Kind::Text, "'; --\\").push(&mut row);
            template.render(Row::new(&row), &mut sql);
            template.updates("t");
            // What is sent is still one statement, and has no parameter left.
            let sent = sql.finish().unwrap();
            prop_assert!(Template::parse(&sent, engine, &[]).is_ok(), "{sent}");
        }
    }
}
