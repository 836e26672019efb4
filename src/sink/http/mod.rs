//! A request for each record, or for each batch.

mod status;
mod success;

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use reqwest::header::{HeaderName, RETRY_AFTER};
use reqwest::{Client, Response};
use xxhash_rust::xxh3::Xxh3;

use super::{Answer, Outcome, Preferences, Sink};
use crate::error::{Error, ErrorKind, Result};
use crate::job::HttpSpec;
use crate::record::{Batch, envelope};
use crate::web::{cause, is_untrusted};
use crate::words;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// With everything beyond ASCII. `%` is among them so that two keys never become one.
const UNSAFE_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// More of an answer is not worth reading to keep its connection.
const MOST_BODY_BYTES: usize = 64 << 10;

pub struct HttpSink {
    spec: HttpSpec,
    client: Client,
    success: Option<success::Success>,
    /// The service has settled some record, so the URL and method are right.
    has_worked: AtomicBool,
}

impl HttpSink {
    pub fn new(spec: &HttpSpec) -> Result<Self> {
        let client = spec.url.client(spec.timeout, |client| client.default_headers(spec.headers.clone()))?;
        Ok(Self {
            spec: spec.clone(),
            client,
            success: spec.success.as_ref().map(success::Success::new),
            has_worked: AtomicBool::new(false),
        })
    }

    /// Fails if a value cannot stand in a JSON array.
    fn body(&self, batch: &Batch) -> Result<Vec<u8>, serde_json::Error> {
        let (mut body, is_array) = (Vec::new(), self.spec.batch > 1);
        for record in batch.items().map(|item| item.record()) {
            body.extend(is_array.then_some(if body.is_empty() { b'[' } else { b',' }));
            match record.value {
                _ if self.spec.sends_envelope => envelope::write(&record, &mut body),
                value if is_array => body.extend(
                    serde_json::from_slice::<&serde_json::value::RawValue>(value.unwrap_or(b"null"))?.get().bytes(),
                ),
                value => body.extend_from_slice(value.unwrap_or_default()),
            }
        }
        body.extend(is_array.then_some(b']'));
        Ok(body)
    }

    fn key(batch: &Batch) -> String {
        match batch.items().next() {
            Some(only) if batch.len() == 1 => percent_encode(only.key().as_bytes(), UNSAFE_IN_A_HEADER).to_string(),
            _ => {
                let mut hash = Xxh3::new();
                batch.items().for_each(|item| hash.update(item.selected().claim_key.as_bytes()));
                format!("batch-{:032x}", hash.digest128())
            }
        }
    }

    /// A service may echo what it was sent, credentials included.
    fn excerpt(&self, body: &[u8]) -> String {
        let url = &self.spec.url.0;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let password = decoded(url.password().unwrap_or_default());
        let basic = BASE64_STANDARD_NO_PAD.encode(format!("{}:{password}", decoded(url.username())));
        let headers =
            self.spec.headers.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
        let pieces = headers
            .chain([&url[url::Position::BeforePath..]])
            .flat_map(|text| text.split([' ', '=', ';', ',', '&', '?']));
        let secrets = pieces
            .flat_map(|piece| [piece].into_iter().chain(piece.split('/').filter(|segment| segment.len() > 12)))
            .chain([&*password, &basic]);
        let masked = secrets
            .filter(|secret| secret.len() >= 6)
            .fold(String::from_utf8_lossy(body).into_owned(), |text, secret| text.replace(secret, "***"));
        words::clipped(masked.trim(), 300)
    }
}

/// The status has said what happened, so a body that breaks off changes nothing.
async fn start_of_body(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MOST_BODY_BYTES
        && let Ok(Some(piece)) = response.chunk().await
    {
        body.extend_from_slice(&piece);
    }
    body
}

#[async_trait]
impl Sink for HttpSink {
    fn preferences(&self) -> Preferences {
        Preferences {
            batch: self.spec.batch,
            // What is read ahead for single records then stays in the processor's cache.
            batch_bytes: if self.spec.batch == 1 { 256 << 10 } else { Preferences::default().batch_bytes },
            concurrency: 16,
            idempotent: self.spec.idempotent,
            deadline: None,
            ..Preferences::default()
        }
    }

    async fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let spec = &self.spec;
        let body = match self.body(batch) {
            Ok(body) => body,
            Err(error) => return Ok(Answer::Split(format!("the value is not JSON: {error}"))),
        };
        let request = self
            .client
            .request(spec.method.clone(), spec.url.0.clone())
            .header(IDEMPOTENCY_KEY, Self::key(batch))
            .body(body);
        let mut response = match request.send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                let reason = format!("cannot connect for {spec}: {}", cause(error));
                if is_untrusted(&reason) {
                    return Err(Error::new(
                        ErrorKind::Sink,
                        reason,
                        "Name the PEM file of the service's CA in `sink.ca`, and run the same command again.",
                    ));
                }
                return Ok(Answer::Unavailable { reason, wait: None });
            }
            Err(error) if error.is_timeout() => {
                return Ok(Answer::All(Outcome::Unknown(format!(
                    "{spec} gave no answer in {}",
                    words::duration(spec.timeout)
                ))));
            }
            Err(error) => return Ok(Answer::All(Outcome::Unknown(format!("{spec} broke off: {}", cause(error))))),
        };
        let wait = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| status::retry_after(value.to_str().ok()?, jiff::Timestamp::now()));
        let (status, body) = (response.status(), start_of_body(&mut response).await);
        let reply =
            status::Reply { status, wait, records: batch.len(), has_worked: self.has_worked.load(Ordering::Relaxed) };
        let mut answer = reply.classify(spec, || self.excerpt(&body))?;
        if let (Answer::All(Outcome::Applied), Some(success)) = (&answer, &self.success) {
            let said = || format!("{spec} answered {status}: {}", self.excerpt(&body));
            match success.holds(status, response.headers(), &body) {
                Ok(true) => {}
                Ok(false) => answer = Answer::Split(format!("`success` is false: {}", said())),
                // The reason could quote the body unmasked.
                Err(_) => {
                    answer = Answer::All(Outcome::Unknown(format!("`success` does not fit the response: {}", said())))
                }
            }
        }
        if matches!(answer, Answer::All(Outcome::Applied | Outcome::AlreadyApplied | Outcome::Declined(_))) {
            self.has_worked.store(true, Ordering::Relaxed);
        }
        Ok(answer)
    }
}
