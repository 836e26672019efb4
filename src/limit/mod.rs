//! How fast records may go: the token bucket, and the waits between attempts.

mod arrivals;
mod bytes;

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use self::arrivals::Arrivals;
pub(crate) use self::bytes::BytePace;

/// The wait after so many failures before this one: a quarter of a second, doubling up to ten, with some jitter.
pub(crate) fn backoff(earlier_failures: u32) -> Duration {
    (Duration::from_millis(250) * (1 << earlier_failures.min(6)))
        .min(Duration::from_secs(10))
        .mul_f64(0.8 + fastrand::f64() * 0.2)
}

/// The buckets of one process. They outlast a delivery, so that the next does not begin with a burst.
#[derive(Clone)]
pub(crate) struct Paces {
    pub records: Arc<Pace>,
    pub bytes: Option<Arc<BytePace>>,
}

impl Paces {
    pub fn new(bytes_per_second: Option<NonZeroU64>) -> Self {
        Self { records: Arc::default(), bytes: bytes_per_second.map(BytePace::new).map(Arc::new) }
    }
}

/// Lets at most `rate + max(1, rate / 20)` records arrive in any second.
///
/// The bucket spaces the sends. That is not enough: what a stalled destination holds up arrives together with what
/// is sent next. So `Arrivals` also counts what is in flight, and what has just arrived.
#[derive(Default)]
pub(crate) struct Pace {
    arrivals: Mutex<Arrivals>,
    /// Its rate is part of a larger one, so it may not take the one spare record for itself.
    is_shared: bool,
    /// With its rate. Waiting for the lock is first come, first served, so small batches cannot starve a large one.
    bucket: tokio::sync::Mutex<Option<(NonZeroU32, DefaultDirectRateLimiter)>>,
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
    pub fn shared() -> Self {
        Self { is_shared: true, ..Self::default() }
    }

    /// Half the burst: a timer that wakes late then loses no tokens.
    pub fn most_batch(rate: NonZeroU32) -> u32 {
        (rate.get() / 40).max(1)
    }

    fn arrivals(&self) -> MutexGuard<'_, Arrivals> {
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether, after its first second, clearly less is being sent than the rate allows.
    pub fn is_underused(&self, rate: NonZeroU32) -> bool {
        self.arrivals().last_second(Instant::now()).is_some_and(|records| records < u64::from(rate.get()) * 4 / 5)
    }

    /// Waits until a batch of so many records may go. `rate` is asked again after every wait; if it then gives none,
    /// or one that the batch is too large for, there is no permit.
    pub async fn admit(self: &Arc<Self>, records: usize, rate: impl Fn() -> Option<NonZeroU32>) -> Option<Permit> {
        let (records, mut bucket) = (NonZeroU32::new(records.try_into().ok()?)?, self.bucket.lock().await);
        loop {
            let rate = rate().filter(|rate| records.get() <= Self::most_batch(*rate))?;
            // A new bucket starts full, which `Arrivals` makes up for.
            bucket.take_if(|(known, _)| *known != rate);
            let (_, tokens) = bucket.get_or_insert_with(|| {
                let quota = Quota::per_second(rate.min(NonZeroU32::MIN.saturating_add(999_999_999)));
                (
                    rate,
                    RateLimiter::direct(
                        quota.allow_burst(NonZeroU32::MIN.saturating_add(2 * Self::most_batch(rate) - 1)),
                    ),
                )
            });
            let room_in = self.arrivals().wait_for(
                records.get(),
                u64::from(rate.get()) + u64::from(rate.get() / 20).max((!self.is_shared).into()),
                Instant::now(),
            );
            match room_in.or_else(|| Some(tokens.check_n(records).ok()?.err()?.wait_time_from(tokens.clock().now()))) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => break,
            }
        }
        self.arrivals().send(records.get());
        Some(Permit { pace: self.clone(), records: records.get(), sent_at: Instant::now(), delivered: false })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pace.arrivals().answer(self.records, self.sent_at, Instant::now(), self.delivered);
    }
}
