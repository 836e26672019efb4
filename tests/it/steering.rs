//! Watching and steering a run from another process, with the state in each kind of database.

use std::io::{Read, Write};
use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

fn with_state_on(engine: Engine, payments: usize) -> Case {
    let mut case = Case::new(engine, 2);
    case.topic.write((0..payments).map(|n| payment(n).on(usize::from(n % 4 == 0))));
    if engine != Engine::Sqlite {
        case.state = case.db.url.clone();
    }
    case.with_balances().set("limit.rate = 20");
    case
}

/// The rows booked within a second and a half.
fn growth(case: &Case) -> usize {
    let before = case.db.count("ledger");
    sleep(Duration::from_millis(1_500));
    case.db.count("ledger") - before
}

on_databases!(pause_rate_and_stop_reach_the_run);
fn pause_rate_and_stop_reach_the_run(engine: Engine) {
    let case = with_state_on(engine, 2_000);
    case.json("pause", &[]).refused("is not running");
    assert_eq!(case.status()["running"], false);
    let run = case.start(&[]);
    eventually("a rate to show", || case.status()["phase"] == "replaying" && case.status()["seconds_left"].is_u64());
    let status = case.status();
    assert_eq!(
        (&status["total"], &status["limit"], &status["slowest"][0]["partition"]),
        (&2_000.into(), &20.into(), &0.into())
    );
    case.run().refused("already running");

    case.kreplay(&["pause", &case.name]).exits(0);
    assert_eq!(growth(&case), 0);
    case.kreplay(&["status", "job.toml"]).says("paused by the operator");
    case.json("rate", &["400"]).exits(0);
    case.json("unpause", &[]).exits(0);
    eventually("more than the old rate could give", || growth(&case) > 60);
    case.json("rate", &["fast"]).refused("not a rate");
    case.json("rate", &["4"]).exits(0);
    assert!(growth(&case) <= 10);

    let watch = case.spawn(case.command("", &["status", "job.toml", "--watch"]));
    case.json("stop", &[]).exits(0);
    run.wait().ends("stopped", 4).says("the operator asked").says("set the rate to 400");
    watch.wait().exits(0).says("is not running");
    case.start(&["--rate", "unlimited"]).wait().verified();
    case.assert_balances(0..2_000);
    assert_eq!(case.json("report", &[]).verified().json["timeline"]["events"][0]["text"], "paused by the operator");
}

on_databases!(a_silent_holder_loses_its_lease_and_then_writes_nothing: postgres, mysql);
fn a_silent_holder_loses_its_lease_and_then_writes_nothing(engine: Engine) {
    let service = Service::start(|_| 200);
    let mut case = with_state_on(engine, 300);
    case.topic.write([Message::new("{\0}")]);
    let asleep = case.with_sink(&format!("type = 'http', url = 'http://{}/'", service.address)).start(&[]);
    eventually("the first requests", || service.requests().len() > 5);
    asleep.signal("STOP");
    let report = case
        .start(&["--rate", "unlimited"])
        .wait()
        .ends("incomplete", 3)
        .counts("applied=300 failed=1")
        .says("killed and resumed");
    let sent = service.requests().len();
    asleep.signal("CONT");
    asleep.wait().ends("failed", 1).says("lost the job's lease");
    assert!(service.requests().len() <= sent + 1);
    assert_eq!(case.json("report", &[]).json, report.json);
}

#[test]
fn a_canary_is_checked_and_the_same_command_does_the_rest() {
    let case = with_state_on(Engine::Postgres, 100);
    case.start(&["--canary", "7"])
        .wait()
        .ends("stopped", 4)
        .counts("applied=7 present=7 pending=93")
        .says("without --canary");
    assert_eq!(case.db.count("ledger"), 7);
    case.start(&["--rate", "unlimited"]).wait().verified().counts("applied=100");
}

#[test]
fn a_webhook_hears_the_start_and_the_verdict_and_cannot_fail_the_run() {
    let (hook, mut case) = (Service::start(|_| 500), with_state_on(Engine::Sqlite, 3));
    case.set(&format!("notify.url = 'http://{}/T0/s3cret'", hook.address));
    let outcome = case.start(&["--note", "<!channel> & co"]).wait().verified().says("webhook");
    let bodies: Vec<serde_json::Value> = hook.requests().iter().map(|request| request.body.parse().unwrap()).collect();
    assert_eq!(
        (&bodies[0]["event"], &bodies[1]["verdict"], &bodies[1]["run"]),
        (&"start".into(), &"verified".into(), &outcome.json["run"])
    );
    assert!(bodies[1]["text"].as_str().unwrap().ends_with("0 conflicting. (&lt;!channel&gt; &amp; co)"), "{bodies:?}");
    case.set(&format!("notify.url = 'http://{}/'", closed_port())).run().verified();
}

#[test]
fn metrics_are_served_on_request() {
    let (case, address) = (with_state_on(Engine::Sqlite, 1_000), closed_port());
    let _run = case.start(&["--metrics", &address]);
    let scrape = || {
        let (mut stream, mut page) = (std::net::TcpStream::connect(&address).ok()?, String::new());
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut page))
            .ok()
            .map(|_| page)
    };
    let applied = format!("kreplay_records_applied_total{{name=\"{}\"}} ", case.name);
    eventually("applied records", || {
        scrape()
            .is_some_and(|page| page.lines().any(|line| line.strip_prefix(&applied).is_some_and(|count| count != "0")))
    });
    with_state_on(Engine::Sqlite, 1).start(&["--metrics", &address]).wait().refused("cannot listen");
}

on_databases!(a_state_database_from_a_newer_kreplay_is_refused_untouched);
fn a_state_database_from_a_newer_kreplay_is_refused_untouched(engine: Engine) {
    let case = with_state_on(engine, 1);
    case.run().verified();
    let state = if engine == Engine::Sqlite { case.state() } else { case.db.another_session() };
    state.execute("INSERT INTO kreplay_migrations (version, description, success, checksum, execution_time) VALUES (9999, 'later', true, '', 0)");
    case.run().refused("A newer kreplay");
    assert_eq!(state.count("kreplay_runs"), 1);
}

on_databases!(a_run_stored_in_the_first_format_is_resumed);
fn a_run_stored_in_the_first_format_is_resumed(engine: Engine) {
    let case = with_state_on(engine, 20);
    case.start(&["--canary", "5"]).wait().ends("stopped", 4);
    let state = if engine == Engine::Sqlite { case.state() } else { case.db.another_session() };
    let on_table = if engine == Engine::MySql { " ON kreplay_runs" } else { "" };
    state.execute(&format!(
        "DELETE FROM kreplay_migrations WHERE version > 1; DROP TABLE kreplay_workers; DROP TABLE kreplay_shares;
        DROP INDEX kreplay_runs_by_extent{on_table}; DROP INDEX kreplay_runs_by_group{on_table}"
    ));
    for (table, columns) in
        [("runs", "period_from period_to period_scope exit_code"), ("leases", "stage leader failure dropped")]
    {
        columns
            .split(' ')
            .for_each(|column| state.execute(&format!("ALTER TABLE kreplay_{table} DROP COLUMN {column}")));
    }
    case.json("report", &[]).exits(0).counts("applied=5");
    case.run().verified().counts("applied=20");
    case.assert_balances(0..20);
}
