//! `run --workers`.

use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

/// Every tenth payment is also in a second partition.
fn shared(engine: Engine, partitions: usize, payments: usize) -> Case {
    let mut case = Case::new(engine, partitions);
    case.topic.write((0..payments).map(|n| payment(n).on(n % partitions)));
    case.topic.write((0..payments).step_by(10).map(|n| payment(n).on((n + 1) % partitions)));
    case.state = case.db.url.clone();
    case
}

fn to_service(case: &mut Case, service: &Service, rate: u32) {
    case.with_sink(&format!("type = 'http', url = 'http://{}'", service.address)).set(&format!("limit.rate = {rate}"));
}

fn start(case: &Case, workers: usize) -> Vec<Process> {
    (0..workers).map(|_| case.start(&["--workers", "3"])).collect()
}

fn await_busy(case: &Case, workers: usize) {
    const BUSY: &str = "SELECT DISTINCT worker FROM kreplay_shares WHERE worker <> ''";
    eventually("each worker to have a partition", || case.db.try_rows(BUSY).is_ok_and(|busy| busy.len() == workers));
}

on_databases!(workers_book_each_key_once_and_end_alike: postgres, mysql);
fn workers_book_each_key_once_and_end_alike(engine: Engine) {
    let mut case = shared(engine, 6, 3_000);
    let workers = start(case.with_balances().set("limit.rate = 100"), 3);
    await_busy(&case, 3);
    case.run().refused("already running");
    case.json("rate", &["unlimited"]).exits(0);
    let reports: Vec<_> =
        workers.into_iter().map(|worker| worker.wait().verified().counts("applied=3000 repeated=300").json).collect();
    case.assert_balances(0..3_000);
    assert!(
        reports.iter().all(|report| *report == reports[0] && report["caveats"] == serde_json::json!([])),
        "{}",
        reports[0]
    );
    assert_eq!(case.db.count("kreplay_runs"), 1);
    assert!(case.topic.committed(reports[0]["group"].as_str().unwrap()).is_empty());
}

#[test]
fn the_rate_is_the_total_while_workers_come_and_go_and_nothing_is_sent_twice() {
    let (mut case, service) = (shared(Engine::Postgres, 6, 1_500), Service::start(|_| 200));
    to_service(&mut case, &service, 120);
    let mut workers = start(&case, 2);
    await_busy(&case, 2);
    workers.extend(start(&case, 1));
    await_busy(&case, 3);
    // The first is most likely the leader.
    workers[0].signal("TERM");
    workers.remove(0).wait().ends("stopped", 4);
    workers.into_iter().for_each(|worker| _ = worker.wait().delivered().counts("applied=1500"));
    // One that the scheduler starts after the end.
    start(&case, 1).remove(0).wait().delivered();
    assert_eq!(service.payments(), Vec::from_iter(0..1_500));
    assert!(service.busiest_second() <= 126, "{} in a second", service.busiest_second());
}

#[test]
fn steering_and_guards_reach_every_worker() {
    let mut case = shared(Engine::Postgres, 4, 2_000);
    case.db.execute("CREATE TABLE strain AS SELECT 0 AS level");
    case.set(
        "limit = { rate = 40, guard = [{ type = 'sql', query = 'SELECT level FROM strain', max = 1, abort = 5 }] }",
    );
    let workers = start(&case, 2);
    await_busy(&case, 2);
    case.json("pause", &[]).exits(0);
    assert_eq!((&case.status()["workers"], &case.status()["paused"]), (&2.into(), &true.into()));
    let (booked, late) = (case.db.count("ledger"), start(&case, 1));
    await_busy(&case, 3);
    sleep(Duration::from_secs(1));
    assert_eq!(case.db.count("ledger"), booked);
    case.json("unpause", &[]).exits(0);
    eventually("more rows", || case.db.count("ledger") > booked);
    case.json("stop", &[]).exits(0);
    workers.into_iter().chain(late).for_each(|worker| _ = worker.wait().ends("stopped", 4).says("the operator asked"));

    let workers = start(&case, 2);
    await_busy(&case, 2);
    case.db.execute("UPDATE strain SET level = 9");
    workers.into_iter().for_each(|worker| _ = worker.wait().ends("stopped", 4).says("abort"));
    // One process can finish what workers began.
    case.unset(&["limit.guard"]).start(&["--rate", "unlimited"]).wait().verified().counts("applied=2000");
    assert_eq!(case.ledger(), ledger_rows(0..2_000));
}

on_databases!(a_frozen_leader_loses_its_partitions_and_then_writes_nothing: postgres, mysql);
fn a_frozen_leader_loses_its_partitions_and_then_writes_nothing(engine: Engine) {
    let mut case = shared(engine, 6, 3_000);
    let leader = start(case.with_balances().set("limit.rate = 60"), 1).remove(0);
    await_busy(&case, 1);
    let mut others = start(&case, 2);
    await_busy(&case, 3);
    leader.signal("STOP");
    others.remove(0).kill();
    eventually("one worker to have it all", || case.db.count("kreplay_workers") == 1);
    case.json("rate", &["unlimited"]).exits(0);
    let report = others.remove(0).wait().verified().says("killed").json;
    let stored =
        || (case.db.rows("SELECT revision, checkpoint, report FROM kreplay_runs"), case.db.count("kreplay_journal"));
    let before = stored();
    leader.signal("CONT");
    assert_eq!(leader.wait().verified().json, report);
    assert_eq!(stored(), before);
    case.assert_balances(0..3_000);
}

#[test]
fn a_failure_or_a_mismatch_is_every_workers_exit_code() {
    let (mut case, service) = (
        shared(Engine::Postgres, 2, 400),
        Service::start(|request| match request.payment() {
            300 if request.repeat == 0 => 401,
            399 => 400,
            _ => 200,
        }),
    );
    to_service(&mut case, &service, 100);
    start(&case, 2).into_iter().for_each(|worker| _ = worker.wait().ends("failed", 1).says("401"));
    start(&case, 2).into_iter().for_each(|worker| _ = worker.wait().mismatch().counts("applied=399 failed=1"));
    assert_eq!(service.requests().len(), 401);
}

#[test]
fn a_worker_beyond_the_partitions_leaves_and_the_last_to_get_a_signal_checks() {
    let mut case = shared(Engine::Postgres, 1, 500);
    let first = start(case.set("limit.rate = 5"), 1).remove(0);
    eventually("a row", || case.db.count("ledger") > 0);
    start(&case, 1).remove(0).wait().exits(0).says("this one leaves");
    case.start(&["--workers", "2", "--from", "earliest"]).wait().refused("another window");
    first.signal("TERM");
    first.wait().ends("stopped", 4).counts(&format!("present={}", case.db.count("ledger")));
    assert_eq!(case.status()["running"], false);
}

#[test]
fn what_workers_cannot_share_is_refused() {
    let mut case = Case::new(Engine::Postgres, 1);
    start(&case, 1).remove(0).wait().refused("on SQLite");
    case.state = case.db.url.clone();
    case.start(&["--workers", "2", "--canary", "5"]).wait().refused("exact count");
    start(case.with_sink("type = 'file', path = 'out'"), 1).remove(0).wait().refused("cannot share this sink");
    assert!(case.db.try_rows("SELECT 1 FROM kreplay_runs").is_err());
}

#[test]
fn a_relative_window_is_not_taken_for_the_one_just_finished() {
    let (mut case, service) = (shared(Engine::Postgres, 1, 5), Service::start(|_| 200));
    to_service(case.set("window.to = 'latest'"), &service, 1_000);
    start(&case, 1).remove(0).wait().delivered();
    case.topic.write([payment(5)]);
    start(&case, 1).remove(0).wait().refused("--fresh");
    case.start(&["--workers", "1", "--fresh"]).wait().delivered().counts("applied=6");
}
