//! The verdict says only what the tables show.

use serde_json::json;

use crate::support::*;

on_databases!(v1_counts_that_agree_hide_nothing);
fn v1_counts_that_agree_hide_nothing(engine: Engine) {
    let case = Case::new(engine, 1);
    case.topic.write((0..300).step_by(2).map(payment));
    case.book((0..300).step_by(2));
    case.db.execute("UPDATE ledger SET trade_no = 'T00101' WHERE trade_no = 'T00100'");
    assert_eq!(case.json("reconcile", &[]).mismatch().findings(), ["missing T00100"]);
    assert!(!case.path("state.db").exists());
}

on_databases!(keys_that_are_sparse_in_a_large_table_are_all_found);
fn keys_that_are_sparse_in_a_large_table_are_all_found(engine: Engine) {
    let case = Case::new(engine, 1);
    case.topic.write((0..10_000).step_by(50).map(payment));
    case.book((0..10_000).filter(|n| n % 1_000 != 0));
    case.run().verified().counts("applied=10 already_applied=190");
    assert_eq!(case.ledger(), ledger_rows(0..10_000));
}

on_databases!(v2_a_check_that_cannot_read_is_no_success: postgres, mysql);
fn v2_a_check_that_cannot_read_is_no_success(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write((0..60).map(payment));
    let user = case.name.clone();
    let (create, url) = match engine {
        Engine::MySql => (
            format!("CREATE USER {user} IDENTIFIED BY 's3cret'"),
            case.db.url.replace("//root@", &format!("//{user}:s3cret@")),
        ),
        _ => (format!("CREATE USER {user}"), case.db.url.replace("//postgres@", &format!("//{user}:s3cret@"))),
    };
    case.db.execute(&format!(
        "{create}; GRANT SELECT, INSERT ON pay_idempotency TO {user}; GRANT SELECT ON ledger TO {user}"
    ));
    case.set(&format!("idempotency.url = '{url}'\nlimit.rate = 30")).run().refused("insert into ledger");
    case.json("reconcile", &[]).mismatch();

    case.db.execute(&format!("GRANT INSERT ON ledger TO {user}"));
    let run = case.start(&["--report-dir", "report"]);
    eventually("the first rows", || case.db.count("ledger") > 0);
    case.db.execute(&format!("REVOKE SELECT ON ledger FROM {user}"));
    let failed = run.wait().ends("failed", 1).says("denied");
    case.db.execute(&format!("GRANT SELECT ON ledger TO {user}"));
    let resumed = case.run().verified().counts("applied=60");
    assert_eq!(failed.text("run"), resumed.text("run"));
    let everything = [
        failed.to_string(),
        resumed.to_string(),
        case.read("report/report.json"),
        case.read("state.db"),
        case.read("state.db-wal"),
    ];
    assert!(!everything.concat().contains("s3cret"));
}

#[test]
fn v3_an_empty_window_says_where_the_records_are() {
    let mut case = Case::new(Engine::Sqlite, 2);
    case.topic.write([payment(1).at(-8 * 3_600_000), payment(2).at(3_600_000).on(1)]);
    case.run().ends("empty", 3).says("2023-05-11T22:00:00Z").says("2023-05-12T07:00:00Z");
    case.json("reconcile", &[]).ends("empty", 3);
    case.set("window.allow_empty = true").run().ends("empty", 0);
    assert_eq!(case.db.count("ledger"), 0);
}

on_databases!(v5_two_rows_a_trade_and_claims_with_a_status);
fn v5_two_rows_a_trade_and_claims_with_a_status(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write((1..=4).map(payment));
    case.db.execute(
        "CREATE TABLE inbox (trade_no VARCHAR(32) PRIMARY KEY, status VARCHAR(12) NOT NULL DEFAULT 'FAILED');
         INSERT INTO inbox VALUES ('T00001', 'DONE'), ('T00002', 'FAILED'), ('T00003', 'PROCESSING');
         INSERT INTO ledger VALUES ('T00001', 0, 1.25), ('T00001', 1, 1.25)",
    );
    case.with_balances().set(
        "idempotency.table = 'inbox'\nreconcile.rows = 2
         sink.statements = [{ sql = 'INSERT INTO ledger VALUES (:trade_no, 0, :amount), (:trade_no, :account, :amount)', expect_rows = 2 }]",
    );
    case.run().refused("has a `status` column");
    case.set(r#"idempotency.where = "status = 'DONE'""#)
        .run()
        .ends("failed", 1)
        .says("does not fit `idempotency.where`");
    assert_eq!(case.db.count("ledger"), 2);

    case.set(r#"idempotency = { reclaim = "status = 'FAILED'", columns = { status = "'DONE'" } }"#);
    assert_eq!(
        case.start(&["--fresh"]).wait().mismatch().counts("applied=2 in_doubt=1").findings(),
        ["in_doubt T00003"]
    );
    assert_eq!(case.db.rows("SELECT status FROM inbox ORDER BY trade_no"), ["DONE", "DONE", "PROCESSING", "DONE"]);
    case.db.execute("UPDATE inbox SET status = 'FAILED' WHERE trade_no = 'T00003'");
    assert_eq!(case.run().verified().counts("applied=1").json["sums"][0]["destination"], "22.00");
    assert_eq!(case.db.rows("SELECT count(*) FROM ledger GROUP BY trade_no"), ["2"; 4]);

    case.db.execute("DELETE FROM ledger WHERE trade_no = 'T00004' AND account = 0; DELETE FROM inbox");
    assert_eq!(case.run().mismatch().counts("applied=0").findings(), ["missing T00004"]);
}

on_databases!(v7_an_update_needs_a_condition_to_be_verified);
fn v7_an_update_needs_a_condition_to_be_verified(engine: Engine) {
    let orders = "CREATE TABLE orders (trade_no VARCHAR(32) PRIMARY KEY, status VARCHAR(9)); INSERT INTO orders VALUES ('T00001', 'NEW'), ('T00002', 'PAID')";
    let mut case = Case::with_tables(engine, &format!("{LEDGER} {orders}"));
    case.topic.write((1..=2).map(payment));
    case.unset(&["sink.table", "sink.columns", "reconcile"]).set(
        r#"sink = { statements = [{ sql = "UPDATE orders SET status = 'PAID' WHERE trade_no = :id" }], params = { id = "value.trade_no" } }
        reconcile.table = "orders""#,
    );
    case.run().refused("the statements update orders");
    let update = case.read("job.toml");
    for (sql, cause) in [
        ("DELETE FROM orders", "delete from orders"),
        ("UPDATE ledger SET account = 1", "no statement inserts into orders"),
    ] {
        std::fs::write(case.path("job.toml"), update.replace("UPDATE orders SET status = 'PAID'", sql)).unwrap();
        case.run().refused(cause);
    }
    case.set(r#"reconcile.where = "status = 'PAID'""#).run().verified().counts("applied=1 already_applied=1");
    assert_eq!(case.db.count("orders WHERE status = 'PAID'"), 2);
}

#[test]
fn sums_by_group_and_rows_by_selector() {
    let mut case = Case::new(Engine::Postgres, 1);
    case.topic.write([1, 2, 11].map(payment));
    case.book([1, 2, 11]);
    case.db.execute("INSERT INTO ledger VALUES ('T00002', 2, 2.25)");
    let audit =
        case.set("reconcile = { group_by = ['account'], rows = 'value.account' }").json("reconcile", &[]).verified();
    let sum = |account, total| json!({ "column": "amount", "group": { "account": account }, "source": total, "destination": total });
    assert_eq!(audit.json["sums"], json!([sum("1", "12.50"), sum("2", "4.50")]));
}

#[test]
fn rows_of_another_kind_do_not_count_as_booked() {
    let tables = "CREATE TABLE claims (trade_no TEXT, kind TEXT, PRIMARY KEY (trade_no, kind));
        CREATE TABLE ledger (trade_no TEXT, kind TEXT, amount NUMERIC); CREATE INDEX ON ledger (trade_no); INSERT INTO ledger VALUES ('T00001', 'PAY', 1.25)";
    let mut case = Case::with_tables(Engine::Postgres, tables);
    case.topic.write([payment(1)]);
    case.set(
        r#"idempotency = { table = "claims", key = { trade_no = "value.trade_no", kind = "'REFUND'" } }
        sink.columns = { trade_no = "value.trade_no", kind = "'REFUND'", amount = "value.amount" }"#,
    );
    case.run().verified().counts("applied=1");
    assert_eq!(case.db.rows("SELECT kind FROM ledger ORDER BY 1"), ["PAY", "REFUND"]);
    case.set("reconcile.table = 'public.claims'").run().refused("are one table");
}

#[test]
fn kreplays_own_claims_verify_nothing() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write([payment(1)]);
    case.with_balances().unset(&["reconcile"]).set("reconcile.table = 'pay_idempotency'").run().delivered();
}
