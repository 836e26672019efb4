//! From a file's bytes to its TOML, and from a fault in it back to the line.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::excerpt::{place, without_passwords};
use super::file::{JobFile, Text};
use crate::error::{Error, Result};
use crate::words;

const MOST_BYTES: u64 = 4 << 20;

pub type Check<T> = Result<T, Fault>;

/// An error, and the bytes of the file that are to blame.
pub struct Fault {
    pub error: Error,
    span: Option<Range<usize>>,
}

impl Fault {
    pub fn new<T>(place: &Spanned<T>, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::at(place)(Error::job(cause, remedy))
    }

    /// Blames this place, unless it blames one already.
    pub fn or_at<T>(self, place: &Spanned<T>) -> Self {
        Self { span: self.span.filter(|span| !span.is_empty()).or(Some(place.span())), ..self }
    }

    pub fn at<T>(place: &Spanned<T>) -> impl Fn(Error) -> Self {
        Self::near(Some(place))
    }

    pub fn near<T>(place: Option<&Spanned<T>>) -> impl Fn(Error) -> Self {
        move |error| Self { error, span: place.map(Spanned::span) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, span: None }
    }
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message();
        let names: Vec<_> = message.split('`').skip(1).step_by(2).collect();
        let (cause, remedy) = match names.as_slice() {
            [unknown, known @ ..] if message.starts_with("unknown field") => (
                format!("unknown key `{unknown}`"),
                format!(
                    "{}The keys here are {}.",
                    words::did_you_mean(unknown, known.iter().copied()),
                    known.join(", ")
                ),
            ),
            [missing] if message.starts_with("missing field") => {
                (format!("`{missing}` is missing"), "Add it; docs/job.md lists the keys.".into())
            }
            _ => (
                message.to_owned(),
                "Correct that line; docs/job.md shows the form of each key. Text needs straight \"quotes\".".into(),
            ),
        };
        Self { error: Error::job(cause, remedy), span: error.span() }
    }
}

/// One of a few words.
pub fn choice<T: Copy>(text: &Text, built: &[(&str, T)]) -> Check<T> {
    let word = text.get_ref().as_str();
    built.iter().find(|(name, _)| *name == word).map(|(_, value)| *value).ok_or_else(|| {
        let names = || built.iter().map(|(name, _)| *name);

        Fault::new(
            text,
            format!("`{word}` is not a known value"),
            format!("{}Use one of {}.", words::did_you_mean(word, names()), words::list(names())),
        )
    })
}

/// A small text file that a user wrote.
pub fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read_bytes(path)?)
        .map_err(|_| Error::job(format!("{} is not UTF-8 text", path.display()), "Save it as UTF-8."))
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::job(format!("cannot read {}: {error}", path.display()), "Check the path."))? as u64
        > MOST_BYTES
    {
        return Err(Error::job(
            format!("{} is larger than 4 MiB", path.display()),
            "Check that this is the right file.",
        ));
    }
    Ok(bytes)
}

pub fn read<T>(path: &Path, check: impl FnOnce(JobFile, Option<Spanned<DeValue<'_>>>) -> Check<T>) -> Result<T> {
    with_toml(path, |mut document| {
        document.get_mut().iter_mut().try_for_each(|(_, value)| expand(value))?;
        let sink = document.get_ref().get("sink").cloned();
        check(JobFile::deserialize(toml::Deserializer::from(document))?, sink)
    })
}

pub fn read_name(path: &Path) -> Result<String> {
    with_toml(path, |mut document| {
        let no_name =
            || Error::job(format!("{} has no `name`", path.display()), "Add one, as in name = \"pay-notify\".");
        let name = document.get_mut().get_mut("name").ok_or_else(no_name)?;
        expand(name)?;
        Ok(name.get_ref().as_str().ok_or_else(no_name)?.to_owned())
    })
}

fn with_toml<T>(path: &Path, read: impl FnOnce(Spanned<DeTable<'_>>) -> Check<T>) -> Result<T> {
    let text = read_text(path)?;
    DeTable::parse(&text).map_err(Fault::from).and_then(read).map_err(|Fault { error, span }| Error {
        cause: without_passwords(&error.cause),
        place: span.and_then(|span| place(path, &text, span)).map(Box::new),
        ..error
    })
}

/// Expands inside the parsed strings, so that no variable's value can change the file's structure.
fn expand(value: &mut Spanned<DeValue<'_>>) -> Check<()> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            let expanded = substitute(text, |name| std::env::var(name).ok());
            *text = expanded.map_err(|error| Fault { error, span: Some(span) })?.into();
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(expand)?,
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand(value))?,
        _ => {}
    }
    Ok(())
}

fn substitute(mut text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let malformed = || {
        Error::job(
            "`${` does not start a variable",
            "Write ${NAME} or ${NAME:-default}; for the characters themselves, $${.",
        )
    };
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        let (inside, rest) = rest.split_once('}').ok_or_else(malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || inside.contains("${") {
            return Err(malformed());
        }
        let value =
            variable(name).filter(|value| !value.is_empty() || default.is_none()).or(default.map(str::to_owned));
        expanded.push_str(&value.ok_or_else(|| {
            Error::job(
                format!("the environment variable {name} is not set"),
                format!("Export it, or give a default: ${{{name}:-value}}."),
            )
        })?);
        text = rest;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once() {
        let variable = |name: &str| match name {
            "A" => Some("${B}".to_owned()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        assert_eq!(substitute("${A}/${B:-b}/${EMPTY:-c}/$${A}/$5", variable).unwrap(), "${B}/b/c/${A}/$5");
        for wrong in ["${B}", "${", "${}", "${A B}", "${B:-${A}}"] {
            assert!(substitute(wrong, variable).is_err(), "{wrong}");
        }
    }
}
