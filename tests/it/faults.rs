//! Brokers and databases that break or go silent in the middle of a run.

use crate::support::*;

fn behind_proxy(engine: Engine, payments: usize) -> (Case, Proxy) {
    let mut case = Case::new(engine, 1);
    case.topic.write((0..payments).map(payment));
    let proxy = Proxy::to(case.db.address());
    let url = case.db.url.replace(case.db.address(), &proxy.address);
    case.with_balances().set(&format!("idempotency.url = '{url}'\nlimit.batch = 10"));
    (case, proxy)
}

on_databases!(k13_the_connection_drops_after_commit: postgres, mysql);
fn k13_the_connection_drops_after_commit(engine: Engine) {
    let (case, proxy) = behind_proxy(engine, 50);
    proxy.cut_after_commits(3);
    case.run().verified().counts("applied=50 already_applied=0").says("broke at COMMIT");
    assert_eq!(proxy.commits_left_to_cut(), 0);
    case.assert_balances(0..50);
}

on_databases!(k16_a_frozen_process_blocks_the_live_consumer_for_seconds: postgres, mysql);
fn k16_a_frozen_process_blocks_the_live_consumer_for_seconds(engine: Engine) {
    let (case, proxy) = behind_proxy(engine, 30);
    proxy.hold_commit(true);
    let run = case.start(&[]);
    eventually("an open transaction", || proxy.has_held_a_commit());
    run.signal("STOP");
    // This waits for kreplay's lock on the account, and would fail if the server did not end that transaction.
    case.db.execute(if engine == Engine::Postgres {
        "SET lock_timeout = '15s'"
    } else {
        "SET innodb_lock_wait_timeout = 15"
    });
    case.db.execute("UPDATE account SET balance = balance WHERE id = 1");
    assert_eq!(case.db.count("ledger"), 0);
    proxy.hold_commit(false);
    run.signal("CONT");
    run.wait().verified();
    case.assert_balances(0..30);
}

on_databases!(a_database_outage_is_waited_out_or_ends_the_run: postgres, mysql);
fn a_database_outage_is_waited_out_or_ends_the_run(engine: Engine) {
    let (mut case, proxy) = behind_proxy(engine, 300);
    let run = case.set("limit.rate = 100\nerrors.retries = 3").start(&[]);
    for (least, is_down) in [(1, false), (60, true)] {
        eventually("more rows", || case.db.count("ledger") >= least);
        proxy.take_down(is_down);
    }
    run.wait().ends("failed", 1).counts("failed=0").says("run the same command again");
    case.run().refused("cannot connect to the database");
    proxy.take_down(false);
    case.start(&["--rate", "unlimited"]).wait().verified();
    case.assert_balances(0..300);
}

#[test]
fn w10_a_silent_broker_is_never_taken_for_the_end() {
    let mut case = Case::to_file(Topic::new(2, &[]));
    let expected: Vec<_> = (0..1_000).map(|n| format!("{n:04}")).collect();
    let messages = expected.iter().enumerate().map(|(n, value)| Message::new(value.clone()).on(n % 2));
    case.topic.write_with(&Topic::producer(&[("batch.num.messages", "10")]), messages);
    let proxy = Proxy::to_broker(&brokers());
    case.set(&format!(
        "limit.rate = 100\nsource = {{ brokers = '{}', stall_timeout = '3s', properties = {{ 'queued.min.messages' = 1, 'max.partition.fetch.bytes' = 1 }} }}",
        proxy.address
    ));
    let run = case.start(&[]);
    eventually("the first records", || !case.lines().is_empty());
    proxy.freeze(true);
    run.wait().ends("failed", 1).says("nothing came for 3.0s").says(&format!("{}:1:", case.topic.name));
    proxy.freeze(false);

    let (before, run) = (case.lines().len(), case.set("limit.rate = 400\nsource.stall_timeout = '40s'").start(&[]));
    eventually("more records", || case.lines().len() > before);
    proxy.cut_all();
    run.wait().delivered().counts("applied=1000");
    assert_eq!(case.lines(), expected);
}
