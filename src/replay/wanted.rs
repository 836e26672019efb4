//! What a delivery is asked to do.

use std::time::Instant;

use super::FirstSight;
use crate::kafka::Stretch;
use crate::reconcile::Cargo;
use crate::record::{OffsetSet, Position};

/// Which records to deliver.
pub(crate) struct Wanted {
    /// What to read, by slot.
    pub stretches: Vec<Stretch>,
    /// The checkpoint of each slot once its stretch is done.
    pub ends: Vec<i64>,
    /// About how many records that is, by slot.
    pub counts: Vec<u64>,
    /// `None` is every record that is not `settled`.
    pub only: Option<OffsetSet>,
    pub settled: OffsetSet,
    /// In place of a survey, puts off every record whose key may be a repeat.
    pub first_sight: Option<FirstSight>,
    /// Stands in for Kafka. Since it lacks the records' bytes, any that would be set aside are put off.
    pub cargo: Option<Cargo>,
    /// Their keys are not simply absent, so the tables must be asked again what to do.
    pub doubtful: OffsetSet,
    /// `None` if another process did that.
    pub looked_up_at: Option<Instant>,
    /// The operator wants records sent although the service's table has them as neither done nor failed.
    pub despite_doubt: bool,
}

impl Wanted {
    pub(super) fn includes(&self, at: Position) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(at)) && !self.settled.contains(at)
    }
}

/// What is left of a delivery that goes by key, so that no offset says how far it is.
pub struct Remainder {
    left: OffsetSet,
    ends: Vec<i64>,
}

impl Remainder {
    pub fn of(wanted: &Wanted) -> Option<Self> {
        wanted.cargo.as_ref().and(wanted.only.clone()).map(|left| Self { left, ends: wanted.ends.clone() })
    }

    /// Returns the checkpoint.
    pub fn settle(&mut self, settled: &[OffsetSet]) -> Vec<i64> {
        settled.iter().for_each(|settled| self.left.remove(settled));
        self.ends
            .iter()
            .enumerate()
            .map(|(slot, end)| self.left.span(slot).map_or(*end, |span| span.start.min(*end)))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }
}
