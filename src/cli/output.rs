//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::report::SCHEMA;
use crate::words::printable;
use crate::{Error, ErrorKind, Report, Result};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    pub json_logs: bool,
}

#[derive(Serialize)]
struct Versioned<T> {
    schema: u32,
    #[serde(flatten)]
    fields: T,
}

/// A reader that has left, as `head` does, is no error.
pub fn print(mut stream: impl Write, text: &str) -> Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", "standard output".as_ref(), error))
        }
        _ => Ok(()),
    }
}

impl Output {
    /// Adds the format's version to the JSON object. Returns exit code 0.
    pub fn result(self, fields: &impl Serialize, text: impl Display) -> Result<u8> {
        self.document(&Versioned { schema: SCHEMA, fields }, text)
    }

    /// For JSON that has a version of its own.
    pub fn document(self, json: &impl Serialize, text: impl Display) -> Result<u8> {
        let text = if self.json {
            serde_json::to_string_pretty(json).map_err(Error::internal)? + "\n"
        } else {
            text.to_string()
        };
        print(io::stdout(), &text).map(|()| 0)
    }

    /// Returns the report's exit code.
    pub fn report(self, report: &Report) -> Result<u8> {
        if let Some(error) = &report.error {
            self.complain(error);
        } else if let Some(step) = report.next_step.as_ref().filter(|_| self.json) {
            tracing::info!("{step}");
        }
        // Work was done, so this must not turn into "refused".
        let unprinted = self.document(report, report).inspect_err(|error| self.complain(error)).is_err();
        Ok(report.exit_code.max(unprinted.into()))
    }

    /// Shows a report beside the result, as the plan before a run is.
    pub fn aside(self, report: &Report) {
        if self.json_logs {
            tracing::info!(report = serde_json::to_string(report).unwrap_or_default(), "{}", report.command);
        } else {
            _ = io::stderr().write_all(format!("{report}\n").as_bytes());
        }
    }

    /// Returns the exit code.
    pub fn error(self, error: &Error) -> u8 {
        self.complain(error);
        _ = self.result(&serde_json::json!({ "error": error }), "");
        if error.kind == ErrorKind::Interrupted { 4 } else { 2 }
    }

    pub fn complain(self, Error { cause, remedy, place, .. }: &Error) {
        if self.json_logs {
            return tracing::error!(
                remedy,
                file = place.as_ref().map(|place| &place.file),
                line = place.as_ref().map(|place| place.line),
                "{cause}"
            );
        }
        let excerpt = place.iter().flat_map(|place| place.excerpt.lines()).map(str::to_owned);
        let lines = [format!("error: {cause}")]
            .into_iter()
            .chain(excerpt)
            .chain(remedy.lines().map(|line| format!("help: {line}")));
        _ = io::stderr().write_all(lines.map(|line| printable(&line) + "\n").collect::<String>().as_bytes());
    }
}
