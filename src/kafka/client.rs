//! Kafka clients with the settings that no job may change.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::diagnosis::{self, Contact};
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;

/// The deadline of one request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps the client's last complaint, which explains a later timeout.
#[derive(Default)]
pub struct Complaints(Mutex<Option<String>>);

impl Complaints {
    fn last(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// One that shows a wrong setting outlasts the lost connections that follow from it.
    fn note(&self, complaint: &str) {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let rank = |complaint| diagnosis::rank(complaint).unwrap_or(usize::MAX).min(diagnosis::SURE_SIGNS);
        if last.as_deref().is_none_or(|last| rank(complaint) <= rank(last)) {
            *last = Some(complaint.to_owned());
        }
    }

    pub fn failure(
        &self,
        kind: ErrorKind,
        contact: Contact,
        action: &str,
        cause: impl std::fmt::Display,
        remedy: &str,
    ) -> Error {
        let last = self.last();
        let (cause, remedy) = last
            .as_deref()
            .and_then(|last| diagnosis::of(last, contact))
            .map_or((cause.to_string(), remedy), |(cause, remedy)| (cause.into(), remedy));
        let detail = last.map(|complaint| format!(" ({complaint})")).unwrap_or_default();
        Error::new(kind, format!("cannot {action}: {cause}{detail}"), remedy)
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility} {message}");
        if facility == "FAIL" && diagnosis::rank(message).is_some() {
            self.note(message);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.note(reason);
        }
    }
}

impl ConsumerContext for Complaints {}

/// Closes its client on a thread of its own, because that can block for as long as a broker is silent.
pub struct Handle<T: Send + Sync + 'static>(Arc<T>);

impl<T: Send + Sync + 'static> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        let mut client = self.0.clone();
        _ = std::thread::Builder::new().spawn(move || {
            // The last owner closes it, and that must be this thread.
            while let Err(shared) = Arc::try_unwrap(client) {
                client = shared;
                std::thread::yield_now();
            }
        });
    }
}

pub type Consumer = Handle<BaseConsumer<Complaints>>;

impl Consumer {
    /// A consumer that never joins `group`, and commits to it only when told. The job's properties override `tuning`.
    pub fn new(source: &Source, group: Option<&str>, committed_only: bool, tuning: &[(&str, String)]) -> Result<Self> {
        create(&consumer_config(source, group, committed_only, tuning))
    }

    /// Takes so many of the client's logs and errors, which would otherwise pile up.
    pub fn serve_events(&self, most: usize) {
        for _ in 0..most {
            self.poll(Duration::ZERO);
        }
    }

    pub fn failure(&self, action: &str, cause: impl std::fmt::Display) -> Error {
        self.failure_at(Contact::Later, action, cause)
    }

    pub fn failure_at(&self, contact: Contact, action: &str, cause: impl std::fmt::Display) -> Error {
        self.serve_events(2_000);

        let remedy = "Check `source.brokers`, that the brokers are up and this machine reaches them, then run the same command again.";
        self.context().failure(ErrorKind::Kafka, contact, action, cause, remedy)
    }

    pub fn group_failure(&self, group: &str, error: &KafkaError) -> Error {
        match diagnosis::is_denied(code(error)) || self.is_denied_its_group() {
            true => diagnosis::denied("Describe", &format!("group {group}")),
            false => self.failure(&format!("read the offsets of group {group}"), error),
        }
    }

    /// The client keeps looking for the coordinator, so a request only times out.
    pub fn is_denied_its_group(&self) -> bool {
        self.serve_events(200);
        self.context().last().is_some_and(|last| diagnosis::denies_group(&last))
    }

    pub fn is_misconfigured(&self) -> bool {
        self.serve_events(200);
        self.context().last().is_some_and(|last| diagnosis::of(&last, Contact::Later).is_some())
    }
}

pub fn code(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    if let KafkaError::AdminOp(code) = error { Some(*code) } else { error.rdkafka_error_code() }
}

pub fn consumer_config(
    source: &Source,
    group: Option<&str>,
    committed_only: bool,
    tuning: &[(&str, String)],
) -> ClientConfig {
    let mut config = config(source, tuning);
    config.extend(group.map(|group| ("group.id".to_owned(), group.to_owned())));
    config
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", "error")
        .set("enable.partition.eof", "true")
        .set("check.crcs", "true")
        .set("isolation.level", if committed_only { "read_committed" } else { "read_uncommitted" });
    config
}

pub fn config(source: &Source, tuning: &[(&str, String)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("client.id", "kreplay").set("enable.metrics.push", "false").set("reconnect.backoff.max.ms", "1000");
    // A broker that hangs up is told of only at this level.
    config.set_log_level(RDKafkaLogLevel::Info);
    config.extend(tuning.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
    config.extend(source.properties.settings.iter().cloned());
    // OpenSSL is built in, and does not know where this system keeps its CAs.
    for (location, text) in [("ssl.ca.location", "ssl.ca.pem"), ("https.ca.location", "https.ca.pem")] {
        if config.get(location).or(config.get(text)).is_none() {
            config.set(location, "probe");
        }
    }
    config.set("bootstrap.servers", &source.brokers).set("allow.auto.create.topics", "false");
    config
}

pub fn create<C: ClientContext + Default, T: FromClientConfigAndContext<C> + Send + Sync>(
    config: &ClientConfig,
) -> Result<Handle<T>> {
    create_bare(config, C::default()).map(|client| Handle(Arc::new(client)))
}

/// For a client that lives on a thread of its own.
pub fn create_bare<C: ClientContext, T: FromClientConfigAndContext<C>>(config: &ClientConfig, context: C) -> Result<T> {
    config.create_with_context(context).map_err(|error| {
        // The whole error would quote the setting's value.
        let why = match error {
            KafkaError::ClientConfig(_, _, name, _) => format!("`{name}` is not valid"),
            other => other.to_string(),
        };
        Error::job(format!("cannot start a Kafka client: {why}"), "Correct `client_config` or `properties`.")
    })
}
