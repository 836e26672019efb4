//! What only an unlimited run does: rows in key order, two readers, and look-ups by the thousand.

use crate::support::*;

on_databases!(a_large_window_is_booked_once_and_the_group_reaches_its_end);
fn a_large_window_is_booked_once_and_the_group_reaches_its_end(engine: Engine) {
    let case = Case::new(engine, 3);
    // Each of the repeats is in another partition, and so maybe with the other reader.
    case.topic
        .write((0..24_000).rev().map(|n| payment(n).on(n % 3)).chain((0..500).map(|n| payment(n).on((n + 1) % 3))));
    case.book((0..24_000).step_by(5));
    let outcome =
        case.start(&["--keep-group"]).wait().verified().counts("applied=19200 already_applied=4800 repeated=500");
    assert_eq!(case.ledger(), ledger_rows(0..24_000));
    assert_eq!(case.topic.committed(outcome.text("group")).iter().sum::<i64>(), 24_500);
    case.db.execute(
        "UPDATE ledger SET amount = 0 WHERE trade_no = 'T23999'; DELETE FROM ledger WHERE trade_no = 'T04000'",
    );
    assert_eq!(case.json("reconcile", &[]).mismatch().findings(), ["mismatched T23999", "missing T04000"]);
}

#[test]
fn a_row_that_the_database_refuses_is_set_aside_with_its_bytes() {
    let case = Case::new(Engine::Postgres, 1);
    case.db.execute("ALTER TABLE ledger ADD CHECK (trade_no <> 'T00007')");
    case.topic.write((0..50).map(payment));
    case.run().mismatch().counts("applied=49 failed=1");
    assert_eq!(case.ledger(), ledger_rows((0..50).filter(|n| *n != 7)));
    assert!(case.state().rows("SELECT envelope FROM kreplay_set_aside").concat().contains("T00007"));
}

#[test]
fn bad_records_stop_the_run_before_the_good_ones_behind_them() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write([payment(0)].into_iter().chain((0..5).map(|_| Message::new("{"))).chain((1..50).map(payment)));
    case.set("errors.max_failed = 2").run().ends("failed", 1);
    assert!(case.ledger().len() <= 1);
}

#[test]
fn control_characters_and_nulls_in_a_table_are_read_as_they_are() {
    for odd in ["a\u{1f}b", "\u{1e}", ""] {
        let mut case = Case::new(Engine::Postgres, 1);
        let record = |n, note| {
            Message::new(
                serde_json::json!({ "trade_no": format!("T{n:03}"), "account": 1, "amount": 1, "note": note })
                    .to_string(),
            )
        };
        case.topic.write((0..200).map(|n| record(n, [Some("plain"), None, Some(odd)][n % 3])));
        case.db.execute("ALTER TABLE ledger ADD note VARCHAR(9)");
        case.set("sink.columns = { trade_no = 'value.trade_no', account = 'value.account', amount = 'value.amount', note = 'value.note' }");
        case.set("reconcile.compare = { note = 'value.note' }").run().verified();
        case.db.execute("UPDATE ledger SET note = NULL WHERE trade_no = 'T002'");
        assert_eq!(case.json("reconcile", &[]).mismatch().findings(), ["mismatched T002"]);
    }
}

#[test]
fn a_full_disk_under_the_sorted_keys_is_a_failure_that_the_same_command_gets_past() {
    let mut case = Case::with_tables(Engine::Sqlite, "CREATE TABLE ledger (trade_no TEXT PRIMARY KEY)");
    case.set("idempotency.table = 'ledger'\nsink.columns = { trade_no = 'value.trade_no' }").unset(&["reconcile"]);
    case.topic.write((0..8_000).map(|n| Message::new(format!(r#"{{"trade_no": "{n:03000}"}}"#))));
    let full = case.command("trap '' XFSZ; ulimit -f 8000", &["run", "job.toml", "--yes", "--json"]);
    case.spawn(full).wait().ends("failed", 1).says("TMPDIR");
    case.run().verified().counts("applied=8000");
    assert_eq!(case.db.count("ledger"), 8_000);
}

on_databases!(keys_of_two_parts_are_found_by_ranges_of_the_first);
fn keys_of_two_parts_are_found_by_ranges_of_the_first(engine: Engine) {
    let mut case = Case::with_tables(
        engine,
        "CREATE TABLE ledger (account BIGINT, trade_no VARCHAR(32), amount DECIMAL(18,2), PRIMARY KEY (account, trade_no))",
    );
    case.set(
        "idempotency.table = 'ledger'\nidempotency.key = { account = 'value.account', trade_no = 'value.trade_no' }",
    );
    case.topic.write((0..9_000).filter(|n| n % 7 != 0).map(payment));
    case.run().verified();
    case.topic.write((0..9_000).step_by(7).map(payment));
    case.run().verified().counts("applied=1286 already_applied=7714 duplicated=0");
    assert_eq!(case.ledger(), ledger_rows(0..9_000));
}
