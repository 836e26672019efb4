//! The one error type: what went wrong, and what to do next.

use std::fmt::Display;
use std::path::Path;

/// A result whose error names its cause and the next step.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where an error comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job file or a flag is wrong.
    Job,
    /// The job is well formed, but running it would not be safe.
    Refused,
    /// The brokers failed, or lost records.
    Kafka,
    /// The business database failed.
    Database,
    /// The state database failed.
    State,
    /// The sink gave up.
    Sink,
    /// More records failed than `errors.max_failed` allows.
    TooManyFailed,
    /// A local file could not be read or written.
    Io,
    /// The operator asked to stop.
    Interrupted,
    /// A defect in kreplay.
    Internal,
}

/// A failure, in words for the person on call. It never holds a secret.
#[derive(Debug, Clone, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{cause}")]
pub struct Error {
    /// Where it comes from.
    pub kind: ErrorKind,
    /// What went wrong.
    pub cause: String,
    /// What to do next.
    pub remedy: String,
    /// The place in the job file, if it has one.
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub place: Option<Box<Place>>,
}

/// A place in a job file.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Place {
    /// The file, as it was named.
    pub file: String,
    /// The line, from 1.
    pub line: usize,
    /// That line with the fault underlined and passwords masked.
    pub excerpt: String,
}

impl Error {
    /// An error with its cause and the next step.
    pub fn new(kind: ErrorKind, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), remedy: remedy.into(), place: None }
    }

    pub(crate) fn job(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Job, cause, remedy)
    }

    pub(crate) fn refused(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, cause, remedy)
    }

    pub(crate) fn io(action: &str, path: &Path, cause: impl Display) -> Self {
        let remedy = "Check the path, its permissions and the free space, then run the same command again.";
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()), remedy)
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "stopped by a signal", "Run the same command again.")
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        let remedy = "Please report this. Running the same command again is safe.";
        Self::new(ErrorKind::Internal, format!("internal error: {cause}"), remedy)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}
