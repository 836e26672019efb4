//! A job file, read and checked as far as that is possible offline.

mod bound;
mod file;
mod identity;
mod load;
mod sink;
mod source;
mod tables;
mod window;

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use bound::{Bound, parse_zone};
pub(crate) use identity::Fingerprint;
pub use sink::Order;
pub(crate) use sink::{
    CommandSpec, Effect, FileFormat, FileSpec, HttpSpec, KafkaSpec, Sink, SinkKind, Statement, Target,
};
pub(crate) use source::{Source, is_topic_name};
pub(crate) use tables::{Idempotency, OWN_TABLE, Reconcile, TableName};
pub(crate) use window::{Extent, Gaps, Lateness, Window};

use self::load::{Check, Fault};
use crate::error::{Error, Result};
use crate::sink::Sinks;

/// Command-line values that replace the file's.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// In place of `window.from`.
    pub from: Option<String>,
    /// In place of `window.to`.
    pub to: Option<String>,
    /// In place of `limit.rate`.
    pub rate: Option<String>,
    /// `TOPIC:PARTITION:OFFSET[-LAST]`, in place of the window.
    pub only: Vec<String>,
}

/// A valid job.
#[derive(Debug, Clone)]
pub struct Job {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) source: Source,
    pub(crate) window: Window,
    pub(crate) limit: Limit,
    pub(crate) idempotency: Option<Idempotency>,
    /// An audit has none.
    pub(crate) sink: Option<Sink>,
    pub(crate) errors: Errors,
    pub(crate) dead_letter_topic: Option<String>,
    pub(crate) reconcile: Option<Reconcile>,
    /// How long the check waits for the next of the keys that were sent.
    pub(crate) settle: Duration,
}

#[derive(Debug, Clone)]
pub(crate) struct Limit {
    /// Records a second; `None` is unlimited.
    pub rate: Option<NonZeroU32>,
    pub bytes_per_second: Option<NonZeroU64>,
    pub batch: Option<usize>,
    pub concurrency: Option<usize>,
    pub lookup_duty: f64,
    pub max_applied: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Errors {
    pub max_failed: u64,
    pub retries: u32,
}

impl Job {
    /// Reads and checks a job file. `${VAR}` expands from the environment.
    pub fn load(path: &Path, overrides: &Overrides) -> Result<Self> {
        Self::load_with(path, overrides, &Sinks::default())
    }

    /// The same, for a job that may name a sink of your own.
    pub fn load_with(path: &Path, overrides: &Overrides, sinks: &Sinks) -> Result<Self> {
        load::read(path, |file, sink| Self::check(&file, sink, path, overrides, sinks))
    }

    /// Reads only the name, so that no variable need be set.
    pub fn name_in(path: &Path) -> Result<String> {
        load::read_name(path)
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has a sink; without one it can only be audited.
    pub fn delivers(&self) -> bool {
        self.sink.is_some()
    }

    /// Whether its records go to standard output.
    pub fn uses_stdout(&self) -> bool {
        matches!(self.sink, Some(Sink { kind: SinkKind::File(FileSpec { path: None, .. }), .. }))
    }

    /// In words, and without secrets.
    pub(crate) fn describe_sink(&self) -> Option<String> {
        Some(self.sink.as_ref()?.describe(self.idempotency.as_ref().and_then(|spec| spec.url.as_ref())))
    }

    pub(crate) fn uses_own_table(&self) -> bool {
        self.idempotency.as_ref().is_some_and(Idempotency::is_own_table)
    }

    /// Whether kreplay itself writes the idempotency table.
    pub(crate) fn claims(&self) -> bool {
        self.sink.as_ref().is_some_and(Sink::is_sql)
    }

    fn check(
        file: &file::JobFile,
        sink: Option<toml::Spanned<toml::de::DeValue<'_>>>,
        path: &Path,
        overrides: &Overrides,
        sinks: &Sinks,
    ) -> Check<Self> {
        let base = path.parent().unwrap_or(Path::new(""));
        let name = source::kafka_name(&file.name, "`name`", 200)?;
        let source = Source::check(&file.source)?;
        let window = Window::check(file.window.as_ref(), overrides, &source, base)?;
        let url = tables::url(file.idempotency.as_ref().and_then(|section| section.get_ref().url.as_ref()), base)?;
        let sink = sink.map(|sink| Sink::check(sink, &source, base, url.as_ref(), sinks)).transpose()?;
        let idempotency = Idempotency::check(file, url, sink.as_ref(), &source)?;
        let reconcile = Reconcile::check(file, idempotency.as_ref(), sink.as_ref(), &source, base)?;
        let errors = file.errors.as_ref();
        let dead_letters = errors.and_then(|errors| errors.dead_letter_topic.as_ref());
        if let Some(topic) = dead_letters.filter(|topic| *topic.get_ref() == source.topic) {
            return Err(Fault::new(topic, "dead letters cannot go to the source topic", "Name another."));
        }
        // Only a service, or a copy of the database, can be behind the sink's answers.
        let claims_url =
            idempotency.as_ref().and_then(|spec| spec.url.as_ref()).filter(|_| sink.as_ref().is_some_and(Sink::is_sql));
        let is_immediate = claims_url.is_some_and(|url| reconcile.as_ref().is_none_or(|spec| spec.table.url == *url));
        let settle = duration(file.reconcile.as_ref().and_then(|section| section.get_ref().settle.as_ref()))?;
        Ok(Self {
            settle: settle.unwrap_or(Duration::from_secs(if is_immediate { 0 } else { 60 })),
            dead_letter_topic: dead_letters.map(source::topic_name).transpose()?,
            name,
            path: path.to_owned(),
            limit: Limit::check(file, overrides, sink.as_ref())?,
            errors: Errors {
                max_failed: within(errors.and_then(|e| e.max_failed.as_ref()), 0, u64::MAX)?.unwrap_or(100),
                retries: within(errors.and_then(|e| e.retries.as_ref()), 0, 1_000)?.unwrap_or(8) as u32,
            },
            source,
            window,
            idempotency,
            sink,
            reconcile,
        })
    }
}

impl Limit {
    fn check(file: &file::JobFile, overrides: &Overrides, sink: Option<&Sink>) -> Check<Self> {
        const RATE: &str = "Set `rate` under [limit] to a whole number of records a second, or to \"unlimited\".";
        let section = file.limit.as_ref().map(toml::Spanned::get_ref);
        let parse_rate = |text: &str| match text.trim() {
            "unlimited" => Ok(None),
            number => number.parse().map(Some).map_err(|_| Error::job(format!("`{text}` is not a rate"), RATE)),
        };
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
        let has_one_writer = sink.is_some_and(|sink| matches!(sink.kind, SinkKind::File(_) | SinkKind::Kafka(_)));
        if let Some(many) = concurrency.filter(|count| count.get_ref().0 > 1 && has_one_writer) {
            return Err(Fault::new(
                many,
                "this sink has one writer, which keeps each partition in order",
                "Remove `concurrency`.",
            ));
        }
        Ok(Self {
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

fn within(setting: Option<&toml::Spanned<file::Whole>>, least: u64, most: u64) -> Check<Option<u64>> {
    match setting {
        Some(number) if !(least..=most).contains(&number.get_ref().0) => {
            let remedy = if most == u64::MAX {
                format!("Set at least {least}.")
            } else {
                format!("Set it from {least} to {most}.")
            };
            Err(Fault::new(number, format!("{} is out of range", number.get_ref().0), remedy))
        }
        _ => Ok(setting.map(|number| number.get_ref().0)),
    }
}

/// `90s`, `10m`, `1h 30m`, `2d` or `PT2H`, up to a hundred years.
fn parse_duration(text: &str) -> Result<Duration> {
    let span = text.trim().parse::<jiff::Span>().ok();
    span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|signed| Duration::try_from(signed).ok())
        .filter(|duration| duration.as_secs() < 100 * 366 * 86_400)
        .ok_or_else(|| {
            Error::job(
                format!("`{text}` is not a length of time"),
                "Write it with a unit, as in \"90s\", \"10m\" or \"2h\".",
            )
        })
}

fn duration(setting: Option<&file::Text>) -> Check<Option<Duration>> {
    setting.map(|text| parse_duration(text.get_ref()).map_err(Fault::at(text))).transpose()
}

/// How long a sink waits for an answer.
fn timeout(setting: Option<&file::Text>, source: &Source) -> Check<Duration> {
    match (duration(setting)?, setting) {
        (Some(Duration::ZERO), Some(text)) => {
            Err(Fault::new(text, "`timeout` is zero", "Set a length of time, as in \"30s\"."))
        }
        (timeout, _) => Ok(timeout.unwrap_or(source.stall_timeout.min(Duration::from_secs(30)))),
    }
}
