//! The file sink.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

fn numbered(count: usize) -> (Case, Vec<String>) {
    let case = Case::to_file(Topic::new(3, &[]));
    let values: Vec<_> = (0..count).map(|n| format!("{n:05} {}", "x".repeat(100))).collect();
    case.topic.write(values.iter().enumerate().map(|(n, value)| Message::new(value.clone()).on(n % 3)));
    (case, values)
}

#[test]
fn d7_an_envelope_keeps_every_distinction() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    let odd = Message::new("").key([0xff]).header("a", Some(b"1")).header("a", Some(&[0xfe])).header("b", None);
    case.topic.write([Message::tombstone(), odd]);
    case.unset(&["sink.format"]).run().delivered();
    let envelope = |offset: i64, headers: Value, key: Value, value: Value| {
        let (topic, timestamp) = (&case.topic.name, BASE + 150);
        json!({ "id": format!("{topic}:0:{offset}"), "topic": topic, "partition": 0, "offset": offset, "timestamp": timestamp, "headers": headers, "key": key, "value": value })
    };
    let headers = json!([["a", "1"], ["a", { "base64": "/g==" }], ["b", null]]);
    let expected = [
        envelope(0, json!([]), Value::Null, Value::Null),
        envelope(1, headers, json!({ "base64": "/w==" }), json!("")),
    ];
    assert_eq!(
        case.read("out").lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>(),
        expected
    );
}

#[test]
fn d9_a_kill_in_the_middle_of_a_line() {
    let (mut case, values) = numbered(2_000);
    case.set("limit.rate = 500");
    for least in [1, 400, 900] {
        let run = case.start(&[]);
        eventually("more lines", || case.lines().len() >= least);
        run.kill();
        std::fs::File::options().append(true).open(case.path("out")).unwrap().write_all(b"half a li").unwrap();
    }
    case.start(&["--rate", "unlimited"]).wait().delivered().counts("applied=2000");
    assert_eq!(case.lines(), values);
}

#[test]
fn d9_the_disk_fills() {
    let (mut case, values) = numbered(20_000);
    case.set("limit.batch = 700");
    let full = case.command("trap '' XFSZ; ulimit -f 1000", &["run", "job.toml", "--yes", "--json"]);
    case.spawn(full).wait().ends("failed", 1).says("File too large");
    assert!(case.read("out").ends_with("x\n"));
    case.run().delivered().counts("applied=20000");
    assert_eq!(case.lines(), values);
}

#[test]
fn another_file_is_never_overwritten() {
    let (mut case, _) = numbered(10);
    case.set("limit.max_applied = 5").run().ends("stopped", 4);
    let other = "someone else's\n".repeat(100);
    std::fs::write(case.path("out"), &other).unwrap();
    case.run().refused("no longer the file");
    case.start(&["--fresh"]).wait().refused("never overwrites");
    assert_eq!(case.read("out"), other);
    case.set("sink.path = 'no/such/out'").start(&["--fresh"]).wait().refused("does not exist");
}

#[test]
fn standard_output_has_only_records_and_a_key_drops_repeats() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write(["a", "b", "a"].map(|key| Message::new(key).key(key)));
    case.set("sink.path = '-'").run().refused("--json");
    assert_eq!(case.kreplay(&["run", "job.toml", "--yes"]).exits(0).says("delivered").stdout, "a\nb\na\n");
    assert_eq!(
        case.set("idempotency.key = { id = 'key' }").kreplay(&["run", "job.toml", "--yes"]).exits(0).stdout,
        "a\nb\n"
    );
}

#[test]
fn a_canary_counts_what_it_left() {
    let (case, _) = numbered(100);
    case.start(&["--canary", "10"]).wait().counts("in_window=100 applied=10 pending=90");
    assert_eq!(case.lines().len(), 10);
}
