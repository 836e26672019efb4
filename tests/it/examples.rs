//! The jobs in `replay-jobs/`, as they are but for the topic's name.

use crate::support::*;

/// Runs `kreplay VERB` on a copy of the example.
fn example(case: &Case, name: &str, verb: &[&str]) -> Outcome {
    example_with(case, name, verb, &[])
}

fn example_with(case: &Case, name: &str, verb: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let job = std::fs::read_to_string(format!("{}/replay-jobs/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    std::fs::write(
        case.path("example.toml"),
        job.replace("topic = \"pay-notify\"", &format!("topic = \"{}\"", case.topic.name)),
    )
    .unwrap();
    let mut command = case.command("", &[verb, &["example.toml", "--json"]].concat());
    command
        .env("KAFKA_BROKERS", brokers())
        .env("LEDGER_URL", &case.db.url)
        .env("SERVICE_TOKEN", "token")
        .envs(variables.iter().copied());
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

#[test]
fn through_a_services_endpoint_or_side_topic() {
    let (case, side) = (Case::new(Engine::Postgres, 1), Topic::new(1, &[]));
    case.topic.write((0..20).map(payment));
    case.book(0..10);
    let db = std::sync::Mutex::new(case.db.another_session());
    let service = Service::start(move |request| {
        db.lock().unwrap().execute(&booking([request.payment()]));
        200
    });
    example_with(&case, "via-http", &["run", "--yes"], &[("SERVICE_URL", &format!("http://{}", service.address))])
        .verified();
    assert_eq!(case.ledger(), ledger_rows(0..20));

    case.topic.write([payment(20)]);
    std::thread::scope(|scope| {
        let (url, side) = (case.db.url.clone(), &side);
        scope.spawn(move || {
            eventually("the side topic's record", || side.read().len() == 1);
            Database::connect(Engine::Postgres, url).execute(&booking([20]));
        });
        example_with(&case, "via-side-topic", &["run", "--yes"], &[("SIDE_TOPIC", &side.name)])
            .verified()
            .counts("applied=1");
    });
    assert_eq!(side.read()[0].value, payment(20).value);
}

#[test]
fn through_a_python_program() {
    let case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..20).map(payment).chain([Message::new(r#"{"trade_no":"refund","account":1,"amount":-1}"#)]));
    case.book(0..10);
    std::fs::write(case.path("book.py"), include_str!("../../replay-jobs/book.py")).unwrap();
    example_with(&case, "via-python", &["run", "--yes"], &[("LEDGER_FILE", "business.db")])
        .verified()
        .counts("applied=10 declined=1");
    assert_eq!(case.ledger(), ledger_rows(0..20));
}

#[test]
fn dead_letters_go_back_to_their_topics() {
    for (name, prefix, offset) in [
        ("redrive-spring", "kafka_dlt-original-", &[0, 0, 0, 0, 0, 0, 0, 0xfe][..]),
        ("redrive-connect", "__connect.errors.", b"254"),
    ] {
        let (case, origin) = (Case::new(Engine::Sqlite, 1), Topic::new(1, &[]));
        let parts = [("topic", origin.name.as_bytes()), ("partition", &offset[..offset.len() / 2]), ("offset", offset)];
        let letter = parts.iter().fold(Message::new("not JSON"), |letter, (part, value)| {
            letter.header(&format!("{prefix}{part}"), Some(value))
        });
        case.topic.write([letter.clone(), letter]);
        example_with(&case, name, &["run", "--yes"], &[("DEAD_LETTER_TOPIC", &case.topic.name)])
            .delivered()
            .counts("repeated=1");
        assert_eq!(origin.read().into_iter().map(|copy| copy.value.unwrap()).collect::<Vec<_>>(), [b"not JSON"]);
    }
}

#[test]
fn orders_by_the_hour() {
    use crate::rewrites::{ORDERS, order};
    let mut case = Case::with_tables(Engine::Postgres, ORDERS);
    let since = "2027-01-01T00:00:00+08:00".parse::<jiff::Timestamp>().unwrap().as_millisecond() - BASE;
    case.topic.write([order("a", "NEW", 1).at(since), order("a", "PAID", 2).at(since + 3_600_000)]);
    let mut example: toml::Table = include_str!("../../replay-jobs/hourly.toml").parse().unwrap();
    example.retain(|table, _| table != "source");
    example["idempotency"].as_table_mut().unwrap().remove("url");
    case.unset(&["window"]).set(&example.to_string()).set("schedule.until = '2027-01-01 02:00'");
    case.json("backfill", &["--yes"]).exits(0);
    assert_eq!(case.db.rows("SELECT id, status FROM orders"), ["a|PAID"]);
}
