//! What an HTTP status says about the records that were sent.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;

use crate::error::{Error, ErrorKind, Result};
use crate::job::HttpSpec;
use crate::sink::{Answer, Outcome};

pub struct Reply {
    pub status: StatusCode,
    pub wait: Option<Duration>,
    pub records: usize,
    /// The service has settled some other record.
    pub has_worked: bool,
}

impl Reply {
    pub fn classify(&self, spec: &HttpSpec, excerpt: impl Fn() -> String) -> Result<Answer> {
        let (status, code) = (self.status, self.status.as_u16());
        let reason = || format!("{spec} answered {status}: {}", excerpt()).trim_end_matches(": ").to_owned();
        let stop = |remedy: &str| {
            Err(Error::new(
                ErrorKind::Sink,
                format!("{spec} answered {status}"),
                format!("{remedy} Then run the same command again."),
            ))
        };
        let is_judgement = spec.already_applied.contains(code) || spec.declined.contains(code);
        Ok(match code {
            // It is about some record of the batch, and only that record may be settled by it.
            _ if is_judgement && self.records > 1 => Answer::Split(reason()),
            _ if spec.already_applied.contains(code) => Answer::All(Outcome::AlreadyApplied),
            _ if is_judgement => Answer::All(Outcome::Declined(reason())),
            _ if spec.accept.contains(code) => Answer::All(Outcome::Applied),
            408 | 429 | 503 => Answer::Unavailable { reason: reason(), wait: self.wait },
            300..=399 => {
                return stop(
                    "kreplay follows no redirect, since it may lead to a login page. Correct `sink.url` or the credentials.",
                );
            }
            401 | 403 | 407 => return stop("Correct or renew the credentials in `sink.headers`."),
            405 | 415 | 426 | 501 | 505 => {
                return stop("Check `sink.method`, `sink.url` and the Content-Type in `sink.headers`.");
            }
            404 | 410 if !self.has_worked => {
                return stop(
                    "Check `sink.url`. If this is the service's answer to one record, list it in `sink.declined`.",
                );
            }
            400..=499 => Answer::Split(reason()),
            _ => Answer::All(Outcome::Unknown(reason())),
        })
    }
}

/// Seconds, or a date.
pub fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    text.trim().parse().ok().map(Duration::from_secs).or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(until.duration_since(now).try_into().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2023-05-12T06:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("2", Some(2)),
            ("Fri, 12 May 2023 06:00:30 GMT", Some(30)),
            ("Thu, 11 May 2023 06:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
