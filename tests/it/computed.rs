//! CEL in filters, selectors and `success`.

use crate::support::*;

fn computed_values_are_exact(engine: Engine) {
    let time = if engine == Engine::Postgres { "timestamp(3)" } else { "DATETIME(3)" };
    let mut case = Case::with_tables(engine, &LEDGER.replace("(18,2)", &format!("(18,2), at {time}")));
    case.topic.write([Message::new(r#"{"shop": "s", "id": 7, "amount": 19.99, "at": 1683871200123}"#)]);
    let trade = r#"trade_no = "value.shop + '-' + string(value.id)""#;
    case.set(&format!(
        "idempotency.key = {{ {trade} }}\nsink.columns = {{ {trade}, account = 'to_minor(value.amount, 2)', \
        amount = 'from_minor(-to_minor(value.amount, 2), 2)', at = 'epoch_ms(value.at)' }}"
    ));
    case.run().verified();
    assert_eq!(case.ledger(), ["s-7|1999|-19.99"]);
    assert_eq!(case.db.rows("SELECT CAST(at AS CHAR(23)) FROM ledger"), ["2023-05-12 06:00:00.123"]);
}
on_databases!(computed_values_are_exact: postgres, mysql);

#[test]
fn a_filter_drops_only_what_it_can_judge() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write(
        (0..20).map(payment).chain([payment(20).header("replay", Some(b"yes")), Message::new(r#"{"trade_no": "X"}"#)]),
    );
    case.set("source.filter = 'value.acount == 3'").run().refused("value.acount is absent");
    case.set("source.filter = 'value.account + 1'").run().refused("neither true nor false");
    case.set("source.filter = 'value.account =='").json("validate", &[]).refused("CEL");
    case.set("source.filter = 'offset > 100'").run().ends("empty", 3).counts("filtered=22");
    case.set(r#"source.filter = "value.account == 3 || 'replay' in headers""#);
    case.run().exits(3).counts("applied=3 filtered=18 failed=1").says("the filter");
    assert_eq!(case.ledger(), ledger_rows([3, 13, 20]));
    case.set(r#"source.filter = "has(value.account) && value.amount < 2""#)
        .run()
        .verified()
        .counts("applied=2 filtered=20");
}

#[test]
fn a_filter_serves_a_job_with_no_key() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write([r#"{"n": 1}"#, r#"{"n": 2}"#, "broken"].map(Message::new));
    case.set("source.filter = 'value.n > 1'").run().mismatch().counts("applied=1 filtered=1 failed=1");
    assert_eq!(case.lines(), [r#"{"n": 2}"#]);
}

#[test]
fn w9_an_edited_filter_does_not_resume() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..20).map(payment));
    case.set("source.filter = 'value.account < 5'").start(&["--canary", "2"]).wait().ends("stopped", 4);
    case.set("source.filter = 'value.account < 6'").run().refused("filter");
    assert_eq!(case.db.count("ledger"), 2);
}

#[test]
fn success_judges_an_accepted_response() {
    let service = Service::start(|request| {
        ["200\nX-Ok: 1\n\n{\"code\": 0}", "200\nX-Ok: 1\n\n{\"code\": 7}", "200\nX-Ok: 1\n\n<html>"][request.payment()]
    });
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..3).map(payment));
    let sink = |success: &str| format!("type = 'http', url = 'http://{}', success = '''{success}'''", service.address);
    case.with_sink(&sink("value.code == 0")).json("validate", &[]).refused("status, body, headers");
    case.with_sink(&sink("status == 200 && headers['X-Ok'] == '1' && body.code == 0"));
    case.run().mismatch().counts("applied=1 failed=1 in_doubt=1").says("`success` is false");
    assert_eq!(service.payments(), [0, 1, 2]);
}
