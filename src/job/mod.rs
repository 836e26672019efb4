//! A job file, read and checked as far as that is possible offline.

mod bound;
mod client_config;
mod encoding;
mod excerpt;
mod export;
mod file;
mod guard;
mod idempotency;
mod identity;
mod keystore;
mod limit;
mod load;
mod properties;
mod reconcile;
mod rewrite;
mod schedule;
mod schema;
mod sink;
mod source;
mod tables;
mod values;
mod window;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use bound::{Bound, millis, parse_zone};
pub(crate) use export::{PartitionOffsets, read_export};
pub(crate) use guard::{Gauge, Guard};
pub(crate) use idempotency::{Idempotency, OWN_TABLE};
pub(crate) use identity::Fingerprint;
pub(crate) use limit::{Limit, parse_rate};
pub(crate) use reconcile::Reconcile;
use rewrite::Rewrite;
pub(crate) use schedule::{Period, Schedule, uncovered};
pub use schema::schema;

pub(crate) use sink::{
    CommandSpec, Effect, FileFormat, FileSpec, HttpSpec, KafkaSpec, SinkKind, SinkSpec, Statement, Target,
};
pub(crate) use source::{Source, is_topic_name};
pub(crate) use tables::TableName;
pub(crate) use window::{Extent, Gaps, Lateness, Window};

use self::load::{Check, Fault};
use self::values::{duration, parse_duration, timeout, web_url, within};
use crate::delivery::Sinks;
use crate::error::{Error, Result};
use crate::record::Selector;
use crate::web::WebUrl;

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
    pub(crate) sink: Option<SinkSpec>,
    pub(crate) errors: Errors,
    pub(crate) dead_letter_topic: Option<String>,
    pub(crate) reconcile: Option<Reconcile>,
    /// How long the check waits for the next of the keys that were sent.
    pub(crate) settle: Duration,
    pub(crate) notify: Option<WebUrl>,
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
        self.file_sink().is_some_and(|spec| spec.path.is_none())
    }

    /// The same job for one period of its schedule, which may well be empty.
    pub(crate) fn for_period(&self, period: Period) -> Self {
        let mut job = self.clone();
        if let Some(SinkSpec { kind: SinkKind::File(spec), .. }) = &mut job.sink {
            spec.name_after(&period);
        }
        let extent = Extent::of(&period.times);
        job.window = Window { extent, period: Some(period), spans_schedule: false, allow_empty: true, ..job.window };
        job
    }

    pub(crate) fn file_sink(&self) -> Option<&FileSpec> {
        match &self.sink.as_ref()?.kind {
            SinkKind::File(spec) => Some(spec),
            _ => None,
        }
    }

    /// In words, and without secrets.
    pub(crate) fn describe_sink(&self) -> Option<String> {
        Some(self.sink.as_ref()?.describe(self.idempotency.as_ref().and_then(|spec| spec.url.as_ref())))
    }

    /// Whether the check reads any table but the one in which kreplay itself only claims.
    pub(crate) fn has_witness(&self) -> bool {
        let claims = self.idempotency.as_ref().and_then(|spec| spec.table.as_ref());
        let is_only_claimed = |table: &TableName| {
            self.claims() && Some(table) == claims && self.sink.as_ref().and_then(SinkSpec::table) != Some(&table.name)
        };
        self.reconcile.as_ref().map(|spec| &spec.table).or(claims).is_some_and(|table| !is_only_claimed(table))
    }

    pub(crate) fn uses_own_table(&self) -> bool {
        self.idempotency.as_ref().is_some_and(Idempotency::is_own_table)
    }

    /// Whether kreplay itself writes the idempotency table.
    pub(crate) fn claims(&self) -> bool {
        self.sink.as_ref().is_some_and(SinkSpec::is_sql)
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
        let source = Source::check(&file.source, base)?;
        let window = Window::check(file, overrides, &source, base)?;
        let url = tables::url(file.idempotency.as_ref().and_then(|section| section.get_ref().url.as_ref()), base)?;
        let mut sink = sink.map(|sink| SinkSpec::check(sink, &source, base, url.as_ref(), sinks)).transpose()?;
        if let Some(SinkSpec { kind: SinkKind::File(spec), .. }) = &mut sink {
            spec.check_window(&window).map_err(Fault::near(file.sink.as_ref()))?;
            window.period.iter().for_each(|period| spec.name_after(period));
        }
        let idempotency = Idempotency::check(file, url, sink.as_ref(), &source)?;
        let key_reads = |part: fn(&Selector) -> bool| idempotency.iter().flat_map(|spec| spec.key.values()).any(part);
        if source.topics.len() > 1 && key_reads(Selector::reads_offset) && !key_reads(Selector::reads_topic) {
            let error = Error::job(
                "the key has `offset` and not `topic`, and each topic has the same offsets",
                "Add `topic` to the key.",
            );
            return Err(Fault::near(file.idempotency.as_ref())(error));
        }
        let reconcile = Reconcile::check(file, idempotency.as_ref(), sink.as_ref(), &source, base)?;
        if let Some((spec, rewrite)) = idempotency.as_ref().and_then(|spec| Some((spec, spec.rewrite.as_ref()?))) {
            rewrite
                .check_job(spec, sink.as_ref(), reconcile.as_ref())
                .map_err(Fault::near(file.idempotency.as_ref()))?;
        }
        let database =
            idempotency.as_ref().and_then(|spec| spec.url.as_ref()).or(reconcile.as_ref().map(|spec| &spec.table.url));
        let guards =
            Guard::check_all(file.limit.as_ref().map_or(&[], |limit| &limit.get_ref().guard), database, &source, base)?;
        let errors = file.errors.as_ref();
        let dead_letters = errors.and_then(|errors| errors.dead_letter_topic.as_ref());
        if let Some(topic) = dead_letters.filter(|topic| source.topics.contains(topic.get_ref())) {
            return Err(Fault::new(topic, "dead letters cannot go to the source topic", "Name another."));
        }
        // Only a service, or a copy of the database, can be behind the sink's answers.
        let claims_url = idempotency
            .as_ref()
            .and_then(|spec| spec.url.as_ref())
            .filter(|_| sink.as_ref().is_some_and(SinkSpec::is_sql));
        let is_immediate = claims_url.is_some_and(|url| reconcile.as_ref().is_none_or(|spec| spec.table.url == *url));
        let settle = duration(file.reconcile.as_ref().and_then(|section| section.get_ref().settle.as_ref()))?;
        Ok(Self {
            settle: settle.unwrap_or(Duration::from_secs(if is_immediate { 0 } else { 60 })),
            notify: file
                .notify
                .as_ref()
                .map(|file::Notify { url }| WebUrl::parse(url.get_ref()).map_err(Fault::at(url)))
                .transpose()?,
            dead_letter_topic: dead_letters.map(source::topic_name).transpose()?,
            name,
            path: path.to_owned(),
            limit: Limit::check(file, overrides, sink.as_ref(), guards)?,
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
