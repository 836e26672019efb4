//! `report`, `explain`, and where a plan says the damage lies.

use serde_json::json;

use crate::support::*;

#[test]
fn a_plan_shows_when_the_incident_began_and_warns_at_the_edge() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..60).map(|n| payment(n).at(n as i64 * 30_000)));
    case.book((0..20).chain(40..60));
    case.set("window = { from = 2023-05-12T14:00:00+08:00, to = 2023-05-12T14:30:00+08:00 }");
    let plan = case
        .kreplay(&["plan", "job.toml"])
        .says("from 2023-05-12 14:10:00 to 2023-05-12 14:20:00")
        .says("|          ██████████          |");
    assert!(!plan.stdout.contains("very"));
    case.json("plan", &["--to", "2023-05-12T14:15:00+08:00"]).says("very end");
    let damage = case.run().verified().json["damage"].take();
    assert_eq!((&damage["seconds"], &damage["applied"][9], &damage["applied"][10]), (&json!(60), &json!(0), &json!(2)));
}

#[test]
fn v6_a_key_stays_text_in_every_rendering() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let keys = ["<script>alert(1)</script>", "=1+1", "a|b`[x](http://e)", "\"'\n# title", "\u{1b}[2J\u{202e}"];
    case.topic.write(keys.map(|key| Message::new(json!({ "trade_no": key, "account": key, "amount": 1 }).to_string())));
    case.json("report", &[]).refused("no run");
    let run = case.set("sink.table = 'ledger'").start(&["--report-dir", "out", "--note", keys[0]]).wait().mismatch();
    let rendering =
        |format| case.kreplay(&["report", "job.toml", "--run", run.text("run"), "--format", format]).exits(0).stdout;
    let [text, markdown, html] = ["text", "markdown", "html"].map(rendering);
    assert_eq!((html.clone(), rendering("json")), (case.read("out/report.html"), run.stdout.clone()));
    assert!(
        html.contains("&lt;script&gt;")
            && !html.contains("<script")
            && !html.contains("src=")
            && !html.contains("href=")
    );
    assert!(
        markdown.contains("\\<script\\>")
            && markdown.contains("a\\|b\\`\\[x\\]")
            && !markdown.contains("\n# title")
            && !markdown.contains("http://")
    );
    let explained = case.kreplay(&["explain", "job.toml", keys[4]]).exits(0).says("1 record").stdout;
    assert!(
        [&text, &markdown, &html, &explained, &run.stderr].iter().all(|shown| !shown.contains(['\u{1b}', '\u{202e}']))
    );
    assert!(case.read("out/findings.csv").contains("\n'=1+1,"));
}

#[test]
fn many_findings_hide_no_kind_and_keep_the_page_small() {
    let case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..20_000).map(payment));
    case.book([19_999]);
    case.db.execute("INSERT INTO ledger VALUES ('T19999', 9, 19999.25)");
    case.kreplay(&["reconcile", "job.toml", "--report-dir", "out"]).exits(3).says("duplicated  ").says("19,994 more");
    assert!(case.read("out/report.html").len() < 30_000);
    assert_eq!(case.read("out/findings.csv").lines().count(), 20_001);
}

on_databases!(explain_tells_a_keys_story_across_runs);
fn explain_tells_a_keys_story_across_runs(engine: Engine) {
    let mut case = Case::new(engine, 2);
    case.topic.write([payment(1), payment(3), payment(3).on(1).at(160)]);
    case.with_balances().db.execute("DELETE FROM account WHERE id = 3");
    case.run().mismatch();
    case.db.execute("INSERT INTO account VALUES (3, 0)");
    case.run().verified();
    let story = case.json("explain", &["T00003"]).exits(0).json;
    let first = story["records"].as_array().unwrap().iter().find(|told| told["record"]["partition"] == 0).unwrap();
    let outcomes = [&first["history"][0]["reason"], &first["history"][1]["outcome"]];
    assert_eq!(
        (outcomes, &story["record_count"], &story["findings"]),
        ([&json!("statement 2 matched 0 rows, not 1"), &json!("applied")], &json!(2), &json!([]))
    );
    assert_eq!(
        story["rows"],
        json!({ "ledger": [{ "trade_no": "T00003", "account": "3", "amount": "3.25" }], "pay_idempotency": [{ "trade_no": "T00003" }] })
    );
    case.db.execute("UPDATE ledger SET amount = 9.75");
    case.kreplay(&["explain", "job.toml", "T00003"]).says("no run on record").says("amount should be 3.25, not 9.75");
    case.kreplay(&["explain", "job.toml", "T00777"]).exits(0).says("0 records");
}
