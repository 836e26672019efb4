//! `[schedule]` and `backfill`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use jiff::Timestamp;

use crate::support::*;

const HOUR: i64 = 3_600_000;

/// The job by the hour, for so many hours from the tests' base time.
fn hourly(case: &mut Case, hours: i64) -> &mut Case {
    case.unset(&["window"]).set(&format!(
        "window = {{ timezone = 'UTC', lateness = '10m' }}\nschedule = {{ every = 'hour', since = {BASE}, until = {} }}",
        BASE + hours * HOUR
    ))
}

fn start(case: &Case) -> Process {
    case.spawn(case.command("", &["backfill", "job.toml", "--json", "--yes"]))
}

fn backfill(case: &Case) -> Outcome {
    start(case).wait()
}

fn each(outcome: &Outcome, field: &str) -> Vec<String> {
    let periods = outcome.json["periods"].as_array().unwrap_or_else(|| panic!("{outcome}"));
    periods.iter().map(|report| report.pointer(field).unwrap().to_string().replace('"', "")).collect()
}

on_databases!(every_due_period_runs_once_oldest_first);
fn every_due_period_runs_once_oldest_first(engine: Engine) {
    let mut case = Case::new(engine, 2);
    if engine != Engine::Sqlite {
        case.state = case.db.url.clone();
    }
    // Out of order, on both edges of a period, and none in the second hour.
    let times = [0, 2 * HOUR, HOUR - 1, 3 * HOUR, 5, 4 * HOUR, -1];
    case.topic.write(times.into_iter().enumerate().map(|(n, millis)| payment(n).at(millis).on(n % 2)));
    hourly(case.with_balances(), 3);
    let first = backfill(&case).exits(0);
    assert_eq!(each(&first, "/verdict"), ["verified", "empty", "verified"]);
    assert_eq!(each(&first, "/records/applied"), ["3", "0", "1"]);
    assert_eq!(each(&first, "/group")[2], format!("replay-{}-2023051208", case.name));
    case.assert_balances([0, 1, 2, 4]);
    assert_eq!(backfill(&case).exits(0).json, serde_json::json!({ "schema": 1, "periods": [] }));
    assert_eq!(each(&backfill(hourly(&mut case, 4)).exits(0), "/window/from"), ["2023-05-12T09:00:00Z"]);
    case.assert_balances(0..5);
    case.json("reconcile", &[]).verified().counts("expected=5");
}

#[test]
fn a_period_is_not_due_before_its_lateness_has_passed() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let since = Timestamp::now().as_millisecond() / HOUR * HOUR - 5 * HOUR;
    case.topic.write((0..5).map(|n| payment(n).at(since - BASE + n as i64 * HOUR)));
    // So that the next falls due in half an hour.
    let lateness = Timestamp::now().as_millisecond() - since - 5 * HOUR / 2;
    hourly(&mut case, 1)
        .unset(&["schedule.until"])
        .set(&format!("schedule.since = {since}\nwindow.lateness = '{lateness}ms'"));
    backfill(&case).exits(0);
    let [from, to] = [2, 3].map(|hours| (since + hours * HOUR).to_string());
    case.start(&["--from", &from, "--to", &to]).wait().refused("not due");
    assert_eq!(case.ledger(), ledger_rows(0..2));
}

#[test]
fn clock_changes_neither_skip_nor_repeat_a_record() {
    let midnight = "2022-11-06T00:00:00-07:00".parse::<Timestamp>().unwrap().as_millisecond() - BASE;
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write((0..50).map(|hour| Message::new(hour.to_string()).at(midnight + hour * HOUR)));
    hourly(&mut case, 1).set(
        "window.timezone = 'America/Los_Angeles'
        schedule = { since = 2022-11-06, until = '2022-11-06 03:00' }
        sink.path = 'out/{period}/values'",
    );
    backfill(&case).exits(0);
    let read = |case: &Case, period: &str| case.read(&format!("out/{period}/values"));
    assert_eq!(
        ["T00", "T01", "T01-0800", "T02"].map(|hour| read(&case, &format!("2022-11-06{hour}"))),
        ["0\n", "1\n", "2\n", "3\n"]
    );

    // By the day from here on: the first has 25 hours, of which four are done.
    case.set("schedule = { every = 'day', until = 2022-11-08 }");
    assert_eq!(each(&backfill(&case).exits(0), "/records/applied"), ["21", "24"]);
    assert!(read(&case, "2022-11-07").starts_with("25\n") && read(&case, "2022-11-07").ends_with("48\n"));
}

#[test]
fn a_failed_period_does_not_block_the_next_and_is_taken_up_again() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..6).map(|n| payment(n).at(n as i64 / 2 * HOUR)));
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let service = Service::start(move |request| if request.payment() == 2 && !mended.load(SeqCst) { 400 } else { 200 });
    hourly(&mut case, 3).with_sink(&format!("type = 'http', url = 'http://{}'", service.address));
    assert_eq!(each(&backfill(&case).exits(3), "/verdict"), ["delivered", "mismatch", "delivered"]);
    is_mended.store(true, SeqCst);
    assert_eq!(each(&backfill(&case).exits(0), "/verdict"), ["delivered"]);
    assert_eq!(service.payments(), [0, 1, 2, 2, 3, 4, 5]);
}

#[test]
fn only_the_periods_that_retention_reached_are_refused() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..8).map(|n| payment(n).at(n as i64 * HOUR / 2)));
    case.topic.delete_before(3);
    let outcome = backfill(hourly(&mut case, 4)).exits(1).says("may be gone");
    assert_eq!(each(&outcome, "/exit_code"), ["2", "2", "0", "0"]);
    assert_eq!(case.ledger(), ledger_rows(4..8));
    assert_eq!(each(&backfill(&case).exits(2), "/exit_code"), ["2", "2"]);
}

#[test]
fn an_open_transaction_keeps_a_period_from_succeeding() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let open = Topic::transaction();
    case.topic.write([payment(0)]);
    case.topic.write_with(&open, [payment(1)]);
    hourly(&mut case, 1).set("source.stall_timeout = '1s'");
    assert_eq!(each(&backfill(&case).exits(3), "/verdict"), ["incomplete"]);
    rdkafka::producer::Producer::commit_transaction(&open, std::time::Duration::from_secs(30)).unwrap();
    backfill(case.set("source.stall_timeout = '30s'")).exits(0);
    assert_eq!(case.ledger(), ledger_rows(0..2));
}

#[test]
fn overlapping_and_killed_invocations_write_each_record_once_at_the_rate() {
    let mut case = Case::to_file(Topic::new(2, &[]));
    case.topic.write((0..60).map(|n| Message::new(format!("{n:02}")).at(n / 3 * HOUR).on(n as usize % 2)));
    hourly(&mut case, 20).set("sink.path = '{period}'\nlimit.rate = 10");
    let first = start(&case);
    eventually("some periods", || case.path("2023-05-12T09").exists());
    backfill(&case).refused("already running");
    first.kill();
    let second = start(&case);
    eventually("more periods", || case.path("2023-05-12T12").exists());
    case.json("stop", &[]).exits(0);
    second.wait().exits(4);
    case.kreplay(&["backfill", "job.toml", "--yes", "--rate", "unlimited"]).exits(0).says("delivered");
    let files = (6..26).map(|hour| case.read(&format!("2023-05-{}T{:02}", 12 + hour / 24, hour % 24)));
    let mut lines: Vec<_> = files.collect::<String>().lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, (0..60).map(|n| format!("{n:02}")).collect::<Vec<_>>());
}

#[test]
fn the_rate_and_max_applied_hold_across_periods() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..20).map(|n| payment(n).at(n as i64 * HOUR)));
    let service = Service::start(|_| 200);
    hourly(&mut case, 20).with_sink(&format!("type = 'http', url = 'http://{}'", service.address));
    backfill(case.set("limit = { rate = 2, max_applied = 8 }")).exits(4);
    assert_eq!(service.payments(), Vec::from_iter(0..8));
    assert!(service.busiest_second() <= 3);
}

#[test]
fn many_periods_do_not_each_read_the_log() {
    let (mut case, proxy) = (Case::new(Engine::Sqlite, 1), Proxy::to_broker(&brokers()));
    let padded = |n: usize| {
        format!(r#"{{"trade_no":"T{n:05}","account":{},"amount":{n}.25,"pad":"{}"}}"#, n % 10, "x".repeat(400))
    };
    // The last ones are days late.
    let hour = |n: i64| if n < 9_900 { n / 99 } else { n - 9_900 };
    case.topic.write((0..10_000).map(|n| Message::new(padded(n as usize)).at(hour(n) * HOUR)));
    backfill(hourly(&mut case, 100).set(&format!("source.brokers = '{}'", proxy.address))).exits(0);
    assert_eq!(case.ledger(), ledger_rows(0..10_000));
    assert!(proxy.bytes_answered() < 5 * 10_000 * padded(0).len(), "{} bytes", proxy.bytes_answered());
}

#[test]
fn a_straggler_far_from_its_period_is_read_without_what_lies_between() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let filler = (0..6_000).map(|_| Message::new("not JSON").at(-1));
    case.topic
        .write([payment(0)].into_iter().chain(filler.clone()).chain([payment(1)]).chain(filler).chain([payment(2)]));
    backfill(hourly(&mut case, 1)).exits(0);
    assert_eq!(case.ledger(), ledger_rows(0..3));
}

#[test]
fn one_period_can_be_run_by_hand() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write([Message::new("a"), Message::new("b").at(HOUR)]);
    hourly(&mut case, 2).set("sink.path = '{period}'").run().refused("kreplay backfill");
    case.start(&["--from", "2023-05-12 07:00", "--to", "2023-05-12 07:30"]).wait().refused("not one period");
    case.start(&["--from", "2023-05-12 07:00", "--to", "2023-05-12 08:00"]).wait().delivered();
    case.json("plan", &[]).exits(0).counts("in_window=2");
    assert_eq!(each(&backfill(&case).exits(0), "/window/from"), ["2023-05-12T06:00:00Z"]);
    assert_eq!([case.read("2023-05-12T06"), case.read("2023-05-12T07")], ["a\n", "b\n"]);
}

#[test]
fn a_schedule_that_cannot_work_is_refused() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    backfill(&case).refused("has a window instead");
    backfill(case.set("sink.path = '{period}'")).refused("no [schedule]");
    let mut stateless = hourly(&mut case, 1).command("", &["backfill", "job.toml", "--yes"]);
    stateless.env_remove("KREPLAY_STATE");
    case.spawn(stateless).wait().refused("explicit state");
    case.kreplay(&["backfill", "job.toml"]).refused("--yes");
    for (keys, cause) in [
        ("sink.path = 'out'", "the same file"),
        ("window.from = 'earliest'", "replaces `from` and `to`"),
        ("schedule.until = '2023-05-12 06:00'", "has no period"),
        ("schedule.since = '2023-05-12 06:30'", "no hour begins at"),
        ("schedule.since = '-2h'", "not a fixed time"),
        ("schedule.every = 'hourly'", "Did you mean `hour`"),
        ("window.lateness = 'unbounded'", "`window.lateness`"),
    ] {
        backfill(case.set(keys)).refused(cause);
    }
    backfill(case.unset(&["window.timezone"])).refused("`window.timezone`");
    assert!(!case.path("state.db").exists());
}

#[test]
fn a_period_of_some_partitions_does_not_count_for_all() {
    let mut case = Case::new(Engine::Sqlite, 2);
    case.topic.write((0..4).map(|n| payment(n).at(n as i64 / 2 * HOUR).on(n % 2)));
    backfill(hourly(&mut case, 1).set("source.partitions = [0]")).exits(0);
    backfill(hourly(&mut case, 2).unset(&["source.partitions"]))
        .refused("up to 2023-05-12T07:00:00Z succeeded with other");
    backfill(case.set(&format!("schedule.since = {}", BASE + HOUR))).exits(0);
    assert_eq!(case.ledger(), ledger_rows([0, 2, 3]));
}

#[test]
fn a_half_delivered_hour_is_resumed_after_a_change_to_days() {
    let (mut case, service) = (Case::new(Engine::Sqlite, 1), Service::start(|_| 200));
    case.topic.write((0..6).map(|n| payment(n).at(n as i64 / 3 * HOUR)));
    hourly(&mut case, 24).with_sink(&format!("type = 'http', url = 'http://{}'", service.address));
    backfill(case.set("window.timezone = '-06:00'\nlimit.max_applied = 2")).exits(4);
    assert_eq!(
        each(&backfill(case.unset(&["limit.max_applied"]).set("schedule.every = 'day'")).exits(0), "/records/applied"),
        ["3", "3"]
    );
    assert_eq!(service.payments(), Vec::from_iter(0..6));
}

#[test]
fn each_period_is_held_to_the_jobs_paths() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let renamed = |n: i64| Message::new(format!(r#"{{"trade_no": "R{n}", "account": 1, "sum": 1}}"#)).at(n * HOUR);
    case.topic.write([renamed(0), payment(1).at(HOUR), renamed(2)]);
    assert_eq!(
        each(&backfill(hourly(&mut case, 3)).exits(1).says("fits none of"), "/verdict"),
        ["failed", "verified", "failed"]
    );
    assert_eq!(case.ledger(), ledger_rows([1]));
}
