//! Counts the records that could still share a second with the next batch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A little more, since one batch's way back and another's way there can be quicker than any whole delivery.
const SECOND: Duration = Duration::from_millis(1_003);
/// How soon to look again when only an answer can make room.
const POLL: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// In flight, or in `arrivals`.
    counted: u64,
    arrivals: VecDeque<(Instant, u32)>,
    /// The quickest delivery so far. Every batch spends that long on its way, so it is no sign of a stall, and
    /// taking it off keeps a distant destination at the full rate.
    quickest: Option<Duration>,
    first_asked: Option<Instant>,
}

impl Arrivals {
    /// The records that count now; `None` during the first second.
    pub fn last_second(&mut self, now: Instant) -> Option<u64> {
        while let Some((_, past)) = self.arrivals.pop_front_if(|(at, _)| now.saturating_duration_since(*at) > SECOND) {
            self.counted -= u64::from(past);
        }
        (now - *self.first_asked.get_or_insert(now) > SECOND).then_some(self.counted)
    }

    /// How long to wait before asking again, if there is no room for these records now.
    pub fn wait_for(&mut self, records: u32, most_in_a_second: u64, now: Instant) -> Option<Duration> {
        self.last_second(now);
        let next_room = || self.arrivals.front().map_or(POLL, |(at, _)| (*at + SECOND).saturating_duration_since(now));
        (self.counted + u64::from(records) > most_in_a_second).then(next_room)
    }

    pub fn send(&mut self, records: u32) {
        self.counted += u64::from(records);
    }

    pub fn answer(&mut self, records: u32, sent_at: Instant, now: Instant, delivered: bool) {
        let took = now.saturating_duration_since(sent_at);
        let on_the_way = self.quickest.map_or(Duration::ZERO, |quickest| quickest.min(took).min(SECOND / 2));
        if delivered {
            self.quickest = Some(self.quickest.map_or(took, |quickest| quickest.min(took)));
        }
        self.arrivals.push_back((now - on_the_way, records));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// A sender that never waits for tokens, and a destination that stalls at random and then takes everything.
        #[test]
        fn no_second_sees_more_than_the_limit(stalls in prop::collection::vec(prop_oneof![9 => Just(0), 1 => 0..2_500_u64], 300)) {
            let (start, mut count) = (Instant::now(), Arrivals::default());
            let at = |millis| start + Duration::from_millis(millis);
            let (mut in_flight, mut arrivals, mut stalls) = (Vec::<(u64, u64)>::new(), Vec::new(), stalls.into_iter());
            for now in 0..8_000 {
                for (sent, _) in in_flight.extract_if(.., |(_, due)| *due <= now) {
                    count.answer(3, at(sent), at(now), true);
                    arrivals.push(now);
                }
                if count.wait_for(3, 42, at(now)).is_none() {
                    count.send(3);
                    in_flight.push((now, now + 5 + if now == 0 { 0 } else { stalls.next().unwrap_or(0) }));
                }
            }
            prop_assert!(arrivals.len() > 14);
            prop_assert!(arrivals.windows(15).all(|batches| batches[14] - batches[0] >= 1_000));
        }
    }
}
