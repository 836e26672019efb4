//! After any stop, the same command carries on.

use crate::support::*;

fn slow(engine: Engine) -> Case {
    let mut case = Case::new(engine, 2);
    case.topic.write((0..400).map(|n| payment(n).on(n % 2)));
    case.with_balances().set("limit.rate = 100");
    case
}

on_databases!(ctrl_c_stops_cleanly_and_the_same_command_carries_on);
fn ctrl_c_stops_cleanly_and_the_same_command_carries_on(engine: Engine) {
    let case = slow(engine);
    let run = case.start(&[]);
    eventually("the first rows", || case.db.count("ledger") > 0);
    run.signal("INT");
    let stopped = run.wait().ends("stopped", 4).says("Run the same command again");
    let booked = case.db.count("ledger");
    let stopped = stopped.counts(&format!("applied={booked} expected={booked} pending={}", 400 - booked));
    assert!(case.topic.committed(stopped.text("group")).iter().sum::<i64>() <= booked as i64);

    let resumed = case.start(&["--rate", "unlimited", "--keep-group"]).wait().verified().counts("applied=400");
    assert_eq!((resumed.text("run"), resumed.text("group")), (stopped.text("run"), stopped.text("group")));
    assert_eq!(case.topic.committed(resumed.text("group")), [200, 200]);
    case.assert_balances(0..400);
}

on_databases!(kill_9_books_nothing_twice_and_frees_the_lease);
fn kill_9_books_nothing_twice_and_frees_the_lease(engine: Engine) {
    let case = slow(engine);
    for least in [1, 60, 120] {
        let run = case.start(&[]);
        eventually("more rows", || case.db.count("ledger") >= least);
        if least == 1 {
            case.run().refused("already running");
            case.kreplay(&["runs"]).says("running");
        }
        run.kill();
    }
    case.kreplay(&["runs", "job.toml"]).says("killed");
    case.start(&["--rate", "unlimited"]).wait().verified().says("killed and resumed");
    assert_eq!(case.json("runs", &[]).json["runs"].as_array().unwrap().len(), 1);
    case.assert_balances(0..400);
}

#[test]
fn max_applied_stops_exactly_and_the_window_stays_frozen() {
    let mut case = Case::new(Engine::Postgres, 1);
    case.topic.write((0..250).map(payment));
    case.set("limit.max_applied = 100\nwindow.to = 'latest'");
    for applied in [100, 200] {
        case.run().ends("stopped", 4).says("max_applied");
        assert_eq!(case.db.count("ledger"), applied);
        case.topic.write([payment(1_000 + applied)]);
    }
    case.set("limit.max_applied = 50").run().verified().counts("applied=250");
    assert_eq!(case.ledger(), ledger_rows(0..250));
}

#[test]
fn too_many_bad_records_end_the_run_and_a_resume_goes_past_them() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..5).map(|_| Message::new("{}")).chain((0..10).map(payment)));
    case.set("errors.max_failed = 3").run().ends("failed", 1).says("more than 3 records failed").counts("failed=4");
    case.run().ends("incomplete", 3).counts("failed=5 applied=10");
    assert_eq!(case.ledger(), ledger_rows(0..10));
}

#[test]
fn w9_a_changed_job_or_topic_is_not_resumed() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..10).map(payment));
    case.start(&["--resume"]).wait().refused("no unfinished run");
    let first = case.set("limit.max_applied = 2").run().ends("stopped", 4);
    let columns = |account| {
        format!("sink.columns = {{ trade_no = 'value.trade_no', account = '{account}', amount = 'value.amount' }}")
    };
    case.set(&columns("7")).run().refused("sink changed");
    case.set(&columns("value.account"))
        .set("idempotency.key = { trade_no = 'key' }")
        .run()
        .refused("idempotency key changed");
    case.set("idempotency.key = { trade_no = 'value.trade_no' }\nlimit.rate = 500")
        .run()
        .ends("stopped", 4)
        .counts("applied=4");

    case.topic.recreate();
    case.topic.write((20..22).map(payment));
    case.run().refused("deleted and made again");
    assert_ne!(case.start(&["--fresh"]).wait().verified().text("run"), first.text("run"));
    assert_eq!(case.ledger(), ledger_rows((0..4).chain(20..22)));
    case.kreplay(&["runs", &case.name]).says("abandoned").says("verified");
}

#[test]
fn an_old_relative_window_needs_a_decision() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..3).map(payment));
    case.set("limit.max_applied = 2\nwindow.to = 'now'").run().ends("stopped", 4);
    case.state()
        .execute("UPDATE kreplay_runs SET frozen = json_set(frozen, '$.plan.planned_at', '2024-01-01T00:00:00Z')");
    case.run().refused("--resume");
    case.start(&["--resume"]).wait().verified().counts("applied=3");
}

#[test]
fn a_group_that_the_cluster_knows_is_never_touched() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..3).map(payment));
    let taken = format!("ops.{}-20230512", case.name);
    case.topic.commit(&taken, &[1]);
    assert_eq!(case.set("source.group_prefix = 'ops.'").run().verified().text("group"), format!("{taken}-2"));
    assert_eq!(case.topic.committed(&taken), [1]);
}
