//! From the guards' readings to a rate: down by halves, and up by steps.

use std::num::NonZeroU32;

use crate::job::Guard;

/// So many readings in a row above `max` pause the run.
const STRIKES: u32 = 5;

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// At this rate and for this reason, or unhindered.
    Go(Option<(NonZeroU32, String)>),
    Pause(String),
    Abort(String),
}

#[derive(Debug, Default)]
pub struct Brake {
    /// The rate allowed, while the brake is on.
    allowed: Option<f64>,
    /// The fastest that the run has really gone, which stands in for the top of an unlimited rate.
    fastest: f64,
    strikes: u32,
}

impl Brake {
    pub fn decide(
        &mut self,
        readings: &[(&Guard, Result<f64, String>)],
        top: Option<NonZeroU32>,
        real_rate: f64,
    ) -> Decision {
        self.fastest = self.fastest.max(real_rate);
        let top = top.map_or(self.fastest.max(1_000.0), |top| f64::from(top.get()));
        let values = || readings.iter().filter_map(|(guard, reading)| Some((guard, *reading.as_ref().ok()?)));
        if let Some((guard, value)) = values().find(|(guard, value)| guard.abort.is_some_and(|abort| *value >= abort)) {
            return Decision::Abort(format!("guard {} read {value}, which is its `abort` or more", guard.name));
        }
        if let Some((guard, Err(reason))) = readings.iter().find(|(_, reading)| reading.is_err()) {
            return Decision::Pause(format!("guard {} cannot be read: {reason}", guard.name));
        }
        let reason = match values().find(|(guard, value)| *value > guard.max) {
            Some((guard, value)) => {
                // Half of a rate that is not being reached anyway would change nothing.
                let current = self.allowed.unwrap_or(if real_rate > 0.0 { real_rate } else { top }).min(top);
                (self.allowed, self.strikes) = (Some((current / 2.0).max(1.0)), self.strikes.saturating_add(1));
                format!("guard {} reads {value}, above its max of {}", guard.name, guard.max)
            }
            None => {
                (self.allowed, self.strikes) =
                    (self.allowed.map(|allowed| allowed + top / 10.0).filter(|allowed| *allowed < top), 0);
                "climbing back after a guard slowed it".into()
            }
        };
        match self.strikes {
            STRIKES.. => Decision::Pause(reason),
            _ => Decision::Go(
                self.allowed.map(|allowed| (NonZeroU32::new(allowed as u32).unwrap_or(NonZeroU32::MIN), reason)),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::job::Gauge;

    proptest! {
            #![proptest_config(crate::seeded())]

            #[test]
            fn it_gives_way_and_always_comes_back(values in prop::collection::vec(prop::option::weighted(0.9, 0..30_u8), 0..40), top in 1..5_000_u32) {
                let (guard, mut brake) = (Guard { name: "g".into(), gauge: Gauge::GroupLag(String::new()), max: 10.0, abort: Some(29.0) }, Brake::default());
                let (mut rate, mut high_in_a_row) = (top, 0);
                for value in values.into_iter().chain([Some(0); 11]) {
                    let decision = brake.decide(&[(&guard, value.map(f64::from).ok_or(String::new()))], NonZeroU32::new(top), rate.into());
                    high_in_a_row = match value { Some(..=10) => 0, Some(11..29) => high_in_a_row + 1, _ => high_in_a_row };
                    prop_assert_eq!(matches!(decision, Decision::Abort(_)), value == Some(29));
                    prop_assert_eq!(matches!(decision, Decision::Pause(_)), value.is_none() || value != Some(29) && high_in_a_row >= 5);
                    if let Decision::Go(allowed) = decision {
                        let allowed = allowed.map_or(top, |(allowed, _)| allowed.get());
                        let most = if high_in_a_row > 0 { rate / 2 + 1 } else { top };
    prop_assert!(allowed <= most);
                        rate = allowed;
                    }
                }
                prop_assert_eq!(rate, top);
            }
        }
}
