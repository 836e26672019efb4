//! `type = "http"`.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use indexmap::IndexMap;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use toml::{Spanned, Value};

use super::{FileFormat, Section};
use crate::job::file::{Text, Whole, scalar};
use crate::job::load::{Check, Fault, choice};
use crate::job::{timeout, web_url, within};
use crate::payload::Format;
use crate::record::{Purpose, Selector};
use crate::web::WebUrl;

#[derive(Debug, Clone)]
pub(crate) struct HttpSpec {
    pub url: WebUrl,
    pub method: Method,
    pub headers: HeaderMap,
    pub sends_envelope: bool,
    pub timeout: Duration,
    pub accept: Statuses,
    pub already_applied: Statuses,
    pub declined: Statuses,
    /// What an accepted response must also show.
    pub success: Option<Selector>,
    /// Above one, every body is a JSON array.
    pub batch: usize,
    pub idempotent: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Statuses(Vec<RangeInclusive<u16>>);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    url: Text,
    ca: Option<Text>,
    success: Option<Text>,
    method: Option<Text>,
    headers: Option<IndexMap<String, Text>>,
    body: Option<Text>,
    timeout: Option<Text>,
    accept: Option<Spanned<Value>>,
    already_applied: Option<Spanned<Value>>,
    declined: Option<Spanned<Value>>,
    batch: Option<Spanned<Whole>>,
    #[serde(default)]
    idempotent: bool,
}

impl Statuses {
    fn check(written: Option<&Spanned<Value>>, default: &[RangeInclusive<u16>]) -> Check<Self> {
        let Some(written) = written else { return Ok(Self(default.to_vec())) };
        let range = |value: &Value| {
            let text = scalar(value);
            let range = text.replace('x', "0").parse().ok()?..=text.replace('x', "9").parse().ok()?;
            (text.len() == 3 && !text.trim_end_matches('x').contains('x') && (200..600).contains(range.start()))
                .then_some(range)
        };
        let listed = written.get_ref().as_array().map_or(std::slice::from_ref(written.get_ref()), Vec::as_slice);
        let ranges = listed.iter().map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or_else(|| {
            Fault::new(written, "this is not a list of HTTP statuses", "Write it as in [409] or [\"2xx\"].")
        })
    }

    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }
}

impl HttpSpec {
    pub(super) fn check(section: &Section<'_>) -> Check<Self> {
        let keys: Keys = section.parse()?;
        let url = web_url(&keys.url, keys.ca.as_ref(), section.base)?;
        let success = keys
            .success
            .as_ref()
            .map(|text| Selector::condition(text.get_ref(), Purpose::Response).map_err(Fault::at(text)));
        let methods =
            [("POST", &Method::POST), ("PUT", &Method::PUT), ("PATCH", &Method::PATCH), ("DELETE", &Method::DELETE)];
        let method =
            keys.method.map(|text| choice(&Text::new(text.span(), text.get_ref().to_uppercase()), &methods).cloned());
        let sends_envelope = FileFormat::check(keys.body.as_ref(), FileFormat::Value)? == FileFormat::Envelope;
        let batch = within(keys.batch.as_ref(), 1, 100_000)?.unwrap_or(1) as usize;
        let content_type = match section.source.value.format {
            Format::Json => "application/json",
            _ if sends_envelope => "application/json",
            _ if batch > 1 => {
                return Err(
                    section.fault("a batch is a JSON array, and the values are not JSON", "Set body = \"envelope\".")
                );
            }
            Format::Text => "text/plain; charset=utf-8",
            _ => "application/octet-stream",
        };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        for (name, value) in keys.headers.iter().flatten() {
            let is_ours =
                |name: &HeaderName| ["idempotency-key", "content-length", "transfer-encoding"].contains(&name.as_str());
            let header = HeaderName::try_from(name)
                .ok()
                .filter(|name| !is_ours(name))
                .zip(HeaderValue::try_from(value.get_ref().trim()).ok());
            let remedy =
                "Use a plain name and one line of text. kreplay sets Idempotency-Key and the body's length itself.";
            let (name, mut value) =
                header.ok_or_else(|| Fault::new(value, format!("the header `{name}` cannot be sent"), remedy))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self {
            method: method.transpose()?.unwrap_or(Method::POST),
            timeout: timeout(keys.timeout.as_ref(), section.source)?,
            accept: Statuses::check(keys.accept.as_ref(), &[200..=299])?,
            already_applied: Statuses::check(keys.already_applied.as_ref(), &[])?,
            declined: Statuses::check(keys.declined.as_ref(), &[])?,
            idempotent: keys.idempotent,
            success: success.transpose()?,
            url,
            headers,
            sends_envelope,
            batch,
        })
    }
}

impl fmt::Display for HttpSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method, self.url)
    }
}
