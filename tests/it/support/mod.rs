//! Topics, databases and kreplay processes for tests. None of it uses the library.

mod case;
mod database;
mod kafka;
mod proxy;
mod service;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

pub use case::{Case, LEDGER, Outcome, Process};
pub use database::{Database, Engine};
pub use kafka::{Message, Topic, brokers, is_kafka_3, java, kafka_tool};
pub use proxy::Proxy;
pub use service::{Request, Service};

/// Tests give times as milliseconds from here, 2023-05-12T06:00:00Z. The usual window is 100 to 200.
pub const BASE: i64 = 1_683_871_200_000;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Runs a function of an [`Engine`] as one test for each; or for those listed.
macro_rules! on_databases {
    ($name:ident) => {
        on_databases!($name: postgres, mysql, sqlite);
    };
    ($name:ident: $($engine:ident),+) => {
        mod $name {
            $(#[test]
            fn $engine() {
                super::$name(crate::support::Engine::named(stringify!($engine)));
            })+
        }
    };
}

/// The variables of a stack that the test binary started itself.
pub static OWN_STACK: OnceLock<HashMap<String, String>> = OnceLock::new();

pub fn service(variable: &str) -> String {
    OWN_STACK
        .get()
        .map_or_else(|| std::env::var(variable), |stack| Ok(stack[variable].clone()))
        .unwrap_or_else(|_| panic!("{variable} is not set: run the tests with tests/run"))
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:012x}", fastrand::u64(..1 << 48))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Payment `n` is trade `T0000n`, for `n.25`, to account `n % 10`.
pub fn payment(n: usize) -> Message {
    let value = format!(r#"{{"trade_no":"T{n:05}","account":{},"amount":{n}.25}}"#, n % 10);
    Message::new(value).key(format!("T{n:05}"))
}

/// As [`Case::ledger`] shows it.
pub fn ledger_row(n: usize) -> String {
    format!("T{n:05}|{}|{n}.25", n % 10)
}

pub fn ledger_rows(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(ledger_row).collect()
}

/// The SQL by which the live consumer would book these payments.
pub fn booking(payments: impl IntoIterator<Item = usize>) -> String {
    let pair = |n: usize| (format!("('T{n:05}')"), format!("('T{n:05}', {}, {n}.25)", n % 10));
    let (claims, rows): (Vec<_>, Vec<_>) = payments.into_iter().map(pair).unzip();
    format!(
        "INSERT INTO pay_idempotency (trade_no) VALUES {}; INSERT INTO ledger VALUES {}",
        claims.join(","),
        rows.join(",")
    )
}

/// A loopback address that nothing listens on.
pub fn closed_port() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}
