//! Claim and effect commit together, in tables that can guarantee it.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

on_databases!(k5_a_key_without_a_unique_index_is_refused);
fn k5_a_key_without_a_unique_index_is_refused(engine: Engine) {
    let case = Case::new(engine, 1);
    case.topic.write([payment(1)]);
    let narrow = match engine {
        Engine::MySql => ("CREATE UNIQUE INDEX weak ON pay_idempotency (trade_no(3))", "only a prefix"),
        _ => ("CREATE UNIQUE INDEX weak ON pay_idempotency (trade_no) WHERE created_at > 0", "only some rows"),
    };
    let mut remedy = String::new();
    for (index, flaw) in [
        ("SELECT 1", "no unique index"),
        ("CREATE INDEX weak ON pay_idempotency (trade_no)", "is not unique"),
        ("CREATE UNIQUE INDEX weak ON pay_idempotency (trade_no, created_at)", "is on (trade_no, created_at)"),
        narrow,
    ] {
        case.db.execute(&format!(
            "DROP TABLE pay_idempotency; CREATE TABLE pay_idempotency (trade_no VARCHAR(32), created_at INT); {index}"
        ));
        remedy = case.run().refused(flaw).json["error"]["remedy"].as_str().unwrap().to_owned();
    }
    assert_eq!((case.db.count("ledger"), case.path("state.db").exists()), (0, false));
    case.db.execute(&remedy[remedy.find("CREATE UNIQUE").unwrap()..]);
    case.run().verified();
}

#[test]
fn k5_a_table_that_cannot_roll_back_is_refused() {
    let mut case = Case::new(Engine::MySql, 1);
    case.topic.write([payment(1)]);
    for table in ["pay_idempotency", "ledger", "account"] {
        if table == "account" {
            case.with_balances();
        }
        case.db.execute(&format!("ALTER TABLE {table} ENGINE = MyISAM"));
        case.run().refused(&format!("ALTER TABLE {table} ENGINE = InnoDB"));
        case.db.execute(&format!("ALTER TABLE {table} ENGINE = InnoDB"));
    }
}

on_databases!(k6_a_constant_selects_the_live_consumers_rows);
fn k6_a_constant_selects_the_live_consumers_rows(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write((0..200).map(payment));
    let rows = (0..200)
        .map(|n| format!("('{}', 'T{n:05}')", if n % 2 == 0 { "pay" } else { "mail" }))
        .collect::<Vec<_>>()
        .join(",");
    case.db.execute(&format!("CREATE TABLE inbox (consumer VARCHAR(9), event_id VARCHAR(32), PRIMARY KEY (consumer, event_id)); INSERT INTO inbox VALUES {rows}"));
    case.with_balances()
        .unset(&["reconcile"])
        .set(r#"idempotency = { table = "inbox", key = { consumer = "'pay'", event_id = "value.trade_no" } }"#);
    case.run().delivered().counts("applied=100 already_applied=100");
    case.assert_balances((1..200).step_by(2));
    assert_eq!(case.db.count("inbox WHERE consumer = 'pay'"), 200);
}

on_databases!(k7_a_claimed_key_moves_no_balance);
fn k7_a_claimed_key_moves_no_balance(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write((1..=2).map(payment));
    case.db.execute("INSERT INTO pay_idempotency VALUES ('T00001')");
    case.with_balances().unset(&["reconcile"]).run().delivered();
    case.assert_balances([2]);
}

on_databases!(k11_a_statement_that_matches_nothing_rolls_its_claim_back);
fn k11_a_statement_that_matches_nothing_rolls_its_claim_back(engine: Engine) {
    let mut case = Case::new(engine, 1);
    let stranger = Message::new(r#"{"trade_no":"X","account":77,"amount":1}"#).key("one");
    case.topic.write([payment(1).key("one"), payment(2), stranger, payment(3).key("one"), payment(4)]);
    let outcome =
        case.with_balances().run().mismatch().says("statement 2 matched 0 rows, not 1").says("must follow offset 2");
    assert_eq!(outcome.findings(), ["failed T00003", "failed X"]);
    case.assert_balances([1, 2, 4]);
    assert_eq!(case.db.count("pay_idempotency"), 3);
    case.set("sink.order = 'none'").run().mismatch().counts("applied=1 failed=1");
    case.assert_balances(1..=4);
}

on_databases!(records_of_one_key_take_effect_in_order: postgres, mysql);
fn records_of_one_key_take_effect_in_order(engine: Engine) {
    let mut case = Case::new(engine, 2);
    case.topic.write((0..600).map(|n| payment(n).key([(n % 10) as u8]).on(n % 2)));
    case.with_balances().unset(&["reconcile"]).set(
        "limit = { concurrency = 4, batch = 7 }
         sink.params = { account = 'value.account', amount = 'value.amount' }
         sink.statements = [{ sql = 'UPDATE account SET balance = :amount WHERE id = :account AND balance < :amount' }]",
    );
    case.run().delivered().counts("applied=600");
    assert_eq!(
        case.db.rows("SELECT balance FROM account ORDER BY id"),
        (590..600).map(|n| format!("{n}.25")).collect::<Vec<_>>()
    );
}

on_databases!(k12_a_live_consumer_races_for_the_same_keys: postgres, mysql);
fn k12_a_live_consumer_races_for_the_same_keys(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write((0..1_500).map(payment));
    case.with_balances().set("limit.batch = 20");
    let (is_done, url) = (AtomicBool::new(false), case.db.url.clone());
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            let live = Database::connect(engine, url);
            for n in (0..1_500).step_by(3).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                // The second update locks accounts in the opposite order to kreplay's.
                let booking = format!(
                    "BEGIN; INSERT INTO pay_idempotency VALUES ('T{n:05}'); INSERT INTO ledger VALUES ('T{n:05}', {0}, {n}.25);
                     UPDATE account SET balance = balance + {n}.25 WHERE id = {0}; UPDATE account SET balance = balance WHERE id = {1}; COMMIT",
                    n % 10,
                    if n % 150 == 9 { 0 } else { n % 10 }
                );
                _ = live.try_rows(&booking).map_err(|_| live.execute("ROLLBACK"));
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        let outcome = case.run();
        is_done.store(true, Ordering::Relaxed);
        outcome
    });
    outcome.verified();
    case.assert_balances(0..1_500);
}

on_databases!(a_key_claimed_after_the_look_up_is_not_booked_again: postgres, mysql);
fn a_key_claimed_after_the_look_up_is_not_booked_again(engine: Engine) {
    let case = Case::new(engine, 1);
    case.topic.write((0..100).map(payment));
    let live = case.db.another_session();
    live.execute(
        "BEGIN; INSERT INTO pay_idempotency VALUES ('T00050'); INSERT INTO ledger VALUES ('T00050', 0, 50.25)",
    );
    let run = case.start(&[]);
    eventually("a lock timeout", || run.stderr().contains("again in"));
    live.execute("COMMIT");
    run.wait().verified().counts("applied=99 already_applied=1");
    assert_eq!(case.ledger(), ledger_rows(0..100));
}

on_databases!(k14_purged_claims_are_not_booked_again);
fn k14_purged_claims_are_not_booked_again(engine: Engine) {
    let case = Case::new(engine, 1);
    case.topic.write((0..10).map(payment));
    case.book(0..6);
    case.db.execute("DELETE FROM pay_idempotency WHERE trade_no < 'T00004'");
    case.json("plan", &[]).exits(0).says("4 keys with rows and no claim").counts("missing=4");
    case.run().verified().counts("applied=4");
    assert_eq!(case.ledger(), ledger_rows(0..10));
}

#[test]
fn a_key_that_the_live_consumer_does_not_use_is_refused() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let group = format!("{}-live", case.name);
    case.topic.write([payment(1).at(50), payment(2)]);
    case.topic.commit(&group, &[1]);
    case.db.execute("INSERT INTO pay_idempotency VALUES ('pay:T00001')");
    case.set(&format!("source.live_group = '{group}'")).run().refused("such as `T00001`");

    case.set("idempotency.table = 'kreplay_idempotency'").kreplay(&["migrate", "job.toml"]).exits(0);
    case.run().refused("has yet to reach 1 record");
    case.set("idempotency.allow_unmatched = true").run().verified().says("It may process them too");
    assert_eq!(case.ledger(), ledger_rows([2]));
}

on_databases!(tables_and_sql_that_cannot_work_are_refused);
fn tables_and_sql_that_cannot_work_are_refused(engine: Engine) {
    let mut case =
        Case::with_tables(engine, &format!("{LEDGER} CREATE TABLE heap (trade_no VARCHAR(32), amount DECIMAL(18,2))"));
    case.topic.write([payment(1)]);
    case.set("reconcile.where = 'nonsense = 1'").run().refused("nonsense");
    case.unset(&["reconcile"])
        .set("sink.columns = { trade_no = 'value.trade_no', acount = 'value.account' }")
        .run()
        .refused("Did you mean `account`?");
    case.set("sink.columns = { trade_no = 'value.trade_no' }").run().refused("needs a value for account");
    case.set("sink.table = 'ledgr'").run().refused("table ledgr does not exist");
    case.set("sink.table = 'heap'").run().refused("allow_scan");
    case.set("reconcile.allow_scan = true").run().verified().says("no values compared");
    case.db.execute("DELETE FROM pay_idempotency");
    case.with_balances().set("sink.statements = [{ sql = 'INSERT INTO ledger (trade_no, acount, amount) VALUES (:trade_no, :account, :amount)' }]");
    case.run().refused("statement 1");
    assert_eq!(case.db.count("pay_idempotency"), 0);
}
