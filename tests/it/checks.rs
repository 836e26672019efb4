//! A service owns the idempotency table, and kreplay only reads it; and `retry`.

use std::sync::Mutex;
use std::time::Duration;

use crate::support::*;

/// The job posts to a service that stores the key of each request for which `stores` holds, and answers `status`.
fn checked(case: &mut Case, stores: fn(&Request) -> bool, status: fn(&Request) -> u16) -> Service {
    let db = Mutex::new(case.db.another_session());
    let service = Service::start(move |request| {
        if stores(request) {
            db.lock().unwrap().execute(&format!(
                "INSERT INTO pay_idempotency (trade_no) VALUES ('{}')",
                request.headers["idempotency-key"]
            ));
        }
        status(request)
    });
    case.unset(&["sink", "reconcile"])
        .set(&format!("sink = {{ type = 'http', url = 'http://{}/' }}\nreconcile.settle = '1s'", service.address));
    service
}

on_databases!(v4_retry_sends_exactly_what_the_service_dropped);
fn v4_retry_sends_exactly_what_the_service_dropped(engine: Engine) {
    let mut case = Case::new(engine, 2);
    case.topic.write((0..400).chain(300..310).map(|n| payment(n).on(n % 2)));
    case.book(0..100);
    let service = checked(&mut case, |request| request.payment() % 100 != 42 || request.repeat > 0, |_| 200);
    case.json("retry", &["--yes"]).refused("no run");
    let first = case.run().mismatch().counts("applied=300 already_applied=100").says("kreplay retry");
    assert_eq!(first.findings(), ["missing T00142", "missing T00242", "missing T00342"]);
    assert_eq!(service.payments(), Vec::from_iter(100..400));

    assert_eq!(case.json("retry", &["--yes"]).verified().text("run"), first.text("run"));
    let mut again: Vec<_> = service.requests()[300..].iter().map(Request::payment).collect();
    again.sort_unstable();
    assert_eq!((again, case.db.count("pay_idempotency")), (vec![142, 242, 342], 400));
    case.run().verified().counts("applied=0");
    assert_eq!(service.requests().len(), 303);
}

#[test]
fn keys_are_waited_for_as_long_as_they_keep_appearing() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..4).map(payment));
    let _service = checked(&mut case, |_| false, |_| 202);
    let run = case.set("reconcile.settle = '4s'").start(&[]);
    eventually("the wait", || run.stderr().contains("waiting for 4 keys"));
    for n in 0..4 {
        std::thread::sleep(Duration::from_millis(1_300));
        case.book([n]);
    }
    run.wait().verified();
}

#[test]
fn doubt_ends_when_the_key_turns_up_and_a_declined_key_is_not_expected() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..3).map(payment));
    let service = checked(&mut case, |request| request.payment() != 2, |request| [200, 504, 422][request.payment()]);
    case.set("sink.declined = [422]").run().verified().counts("applied=1 in_doubt=1 declined=1 expected=2");
    case.json("reconcile", &[]).verified().counts("declined=1");
    case.json("retry", &["--yes", "--in-doubt"]).verified();
    assert_eq!(service.payments(), [0, 1, 2]);
}

#[test]
fn v5_failed_rows_are_delivered_and_processing_rows_only_on_request() {
    let mut case = Case::with_tables(
        Engine::Postgres,
        "CREATE TABLE pay_idempotency (trade_no TEXT PRIMARY KEY, status TEXT);
         INSERT INTO pay_idempotency VALUES ('T00000', 'DONE'), ('T00001', 'FAILED'), ('T00002', 'PROCESSING')",
    );
    case.topic.write((0..3).map(payment));
    let service = checked(&mut case, |_| false, |_| 200);
    case.set(r#"idempotency = { where = "status = 'DONE'", reclaim = "status = 'FAILED'" }"#)
        .run()
        .mismatch()
        .counts("in_doubt=1");
    assert_eq!(service.payments(), [1]);
    case.db.execute("UPDATE pay_idempotency SET status = 'DONE' WHERE status = 'FAILED'");
    case.json("retry", &["--yes", "--in-doubt"]).mismatch();
    assert_eq!(service.payments(), [1, 2]);
}

#[test]
fn failed_records_reach_the_dead_letter_topic_and_retry_takes_them_in_order() {
    let (mut case, letters) = (Case::new(Engine::Postgres, 1), Topic::new(1, &[]));
    case.topic
        .write([1, 13, 4, 5].map(|n| payment(n).key(if n == 5 { "other" } else { "one" }).header("trace", Some(b"t"))));
    case.with_balances().db.execute("DELETE FROM account WHERE id = 3");
    case.set("errors.dead_letter_topic = 'no-such-topic'").run().refused("no-such-topic does not exist");
    case.set(&format!("errors.dead_letter_topic = '{}'", letters.name)).run().mismatch().counts("failed=2");
    let letters = letters.read();
    assert_eq!(
        letters.iter().map(|letter| letter.value.clone()).collect::<Vec<_>>(),
        [13, 4].map(|n| payment(n).value)
    );
    let headers: Vec<_> = letters[0]
        .headers
        .iter()
        .map(|(name, value)| format!("{name}={}", String::from_utf8_lossy(value.as_ref().unwrap())))
        .collect();
    let source = format!("kreplay-source={}:0:1", case.topic.name);
    assert_eq!(headers, ["trace=t", &source, "kreplay-reason=statement 2 matched 0 rows, not 1"]);

    case.db.execute("INSERT INTO account VALUES (3, 0)");
    case.json("retry", &["--yes"]).verified().counts("applied=4 failed=0");
    case.assert_balances([1, 4, 5, 13]);
    assert_eq!(case.state().count("kreplay_set_aside"), 0);
}

#[test]
fn retry_leaves_the_rest_of_an_unfinished_run_alone() {
    let service = Service::start(|request| if request.payment() == 1 && request.repeat == 0 { 400 } else { 200 });
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..6).map(payment));
    case.with_sink(&format!("type = 'http', url = 'http://{}/'", service.address))
        .set("limit = { concurrency = 1, max_applied = 2 }")
        .run()
        .mismatch();
    case.json("retry", &["--yes"]).ends("stopped", 4).says("`kreplay run` carries on");
    assert_eq!(service.payments(), [0, 1, 1, 2]);
    case.unset(&["limit.max_applied"]).run().delivered().counts("applied=6");
    assert_eq!(service.payments(), [0, 1, 1, 2, 3, 4, 5]);
}

#[test]
fn retry_gets_past_lasting_failures_and_keeps_what_has_left_the_log() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write([payment(3)].into_iter().chain((0..4).map(|_| Message::new("{}"))).chain([payment(13)]));
    case.with_balances().db.execute("DELETE FROM account WHERE id = 3");
    case.run().mismatch().counts("failed=6");
    case.db.execute("INSERT INTO account VALUES (3, 0)");
    case.topic.delete_before(1);
    case.set("errors.max_failed = 2")
        .json("retry", &["--yes"])
        .mismatch()
        .counts("applied=1 failed=5")
        .says("only the state database has its bytes");
    assert!(case.state().rows("SELECT envelope FROM kreplay_set_aside WHERE record_offset = 0")[0].contains("T00003"));
    case.assert_balances([13]);
}

#[test]
fn a_declined_record_hides_no_conflict_and_an_ended_doubt_frees_its_followers() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write([
        payment(0),
        Message::new(r#"{"trade_no":"T00000","amount":7}"#),
        payment(1).key("one"),
        payment(2).key("one"),
    ]);
    let service = checked(&mut case, |request| request.payment() != 0, |request| [422, 504, 200][request.payment()]);
    assert_eq!(case.set("sink.declined = [422]").run().mismatch().findings(), ["conflicting T00000", "failed T00002"]);
    assert_eq!(case.json("retry", &["--yes"]).mismatch().findings(), ["conflicting T00000"]);
    assert_eq!(service.payments(), [0, 1, 2]);
}

#[test]
fn what_the_live_consumer_books_meanwhile_is_not_sent() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..80).map(|n| payment(n).key("one")));
    let service = checked(&mut case, |_| true, |_| 200);
    let run = case.set("limit.rate = 10").start(&[]);
    eventually("the first requests", || service.requests().len() > 2);
    case.book(60..80);
    run.wait().verified();
    assert_eq!(service.payments(), Vec::from_iter(0..60));
}

on_databases!(what_runs_of_other_windows_declined_is_not_expected);
fn what_runs_of_other_windows_declined_is_not_expected(engine: Engine) {
    let mut case = Case::new(engine, 1);
    if engine != Engine::Sqlite {
        case.state = case.db.url.clone();
    }
    case.topic.write((0..4).map(|n| payment(n).at(110 + 20 * n as i64)));
    let _service =
        checked(&mut case, |request| request.payment() % 2 == 0, |request| [200, 422][request.payment() % 2]);
    case.set("sink.declined = [422]");
    for edges in [[100, 140], [140, 200]] {
        let [from, to] = edges.map(|millis| (BASE + millis).to_string());
        case.start(&["--from", &from, "--to", &to]).wait().verified().counts("applied=1 declined=1");
    }
    case.json("reconcile", &[]).verified().counts("declined=2 expected=2");
}

#[test]
fn a_decline_excuses_no_later_record_of_its_key() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write([payment(1).at(110), payment(1).at(160)]);
    let _service = checked(&mut case, |_| false, |request| if request.number == 0 { 422 } else { 200 });
    case.set("sink.declined = [422]");
    let [from, middle, to] = [100, 140, 200].map(|millis| (BASE + millis).to_string());
    case.start(&["--from", &from, "--to", &middle]).wait().counts("declined=1");
    case.start(&["--from", &middle, "--to", &to]).wait().mismatch();
    assert_eq!(case.json("reconcile", &[]).mismatch().findings(), ["missing T00001"]);
}
