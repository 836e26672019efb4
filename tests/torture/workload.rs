//! What is produced, and so what must end up in the tables.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::producer::Producer;

use crate::support::*;

pub const PARTITIONS: usize = 6;
pub const ACCOUNTS: u64 = 500;
const WINDOW: std::ops::Range<i64> = 100_000..200_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Payment {
    pub trade_no: String,
    pub account: u64,
    pub cents: u64,
}

impl Payment {
    pub fn amount(&self) -> String {
        format!("{}.{:02}", self.cents / 100, self.cents % 100)
    }
}

pub struct Workload {
    topic: Topic,
    /// By partition, in offset order: the committed records of the window.
    pub due: Vec<Vec<Payment>>,
    /// Where each trade first stands in `due`.
    pub places: BTreeMap<String, (usize, usize)>,
}

impl Workload {
    /// One record in twenty repeats an earlier one, one transaction in six is aborted, and timestamps are shuffled
    /// across both edges of the window.
    pub fn produce(seed: u64, records: usize) -> Self {
        let (topic, producer, mut random) =
            (Topic::new(PARTITIONS, &[]), Topic::transaction(), fastrand::Rng::with_seed(seed));
        let (mut sent, mut due, mut places) = (Vec::<Payment>::new(), vec![Vec::new(); PARTITIONS], BTreeMap::new());
        for transaction in 0..60 {
            let (mut messages, is_aborted) = (Vec::new(), transaction % 6 == 5);
            for _ in 0..records.div_ceil(60) {
                let payment = match sent.len() {
                    number if number == 0 || random.u8(..20) > 0 => Payment {
                        trade_no: format!("T{number:09}"),
                        account: random.u64(..ACCOUNTS),
                        cents: random.u64(1..10_000_000),
                    },
                    number => sent[random.usize(..number)].clone(),
                };
                let (partition, millis) =
                    (random.usize(..PARTITIONS), random.i64(WINDOW.start - 5_000..WINDOW.end + 5_000));
                let value = format!(
                    r#"{{"trade_no":"{}","account":{},"amount":{}}}"#,
                    payment.trade_no,
                    payment.account,
                    payment.amount()
                );
                messages.push(Message::new(value).key(payment.account.to_string()).on(partition).at(millis));
                if !is_aborted && WINDOW.contains(&millis) {
                    places.entry(payment.trade_no.clone()).or_insert((partition, due[partition].len()));
                    due[partition].push(payment.clone());
                }
                sent.push(payment);
            }
            topic.write_with(&producer, messages);
            let wait = Duration::from_secs(60);
            if is_aborted { producer.abort_transaction(wait) } else { producer.commit_transaction(wait) }.unwrap();
            producer.begin_transaction().unwrap();
        }
        Self { topic, due, places }
    }

    /// Empty tables, and a job whose effect is not idempotent.
    pub fn case(&self, engine: Engine) -> Case {
        let tables = "CREATE TABLE pay_idempotency (trade_no VARCHAR(32) PRIMARY KEY);
            CREATE TABLE ledger (id SERIAL PRIMARY KEY, trade_no VARCHAR(32), account BIGINT, amount DECIMAL(18,2), is_live BOOLEAN DEFAULT false);
            CREATE INDEX ledger_trade_no ON ledger (trade_no)";
        let mut case = Case::with(engine, Topic { name: self.topic.name.clone(), partitions: PARTITIONS }, tables);
        case.with_balances().set(&format!("window = {{ from = {}, to = {} }}", BASE + WINDOW.start, BASE + WINDOW.end));
        case.db.execute(&format!(
            "INSERT INTO account VALUES {}",
            (10..ACCOUNTS).map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(",")
        ));
        case
    }
}
