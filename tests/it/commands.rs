//! The smaller commands, and what they print.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_demo_ends_as_the_readme_shows() {
    let case = Case::new(Engine::Sqlite, 1);
    let demo = case.spawn(case.command("", &["demo", "--keep"]));
    eventually("the job file's path", || demo.stdout().ends_with(".toml\n"));
    let output = demo.stdout();
    let figures = output
        .lines()
        .filter(|line| ["pay-notify:", "  Records", "  Keys", "  Sum"].iter().any(|start| line.starts_with(start)));
    assert_eq!(figures.filter(|line| include_str!("../../README.md").contains(line)).count(), 4, "{output}");
    case.kreplay(&["reconcile", output.lines().last().unwrap(), "--json"]).verified().counts("present=5000");
    demo.signal("INT");
    demo.wait().exits(0);
}

#[test]
fn peek_shows_keys_and_values_without_a_database() {
    let mut case = Case::new(Engine::Sqlite, 2);
    case.topic.write([
        payment(9).at(50),
        payment(2).at(120),
        payment(3).at(160),
        payment(1).on(1).at(110),
        Message::new("oops").on(1).at(130),
    ]);
    case.set("idempotency.url = 'sqlite://absent.db'");
    let records = case.json("peek", &["-n", "3"]).exits(0).json["records"].take();
    assert_eq!((&records[0]["key"], &records[1]["sink"]["amount"]), (&json!({ "trade_no": "T00001" }), &json!("2.25")));
    assert!(records[2]["problem"].as_str().unwrap().contains("not JSON") && records[3].is_null());
    case.kreplay(&["peek", "job.toml"]).says("trade_no = T00003");
}

#[test]
fn a_quick_plan_shows_offsets_and_counts_nothing() {
    let case = Case::new(Engine::Sqlite, 1);
    case.topic.write([50, 110, 120, 250].map(|millis| payment(1).at(millis)));
    let plan = case.json("plan", &["--quick", "--rate", "1"]).exits(0);
    assert_eq!(
        plan.json["partitions"],
        json!([{ "topic": case.topic.name, "partition": 0, "start": 1, "end": 4, "tail": 1 }])
    );
    assert_eq!(
        (&plan.json["estimate"]["seconds"], plan.json.get("keys"), plan.json.get("verdict")),
        (&json!(2), None, None)
    );
    assert_eq!(case.topic.committed(plan.text("group")), [0; 0]);
}

#[test]
fn json_logs_are_json_throughout_and_show_progress() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..70).map(payment));
    let outcome = case.set("limit.rate = 10").start(&["--log-format", "json"]).wait().verified();
    let logs: Vec<Value> = outcome.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(logs.iter().any(|log| log["message"] == "replaying" && log["total"] == 70), "{outcome}");
}
