//! The Kafka sink.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::*;

fn copy(source: Topic, sink: &str) -> Case {
    let mut case = Case::with(Engine::Sqlite, source, "SELECT 1");
    case.with_sink(&format!("type = 'kafka', {sink}"))
        .set("idempotency.key = { part = 'partition', place = 'offset' }");
    case
}

/// Kafka's own Java producer, given lines of key, tab and value.
fn produce_with_java(topic: &Topic, lines: &[u8]) {
    let mut java = java("ConsoleProducer");
    java.args(["--topic", &topic.name, "--property", "parse.key=true"]);
    let mut java = java.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    java.stdin.take().unwrap().write_all(lines).unwrap();
    assert!(java.wait().unwrap().success());
}

#[test]
fn d6_each_key_goes_where_javas_producer_put_it() {
    let target = Topic::new(15, &[]);
    let mut case = copy(Topic::new(15, &[]), &format!("topic = '{}'", target.name));
    produce_with_java(&case.topic, (0..300).map(|n| format!("key-{}\t{n}\n", n % 100)).collect::<String>().as_bytes());
    case.set("window = { from = 'earliest', to = 'latest' }").run().delivered().counts("applied=300");
    let places = |topic: &Topic| {
        topic.read().into_iter().map(|message| (message.partition, message.key, message.value)).collect::<Vec<_>>()
    };
    assert_eq!(places(&target), places(&case.topic));
}

#[test]
fn d7_bytes_and_headers_keep_every_distinction() {
    let target = Topic::new(2, &[]);
    let case =
        copy(Topic::new(2, &[]), &format!("topic = '{}', partitioning = 'same', keep_timestamp = true", target.name));
    let odd =
        Message::new("").key([0xff]).header("a", Some(b"1")).header("a", Some(b"")).header("b", None).on(1).at(123);
    let sent = [Message::tombstone(), Message::new("v").key(""), odd];
    case.topic.write(sent.clone());
    case.run().delivered();
    let mut copies = target.read();
    assert_eq!(copies[2].headers[3], ("kreplay-source".into(), Some(format!("{}:1:0", case.topic.name).into())));
    copies.iter_mut().for_each(|copy| copy.headers.retain(|(name, _)| !name.starts_with("kreplay-")));
    assert_eq!(copies, sent);
}

#[test]
fn d7_a_header_name_that_is_not_utf8() {
    let target = Topic::new(1, &[]);
    let mut case = copy(Topic::new(1, &[]), &format!("topic = '{}'", target.name));
    let script = format!("echo v | kcat -P -b {} -t {} -H $'\\xff\\xfe=1'", brokers(), case.topic.name);
    assert!(Command::new("bash").args(["-c", &script]).status().unwrap().success());
    case.set("window = { from = 'earliest', to = 'latest' }").run().delivered();
    Case::to_file(target)
        .set("window = { from = 'earliest', to = 'latest' }\nsink = { path = '-', format = 'envelope' }")
        .kreplay(&["run", "job.toml", "--yes"])
        .says(r#""headers":[[{"base64":"//4="},"1"]"#);
}

#[test]
fn a_target_that_cannot_work_is_refused() {
    let (small, absent) = (Topic::new(1, &[]), unique("absent"));
    let mut case = copy(Topic::new(2, &[]), &format!("topic = '{absent}'"));
    case.topic.write([payment(1)]);
    case.run().refused("does not exist");
    assert!(!Topic::exists(&absent));
    case.set(&format!("sink = {{ topic = '{}', partitioning = 'same' }}", small.name)).run().refused("no partition 1");
    let source =
        format!("sink = {{ topic = '{}', brokers = '{}' }}", case.topic.name, Proxy::to_broker(&brokers()).address);
    case.set(&source).run().refused("is the source");
    case.set("sink.allow_source_topic = true").run().delivered();
    assert_eq!(case.topic.read().len(), 2);
}

#[test]
fn a_record_that_the_target_refuses_is_set_aside_alone() {
    let target = Topic::new(1, &[("cleanup.policy", "compact"), ("max.message.bytes", "20000")]);
    let case = copy(Topic::new(1, &[]), &format!("topic = '{}'", target.name));
    let large = Message::new(std::iter::repeat_with(|| fastrand::u8(..)).take(30_000).collect::<Vec<_>>()).key("large");
    case.topic.write((0..5).map(payment).chain([Message::new("no key"), large]).chain((5..10).map(payment)));
    case.run().mismatch().counts("applied=10 failed=2");
    assert_eq!(
        target.read().into_iter().map(|copy| copy.value).collect::<Vec<_>>(),
        (0..10).map(|n| payment(n).value).collect::<Vec<_>>()
    );
}

#[test]
fn topic_from_sends_each_record_to_the_topic_that_it_names() {
    let targets = [Topic::new(1, &[]), Topic::new(1, &[])];
    let case = copy(Topic::new(1, &[]), "topic_from = 'headers.origin'");
    let from = |n, topic: &str| payment(n).header("origin", Some(topic.as_bytes()));
    case.topic.write((10..20).map(|n| from(n, "misspelt")));
    case.run().ends("failed", 1).says("topic misspelt does not exist");
    case.topic.write([
        from(1, &targets[0].name),
        from(2, &targets[1].name),
        payment(3),
        from(4, &case.topic.name),
        from(5, "no topic\0"),
    ]);
    case.start(&["--fresh"])
        .wait()
        .mismatch()
        .counts("applied=2 failed=13")
        .says("is the source")
        .says("absent or null");
    assert_eq!(targets.map(|topic| topic.read().remove(0).value), [1, 2].map(|n| payment(n).value));
}

#[test]
fn batches_in_flight_keep_each_partition_in_order() {
    let target = Topic::new(3, &[]);
    let mut case = copy(Topic::new(3, &[]), &format!("topic = '{}', partitioning = 'same'", target.name));
    let value = |n: usize| format!("{n:05} {}", "x".repeat(1_000));
    case.topic.write((0..20_000).map(|n| Message::new(value(n)).on(n % 3)));
    case.set("limit = { rate = 'unlimited', batch = 300, concurrency = 4 }").run().delivered().counts("applied=20000");
    let copies = target.read();
    for partition in 0..3 {
        let values = copies.iter().filter(|copy| copy.partition == partition as i32).map(|copy| copy.value.clone());
        assert!(values.eq((partition..20_000).step_by(3).map(|n| Some(value(n).into_bytes()))));
    }
}

#[test]
fn a_repeat_that_names_no_topic_is_only_a_repeat() {
    let target = Topic::new(1, &[]);
    let mut case = copy(Topic::new(1, &[]), "topic_from = 'value.topic'");
    case.topic
        .write([format!(r#"{{"topic":"{}"}}"#, target.name), "{".into()].map(|value| Message::new(value).key("k")));
    case.unset(&["idempotency.key"]).set("idempotency.key = { id = 'key' }");
    case.run().counts("in_window=2 applied=1 repeated=1 failed=0");
    assert_eq!(target.read().len(), 1);
}
