//! `offsets`, beside Kafka's own tool.

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::support::*;

/// Ten records in each of three partitions, at 100 to 109, and a group at offsets 2, 4 and 6.
fn stopped_group() -> Case {
    let case = Case::new(Engine::Sqlite, 3);
    case.topic.write((0..30).map(|n| payment(n).on(n % 3).at(100 + n as i64 / 3)));
    case.topic.commit(&case.name, &[2, 4, 6]);
    case
}

fn offsets(case: &Case, verb: &str, flags: &str) -> Outcome {
    let line = format!(
        "offsets {verb} --bootstrap-server {} --group {} {}",
        brokers(),
        case.name,
        flags.replace("TOPIC", &case.topic.name)
    );
    case.kreplay(&line.split_whitespace().collect::<Vec<_>>())
}

fn kafkas(case: &Case, flags: &str) -> String {
    kafka_tool(
        "consumer.group.ConsumerGroupCommand",
        &format!("--group {} --reset-offsets {}", case.name, flags.replace("TOPIC", &case.topic.name)),
    )
}

fn sorted(csv: &str) -> Vec<String> {
    let mut lines: Vec<_> = csv.lines().filter(|line| line.contains(',')).map(|line| line.replace('"', "")).collect();
    lines.sort();
    lines
}

#[test]
fn every_mode_exports_what_kafkas_tool_does() {
    let case = stopped_group();
    for flags in [
        "--all-topics --to-earliest",
        "--topic TOPIC --to-latest",
        "--topic TOPIC:0,2 --to-current",
        "--topic TOPIC --to-offset 7",
        "--topic TOPIC --shift-by -2",
        "--topic TOPIC --to-datetime 2023-05-12T14:00:00.103+08:00",
        "--topic TOPIC --by-duration PT2H",
    ] {
        let flags = format!("{flags} --dry-run --export");
        let ours = sorted(&offsets(&case, "reset", &flags).exits(0).stdout);
        assert!(ours.len() >= 2);
        assert_eq!(ours, sorted(&kafkas(&case, &flags)), "{flags}");
    }
    assert_eq!(case.topic.committed(&case.name), [2, 4, 6]);
}

#[test]
fn each_tool_imports_the_others_file() {
    let case = stopped_group();
    std::fs::write(case.path("theirs.csv"), kafkas(&case, "--all-topics --shift-by 1 --dry-run --export")).unwrap();
    offsets(&case, "reset", "--from-file theirs.csv --execute").exits(0);
    assert_eq!(case.topic.committed(&case.name), [3, 5, 7]);
    std::fs::write(
        case.path("ours.csv"),
        offsets(&case, "reset", "--all-topics --shift-by -3 --export").exits(0).stdout,
    )
    .unwrap();
    kafkas(&case, &format!("--from-file {} --execute", case.path("ours.csv").display()));
    assert_eq!(case.topic.committed(&case.name), [0, 2, 4]);
    std::fs::write(
        case.path("sheet.csv"),
        format!("\u{feff}sep=;\r\nTopic;Partition;Offset\r\n{};1;9;\r\n", case.topic.name),
    )
    .unwrap();
    offsets(&case, "reset", "--from-file sheet.csv --execute").exits(0);
    assert_eq!(case.topic.committed(&case.name), [0, 9, 4]);
}

#[test]
fn a_poison_record_is_skipped_and_the_skip_is_undone() {
    let case = stopped_group();
    offsets(&case, "restore", "--execute").refused("no offsets");
    offsets(&case, "reset", "--topic TOPIC:1 --shift-by 1").exits(0).says("dry run");
    offsets(&case, "reset", "--topic TOPIC:1 --shift-by 1 --execute").exits(0).says("read back");
    assert_eq!(case.topic.committed(&case.name), [2, 5, 6]);
    offsets(&case, "reset", "--topic TOPIC --set 0=9 --set 2=0 --execute").exits(0);
    let shown = offsets(&case, "show", "--json").exits(0).json;
    assert_eq!([0, 1, 2].map(|partition| shown["partitions"][partition]["lag"].clone()), [1, 5, 10]);
    offsets(&case, "restore", "--execute").exits(0);
    assert_eq!(case.topic.committed(&case.name), [2, 5, 6]);
    offsets(&case, "reset", &format!("--topic {} --to-earliest --execute", Topic::new(1, &[]).name))
        .exits(0)
        .says("had no offset");
    offsets(&case, "restore", "--execute").refused("has no line");
    assert_eq!(case.topic.committed(&case.name), [2, 5, 6]);
}

#[test]
fn a_doubtful_reset_moves_nothing() {
    let mut case = stopped_group();
    for (flags, words) in [
        ("--topic TOPIC --shift-by -3", "--clamp"),
        ("--topic TOPIC --to-offset 11", "from 0 to 10"),
        ("--topic TOPIC --to-datetime 2023-05-12T14:00:00.000", "--timezone"),
        ("--topic TOPIC --to-datetime 2999-01-01T00:00:00Z", "in the past"),
        ("--topic TOPIC:3 --to-earliest", "no partition 3"),
        ("--topic TOPIC-x --to-earliest", "does not exist"),
        ("--all-topics --set 0=1", "one --topic"),
        ("--topic TOPIC:0 --set 0=1,1=1", "leaves out"),
    ] {
        offsets(&case, "reset", &format!("{flags} --execute")).refused(words);
    }
    assert_eq!(case.topic.committed(&case.name), [2, 4, 6]);
    offsets(&case, "reset", "--topic TOPIC --shift-by -3 --clamp --execute").exits(0);
    assert_eq!(case.topic.committed(&case.name), [0, 1, 3]);

    case.name += "-new";
    let flags = "--topic TOPIC --to-datetime 2023-05-12T14:00:00.105 --timezone Asia/Shanghai --execute";
    offsets(&case, "reset", flags).refused("--create");
    offsets(&case, "reset", &format!("{flags} --create")).exits(0);
    assert_eq!(case.topic.committed(&case.name), [5, 5, 5]);
}

#[test]
fn a_group_with_a_member_is_shown_and_never_reset() {
    for protocol in ["classic"].into_iter().chain((!is_kafka_3()).then_some("consumer")) {
        let case = stopped_group();
        let brokers = brokers();
        let settings = [
            ("bootstrap.servers", brokers.as_str()),
            ("group.id", &case.name),
            ("group.protocol", protocol),
            ("enable.auto.commit", "false"),
        ];
        let member: BaseConsumer =
            rdkafka::ClientConfig::from_iter(settings.map(|(name, value)| (name.into(), value.into())))
                .create()
                .unwrap();
        member.subscribe(&[&case.topic.name]).unwrap();
        eventually("the member", || {
            member.poll(std::time::Duration::from_millis(100)).is_some_and(|record| record.is_ok())
        });
        offsets(&case, "show", "").exits(0).says("at 127.0.0.1");
        offsets(&case, "reset", "--all-topics --to-earliest --execute").refused("1 member");
        assert_eq!(case.topic.committed(&case.name), [2, 4, 6]);
    }
}
