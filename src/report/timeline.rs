//! How a run went over time, in a size that does not grow with it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MOST_SPANS: usize = 400;
const MOST_EVENTS: usize = 100;

/// The delivery over time.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Timeline {
    /// In order. The time between two invocations is in none.
    pub spans: Vec<Span>,
    /// Pauses and changes of rate; the first hundred.
    pub events: Vec<Event>,
    /// How long a span may grow, which doubles whenever there are too many.
    span_millis: u64,
}

/// A stretch of time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// When it began.
    pub start: Timestamp,
    /// How long it was.
    pub millis: u64,
    /// For how much of that the run was paused.
    pub paused_millis: u64,
    /// Records applied in it.
    pub applied: u64,
}

/// Something that happened to the run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When.
    pub at: Timestamp,
    /// What.
    pub text: String,
}

impl Timeline {
    pub(crate) fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.events.is_empty()
    }

    /// Adds the time just past, unless the run was neither delivering nor paused.
    pub(crate) fn add(&mut self, time: Duration, applied: u64, paused: bool, is_delivering: bool) {
        if applied == 0 && !is_delivering && (!paused || self.spans.is_empty()) {
            return;
        }
        let millis = time.as_millis() as u64;
        self.push(Span {
            start: Timestamp::now() - time,
            millis,
            paused_millis: if paused { millis } else { 0 },
            applied,
        });
        if self.spans.len() > MOST_SPANS {
            self.span_millis = self.span_millis.max(1_000) * 2;
            std::mem::take(&mut self.spans).into_iter().for_each(|span| self.push(span));
        }
    }

    fn push(&mut self, span: Span) {
        match self.spans.last_mut().filter(|last| last.millis < self.span_millis.max(900)) {
            Some(last) => {
                (last.millis, last.paused_millis, last.applied) =
                    (last.millis + span.millis, last.paused_millis + span.paused_millis, last.applied + span.applied)
            }
            None => self.spans.push(span),
        }
    }

    pub(crate) fn note(&mut self, text: &str) {
        tracing::info!("{text}");
        if self.events.len() < MOST_EVENTS {
            self.events.push(Event { at: Timestamp::now(), text: text.to_owned() });
        }
    }
}
