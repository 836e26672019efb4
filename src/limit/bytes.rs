//! The token bucket for `limit.bytes_per_second`.

use std::num::{NonZeroU32, NonZeroU64};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// The bucket's period is whole nanoseconds, so a token stands for as many bytes as keeps it long.
const MOST_TOKENS: u64 = 100_000;

pub(crate) struct BytePace {
    bucket: DefaultDirectRateLimiter,
    token_bytes: u64,
    /// Tokens taken at once: half the burst.
    step: u32,
    turn: tokio::sync::Mutex<()>,
}

impl BytePace {
    pub fn new(bytes_per_second: NonZeroU64) -> Self {
        let token_bytes = bytes_per_second.get().div_ceil(MOST_TOKENS);
        let tokens = NonZeroU32::new((bytes_per_second.get() / token_bytes) as u32).unwrap_or(NonZeroU32::MIN);
        let step = (tokens.get() / 40).max(1);
        let quota = Quota::per_second(tokens).allow_burst(NonZeroU32::MIN.saturating_add(2 * step - 1));
        Self { bucket: RateLimiter::direct(quota), token_bytes, step, turn: tokio::sync::Mutex::new(()) }
    }

    pub fn most_batch(&self) -> usize {
        (u64::from(self.step) * self.token_bytes).try_into().unwrap_or(usize::MAX)
    }

    /// A record larger than the burst pays in steps, and goes when it is paid for.
    pub async fn admit(&self, bytes: usize) {
        let _turn = self.turn.lock().await;
        let mut owed = (bytes as u64).div_ceil(self.token_bytes);
        while let Some(tokens) = NonZeroU32::new(owed.min(self.step.into()) as u32) {
            match self.bucket.check_n(tokens) {
                Ok(Err(refusal)) => tokio::time::sleep(refusal.wait_time_from(self.bucket.clock().now())).await,
                _ => owed -= u64::from(tokens.get()),
            }
        }
    }
}
