//! Keys and values reach their columns exactly, or the record is set aside.

use crate::support::*;

fn trade(trade_no: &str, amount: &str) -> Message {
    Message::new(format!(r#"{{"trade_no":{trade_no},"account":1,"amount":{amount}}}"#))
}

on_databases!(k1_records_without_a_key_fail_one_by_one);
fn k1_records_without_a_key_fail_one_by_one(engine: Engine) {
    let mut case = Case::new(engine, 1);
    let keyless = [
        trade("null", "1"),
        trade("null", "1"),
        trade("\"\"", "1"),
        Message::new("{}"),
        Message::new(*b"\xff not JSON"),
    ];
    case.topic.write(keyless.into_iter().chain([payment(1)]));
    case.run().ends("incomplete", 3).counts("failed=5 repeated=0 applied=1");
    assert_eq!(case.ledger(), ledger_rows([1]));
    let kept = case.state().rows("SELECT reason, envelope FROM kreplay_set_aside ORDER BY record_offset");
    assert!(
        kept[0].contains("is null")
            && kept[4].contains("not UTF-8")
            && kept[4].contains(r#"{"base64":"/yBub3QgSlNPTg=="}"#),
        "{kept:?}"
    );

    case.set("sink.columns = { trade_no = 'value.trade_no', account = 'value.account', amount = 'value.amout' }")
        .run()
        .refused("`value.amout`");
    case.set("idempotency.key = { trade_no = 'value.tradeNo' }\nsink.columns = { trade_no = 'value.tradeNo', account = '1', amount = '1' }");
    case.run().refused("`value.tradeNo`, for trade_no, fits none of 6");
}

#[test]
fn a_path_that_only_late_records_have_is_not_refused() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic
        .write((0..300).map(|n| Message::new(format!(r#"{{"trade_no":"A{n}","account":1}}"#))).chain([payment(1)]));
    case.run().verified().counts("applied=301");
    case.set("sink.columns = { trade_no = 'value.trade_no', account = 'value.account', amount = 'value.?fee' }")
        .run()
        .mismatch();
}

on_databases!(k2_long_numbers_keep_their_digits);
fn k2_long_numbers_keep_their_digits(engine: Engine) {
    let (id, amount) = if engine == Engine::Sqlite { ("TEXT", "TEXT") } else { ("DECIMAL(20,0)", "DECIMAL(19,2)") };
    let tables = format!(
        "CREATE TABLE pay_idempotency (trade_no {id} PRIMARY KEY); CREATE TABLE ledger (trade_no {id} UNIQUE, account INT, amount {amount})"
    );
    let mut case = Case::with_tables(engine, &tables);
    case.topic.write(["20230512140000000001", "20230512140000000002"].map(|id| trade(id, "12345678901234567.89")));
    let rows = ["20230512140000000001|1|12345678901234567.89", "20230512140000000002|1|12345678901234567.89"];
    assert_eq!(case.run().verified().json["sums"][0]["destination"], "24691357802469135.78");
    assert_eq!(case.ledger(), rows);

    case.db.execute("DELETE FROM pay_idempotency; DELETE FROM ledger");
    case.with_balances()
        .set("sink.statements = [{ sql = 'INSERT INTO ledger VALUES (:trade_no, :account, :amount)' }]")
        .run()
        .verified();
    assert_eq!(case.ledger(), rows);
}

on_databases!(k3_each_amount_is_stored_as_written);
fn k3_each_amount_is_stored_as_written(engine: Engine) {
    let mut case = Case::new(engine, 1);
    case.topic.write(
        [("\"a\"", "10"), ("\"b\"", "10.5"), ("\"c\"", "null"), ("\"d\"", "\"11\""), ("\"e\"", "1.5e1")]
            .map(|(key, amount)| trade(key, amount)),
    );
    let expected = if engine == Engine::Sqlite { "10 10.5 NULL 11 15" } else { "10.00 10.50 NULL 11.00 15.00" };
    for _table_and_then_statements in 0..2 {
        case.db.execute("DELETE FROM pay_idempotency; DELETE FROM ledger; DROP TABLE IF EXISTS account");
        assert_eq!(case.run().verified().json["sums"][0]["source"], "46.50");
        assert_eq!(case.db.rows("SELECT amount FROM ledger ORDER BY trade_no").join(" "), expected);
        case.with_balances()
            .set("sink.statements = [{ sql = 'INSERT INTO ledger VALUES (:trade_no, :account, :amount)' }]");
    }
}

on_databases!(k4_a_repeated_key_is_booked_once);
fn k4_a_repeated_key_is_booked_once(engine: Engine) {
    let case = Case::new(engine, 2);
    let reworded = Message::new(r#"{"attempt":2,"amount":1.250,"account":1,"trade_no":"T00001"}"#).on(1);
    case.topic.write([payment(1), payment(1), payment(2), reworded]);
    case.run().verified().counts("applied=2 repeated=2");

    case.topic.write([payment(3).on(1).at(140), trade("\"T00003\"", "7").on(1), trade("\"T00003\"", "8")]);
    let outcome = case.run().mismatch().counts("applied=1 conflicting=1 mismatched=0");
    assert_eq!(outcome.findings(), ["conflicting T00003"; 2]);
    assert_eq!(case.ledger(), ledger_rows(1..=3));
}

#[test]
fn k8_keys_that_a_collation_cannot_tell_apart() {
    let case = Case::new(Engine::MySql, 1);
    case.topic.write([trade("\"aB1\"", "1"), trade("\"Ab1\"", "2"), payment(1)]);
    for _ in 0..2 {
        case.run().mismatch().counts("failed=1 missing=1").says("collides");
        assert_eq!(case.db.count("ledger"), 2);
    }
}

#[test]
fn a_key_that_the_ledger_spells_differently_is_not_booked_again() {
    let case = Case::new(Engine::MySql, 1);
    case.topic.write((0..100).map(payment));
    case.db.execute("INSERT INTO ledger VALUES ('t00050', 0, 50.25)");
    case.run().mismatch().counts("applied=99 failed=1").says("collides with `t00050`");
    assert_eq!(case.db.count("ledger WHERE amount = 50.25"), 1);
}

on_databases!(k9_nothing_is_cut_or_rounded: postgres, mysql);
fn k9_nothing_is_cut_or_rounded(engine: Engine) {
    let mut case = Case::with_tables(engine, &LEDGER.replace("VARCHAR(32)", "VARCHAR(8)"));
    case.topic.write([
        trade("\"ORDER-0001\"", "1"),
        trade("\"ORDER-0002\"", "1"),
        trade("\"ROUND\"", "1.005"),
        payment(1),
    ]);
    let outcome = case.run().mismatch().counts("failed=3 applied=1").says("longer than 8").says("would be rounded");
    assert_eq!(outcome.findings(), ["failed ORDER-0001", "failed ORDER-0002", "failed ROUND"]);
    assert_eq!(case.ledger(), ledger_rows([1]));
    // A parameter has no known column, so only the check can see what the server did.
    assert!(case.with_balances().run().mismatch().findings().contains(&"mismatched ROUND".into()));
}

/// This changes the whole server's `sql_mode` for a moment; no other test depends on it.
#[test]
fn k9_an_empty_sql_mode_cuts_nothing() {
    let mut case = Case::with_tables(Engine::MySql, &format!("{LEDGER} CREATE TABLE short (name VARCHAR(4))"));
    case.topic.write([payment(1)]);
    case.db.execute("SET GLOBAL sql_mode = ''");
    case.unset(&["sink.table", "sink.columns", "reconcile"])
        .set("sink = { statements = [{ sql = 'INSERT INTO short VALUES (:key)' }], params = { key = 'key' } }");
    let outcome = case.run();
    case.db.execute("SET GLOBAL sql_mode = DEFAULT");
    outcome.mismatch().counts("failed=1");
    assert_eq!((case.db.count("short"), case.db.count("pay_idempotency")), (0, 0));
}

on_databases!(k10_one_bad_record_leaves_no_claim_behind);
fn k10_one_bad_record_leaves_no_claim_behind(engine: Engine) {
    let tables = "CREATE TABLE pay_idempotency (trade_no VARCHAR(32) PRIMARY KEY);
        CREATE TABLE ledger (trade_no VARCHAR(32) UNIQUE, account BIGINT NOT NULL CHECK (account >= 0), amount DECIMAL(18,2) UNIQUE)";
    let case = Case::with_tables(engine, tables);
    let odd = [
        r#""T00050","account":-1,"amount":0.5"#,
        r#""T00051","account":1,"amount":1.25"#,
        r#""T00052","account":null,"amount":0.6"#,
    ];
    let odd = odd.into_iter().chain((engine == Engine::Postgres).then_some(r#""T\u0000","account":1,"amount":0.7"#));
    let odd: Vec<_> = odd.map(|rest| Message::new(format!(r#"{{"trade_no":{rest}}}"#))).collect();
    case.topic.write((0..50).map(payment).chain(odd.clone()).chain((53..102).map(payment)));
    case.run().mismatch().counts(&format!("applied=99 failed={0} missing={0}", odd.len()));
    assert_eq!(case.ledger(), ledger_rows((0..50).chain(53..102)));
    assert_eq!(case.db.count("pay_idempotency"), 99);
}

on_databases!(a_records_text_stays_text);
fn a_records_text_stays_text(engine: Engine) {
    let mut case = Case::new(engine, 1);
    let keys = [
        "'); DROP TABLE ledger; --",
        "\\'",
        "a\\",
        "\"{,}\"",
        "NULL",
        "=1+1",
        "line\nbreak",
        "\u{1b}[2J",
        "支付😀",
        ":amount ?",
        "$1 $$",
    ];
    case.topic.write(keys.map(|key| trade(&serde_json::to_string(key).unwrap(), "1")));
    let audit = case.kreplay(&["reconcile", "job.toml", "--report-dir", "report"]).exits(3);
    assert!(!audit.stdout.contains('\u{1b}') && case.read("report/findings.csv").contains("\n'=1+1,"));
    for _table_and_then_statements in 0..2 {
        case.run().verified();
        let (mut stored, mut keys) = (case.db.rows("SELECT trade_no FROM ledger"), keys);
        stored.sort();
        keys.sort();
        assert_eq!(stored, keys);
        case.db.execute("DELETE FROM pay_idempotency; DELETE FROM ledger; DROP TABLE IF EXISTS account");
        case.with_balances();
    }
}

on_databases!(typed_columns_come_back_as_they_went_in: postgres, mysql);
fn typed_columns_come_back_as_they_went_in(engine: Engine) {
    let (id, time, bytes) = if engine == Engine::Postgres {
        ("UUID", "TIMESTAMPTZ", "BYTEA")
    } else {
        ("CHAR(36)", "TIMESTAMP(3) NULL", "BLOB")
    };
    let tables = format!(
        "CREATE TABLE event (id {id}, line INT, seen {time}, paid {time}, day DATE, ok BOOLEAN, raw {bytes}, payer JSON, trace TEXT, PRIMARY KEY (id, line))"
    );
    let mut case = Case::with_tables(engine, &tables);
    let event = |line| {
        format!(
            r#"{{"id":"6f1c1d7e-0000-4000-8000-00000000000a","lines":[{line}],"paid":"2023-05-12T14:00:00.5+08:00","day":"2023-05-12","ok":true,"payer":{{"b": 1, "a": [2]}}}}"#
        )
    };
    case.topic.write((0..80).map(|line| Message::new(event(line)).key([0xff, 0, 39]).header("x-trace", Some(b"t1"))));
    let rest = "seen = 'timestamp', paid = 'value.paid', day = 'value.day', ok = 'value.ok', raw = 'key', payer = 'value.payer', trace = 'headers[\"x-trace\"]'";
    case.unset(&["reconcile"]).set(&format!(
        "source.key_format = 'bytes'\nidempotency = {{ table = 'event', key = {{ id = 'value.id', line = 'value.lines[0]' }} }}
         sink = {{ table = 'event', columns = {{ id = 'value.id', line = 'value.lines[0]', {rest} }} }}\nreconcile.compare = {{ {rest} }}"
    ));
    case.run().verified().counts("applied=80");
    assert_eq!(case.db.count("event WHERE paid = '2023-05-12 06:00:00.5' AND seen = '2023-05-12 06:00:00.15' AND ok AND length(raw) = 3 AND trace = 't1'"), 80);
    case.db.execute("UPDATE event SET ok = false WHERE line = 7");
    case.json("reconcile", &[]).mismatch().counts("mismatched=1");
}

#[test]
fn tombstones_fail_unless_skipped() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write([payment(1), Message::tombstone().key("T00002")]);
    case.run().ends("incomplete", 3).counts("failed=1").says("tombstone");
    case.set("source.tombstones = 'skip'").run().verified().counts("filtered=1 failed=0");
    assert_eq!(case.ledger(), ledger_rows([1]));
}

#[test]
fn now_is_in_the_databases_zone_and_an_offset_is_never_dropped() {
    let mut case = Case::with_tables(
        Engine::Postgres,
        &format!(
            "{LEDGER} ALTER TABLE ledger ADD booked TIMESTAMP DEFAULT now(), ADD paid TIMESTAMP, ADD seen TIMESTAMPTZ"
        ),
    );
    case.db
        .execute(&format!("ALTER DATABASE {} SET timezone = 'Asia/Shanghai'", case.db.url.rsplit('/').next().unwrap()));
    let paid = |key, zone| Message::new(format!(r#"{{"trade_no":"{key}","paid":"2023-05-12T14:00:00{zone}"}}"#));
    case.topic.write([paid("local", ""), paid("offset", "+08:00")]);
    case.unset(&["reconcile"]).set("sink.columns = { trade_no = 'value.trade_no', account = '1', paid = 'value.paid', seen = 'timestamp' }\nreconcile.compare = { seen = 'timestamp' }");
    case.run().mismatch().counts("applied=1 failed=1 mismatched=0").says("without a zone cannot keep");
    let is_right = "booked > now() AT TIME ZONE 'UTC' + interval '7 hours' AND paid = '2023-05-12 14:00' AND seen = '2023-05-12 06:00:00.15Z'";
    assert_eq!(case.db.count(&format!("ledger WHERE {is_right}")), 1);
}

on_databases!(only_a_number_is_added_to_a_balance);
fn only_a_number_is_added_to_a_balance(engine: Engine) {
    let mut case = Case::with_tables(
        engine,
        &format!(
            "{LEDGER} CREATE TABLE wallet (id VARCHAR(9) PRIMARY KEY, balance DECIMAL(18,2)); INSERT INTO wallet VALUES ('1', 100), ('001', 100)"
        ),
    );
    case.topic.write([trade("\"a\"", "\"1,250.00\""), trade("\"b\"", "null"), trade("\"c\"", "\"2.25\"")]);
    case.with_balances().unset(&["reconcile"]).set(
        "sink = { statements = [{ sql = 'UPDATE wallet SET balance = balance + :amount WHERE id = :id' }], params = { id = 'value.account', amount = 'value.amount' } }",
    );
    case.run().mismatch().counts("applied=1 failed=2");
    assert_eq!(case.db.rows("SELECT id FROM wallet WHERE balance = 102.25"), ["1"]);
}

#[test]
fn a_triggers_own_error_code_fails_only_its_record() {
    let trigger = "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'frozen' USING ERRCODE = 'LG001'; END $$;
        CREATE TRIGGER veto BEFORE INSERT ON ledger FOR EACH ROW WHEN (NEW.account = 2) EXECUTE FUNCTION veto()";
    let case = Case::with_tables(Engine::Postgres, &format!("{LEDGER} {trigger}"));
    case.topic.write((0..5).map(payment));
    assert_eq!(case.run().mismatch().says("frozen").findings(), ["failed T00002"]);
    assert_eq!(case.ledger(), ledger_rows([0, 1, 3, 4]));
}

#[test]
fn sqlite_keeps_long_keys_in_untyped_columns_and_no_conflict_rule_hides_a_claim() {
    let tables = "CREATE TABLE pay_idempotency (trade_no PRIMARY KEY ON CONFLICT IGNORE); CREATE TABLE ledger (trade_no UNIQUE, account, amount);
        CREATE TABLE seen (account UNIQUE); CREATE TRIGGER note AFTER INSERT ON ledger BEGIN INSERT OR IGNORE INTO seen VALUES (NEW.account); END";
    let case = Case::with_tables(Engine::Sqlite, tables);
    case.topic.write(["20230512140000000001", "20230512140000000002"].map(|key| trade(key, "1")));
    case.run().verified();
    assert_eq!(case.ledger(), ["20230512140000000001|1|1", "20230512140000000002|1|1"]);
}
