//! The rate, as the destination sees it. Only the upper bound is tested: how close it comes is the benchmark's.

use crate::support::*;

#[test]
fn d1_no_second_sees_more_than_the_rate_allows() {
    let mut case = Case::with_tables(
        Engine::Postgres,
        &format!("{LEDGER} ALTER TABLE ledger ADD arrived TIMESTAMPTZ DEFAULT clock_timestamp()"),
    );
    case.topic.write((0..4_800).map(payment));
    let run = case.set("limit = { rate = 800, concurrency = 4 }").start(&[]);
    for (least, seconds) in [(1_000, 1), (2_600, 10)] {
        eventually("more rows", || case.db.count("ledger") >= least);
        case.db.execute(&format!("BEGIN; LOCK ledger IN EXCLUSIVE MODE; SELECT pg_sleep({seconds}); COMMIT"));
    }
    run.wait().verified();
    let busiest = "SELECT max(n) FROM (SELECT count(*) OVER (ORDER BY arrived RANGE '0.999999 s' PRECEDING) n FROM ledger) seconds";
    let busiest: usize = case.db.rows(busiest)[0].parse().unwrap();
    assert!(busiest <= 840, "{busiest} records arrived in one second");
    assert_eq!(case.ledger(), ledger_rows(0..4_800));
}

/// At one record a second, charging for the booked ones would outlast the test's deadline many times over.
#[test]
fn records_that_are_not_delivered_cost_no_tokens() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..5_000).map(payment));
    case.book(1..4_999);
    case.set("limit.rate = 1").run().verified().counts("applied=2");
}
