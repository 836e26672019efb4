//! Settings that several tables share: ranges, lengths of time, and web addresses.

use std::path::Path;
use std::time::Duration;

use super::load::{self, Check, Fault};
use super::{Source, file};
use crate::error::{Error, Result};
use crate::web::WebUrl;

pub fn within(setting: Option<&toml::Spanned<file::Whole>>, least: u64, most: u64) -> Check<Option<u64>> {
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
pub fn parse_duration(text: &str) -> Result<Duration> {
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

pub fn duration(setting: Option<&file::Text>) -> Check<Option<Duration>> {
    setting.map(|text| parse_duration(text.get_ref()).map_err(Fault::at(text))).transpose()
}

/// With the PEM file of a private CA, if there is one.
pub fn web_url(url: &file::Text, ca: Option<&file::Text>, base: &Path) -> Check<WebUrl> {
    let mut parsed = WebUrl::parse(url.get_ref()).map_err(Fault::at(url))?;
    if let Some(path) = ca {
        load::read_bytes(&base.join(path.get_ref())).and_then(|pem| parsed.trust(&pem)).map_err(Fault::at(path))?;
    }
    Ok(parsed)
}

/// How long a sink waits for an answer.
pub fn timeout(setting: Option<&file::Text>, source: &Source) -> Check<Duration> {
    match (duration(setting)?, setting) {
        (Some(Duration::ZERO), Some(text)) => {
            Err(Fault::new(text, "`timeout` is zero", "Set a length of time, as in \"30s\"."))
        }
        (timeout, _) => Ok(timeout.unwrap_or(source.stall_timeout.min(Duration::from_secs(30)))),
    }
}
