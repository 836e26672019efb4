//! `version` and `redo`: the two ways to write a booked key again.

use crate::support::*;

pub const ORDERS: &str =
    "CREATE TABLE orders (id VARCHAR(16) PRIMARY KEY, status VARCHAR(16), amount DECIMAL(18,2), version BIGINT)";

pub fn order(id: &str, status: &str, version: impl std::fmt::Display) -> Message {
    Message::new(format!(r#"{{"id":"{id}","status":"{status}","amount":1.25,"version":{version}}}"#))
}

fn latest_wins(engine: Engine, table: &str) -> Case {
    let mut case = Case::with(engine, Topic::new(2, &[]), table);
    case.set(
        "idempotency = { table = 'orders', key = { id = 'value.id' }, version = { version = 'value.version' } }
        sink = { table = 'orders', columns = { id = 'value.id', status = 'value.status', amount = 'value.amount' } }
        reconcile.compare = { status = 'value.status' }",
    );
    case
}

fn orders(case: &Case) -> Vec<String> {
    case.db.rows("SELECT id, status, version FROM orders ORDER BY id")
}

on_databases!(k17_a_row_is_written_only_over_an_older_version);
fn k17_a_row_is_written_only_over_an_older_version(engine: Engine) {
    let case = latest_wins(engine, ORDERS);
    case.db.execute("INSERT INTO orders VALUES ('a', 'REFUNDED', 9, 3), ('b', 'NEW', 1.25, 9), ('c', 'PAID', 1.25, 2), ('d', 'NEW', 0, NULL)");
    case.topic.write([
        order("a", "PAID", 2),
        order("b", "SHIPPED", 10),
        order("b", "PAID", 9).on(1),
        order("c", "PAID", 2),
        order("d", "PAID", 0),
        order("e", "NEW", 1),
        order("e", "SHIPPED", 3).on(1),
        order("e", "PAID", 2),
    ]);
    let audit = case.json("reconcile", &[]).mismatch();
    assert_eq!(audit.findings(), ["missing b", "missing d", "missing e"]);
    case.run().verified().counts("applied=3 already_applied=2 repeated=3 conflicting=0").says("newer than the window");
    let expected = ["a|REFUNDED|3", "b|SHIPPED|10", "c|PAID|2", "d|PAID|0", "e|SHIPPED|3"];
    assert_eq!(orders(&case), expected);
    case.run().verified().counts("applied=0");
    assert_eq!(orders(&case), expected);
}

on_databases!(only_equal_versions_conflict_and_a_record_needs_one);
fn only_equal_versions_conflict_and_a_record_needs_one(engine: Engine) {
    let case = latest_wins(engine, ORDERS);
    case.db.execute("INSERT INTO orders VALUES ('d', 'VOID', 1.25, 2)");
    case.topic.write([order("a", "NEW", 1), order("a", "VOID", 1), order("a", "PAID", 2)]);
    case.topic.write([order("b", "PAID", 2), order("b", "VOID", 2), order("c", "PAID", "null"), order("d", "PAID", 2)]);
    let run = case.run().mismatch().says("no version");
    assert_eq!(run.findings(), ["conflicting b", "mismatched d", "unkeyed -"]);
    assert_eq!(orders(&case), ["a|PAID|2", "b|PAID|2", "d|VOID|2"]);
}

on_databases!(a_version_may_be_a_time: postgres, mysql);
fn a_version_may_be_a_time(engine: Engine) {
    let case = latest_wins(
        engine,
        &ORDERS.replace("BIGINT", if engine == Engine::Postgres { "TIMESTAMPTZ" } else { "TIMESTAMP(3) NULL" }),
    );
    let at = |time: &str| format!("\"2023-05-12T{time}\"");
    case.topic.write([order("a", "PAID", at("07:00:00Z")), order("a", "NEW", at("14:00:00+08:00"))]);
    case.run().verified();
    assert_eq!(case.db.rows("SELECT status FROM orders"), ["PAID"]);
    case.topic.write([order("a", "SHIPPED", at("15:00:00.5+08:00"))]);
    case.run().verified().counts("applied=1");
    assert_eq!(case.db.rows("SELECT status FROM orders"), ["SHIPPED"]);
}

on_databases!(a_live_writer_that_gets_there_first_is_judged_by_its_version: postgres, mysql);
fn a_live_writer_that_gets_there_first_is_judged_by_its_version(engine: Engine) {
    let case = latest_wins(engine, ORDERS);
    case.db.execute("INSERT INTO orders VALUES ('c', 'NEW', 1.25, 1)");
    case.topic.write(["a", "b", "c", "d"].map(|id| order(id, "PAID", 2)));
    let live = case.db.another_session();
    live.execute("BEGIN; INSERT INTO orders VALUES ('a', 'NEW', 1.25, 1), ('b', 'VOID', 1.25, 3); UPDATE orders SET status = 'VOID', version = 5 WHERE id = 'c'");
    let run = case.start(&[]);
    eventually("the look-up", || run.stderr().contains("4 to deliver"));
    live.execute("COMMIT");
    run.wait().verified();
    assert_eq!(orders(&case), ["a|PAID|2", "b|VOID|3", "c|VOID|5", "d|PAID|2"]);
}

on_databases!(a_second_unique_index_never_overwrites_another_row);
fn a_second_unique_index_never_overwrites_another_row(engine: Engine) {
    let case = latest_wins(engine, &ORDERS.replace("status VARCHAR(16)", "status VARCHAR(16) UNIQUE"));
    case.db.execute("INSERT INTO orders VALUES ('a', 'PAID', 1.25, 1)");
    case.topic.write([order("b", "PAID", 2), order("c", "NEW", 2)]);
    assert_eq!(case.run().mismatch().findings(), ["failed b"]);
    assert_eq!(orders(&case), ["a|PAID|1", "c|NEW|2"]);
}

#[test]
fn a_version_that_cannot_be_honoured_is_refused() {
    let mut case = latest_wins(Engine::Sqlite, &ORDERS.replace("BIGINT", "TEXT"));
    case.run().refused("10 comes before 9");
    case.set("reconcile.where = '1 = 1'").run().refused("has one row");
    case.set("idempotency.table = 'claims'").run().refused("the idempotency table itself");
    case.set("idempotency.redo = 'INC-1'").run().refused("cannot go together");
}

/// The example, on a ledger whose first ten rows are one too high.
fn repair(engine: Engine) -> Case {
    let mut case = Case::new(engine, 1);
    case.with_balances().topic.write((0..20).map(payment));
    case.run().verified();
    case.db.execute(
        "UPDATE ledger SET amount = amount + 1 WHERE trade_no < 'T00010'; UPDATE account SET balance = balance + 1",
    );
    let mut example: toml::Table = include_str!("../../replay-jobs/repair.toml").parse().unwrap();
    example.retain(|table, _| ["sink", "reconcile"].contains(&table));
    case.set(&example.to_string()).set("idempotency.redo = 'INC-1'");
    case
}

on_databases!(redo_repairs_what_differs_once_for_each_label);
fn redo_repairs_what_differs_once_for_each_label(engine: Engine) {
    let mut case = repair(engine);
    // One that was never applied, and one that was claimed and never booked.
    case.topic.write([payment(20), payment(21)]);
    case.db.execute("INSERT INTO pay_idempotency VALUES ('T00021')");
    case.run().refused("kreplay migrate");
    case.json("migrate", &[]).exits(0);
    case.run().verified().counts("applied=12 already_applied=10");
    case.assert_balances(0..22);
    assert_eq!([case.db.count("pay_idempotency"), case.db.count("kreplay_idempotency")], [22, 12]);

    case.db.execute("UPDATE ledger SET amount = amount + 1 WHERE trade_no = 'T00003'; UPDATE account SET balance = balance + 1 WHERE id = 3");
    assert_eq!(case.run().mismatch().counts("applied=0").findings(), ["mismatched T00003"]);
    case.set("idempotency.redo = 'INC-2'").run().verified().counts("applied=1");
    case.assert_balances(0..22);
}

#[test]
fn redo_leaves_a_key_that_rightly_has_no_rows() {
    let mut case = repair(Engine::Sqlite);
    case.json("migrate", &[]).exits(0);
    case.db.execute("DELETE FROM ledger WHERE trade_no = 'T00015'");
    case.set("reconcile.rows = \"value.trade_no == 'T00015' ? 0 : 1\"").run().verified().counts("applied=10");
    assert_eq!(case.db.count("ledger"), 19);
}

on_databases!(a_repair_whose_commit_went_unanswered_is_not_made_twice: postgres, mysql);
fn a_repair_whose_commit_went_unanswered_is_not_made_twice(engine: Engine) {
    let mut case = repair(engine);
    case.json("migrate", &[]).exits(0);
    let proxy = Proxy::to(case.db.address());
    let url = case.db.url.replace(case.db.address(), &proxy.address);
    case.set(&format!(
        "idempotency.url = '{url}'
        sink.statements = [
            {{ sql = 'UPDATE ledger SET amount = amount - 1 WHERE trade_no = :trade_no AND amount > :amount - 5' }},
            {{ sql = 'UPDATE account SET balance = balance - 1 WHERE id = :account' }},
        ]"
    ));
    proxy.cut_after_commits(1);
    case.run().verified().counts("applied=10");
    assert_eq!(proxy.commits_left_to_cut(), 0);
    case.assert_balances(0..20);
}

#[test]
fn a_redo_that_could_do_harm_is_refused() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.set("idempotency.redo = 'INC-1'").run().refused("needs `reconcile.compare`");
    case.set("reconcile.compare = { amount = 'value.amount' }").run().refused("plain insert");
    case.with_balances().run().refused("plain insert");
    case.set("idempotency.redo = ' '").run().refused("label is empty");
    case.set("idempotency.redo = 'INC-1'")
        .with_sink("type = 'http', url = 'http://127.0.0.1:1'")
        .run()
        .refused("needs the SQL sink");
}
