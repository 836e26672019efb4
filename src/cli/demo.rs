//! `demo`: the payment incident in miniature, through the same code as `run`.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::output::Output;
use super::progress::Watcher;
use crate::sql::{Access, Session};
use crate::{DatabaseUrl, Error, Job, Options, Overrides, Result, Run};

const JOB: &str = include_str!("../../replay-jobs/pay-notify.toml");
const TABLES: &str = "CREATE TABLE pay_idempotency (trade_no TEXT PRIMARY KEY);
    CREATE TABLE ledger (trade_no TEXT NOT NULL, account INTEGER NOT NULL, amount DECIMAL(18,2) NOT NULL);
    CREATE INDEX ledger_trade_no ON ledger (trade_no);";
const PAYMENTS: i64 = 5_000;
/// The job's window.
const FROM_MILLIS: i64 = 1_683_871_200_000;
const WINDOW_MILLIS: i64 = 90 * 60_000;

pub async fn run(keep: bool, output: Output, watcher: &Watcher) -> Result<u8> {
    let folder = tempfile::Builder::new()
        .prefix("kreplay-demo-")
        .tempdir()
        .map_err(|error| Error::io("create a directory in", &std::env::temp_dir(), error))?;
    let broker = MockCluster::new(1).map_err(Error::internal)?;
    broker.create_topic("pay-notify", 4, 1).map_err(Error::internal)?;
    let bookings = produce(&broker.bootstrap_servers())?;

    let (ledger, job_file) = (folder.path().join("ledger.db"), folder.path().join("pay-notify.toml"));
    let write = |path: &Path, text: &str| std::fs::write(path, text).map_err(|error| Error::io("write", path, error));
    write(&ledger, "")?;
    write(
        &job_file,
        &JOB.replace("${KAFKA_BROKERS:-127.0.0.1:9092}", &broker.bootstrap_servers())
            .replace("${LEDGER_URL}", "sqlite://ledger.db"),
    )?;
    let url = DatabaseUrl::sqlite(&ledger)?;
    let booked =
        Session::new(&url, Access::Business).query(format!("BEGIN; {TABLES} {bookings} COMMIT"), &mut |_| ()).await;
    booked.map_err(|error| error.while_doing("fill the demo's ledger", &url))?;

    tracing::info!(
        "from 14:00 to 15:30 the live consumer lost three in ten of {} payments",
        crate::words::thousands(PAYMENTS.cast_unsigned())
    );
    let options = Options { state: Some(DatabaseUrl::sqlite(&folder.path().join("state.db"))?), ..Options::default() };
    let job = Job::load(&job_file, &Overrides::default())?;
    // The in-process broker cannot delete groups.
    let options = Options { keep_group: true, ..options };
    let code =
        super::run::run(&job, Run::prepare(&job, &options, watcher.control()), true, None, output, watcher).await?;
    if keep {
        let path = job_file.display();
        let invitation = format!(
            "\nThe broker stays up until Ctrl-C. In another terminal, try plan, peek, reconcile or run on the job file:\n{path}\n"
        );
        _ = if output.json {
            std::io::stderr().write_all(invitation.as_bytes())
        } else {
            std::io::stdout().write_all(invitation.as_bytes())
        };
        watcher.control().stopped().await;
    }
    Ok(code)
}

/// Writes the topic, and returns the SQL for what the live consumer booked.
fn produce(brokers: &str) -> Result<String> {
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).create().map_err(Error::internal)?;
    let (mut random, mut bookings) = (fastrand::Rng::with_seed(512), String::new());
    for number in -PAYMENTS / 10..PAYMENTS + PAYMENTS / 10 {
        let (trade_no, account, cents) =
            (format!("T20230512{:06}", number + PAYMENTS), random.u32(1..1_000), random.u32(100..50_000));
        let amount = format!("{}.{:02}", cents / 100, cents % 100);
        let value = format!(r#"{{"trade_no":"{trade_no}","account":{account},"amount":{amount}}}"#);
        // The payment provider sends one callback in a hundred twice.
        for _ in 0..1 + u8::from(number % 100 == 0) {
            let record = BaseRecord::to("pay-notify")
                .key(&trade_no)
                .payload(&value)
                .timestamp(FROM_MILLIS + number * WINDOW_MILLIS / PAYMENTS);
            producer.send(record).map_err(|(error, _)| Error::internal(error))?;
        }
        if !(0..PAYMENTS).contains(&number) || number % 10 < 7 {
            bookings += &format!(
                "INSERT INTO pay_idempotency VALUES ('{trade_no}'); INSERT INTO ledger VALUES ('{trade_no}', {account}, {amount});"
            );
        }
    }
    producer.flush(Duration::from_secs(10)).map_err(Error::internal)?;
    Ok(bookings)
}
