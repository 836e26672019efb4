//! Random faults against three brokers and a database, judged by a checker that shares nothing with kreplay.
//!
//! As a test this is the short version. `tests/torture/run` sets the variables for the long one.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../it/support/mod.rs"]
mod support;

mod checker;
mod live;
mod round;
mod stack;
mod workload;

use self::round::{Round, Tally, Way};
use self::stack::Stack;
use self::support::*;
use self::workload::Workload;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn nothing_is_lost_or_doubled_and_no_verdict_is_false() {
    let (seed, faults, records) =
        (setting("TORTURE_SEED", 1), setting("TORTURE_FAULTS", 12), setting("TORTURE_RECORDS", 10_000));
    let stack = Stack::up();
    let workload = Workload::produce(seed, records as usize);
    the_checker_notices_a_broken_claim(&workload);
    w8_a_partition_without_a_leader_is_refused(&stack);

    std::thread::scope(|scope| {
        for (lane, engine) in [(1, Engine::Postgres), (2, Engine::MySql)] {
            let (stack, workload) = (&stack, &workload);
            scope.spawn(move || {
                let (mut random, mut tally) = (fastrand::Rng::with_seed(seed * 10 + lane), Tally::default());
                while tally.faults() < faults {
                    let way = [Way::Paced, Way::Workers, Way::FullSpeed][(tally.rounds + lane) as usize % 3];
                    // Workers are slow to recover, and each way must get its turn.
                    let share = match way {
                        Way::Paced => faults,
                        Way::Workers => 60,
                        Way::FullSpeed => faults / 3,
                    };
                    Round::new(stack, workload, engine, way, &mut random)
                        .play(faults.min(tally.faults() + share), &mut tally);
                    println!("seed {seed}, {engine:?}: {tally}");
                }
            });
        }
    });
}

/// Claims by offset instead of by trade, so that kreplay sees neither repeats nor the live consumer's work.
fn the_checker_notices_a_broken_claim(workload: &Workload) {
    let mut case = workload.case(Engine::Postgres);
    case.db.execute("CREATE TABLE broken (part INT, place INT, PRIMARY KEY (part, place))");
    case.unset(&["reconcile"])
        .set("idempotency = { table = 'broken', key = { part = 'partition', place = 'offset' } }");
    case.run().delivered();
    let faults = checker::check(workload, &case.db);
    assert!(
        faults.iter().any(|fault| fault.contains("2 rows")) && faults.iter().any(|fault| fault.contains("balance")),
        "{faults:?}"
    );
}

fn w8_a_partition_without_a_leader_is_refused(stack: &Stack) {
    let case = Case::with(Engine::Sqlite, Topic::on_brokers(&[&[1], &[3]]), LEDGER);
    case.topic.write([payment(1), payment(2).on(1)]);
    stack.run(&["stop", "kafka3", "TERM"]);
    eventually("the partition to lose its leader", || case.topic.leaders().contains(&-1));
    case.run().refused("partition 1 of").says("has no leader");
    assert_eq!(case.db.count("ledger"), 0);
    stack.run(&["start", "kafka3"]);
}
