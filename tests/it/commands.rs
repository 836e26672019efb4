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

on_databases!(init_writes_a_job_that_needs_only_its_window);
fn init_writes_a_job_that_needs_only_its_window(engine: Engine) {
    let others = "CREATE TABLE account (account BIGINT PRIMARY KEY); CREATE TABLE refund (trade_no VARCHAR(32), reason VARCHAR(9) NOT NULL)";
    let case = Case::with_tables(engine, &format!("{LEDGER} {others}"));
    case.topic.write(
        (0..40).map(|n| {
            Message::new(format!(r#"{{"tradeNo":"T{n:05}","payer":{{"account":{}}},"amount":{n}.25}}"#, n % 10))
        }),
    );
    case.book(0..10);
    let init = ["init", "new.toml", "--brokers", &brokers(), "--topic", &case.topic.name, "--database", &case.db.url];
    case.kreplay(&init).exits(0).says("Set `from` and `to`");
    case.kreplay(&init).refused("exists");
    case.kreplay(&["run", "new.toml", "--yes", "--json", "--from", "earliest", "--to", "latest"])
        .verified()
        .counts("applied=30")
        .says("790.00");
    assert_eq!(case.ledger(), ledger_rows(0..40));
}

#[test]
fn init_alone_writes_a_template() {
    let case = Case::new(Engine::Sqlite, 1);
    case.spawn(case.command("unset LEDGER_URL", &["init", "blank.toml"])).wait().exits(0);
    case.spawn(
        case.command("export LEDGER_URL=sqlite://x.db", &["validate", "blank.toml", "--from", "-1h", "--to", "now"]),
    )
    .wait()
    .exits(0);
    case.kreplay(&["completions", "bash"]).exits(0).says("--canary");
}

/// An unknown key's error lists the keys that the parser knows there.
#[test]
fn the_schema_has_exactly_the_parsers_keys() {
    let case = Case::new(Engine::Sqlite, 1);
    let (schema, job) = (case.kreplay(&["schema"]).exits(0).json, case.read("job.toml"));
    let tables = &schema["properties"];
    let mut places = vec![
        ("zz = 1".to_owned(), &schema),
        ("limit.guard = [{ zz = 1 }]".into(), &tables["limit"]["properties"]["guard"]["items"]),
    ];
    places.extend(
        ["source", "window", "limit", "idempotency", "errors", "reconcile", "notify"]
            .map(|name| (format!("{name}.zz = 1"), &tables[name])),
    );
    let sinks = tables["sink"]["allOf"].as_array().unwrap();
    places.extend(sinks.iter().map(|sink| {
        (format!("sink = {{ zz = 1, type = {} }}", sink["if"]["properties"]["type"]["const"]), &sink["then"])
    }));
    for (keys, described) in places {
        let mut wrong: toml::Table = job.parse().unwrap();
        wrong.extend(keys.parse::<toml::Table>().unwrap());
        std::fs::write(case.path("wrong.toml"), wrong.to_string()).unwrap();
        let refusal = case.kreplay(&["validate", "wrong.toml", "--json"]).refused("unknown key `zz`").json;
        let mut known: Vec<_> = refusal["error"]["remedy"]
            .as_str()
            .unwrap()
            .rsplit("are ")
            .next()
            .unwrap()
            .trim_end_matches('.')
            .split(", ")
            .collect();
        known.extend(["type", "order"].into_iter().filter(|_| keys.starts_with("sink")));
        known.sort_unstable();
        assert_eq!(known, described["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), "{keys}");
    }
}
