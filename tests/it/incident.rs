//! The main job, on each database.

use serde_json::json;

use crate::support::*;

/// 1,000 payments in six partitions, of which 70% are booked and ten come twice, with neighbours on both sides.
fn incident(engine: Engine) -> Case {
    let mut case = Case::new(engine, 6);
    case.topic.write((2_000..2_012).map(|n| payment(n).on(n % 6).at(99)));
    case.topic.write((0..1_000).chain(0..10).map(|n| payment(n).on(n % 6).at(100 + n as i64 / 10)));
    case.topic.write((3_000..3_012).map(|n| payment(n).on(n % 6).at(200)));
    case.book((0..1_000).filter(|n| n % 10 < 7).chain(2_000..2_012));
    let live_group = format!("{}-live", case.name);
    case.topic.commit(&live_group, &[170; 6]);
    case.set(&format!("source.live_group = '{live_group}'"));
    case
}

on_databases!(the_missing_are_booked_once_and_the_live_group_stays);
fn the_missing_are_booked_once_and_the_live_group_stays(engine: Engine) {
    let case = incident(engine);
    case.json("plan", &[]).exits(0).counts("in_window=1010 present=700 missing=300");
    assert!(!case.path("state.db").exists());
    assert_eq!(case.db.count("ledger"), 712);

    let first = case.start(&["--report-dir", "report", "--note", "INC-1"]).wait().verified();
    let records = json!({ "in_window": 1010, "filtered": 0, "repeated": 10, "already_applied": 700, "applied": 300, "declined": 0, "failed": 0, "in_doubt": 0 });
    assert_eq!(first.json["records"], records);
    assert_eq!(
        first.json["keys"],
        json!({ "expected": 1000, "present": 1000, "missing": 0, "duplicated": 0, "mismatched": 0, "conflicting": 0 })
    );
    assert_eq!(
        first.json["sums"],
        json!([{ "column": "amount", "group": {}, "source": "499750.00", "destination": "499750.00", "applied": "150975.00" }])
    );
    assert_eq!(first.json["window"], json!({ "from": "2023-05-12T06:00:00.1Z", "to": "2023-05-12T06:00:00.2Z" }));
    assert_eq!(
        (first.text("group"), &first.json["context"]["note"]),
        (&*format!("replay-{}-20230512", case.name), &json!("INC-1"))
    );
    assert_eq!(case.read("report/report.json"), first.stdout);
    assert_eq!(case.read("report/findings.csv").lines().count(), 1);
    let applied = case.read("report/applied.csv");
    assert_eq!(
        applied.lines().skip(1).map(|line| &line[..6]).collect::<Vec<_>>(),
        (0..1_000).filter(|n| n % 10 >= 7).map(|n| format!("T{n:05}")).collect::<Vec<_>>()
    );

    let second = case.start(&["--report-dir", "report"]).wait().verified().counts("applied=0 already_applied=1000");
    assert_eq!(second.text("group"), format!("{}-2", first.text("group")));
    assert_ne!(second.text("run"), first.text("run"));
    let earlier = std::fs::read_dir(case.path("report/earlier")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(std::fs::read_to_string(earlier.join("applied.csv")).unwrap(), applied);

    assert_eq!(case.ledger(), ledger_rows((0..1_000).chain(2_000..2_012)));
    assert_eq!(case.db.count("pay_idempotency"), 1_012);
    assert_eq!(case.topic.committed(&format!("{}-live", case.name)), [170; 6]);
    assert_eq!(case.topic.committed(first.text("group")), [0; 0]);
}

on_databases!(reconcile_names_a_deleted_a_doubled_and_a_changed_row);
fn reconcile_names_a_deleted_a_doubled_and_a_changed_row(engine: Engine) {
    let case = incident(engine);
    case.run().verified();
    case.db.execute(
        "DELETE FROM ledger WHERE trade_no = 'T00007'; INSERT INTO ledger VALUES ('T00123', 3, 123.25);
         UPDATE ledger SET amount = 999.26 WHERE trade_no = 'T00999'",
    );
    let audit =
        case.json("reconcile", &["--report-dir", "report"]).mismatch().counts("missing=1 duplicated=1 mismatched=1");
    assert_eq!(audit.findings(), ["duplicated T00123", "mismatched T00999", "missing T00007"]);
    assert_eq!(audit.json["sums"][0]["destination"], "499866.01");
    assert!(
        case.read("report/findings.csv")
            .contains(&format!("T00999,{},3,168,mismatched,amount,999.25,999.26", case.topic.name))
    );

    // The claim is still there, so the row is not booked again until the printed SQL releases it.
    case.run().mismatch().counts("applied=0");
    case.db.execute(audit.json["findings"][0]["remedy"].as_str().unwrap());
    case.run().mismatch().counts("applied=1 missing=0");
    assert!(case.ledger().contains(&ledger_row(7)));
}

on_databases!(statements_move_each_balance_once);
fn statements_move_each_balance_once(engine: Engine) {
    let mut case = Case::new(engine, 3);
    case.with_balances().topic.write((0..1_200).chain(5..9).map(|n| payment(n).on(n % 3)));
    case.run().verified().counts("applied=1200 repeated=4");
    case.unset(&["reconcile"]).run().delivered().counts("applied=0").says("Only the claims");
    case.assert_balances(0..1_200);
}

on_databases!(kreplays_own_table_claims_by_job);
fn kreplays_own_table_claims_by_job(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write((0..200).map(payment));
    case.book(0..50);
    case.set("idempotency.table = 'kreplay_idempotency'").run().refused("kreplay migrate");
    case.kreplay(&["migrate", "job.toml", "--print"]).exits(0).says("CREATE TABLE");
    case.run().refused("kreplay migrate");
    for _ in 0..2 {
        case.kreplay(&["migrate", "job.toml"]).exits(0);
    }
    case.run().verified().counts("applied=150");
    case.db.execute("DELETE FROM ledger WHERE trade_no = 'T00199'");
    case.run().mismatch().counts("applied=0").says("DELETE FROM");
    assert_eq!(case.ledger(), ledger_rows(0..199));
    assert_eq!(case.db.rows("SELECT DISTINCT job FROM kreplay_idempotency"), [&*case.name]);
}

on_databases!(the_sinks_table_can_be_its_own_idempotency_table);
fn the_sinks_table_can_be_its_own_idempotency_table(engine: Engine) {
    let mut case = Case::with_tables(
        engine,
        "CREATE TABLE ledger (trade_no VARCHAR(32) PRIMARY KEY, account BIGINT NOT NULL, amount DECIMAL(18,2))",
    );
    case.topic.write((0..100).map(payment));
    case.db.execute("INSERT INTO ledger VALUES ('T00001', 1, 1.25)");
    case.set("idempotency.table = 'ledger'").run().verified().counts("applied=99");
    assert_eq!(case.ledger(), ledger_rows(0..100));
}
