//! Past each stated limit comes a quick refusal, with little memory.

use crate::support::*;

/// `ulimit -d` caps what the process may allocate, in kilobytes.
fn capped(case: &Case, megabytes: usize, verb: &[&str]) -> Outcome {
    case.spawn(case.command(&format!("ulimit -d {}", megabytes << 10), &[verb, &["job.toml", "--json"]].concat()))
        .wait()
}

#[test]
fn a_record_past_a_limit_is_set_aside_and_the_rest_go_on() {
    let case = Case::new(Engine::Sqlite, 1);
    let with = |key: &str, extra: String| {
        Message::new(format!(r#"{{"trade_no":"{key}","account":1,"amount":1,"extra":{extra}}}"#))
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let long = |bytes| format!("\"{}\"", "x".repeat(bytes));
    let producer = Topic::producer(&[("compression.type", "zstd"), ("message.max.bytes", "100000000")]);
    let within = [with("deep", nested(999)), with(&"k".repeat(3_072), long(0)), with("large", long(30 << 20))];
    let past = [with("deeper", nested(5_000_000)), with(&"k".repeat(3_073), long(0)), with("larger", long(64 << 20))];
    case.topic.write_with(&producer, past.into_iter().chain(within));
    let outcome = capped(&case, 1_500, &["run", "--yes"]).ends("incomplete", 3).counts("failed=3 applied=3");
    outcome.says("deeper than 1,000 levels").says("longer than 3,072 bytes").says("the limit is 64 MiB");
    assert_eq!(case.db.rows("SELECT length(trade_no) FROM ledger ORDER BY 1"), ["4", "5", "3072"]);
}

#[test]
fn a_job_file_past_a_limit_is_refused() {
    let case = Case::new(Engine::Sqlite, 1);
    let job = case.read("job.toml");
    std::fs::write(case.path("job.toml"), format!("a = {}", "[".repeat(1_000_000))).unwrap();
    capped(&case, 300, &["validate"]).refused("recurs");
    std::fs::write(case.path("job.toml"), job.replace("value.amount", &format!("value{}", ".a".repeat(500_000))))
        .unwrap();
    assert!(capped(&case, 300, &["validate"]).refused("at most 64 steps").stderr.len() < 2_000);
    std::fs::File::create(case.path("job.toml")).unwrap().set_len(8 << 30).unwrap();
    capped(&case, 300, &["validate"]).refused("larger than 4 MiB");
}
