//! How fast records may go: the token bucket, and the waits between attempts.

mod bytes;
mod ledger;

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

pub(crate) use self::bytes::BytePace;
use self::ledger::Ledger;

/// The wait after so many failures before this one: a quarter of a second, doubling up to ten, with some jitter.
pub(crate) fn backoff(earlier_failures: u32) -> Duration {
    (Duration::from_millis(250) * (1 << earlier_failures.min(6)))
        .min(Duration::from_secs(10))
        .mul_f64(0.8 + fastrand::f64() * 0.2)
}

/// Lets at most `rate + max(1, rate / 20)` records arrive in any second.
///
/// The bucket spaces the sends. That is not enough: what a stalled destination holds up arrives together with what
/// is sent next. So the ledger also counts what is in flight, and what has just arrived.
pub(crate) struct Pace {
    bucket: DefaultDirectRateLimiter,
    most_batch: usize,
    ledger: Mutex<Ledger>,
    /// First come, first served, so that small batches cannot starve a large one.
    turn: tokio::sync::Mutex<()>,
}

/// The right to send some records. Drop it when the answer is in.
pub(crate) struct Permit {
    pace: Arc<Pace>,
    records: u32,
    sent_at: Instant,
    /// The destination took the records, so the time that this took is a real delivery's.
    pub delivered: bool,
}

impl Pace {
    pub fn new(rate: NonZeroU32) -> Arc<Self> {
        // Half the burst: a timer that wakes late then loses no tokens.
        let most_batch = (rate.get() / 40).max(1);
        let burst = NonZeroU32::MIN.saturating_add(2 * most_batch - 1);
        Arc::new(Self {
            bucket: RateLimiter::direct(
                Quota::per_second(rate.min(NonZeroU32::MIN.saturating_add(999_999_999))).allow_burst(burst),
            ),
            most_batch: most_batch as usize,
            ledger: Mutex::new(Ledger::new(u64::from(rate.get()) + u64::from(rate.get() / 20).max(1))),
            turn: tokio::sync::Mutex::new(()),
        })
    }

    pub fn most_batch(&self) -> usize {
        self.most_batch
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until a batch of so many records may go.
    pub async fn admit(self: &Arc<Self>, records: usize) -> Permit {
        let records = records.min(self.most_batch) as u32;
        let _turn = self.turn.lock().await;
        loop {
            let room_in = self.ledger().wait_for(records, Instant::now());
            let wait = room_in.or_else(|| {
                let refusal = self.bucket.check_n(NonZeroU32::new(records)?).ok()?.err()?;
                Some(refusal.wait_time_from(self.bucket.clock().now()))
            });
            match wait {
                Some(wait) => tokio::time::sleep(wait).await,
                None => break,
            }
        }
        self.ledger().send(records);
        Permit { pace: self.clone(), records, sent_at: Instant::now(), delivered: false }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pace.ledger().answer(self.records, self.sent_at, Instant::now(), self.delivered);
    }
}
