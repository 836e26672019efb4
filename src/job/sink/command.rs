//! `type = "command"`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use toml::Spanned;

use super::Section;
use crate::error::Error;
use crate::job::file::Text;
use crate::job::load::{Check, Fault};
use crate::job::timeout;

#[derive(Debug, Clone)]
pub(crate) struct CommandSpec {
    pub program: String,
    pub arguments: Arguments,
    /// The job file's.
    pub directory: PathBuf,
    pub timeout: Duration,
}

/// They may hold a password, so they never print.
#[derive(Clone)]
pub(crate) struct Arguments(pub Vec<String>);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    run: Spanned<toml::Value>,
    timeout: Option<Text>,
}

impl CommandSpec {
    pub(super) fn check(section: &Section<'_>) -> Check<Self> {
        let keys: Keys = section.parse()?;
        let words: Vec<String> = keys.run.get_ref().clone().try_into().unwrap_or_default();
        let Some((program, arguments)) = words.split_first().filter(|_| words.iter().all(|word| !word.contains('\0')))
        else {
            return Err(Fault::new(
                &keys.run,
                "`run` is not a program with its arguments",
                "Write a list, as in [\"python3\", \"book.py\"]. No shell reads it.",
            ));
        };
        Ok(Self {
            program: program.clone(),
            arguments: Arguments(arguments.to_vec()),
            directory: std::path::absolute(section.base.join("."))
                .map_err(|error| Error::io("find", section.base, error))?,
            timeout: timeout(keys.timeout.as_ref(), section.source)?,
        })
    }
}

impl fmt::Display for CommandSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the program {}", self.program)
    }
}

impl fmt::Debug for Arguments {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} arguments", self.0.len())
    }
}
