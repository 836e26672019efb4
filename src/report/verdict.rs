//! From the evidence to one word and an exit code.

use serde::{Deserialize, Serialize};

use super::Keys;

/// How it ended, strongest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A broker or database went away, or too many records were bad. It can be resumed.
    Failed,
    /// Something is missing, doubled or different.
    Mismatch,
    /// Part of the window could not be read, keyed or checked.
    Incomplete,
    /// It was stopped, and what it attempted is in order. It can be resumed.
    Stopped,
    /// The window holds nothing.
    Empty,
    /// All was acknowledged, but only kreplay's own claims or the sink's word vouch for it.
    Delivered,
    /// A table of the business confirms every key.
    Verified,
}

/// Everything that a verdict depends on.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Evidence {
    pub failed: bool,
    pub keys: Keys,
    /// Records that failed or are in doubt, in a job with no key to look for.
    pub unsettled: u64,
    pub incomplete: bool,
    pub stopped: bool,
    /// Less those filtered out.
    pub in_window: u64,
    /// A table that kreplay did not merely claim in was consulted.
    pub has_witness: bool,
}

impl Verdict {
    pub(crate) fn of(evidence: Evidence) -> Self {
        let Keys { missing, duplicated, mismatched, conflicting, .. } = evidence.keys;
        match evidence {
            Evidence { failed: true, .. } => Self::Failed,
            _ if [missing, duplicated, mismatched, conflicting, evidence.unsettled] != [0; 5] => Self::Mismatch,
            Evidence { incomplete: true, .. } => Self::Incomplete,
            Evidence { stopped: true, .. } => Self::Stopped,
            Evidence { in_window: 0, .. } => Self::Empty,
            Evidence { has_witness: false, .. } => Self::Delivered,
            _ => Self::Verified,
        }
    }

    pub(crate) fn exit_code(self, allow_empty: bool) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Empty if allow_empty => 0,
            Self::Mismatch | Self::Incomplete | Self::Empty => 3,
            Self::Stopped => 4,
            Self::Delivered | Self::Verified => 0,
        }
    }

    /// The word that reports use.
    pub fn name(self) -> &'static str {
        ["failed", "mismatch", "incomplete", "stopped", "empty", "delivered", "verified"][self as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exit_0_means_that_nothing_is_wrong(faults in prop::array::uniform8(prop::bool::weighted(0.1)), in_window in 0..3_u64, has_witness: bool, allow_empty: bool) {
            let [missing, duplicated, mismatched, conflicting, unsettled, ..] = faults.map(u64::from);
            let [.., failed, incomplete, stopped] = faults;
            let keys = Keys { missing, duplicated, mismatched, conflicting, ..Keys::default() };
            let verdict = Verdict::of(Evidence { failed, keys, unsettled, incomplete, stopped, in_window, has_witness });
            let is_clean = !faults.contains(&true);
            prop_assert_eq!(verdict.exit_code(allow_empty) == 0, is_clean && (in_window > 0 || allow_empty));
            prop_assert_eq!(verdict == Verdict::Verified, is_clean && in_window > 0 && has_witness);
            prop_assert_eq!(verdict == Verdict::Stopped, stopped && faults.iter().filter(|fault| **fault).count() == 1);
        }
    }
}
