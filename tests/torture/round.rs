//! One replay into empty tables under faults; then one row is spoilt, and kreplay must say so under faults too.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::stack::Stack;
use crate::support::*;
use crate::workload::Workload;
use crate::{checker, live};

/// Milliseconds.
const PAST_THE_LEASE: u64 = 12_000;

fn freeze(run: &Process, millis: u64) {
    run.signal("STOP");
    sleep(Duration::from_millis(millis));
    run.signal("CONT");
}

#[derive(Default)]
pub struct Tally {
    faults: BTreeMap<&'static str, u64>,
    endings: BTreeMap<String, u64>,
    pub rounds: u64,
    live_bookings: usize,
}

impl Tally {
    pub fn faults(&self) -> u64 {
        self.faults.values().sum()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { faults, endings, rounds, live_bookings } = self;
        write!(
            out,
            "{rounds} rounds, {} faults {faults:?}, endings {endings:?}, {live_bookings} live bookings",
            self.faults()
        )
    }
}

/// How a round delivers.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Statements, at a rate.
    Paced,
    /// The same, in three processes.
    Workers,
    /// Rows of a table, in key order.
    FullSpeed,
}

pub struct Round<'a> {
    stack: &'a Stack,
    workload: &'a Workload,
    case: Case,
    proxy: Proxy,
    random: fastrand::Rng,
    /// More than one run with `--workers`.
    processes: usize,
}

/// Tells the live consumer to end, also when a check panics.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<'a> Round<'a> {
    pub fn new(stack: &'a Stack, workload: &'a Workload, engine: Engine, way: Way, random: &mut fastrand::Rng) -> Self {
        let (mut case, processes) = (workload.case(engine), if way == Way::Workers { 3 } else { 1 });
        if processes > 1 {
            case.state = case.db.url.clone();
        }
        let proxy = Proxy::to(case.db.address());
        let (url, concurrency) = (case.db.url.replace(case.db.address(), &proxy.address), random.u8(1..=2));
        case.set(&format!("idempotency.url = '{url}'\nlimit = {{ rate = 2000, concurrency = {concurrency}, batch = 20, lookup_duty = 1.0 }}"));
        if way == Way::FullSpeed {
            // No balance changes, so only the ledger shows a key that is booked twice.
            case.db.execute("DELETE FROM account");
            case.unset(&["sink.statements", "sink.params"]).set(
                "sink = { table = 'ledger', columns = { trade_no = 'value.trade_no', account = 'value.account', amount = 'value.amount' } }
                limit = { rate = 'unlimited', batch = 3, concurrency = 3 }",
            );
        }
        Self { stack, workload, case, proxy, random: random.fork(), processes }
    }

    pub fn play(mut self, most_faults: u64, tally: &mut Tally) {
        let (is_over, workload, engine, url) =
            (AtomicBool::new(false), self.workload, self.case.db.engine, self.case.db.url.clone());
        let (random, is_over) = (self.random.fork(), &is_over);
        let outcome = std::thread::scope(|scope| {
            let _over = Over(is_over);
            scope.spawn(move || live::race(workload, engine, &url, random, is_over));
            self.until_verdict(most_faults, tally)
        });
        let db = self.case.db.another_session();
        let faults = checker::check(workload, &db);
        assert!(
            faults.is_empty(),
            "{} faults, such as {:?}, after: {outcome}",
            faults.len(),
            &faults[..faults.len().min(5)]
        );
        outcome.verified().counts(&format!("expected={}", workload.places.len()));
        tally.live_bookings += db.count("ledger WHERE is_live");

        let victim = workload.places.keys().nth(self.random.usize(..workload.places.len())).unwrap();
        let (reason, spoil) = [
            ("missing", "DELETE FROM ledger"),
            (
                "duplicated",
                "INSERT INTO ledger (trade_no, account, amount) SELECT trade_no, account, amount FROM ledger",
            ),
            ("mismatched", "UPDATE ledger SET amount = amount + 0.01"),
        ][self.random.usize(..3)];
        db.execute(&format!("{spoil} WHERE trade_no = '{victim}'"));
        assert_eq!(self.until_verdict(tally.faults() + 4, tally).mismatch().findings(), [format!("{reason} {victim}")]);
        tally.rounds += 1;
    }

    fn start(&self) -> Process {
        self.case.start(if self.processes > 1 { &["--workers", "3"] } else { &[] })
    }

    /// Runs the same command again and again, with faults until the tally has `most_faults`.
    fn until_verdict(&mut self, most_faults: u64, tally: &mut Tally) -> Outcome {
        let (deadline, mut runs, mut verdicts) =
            (Instant::now() + Duration::from_secs(1_200), Vec::new(), Vec::<Outcome>::new());
        let mut has_struck_reconciler = false;
        while verdicts.is_empty() || !runs.is_empty() {
            assert!(Instant::now() < deadline, "the round does not end");
            while verdicts.is_empty() && runs.len() < self.processes {
                runs.push(self.start());
            }
            if verdicts.is_empty()
                && tally.faults() < most_faults
                && let Some(fault) = self.choose_fault(&mut runs)
            {
                *tally.faults.entry(fault).or_default() += 1;
            }
            // Workers need some seconds to take over from one that is gone.
            let until = Instant::now() + Duration::from_millis(self.random.u64(50..500 * self.processes as u64));
            while Instant::now() < until {
                // Reconciling is too brief to be hit by chance.
                if let Some(run) = runs.iter().find(|run| {
                    !has_struck_reconciler && verdicts.is_empty() && run.stderr().contains("reconciles for all")
                }) {
                    has_struck_reconciler = true;
                    *tally.faults.entry(self.strike_reconciler(run)).or_default() += 1;
                }
                sleep(Duration::from_millis(20));
            }
            for outcome in runs.extract_if(.., Process::has_ended).map(Process::wait) {
                let ending =
                    outcome.json["verdict"].as_str().map_or_else(|| format!("exit {}", outcome.code), str::to_owned);
                *tally.endings.entry(ending).or_default() += 1;
                match outcome.code {
                    0 | 3 => verdicts.push(outcome),
                    1 | 2 => println!("carrying on after: {}", outcome.says("help: ").json["error"]["cause"]),
                    4 | -9 | -15 => {}
                    _ => panic!("{outcome}"),
                }
            }
        }
        let first = verdicts.remove(0);
        verdicts.iter().for_each(|other| assert_eq!(other.json["keys"], first.json["keys"], "{first}\n{other}"));
        first
    }

    fn strike_reconciler(&mut self, run: &Process) -> &'static str {
        if self.random.bool() {
            run.signal("KILL");
            "reconciler killed"
        } else {
            freeze(run, PAST_THE_LEASE);
            "reconciler frozen"
        }
    }

    fn choose_fault(&mut self, runs: &mut Vec<Process>) -> Option<&'static str> {
        if (2..5).contains(&runs.len()) && self.random.u8(..12) == 0 {
            runs.push(self.start());
            return Some("worker added");
        }
        // Mostly in the middle of delivering, where a fault can do harm; now and then in any phase.
        let run = &runs[self.random.usize(..runs.len())];
        (run.stderr().contains("to deliver") || self.random.u8(..8) == 0).then(|| self.strike(run)).flatten()
    }

    fn strike(&mut self, run: &Process) -> Option<&'static str> {
        let random = &mut self.random;
        let broker = ["kafka", "kafka2", "kafka3"][random.usize(..3)];
        match random.u8(..100) {
            0..12 => Some("kill -9").inspect(|_| run.signal("KILL")),
            12..15 => Some("SIGTERM").inspect(|_| run.signal("TERM")),
            15..30 => {
                // Now and then past the server's limit on idle transactions, and a worker past its lease.
                let long = if self.processes > 1 { (4, PAST_THE_LEASE) } else { (12, 6_000) };
                freeze(run, if random.u8(..long.0) == 0 { long.1 } else { random.u64(..500) });
                Some("freeze")
            }
            30..40 => self.stack.restart_broker(broker, "KILL").then_some("broker killed"),
            40..50 => self.stack.restart_broker(broker, "TERM").then_some("leaders moved"),
            50..53 => {
                let server = if self.case.db.engine == Engine::Postgres { "postgres" } else { "mariadb" };
                self.stack.run(&["stop", server, "KILL"]);
                self.stack.run(&["start", server]);
                Some("database crashed")
            }
            53..70 => Some("connections cut").inspect(|_| self.proxy.cut_all()),
            _ => {
                self.proxy.cut_after_commits(1);
                sleep(Duration::from_millis(150));
                let has_struck = self.proxy.commits_left_to_cut() == 0;
                self.proxy.cut_after_commits(0);
                has_struck.then_some("cut after COMMIT")
            }
        }
    }
}
