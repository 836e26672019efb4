//! Exactly the records of the window, whatever the log looks like.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::producer::Producer;

use crate::support::*;

const WAIT: Duration = Duration::from_secs(30);

/// Records whose values are their times.
fn timed(times: impl IntoIterator<Item = i64>) -> impl Iterator<Item = Message> {
    times.into_iter().map(|millis| Message::new(millis.to_string()).at(millis))
}

#[test]
fn w1_timestamps_out_of_order() {
    let case = Case::to_file(Topic::new(1, &[]));
    case.topic.write(timed([110, 50, 250, 120, 300, 99, 100, 199, 200]));
    case.run().delivered();
    assert_eq!(case.read("out"), "110\n120\n100\n199\n");
}

#[test]
fn w1_lateness_ends_a_partition_only_after_a_streak() {
    let mut case = Case::new(Engine::Sqlite, 1);
    let far = |count| (0..count).map(|_| Message::new("never decoded").at(9_000_000));
    case.topic.write([payment(1)].into_iter().chain(far(1)).chain([payment(2)]).chain(far(10_001)).chain([payment(3)]));
    case.set("window.lateness = '10m'").run().verified().says("10,000 records in a row");
    assert_eq!(case.ledger(), ledger_rows([1, 2]));
    case.unset(&["window.lateness"]).run().verified();
    assert_eq!(case.ledger(), ledger_rows([1, 2, 3]));
}

#[test]
fn w2_empty_old_and_busy_partitions() {
    let case = Case::to_file(Topic::new(4, &[]));
    case.topic.write(timed([10, 20, 30]).map(|message| message.on(1)));
    case.topic.write(timed([110, 120]).map(|message| message.on(2)));
    case.topic.write(timed([40, 130, 210]).map(|message| message.on(3)));
    let (is_done, topic) = (AtomicBool::new(false), &case.topic);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            let producer = Topic::producer(&[]);
            while !is_done.load(Ordering::Relaxed) {
                topic.write_with(&producer, (2..4).map(|partition| Message::new("live").at(500).on(partition)));
            }
        });
        let outcome = case.run();
        is_done.store(true, Ordering::Relaxed);
        outcome
    });
    let starts: Vec<_> =
        outcome.delivered().json["partitions"].as_array().unwrap().iter().map(|each| each["start"].clone()).collect();
    assert_eq!(starts, [0, 3, 0, 1]);
    assert_eq!(case.lines(), ["110", "120", "130"]);
}

#[test]
fn w3_markers_and_aborted_records() {
    let case = Case::new(Engine::Sqlite, 3);
    let producer = Topic::transaction();
    case.topic.write_with(&producer, [payment(1), payment(2).on(1)]);
    producer.commit_transaction(WAIT).unwrap();
    producer.begin_transaction().unwrap();
    case.topic.write_with(&producer, [payment(3).on(1), payment(4).on(2), payment(5).on(2)]);
    producer.abort_transaction(WAIT).unwrap();
    case.run().verified().counts("in_window=2 expected=2");
    assert_eq!(case.ledger(), ledger_rows([1, 2]));
    case.start(&["--only", &format!("{}:2:0-1", case.topic.name)]).wait().ends("empty", 3);
}

#[test]
fn w4_an_open_transaction_is_waited_for_and_then_named() {
    let mut ledger = Case::new(Engine::Sqlite, 2);
    let mut file = Case::to_file(Topic { name: ledger.topic.name.clone(), partitions: 2 });
    let open = Topic::transaction();
    ledger.topic.write_with(&open, [payment(1).on(1)]);
    ledger.topic.write([payment(2).on(1), payment(3).on(1), payment(4)]);
    for case in [&mut ledger, &mut file] {
        case.set("source.stall_timeout = '2s'")
            .run()
            .ends("incomplete", 3)
            .says("A transaction is open")
            .says("open transaction in partition 1");
    }
    ledger.json("reconcile", &[]).ends("incomplete", 3);
    assert_eq!((ledger.ledger(), file.lines().len()), (ledger_rows([4]), 1));

    let waiting = [&mut ledger, &mut file].map(|case| case.set("source.stall_timeout = '50s'").start(&[]));
    open.commit_transaction(WAIT).unwrap();
    for process in waiting {
        process.wait().exits(0).counts("applied=4");
    }
    assert_eq!((ledger.ledger(), file.lines().len()), (ledger_rows(1..=4), 4));
}

#[test]
fn w7_a_compacted_topic_with_holes_at_both_ends() {
    let settings = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "100")];
    let mut case = Case::to_file(Topic::new(1, &settings));
    case.topic.write(["a", "a", "b", "c", "d", "d"].map(|key| Message::new(format!("old {key}")).key(key)));
    case.topic.write(["a", "d"].map(|key| Message::new(format!("new {key}")).key(key).at(1_000)));
    case.topic.write([Message::new("roll").key("z").at(2_000)]);
    eventually("compaction", || case.topic.read().len() == 5);
    case.set("window = { from = { offset = 0 }, to = { offset = 6 } }")
        .run()
        .delivered()
        .counts("in_window=2")
        .says("compacted");
    assert_eq!(case.lines(), ["old b", "old c"]);
}

#[test]
fn w11_every_codec_and_a_large_record() {
    let case = Case::to_file(Topic::new(1, &[]));
    let mut expected = Vec::new();
    for codec in ["gzip", "lz4", "snappy", "zstd"] {
        let values = (0..3).map(|n| format!("{codec} {n} {}", "pay".repeat(300)));
        case.topic.write_with(&Topic::producer(&[("compression.type", codec)]), values.clone().map(Message::new));
        expected.extend(values);
    }
    expected.push(format!("zz{}", std::iter::repeat_with(fastrand::alphanumeric).take(10 << 20).collect::<String>()));
    case.topic.write([Message::new(expected[12].clone())]);
    case.run().delivered();
    assert!(case.lines() == expected);
}

#[test]
fn w12_times_that_could_be_misread() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write(timed([-1, 0, 59_999, 60_000]));
    for (window, cause) in [
        ("from = '14:00'", "no time zone"),
        ("from = 2023-05-12T14:00:00", "no time zone"),
        ("from = 1683871200", "seconds"),
        ("from = '2022-11-06 01:30', timezone = 'America/Los_Angeles'", "ambiguous"),
        ("from = 'earliest', to = 2999-01-01T00:00:00Z", "future"),
    ] {
        case.set(&format!("window = {{ {window} }}")).run().refused(cause);
    }
    let outcome = case.set("window = { from = 2023-05-12T11:30:00+05:30, to = '2023-05-11 23:01' }").run().delivered();
    assert_eq!(case.lines(), ["0", "59999"]);
    assert!(outcome.text("group").ends_with("-20230511"), "the day is the job's zone's");
}

#[test]
fn w13_large_compressible_records_stay_within_the_memory_bound() {
    let mut case = Case::to_file(Topic::new(100, &[]));
    let producer = Topic::producer(&[("compression.type", "zstd"), ("compression.level", "1")]);
    for _ in 0..10 {
        case.topic.write_with(&producer, (0..100).map(|partition| Message::new(vec![b'x'; 1 << 20]).on(partition)));
    }
    let run = case.set("limit.rate = 10").start(&[]);
    eventually("thirty records", || case.path("out").metadata().is_ok_and(|out| out.len() > 30 << 20));
    assert!(run.peak_megabytes() < 250, "{} MB", run.peak_megabytes());
}

#[test]
fn every_kind_of_bound() {
    let mut case = Case::to_file(Topic::new(2, &[]));
    case.topic.write(
        (0..2).flat_map(|partition| {
            (0..5).map(move |n| Message::new(format!("{partition}{n}")).on(partition).at(n * 50))
        }),
    );
    let (topic, group) = (case.topic.name.clone(), format!("{}-live", case.name));
    case.topic.commit(&group, &[4, 2]);
    std::fs::write(
        case.path("offsets.csv"),
        format!("\u{feff}Warn: stale\r\n\r\n{topic},0,3\r\n{topic},1,4\r\nother,0,0\r\n"),
    )
    .unwrap();
    for (window, flags, expected) in [
        ("from = 'earliest', to = 'latest'".into(), vec![], "00 01 02 03 04 10 11 12 13 14"),
        ("from = { offset = 3 }, to = { offset = 99 }".into(), vec![], "03 04 13 14"),
        ("from = { offsets = { 0 = 1, 1 = 3 } }, to = { csv = 'offsets.csv' }".into(), vec![], "01 02 13"),
        (format!("from = {{ group = '{group}', shift = -1 }}, to = {{ group = '{group}' }}"), vec![], "03 11"),
        (format!("from = {}, to = {{ offset = 4 }}", BASE + 100), vec![], "02 03 12 13"),
        (String::new(), vec!["--from".into(), "2023-05-12T06:00:00.2Z".into(), "--to".into(), "-2h".into()], "04 14"),
        (
            String::new(),
            ["0:1", "0:3-4", "1:0"].iter().flat_map(|only| ["--only".into(), format!("{topic}:{only}")]).collect(),
            "01 03 04 10",
        ),
    ] {
        case.set(&format!("window = {{ {window} }}"))
            .start(&flags.iter().map(String::as_str).collect::<Vec<_>>())
            .wait()
            .delivered();
        assert_eq!(case.lines().join(" "), expected, "{window} {flags:?}");
        std::fs::remove_file(case.path("out")).unwrap();
    }
    assert_eq!(case.topic.committed(&group), [4, 2]);
    case.set("window = { from = { offsets = { 0 = 1 } }, to = 'latest' }").run().refused("no offset for partition 1");
    case.set("source.partitions = [0]").run().delivered().counts("applied=4");
    case.set("source.partitions = [2]").run().refused("no partition 2");
    case.start(&["--only", &format!("{topic}:0:5")]).wait().refused("no offset 5");
    case.set("source.partitions = [0]\nwindow.from = { group = 'nobody' }").run().refused("no offset for partition 0");
}

#[test]
fn a_record_without_a_timestamp_cannot_be_placed() {
    let mut case = Case::to_file(Topic::new(1, &[]));
    case.topic.write([Message::new("timed"), Message::new("timeless").at(-BASE - 1)]);
    case.run().ends("incomplete", 3).says("no timestamp");
    assert_eq!(case.lines(), ["timed"]);
    case.set("window = { from = 'earliest', to = 'latest' }\nsink.path = 'all'").run().delivered().counts("applied=2");
}

#[test]
fn a_transaction_opened_before_the_window_is_named_too() {
    let mut case = Case::new(Engine::Sqlite, 2);
    let open = Topic::transaction();
    case.topic.write_with(&open, [payment(1).at(50)]);
    case.topic.write([payment(2), payment(3).on(1)]);
    case.set("source.stall_timeout = '2s'").run().ends("incomplete", 3).says("open transaction in partition 0");
    assert_eq!(case.ledger(), ledger_rows([3]));
}
