//! Payments like the incident's, in other shapes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::Result;

/// 2023-05-12, 14:00 to 15:30 at +08:00.
pub const WINDOW: Range<i64> = 1_683_871_200_000..1_683_876_600_000;

#[derive(clap::Args)]
pub struct Shape {
    brokers: String,
    topic: String,
    /// Gets `booked.tsv`, `unbooked.tsv` and `others.tsv`.
    folder: PathBuf,
    #[arg(long)]
    records: u64,
    #[arg(long, default_value_t = 240)]
    bytes: usize,
    /// The share of the payments that goes to `booked.tsv`, in percent.
    #[arg(long, default_value_t = 70)]
    booked: u64,
    /// Rows of payments that are not in the topic.
    #[arg(long, default_value_t = 0)]
    others: u64,
    /// Random trade numbers.
    #[arg(long)]
    uuids: bool,
    /// Records for each payment.
    #[arg(long, default_value_t = 1)]
    copies: u64,
    /// One record in so many is cut short.
    #[arg(long, default_value_t = u64::MAX)]
    bad_every: u64,
    /// So many different Kafka keys.
    #[arg(long, default_value_t = u64::MAX)]
    keys: u64,
    /// The most records in a batch.
    #[arg(long, default_value_t = 10_000)]
    batch: u32,
    /// The hours that the records span, from the window's start.
    #[arg(long, default_value_t = 1.5)]
    hours: f64,
}

pub fn producer_settings(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("compression.type", "lz4")
        .set("partitioner", "murmur2_random")
        .set("linger.ms", "50")
        .set("queue.buffering.max.messages", "0")
        .set("delivery.report.only.error", "true");
    config
}

impl Shape {
    /// Trade number, account and amount.
    fn payment(&self, number: u64) -> [String; 3] {
        let mixed = xxh3_128(&number.to_le_bytes());
        let trade =
            if self.uuids { format!("{mixed:032x}") } else { format!("T20230512{number:011}{:04}", mixed % 10_000) };
        let cents = (mixed >> 64) % 499_999 + 1;
        [trade, (mixed % 100_003).to_string(), format!("{}.{:02}", cents / 100, cents % 100)]
    }

    pub fn produce(&self) -> Result {
        let producer: BaseProducer = producer_settings(&self.brokers)
            .set("batch.num.messages", self.batch.to_string())
            .set("batch.size", "65536")
            .create()?;
        let open = |name| File::create(self.folder.join(name)).map(BufWriter::new);
        let (mut booked, mut unbooked, mut others) = (open("booked.tsv")?, open("unbooked.tsv")?, open("others.tsv")?);
        let mut random = fastrand::Rng::with_seed(1);
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(4 << 20).collect();
        for record in 0..self.records {
            let number = record % (self.records / self.copies);
            let row @ [trade, account, amount] = &self.payment(number);
            let mut value =
                format!(r#"{{"trade_no":"{trade}","account":{account},"amount":{amount},"status":"SUCCESS","sign":""#);
            value += &noise[random.usize(..3 << 20)..][..self.bytes.saturating_sub(value.len() + 2)];
            if (record + 1) % self.bad_every != 0 {
                value += "\"}";
                if record == number {
                    let file = if xxh3_64(trade.as_bytes()) % 100 < self.booked { &mut booked } else { &mut unbooked };
                    writeln!(file, "{}", row.join("\t"))?;
                }
            }
            let at = WINDOW.start + (self.hours * 3.6e6 * record as f64 / self.records as f64) as i64;
            let key = (number % self.keys).to_string();
            producer
                .send(BaseRecord::to(&self.topic).key(&key).payload(&value).timestamp(at))
                .map_err(|(error, _)| error)?;
            if record % ((100 << 20) / self.bytes as u64) == 0 || record + 1 == self.records {
                producer.flush(Duration::from_secs(120))?;
            }
        }
        (self.records..self.records + self.others)
            .try_for_each(|number| writeln!(others, "{}", self.payment(number).join("\t")))?;
        Ok([booked, unbooked, others].iter_mut().try_for_each(Write::flush)?)
    }
}
