//! What every sink must do. Each delivers through a proxy that refuses, takes a write and then fails, hangs, or
//! answers late.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const PAYMENTS: usize = 300;

type View = Box<dyn Fn(&Case) -> Vec<usize>>;

/// A job with one kind of sink, and a view of what has reached its destination.
struct Rig {
    case: Case,
    proxy: Proxy,
    arrived: View,
    /// Nothing can make it deliver a record twice.
    is_exact: bool,
}

fn number(value: &[u8]) -> Option<usize> {
    serde_json::from_slice::<Value>(value).ok()?["trade_no"].as_str()?[1..].parse().ok()
}

impl Rig {
    fn new(sink: &str) -> Self {
        let mut case = Case::new(if sink == "sql" { Engine::Postgres } else { Engine::Sqlite }, 3);
        case.topic.write((0..PAYMENTS).chain(0..10).map(|n| payment(n).on(n % 3)));
        case.set("limit.rate = 100\nsource.stall_timeout = '4s'");
        let service = Service::start(|_| 200);
        let proxy = match sink {
            "sql" => Proxy::to(case.db.address()),
            "kafka" => Proxy::to_broker(&brokers()),
            _ => Proxy::to(&service.address),
        };
        let (address, mut arrived): (_, View) = (&proxy.address, Box::new(move |_| service.payments()));
        match sink {
            "sql" => {
                let url = case.db.url.replace(case.db.address(), address);
                case.set(&format!("idempotency.url = '{url}'"));
                arrived = Box::new(|case| case.ledger().iter().map(|row| row[1..6].parse().unwrap()).collect());
            }
            "file" => {
                case.with_sink("type = 'file', path = 'out', format = 'value'");
                arrived = Box::new(|case| case.lines().iter().filter_map(|line| number(line.as_bytes())).collect());
            }
            "kafka" => {
                let target = Topic::new(2, &[]);
                case.with_sink(&format!("type = 'kafka', brokers = '{address}', topic = '{}'", target.name));
                arrived = Box::new(move |_| {
                    target.read().iter().filter_map(|message| number(message.value.as_ref()?)).collect()
                });
            }
            "http" => _ = case.with_sink(&format!("type = 'http', url = 'http://{address}/'")),
            "command" => {
                let relay = format!(
                    "exec 3<>/dev/tcp/{} 4<&0; (cat <&4 >&3; kill $$) & trap exit TERM; cat <&3 & wait $!",
                    address.replace(':', "/")
                );
                case.with_sink(&format!(
                    "type = 'command', run = ['bash', '-c', '{}']",
                    relay.replace("trap exit", "trap \"exit 0\"")
                ));
            }
            _ => case.with_sink(&format!("type = 'socket', address = '{address}'")).use_example("socket_sink"),
        }
        Self { case, proxy, arrived, is_exact: matches!(sink, "sql" | "file") }
    }

    fn arrived(&self) -> Vec<usize> {
        let mut arrived = (self.arrived)(&self.case);
        arrived.sort_unstable();
        arrived
    }

    /// Returns once records are flowing.
    fn start(&self) -> Process {
        let (before, run) = (self.arrived().len(), self.case.start(&[]));
        eventually("records to arrive", || self.arrived().len() > before + 10);
        run
    }

    /// Whatever was reported, it claims no record that has not arrived.
    fn assert_honest(&self, outcome: &Outcome) {
        let distinct = BTreeSet::from_iter(self.arrived()).len();
        assert!(outcome.json["records"]["applied"].as_u64().unwrap() as usize <= distinct, "{outcome}");
        assert!(outcome.code != 0 || distinct == PAYMENTS, "{outcome}");
        assert!(
            [0, 1, 3, 4].contains(&outcome.code) && (outcome.code == 0 || outcome.json["next_step"].is_string()),
            "{outcome}"
        );
    }

    /// Does what the report says until it succeeds; then nothing is lost, and at most so many records came twice.
    fn finish(&mut self, mut outcome: Outcome, most_twice: usize) {
        self.case.set("limit.rate = 'unlimited'");
        for _ in 0..4 {
            self.assert_honest(&outcome);
            outcome = match outcome.code {
                0 => break,
                3 => self.case.json("retry", &["--yes", "--in-doubt"]),
                _ => self.case.run(),
            };
        }
        outcome.exits(0).counts("in_window=310 repeated=10 failed=0 in_doubt=0");
        let arrived = self.arrived();
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(arrived.clone())), Vec::from_iter(0..PAYMENTS));
        assert!(
            arrived.len() - PAYMENTS <= if self.is_exact { 0 } else { most_twice },
            "{} came twice",
            arrived.len() - PAYMENTS
        );
    }
}

fn a_stop_repeats_nothing(mut rig: Rig) {
    let run = rig.start();
    run.signal("INT");
    let stopped = run.wait().ends("stopped", 4).counts(&format!("applied={}", rig.arrived().len()));
    rig.finish(stopped, 0);
}

fn kill_9_loses_nothing(mut rig: Rig) {
    for _ in 0..3 {
        rig.start().kill();
    }
    let resumed = rig.case.start(&["--rate", "unlimited"]).wait();
    rig.finish(resumed, 3 * 16);
}

fn the_destination_refuses(mut rig: Rig) {
    let run = rig.start();
    rig.proxy.take_down(true);
    std::thread::sleep(Duration::from_millis(500));
    rig.proxy.take_down(false);
    rig.finish(run.wait(), 16);
}

fn it_writes_and_then_fails(mut rig: Rig) {
    let run = rig.start();
    rig.proxy.hold_answers(true);
    std::thread::sleep(Duration::from_millis(300));
    rig.proxy.cut_all();
    rig.proxy.hold_answers(false);
    rig.finish(run.wait(), 16);
}

fn it_answers_late(mut rig: Rig) {
    rig.case.set("source.stall_timeout = '30s'");
    let run = rig.start();
    rig.proxy.hold_answers(true);
    std::thread::sleep(Duration::from_millis(1_500));
    rig.proxy.hold_answers(false);
    rig.finish(run.wait().exits(0), 0);
}

fn it_hangs(mut rig: Rig) {
    rig.case.set("errors = { retries = 0, max_failed = 1 }");
    let run = rig.start();
    rig.proxy.freeze(true);
    let failed = run.wait().ends("failed", 1);
    rig.proxy.freeze(false);
    rig.case.unset(&["errors"]);
    rig.finish(failed, 32);
}

macro_rules! for_sinks {
    ($($name:ident: $($sink:ident)+;)+) => {
        $(mod $name {
            $(#[test]
            fn $sink() {
                super::$name(super::Rig::new(stringify!($sink)));
            })+
        })+
    };
}

// A file has no peer to misbehave; `file_sink.rs` fills its disk instead.
for_sinks! {
    a_stop_repeats_nothing: sql http kafka command custom file;
    kill_9_loses_nothing: sql http kafka command custom file;
    the_destination_refuses: sql http kafka command custom;
    it_writes_and_then_fails: sql http kafka command custom;
    it_answers_late: sql http kafka command custom;
    it_hangs: sql http kafka command custom;
}
