//! Several topics in one job, and the limit on reading.

use crate::support::*;

#[test]
fn a_key_in_two_topics_is_booked_once() {
    let (mut case, other) = (Case::new(Engine::Postgres, 2), Topic::new(3, &[]));
    case.topic.write((0..10).map(|n| payment(n).on(n % 2)));
    other.write((5..20).map(|n| payment(n).on(n % 3)));
    let (first, second) = (case.topic.name.clone(), &other.name);
    case.set(&format!("source.topics = ['{first}', '{second}']")).run().refused("either `topic` or `topics`");
    case.unset(&["source.topic"]).start(&["--only", &format!("{second}:2:4")]).wait().verified().counts("applied=1");
    assert_eq!(case.ledger(), ledger_rows([17]));
    case.start(&["--from", "{ offsets = { 0 = 1 } }"]).wait().refused("of which topic");
    std::fs::write(case.path("from.csv"), format!("{first},0,5\n{first},1,4\n{second},0,5\n{second},1,5\n")).unwrap();
    case.start(&["--from", "{ csv = 'from.csv' }"]).wait().refused(&format!("partition {second}:2"));

    case.start(&["--canary", "4"]).wait().ends("stopped", 4);
    let outcome =
        case.set("source.bytes_per_second = 5000").run().verified().counts("in_window=25 repeated=5 applied=19");
    assert_eq!((case.ledger(), outcome.json["partitions"].as_array().unwrap().len()), (ledger_rows(0..20), 5));
    case.set("idempotency.key = { trade_no = \"string(partition) + ':' + string(offset)\" }")
        .run()
        .refused("not `topic`");
}

#[test]
fn a_limit_on_reading_holds_records_back_and_can_be_interrupted() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write((0..5_000).map(payment));
    let run = case.set("source.bytes_per_second = 4000").start(&[]);
    eventually("the first lines", || case.lines().len() > 10);
    run.signal("INT");
    run.wait().ends("stopped", 4);
    assert!(case.lines().len() < 2_500);
    case.unset(&["source.bytes_per_second"]).run().delivered();
    assert_eq!(case.lines().len(), 5_000);
}
