//! Exit 2, with the cause and the next step, and nothing written.

use crate::support::*;

#[test]
fn a_bad_job_is_refused_at_its_line() {
    let case = Case::new(Engine::Sqlite, 1);
    let job = include_str!("../../replay-jobs/pay-notify.toml")
        .replace("${LEDGER_URL}", "postgres://app:s3cret@127.0.0.1/ledger");
    for (old, new, cause) in [
        ("rate = 800", "rtae = 800", "Did you mean `rate`?"),
        ("rate = 800", "rate = 0", "not a rate"),
        ("rate = 800", "rate = 800 800", "job.toml:"),
        ("from = 2023-05-12T14:00:00+08:00", "from = \"2023-05-12 14:00\"", "no time zone"),
        ("to = 2023-05-12T15:30:00+08:00", "to = 2023-05-12T13:00:00+08:00", "can hold nothing"),
        ("topic = \"pay-notify\"", "topic = \"${NO_SUCH_VARIABLE}\"", "NO_SUCH_VARIABLE is not set"),
        (
            "topic = \"pay-notify\"",
            "properties = { \"auto.offset.reset\" = \"earliest\" }\ntopic = \"t\"",
            "cannot set `auto.offset.reset`",
        ),
        ("topic = \"pay-notify\"", "filter = \"valeu.a == 1\"\ntopic = \"t\"", "`valeu` is not known"),
        ("key = { trade_no = \"value.trade_no\" }", "key = { trade_no = \"valeu.trade_no\" }", "Did you mean `value`?"),
        ("url = \"postgres", "url = \"oracle", "unknown kind"),
        ("sum = [\"amount\"]", "sum = [\"amont\"]", "Did you mean `amount`?"),
    ] {
        let line = job[..job.find(old).unwrap()].lines().count() + 1;
        std::fs::write(case.path("job.toml"), job.replace(old, new)).unwrap();
        let outcome = case.json("validate", &[]).refused(cause).says(&format!("job.toml:{line}:"));
        assert!(!outcome.to_string().contains("s3cret"), "{outcome}");
    }
    std::fs::write(case.path("job.toml"), format!("\u{feff}{}", job.replace('\n', "\r\n"))).unwrap();
    case.json("validate", &[]).exits(0);
    case.kreplay(&["run", "absent.toml"]).refused("absent.toml");
    case.kreplay(&["replay", "job.toml"]).exits(2);
}

#[test]
fn w8_a_misspelt_topic_is_refused_and_not_created() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let misspelt = format!("{}x", case.topic.name);
    let guess = format!("Did you mean `{}`?", case.topic.name);
    case.set(&format!("source.topic = '{misspelt}'")).run().refused("does not exist").says(&guess);
    assert!(!Topic::exists(&misspelt) && !case.path("state.db").exists());
}

#[test]
fn an_unreachable_broker_is_refused() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.set(&format!("source.brokers = '{}'", closed_port())).run().refused("cannot reach Kafka").says("refused");
    assert!(!case.path("state.db").exists());
}

#[test]
fn an_unreachable_database_is_refused() {
    let mut case = Case::new(Engine::Sqlite, 1);
    for url in [
        format!("postgres://app:s3cret@{}/db", closed_port()),
        format!("mysql://app:s3cret@{}/db", closed_port()),
        "sqlite://absent.db".into(),
    ] {
        let outcome = case.set(&format!("idempotency.url = '{url}'")).run().refused("cannot connect to the database");
        assert!(!outcome.to_string().contains("s3cret"));
    }
    assert!(!case.path("state.db").exists() && !case.path("absent.db").exists());
}

#[test]
fn nothing_is_replayed_without_a_yes_or_a_place_for_the_report() {
    let case = Case::new(Engine::Sqlite, 1);
    case.topic.write([payment(1)]);
    case.kreplay(&["run", "job.toml"]).refused("--yes").says("Plan for");
    case.start(&["--report-dir", "job.toml/report"]).wait().refused("job.toml/report");
    assert_eq!((case.db.count("ledger"), case.path("state.db").exists()), (0, false));
    case.start(&["--state", "sqlite://job.toml"]).wait().refused("state database");
}
