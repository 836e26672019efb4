//! `[limit]`.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use super::load::{Check, Fault};
use super::{Guard, Overrides, SinkKind, SinkSpec, duration, file, within};
use crate::error::{Error, Result};

const RATE: &str =
    "A rate is a whole number of records a second, or \"unlimited\". A job has it as `rate` under [limit].";

#[derive(Debug, Clone)]
pub(crate) struct Limit {
    /// Records a second; `None` is unlimited.
    pub rate: Option<NonZeroU32>,
    pub bytes_per_second: Option<NonZeroU64>,
    pub batch: Option<usize>,
    pub concurrency: Option<usize>,
    pub lookup_duty: f64,
    pub max_applied: Option<u64>,
    pub guards: Vec<Guard>,
    pub max_pause: Duration,
}

/// `None` is unlimited.
pub(crate) fn parse_rate(text: &str) -> Result<Option<NonZeroU32>> {
    match text.trim() {
        "unlimited" => Ok(None),
        number => number.parse().map(Some).map_err(|_| Error::job(format!("`{text}` is not a rate"), RATE)),
    }
}

impl Limit {
    pub(super) fn check(
        file: &file::JobFile,
        overrides: &Overrides,
        sink: Option<&SinkSpec>,
        guards: Vec<Guard>,
    ) -> Check<Self> {
        let section = file.limit.as_ref().map(toml::Spanned::get_ref);
        let rate = match (&overrides.rate, section.and_then(|limit| limit.rate.as_ref())) {
            (Some(rate), _) => parse_rate(rate)?,
            (None, Some(rate)) => parse_rate(&file::scalar(rate.get_ref())).map_err(Fault::at(rate))?,
            (None, None) if sink.is_none() => None,
            (None, None) => {
                return Err(Fault::near(file.limit.as_ref())(Error::job("the job has no `limit.rate`", RATE)));
            }
        };
        let lookup_duty = match section.and_then(|limit| limit.lookup_duty.as_ref()) {
            Some(duty) if (0.01..=1.0).contains(duty.get_ref()) => *duty.get_ref(),
            Some(duty) => return Err(Fault::new(duty, "`lookup_duty` is out of range", "Set it from 0.01 to 1.")),
            // An audit that names no rate has not asked for full speed.
            None if rate.is_none()
                && (overrides.rate.is_some() || section.is_some_and(|limit| limit.rate.is_some())) =>
            {
                1.0
            }
            None => 0.25,
        };
        let concurrency = section.and_then(|limit| limit.concurrency.as_ref());
        let has_one_writer = sink.is_some_and(|sink| matches!(sink.kind, SinkKind::File(_)));
        if let Some(many) = concurrency.filter(|count| count.get_ref().0 > 1 && has_one_writer) {
            return Err(Fault::new(
                many,
                "this sink has one writer, which keeps each partition in order",
                "Remove `concurrency`.",
            ));
        }
        Ok(Self {
            guards,
            max_pause: duration(section.and_then(|limit| limit.max_pause.as_ref()))?
                .unwrap_or(Duration::from_secs(15 * 60)),
            rate,
            lookup_duty,
            bytes_per_second: within(section.and_then(|limit| limit.bytes_per_second.as_ref()), 1, u64::MAX)?
                .and_then(NonZeroU64::new),
            batch: within(section.and_then(|limit| limit.batch.as_ref()), 1, 100_000)?.map(|batch| batch as usize),
            concurrency: within(concurrency, 1, 1_024)?.map(|count| count as usize),
            max_applied: within(section.and_then(|limit| limit.max_applied.as_ref()), 1, u64::MAX)?,
        })
    }
}
