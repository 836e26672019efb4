//! The jobs in `replay-jobs/`, as they are but for the topic's name.

use crate::support::*;

/// Runs `kreplay VERB` on a copy of the example.
fn example(case: &Case, name: &str, verb: &[&str]) -> Outcome {
    let job = std::fs::read_to_string(format!("{}/replay-jobs/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    std::fs::write(
        case.path("example.toml"),
        job.replace("topic = \"pay-notify\"", &format!("topic = \"{}\"", case.topic.name)),
    )
    .unwrap();
    let mut command = case.command("", &[verb, &["example.toml", "--json"]].concat());
    command.env("KAFKA_BROKERS", brokers()).env("LEDGER_URL", &case.db.url);
    case.spawn(command).wait()
}

#[test]
fn the_incident_and_its_audit() {
    let case = Case::new(Engine::MySql, 2);
    case.topic.write((0..100).map(|n| payment(n).on(n % 2)));
    case.book(0..70);
    example(&case, "audit", &["reconcile"]).mismatch().counts("missing=30");
    example(&case, "audit", &["run", "--yes"]).refused("can only be audited");
    example(&case, "pay-notify", &["run", "--yes"]).verified().counts("applied=30");
    example(&case, "audit", &["reconcile"]).verified();
    assert_eq!(case.ledger(), ledger_rows(0..100));
}

#[test]
fn one_record_by_offset() {
    let mut case = Case::new(Engine::Postgres, 4);
    case.with_balances().topic.write((0..1_300).map(|n| payment(n).on(3)));
    example(&case, "one-record", &["run", "--yes"]).verified();
    case.assert_balances([1_204]);
}
