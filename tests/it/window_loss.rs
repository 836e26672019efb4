//! Records that are gone are never passed over in silence.

use crate::support::*;

#[test]
fn w5_a_lost_head_is_refused_or_incomplete() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..100).map(|n| payment(n).at(100 + n as i64)));
    case.topic.delete_before(50);
    case.run().refused("gaps = \"allow\"");
    case.json("reconcile", &[]).refused("may be gone");
    assert_eq!(case.db.count("ledger"), 0);
    case.set("window.gaps = 'allow'").run().ends("incomplete", 3);
    assert_eq!(case.ledger(), ledger_rows(50..100));
    case.set("window.gaps = 'trust-retention'").run().verified().says("retention is trusted");

    case.unset(&["window.gaps"]).set("window = { from = { offset = 40 }, to = 'latest' }").run().refused(":0:40-49");
    case.set("window.from = 'earliest'").run().verified();
    case.set(&format!("window.from = {}", BASE + 151)).run().verified().counts("in_window=49");
}

#[test]
fn retention_that_may_have_reached_the_window_is_not_trusted() {
    let mut case = Case::to_file(Topic::new(1, &[("retention.bytes", "1000000000")]));
    case.topic.write((0..10).map(payment));
    case.topic.delete_before(10);
    case.set("window.gaps = 'trust-retention'").run().refused("may be gone");
}

/// The deleted record holds its segment's highest timestamp, so the broker searches that segment and no other.
#[test]
fn no_match_is_distrusted_after_a_deletion() {
    let case = Case::to_file(Topic::new(1, &[("segment.bytes", "1048576")]));
    let old = || Message::new(vec![b'x'; 400_000]).at(10);
    for message in [Message::new("gone").at(190), old(), old(), old(), old(), Message::new("wanted")] {
        case.topic.write([message]);
    }
    case.topic.write((0..200).map(|_| Message::new("old").at(20)));
    case.topic.delete_before(1);
    case.run().delivered();
    assert_eq!(case.lines(), ["wanted"]);
}

#[test]
fn w6_records_deleted_ahead_of_a_slow_run() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    let producer = Topic::producer(&[("batch.num.messages", "10")]);
    case.topic.write_with(&producer, (0..2_000).map(|n| Message::new(format!("{n:04}"))));
    case.set("limit.rate = 40\nsource.properties = { 'queued.min.messages' = 1, 'max.partition.fetch.bytes' = 1 }");
    let run = case.start(&[]);
    eventually("the first records", || !case.lines().is_empty());
    case.topic.delete_before(1_900);
    run.wait().ends("failed", 1).says("deleted before they could be read").says("-1899");
    let written = case.lines().len();
    assert_eq!(case.lines(), (0..written).map(|n| format!("{n:04}")).collect::<Vec<_>>());

    case.run().refused("-1899");
    case.set("window.gaps = 'allow'\nlimit.rate = 'unlimited'").run().ends("incomplete", 3).says("-1899");
    assert_eq!(case.lines(), (0..written).chain(1_900..2_000).map(|n| format!("{n:04}")).collect::<Vec<_>>());
}

#[test]
fn records_deleted_behind_a_run_cannot_be_verified() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..100).map(payment));
    let run = case.set("limit.rate = 40").start(&[]);
    eventually("the first rows", || case.db.count("ledger") > 5);
    case.topic.delete_before(5);
    run.wait().ends("incomplete", 3).says(":0:0-4");
    assert_eq!(case.ledger(), ledger_rows(0..100));
}
