//! The live consumer. It follows kreplay through the window, and books what kreplay is about to.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::{Database, Engine};
use crate::workload::Workload;

pub fn race(workload: &Workload, engine: Engine, url: &str, mut random: fastrand::Rng, is_over: &AtomicBool) {
    let mut session = None;
    while !is_over.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(20));
        session = session.or_else(|| Database::try_connect(engine, url.to_owned()).ok());
        // Whatever failed, its claim decides whether the booking happened.
        session =
            session.filter(|db| book_ahead(workload, db, &mut random).or_else(|_| db.try_rows("ROLLBACK")).is_ok());
    }
}

fn book_ahead(workload: &Workload, db: &Database, random: &mut fastrand::Rng) -> sqlx::Result<Vec<String>> {
    let last = db.try_rows("SELECT trade_no FROM ledger WHERE NOT is_live ORDER BY id DESC LIMIT 1")?;
    let (partition, place) =
        last.first().and_then(|trade_no| workload.places.get(trade_no)).copied().unwrap_or_default();
    let due = &workload.due[partition];
    let payment = &due[(place + random.usize(..300)) % due.len()];
    let (trade_no, account, amount) = (&payment.trade_no, payment.account, payment.amount());
    db.try_rows(&format!(
        "BEGIN; INSERT INTO pay_idempotency VALUES ('{trade_no}');
         INSERT INTO ledger (trade_no, account, amount, is_live) VALUES ('{trade_no}', {account}, {amount}, true);
         UPDATE account SET balance = balance + {amount} WHERE id = {account}; COMMIT"
    ))
}
