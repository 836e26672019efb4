//! `type = "file"`.

use std::path::PathBuf;

use super::Section;
use crate::error::{Error, Result};
use crate::job::file::Text;
use crate::job::load::{Check, Fault, choice};
use crate::job::{Period, Window};

const PERIOD: &str = "{period}";

#[derive(Debug, Clone)]
pub(crate) struct FileSpec {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    pub format: FileFormat,
    /// Where relative paths start, and a path as written that has `{period}`.
    pub pattern: Option<(PathBuf, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileFormat {
    Envelope,
    Value,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    path: Text,
    format: Option<Text>,
}

impl FileFormat {
    pub(super) fn check(text: Option<&Text>, default: Self) -> Check<Self> {
        text.map_or(Ok(default), |text| choice(text, &[("envelope", Self::Envelope), ("value", Self::Value)]))
    }
}

impl FileSpec {
    pub(super) fn check(section: &Section<'_>) -> Check<Self> {
        let Keys { path: place, format } = section.parse()?;
        let path = match place.get_ref().as_str() {
            "" => return Err(Fault::new(&place, "`path` is empty", "Name a file; \"-\" is standard output.")),
            "-" => None,

            path => Some(
                std::path::absolute(section.base.join(path))
                    .map_err(|error| Error::io("find", path.as_ref(), error))?,
            ),
        };
        let base =
            std::path::absolute(section.base.join(".")).map_err(|error| Error::io("find", section.base, error))?;
        let pattern = place.get_ref().contains(PERIOD).then(|| (base, place.get_ref().clone()));
        Ok(Self { path, pattern, format: FileFormat::check(format.as_ref(), FileFormat::Envelope)? })
    }

    pub(in crate::job) fn name_after(&mut self, period: &Period) {
        if let Some((base, pattern)) = &self.pattern {
            self.path = Some(base.join(pattern.replace(PERIOD, &period.name)).components().collect());
        }
    }

    /// Each period needs a file of its own, and a file named after a period needs one.
    pub(in crate::job) fn check_window(&self, window: &Window) -> Result<()> {
        match (&self.pattern, &window.schedule) {
            (Some(_), None) => Err(Error::job(
                "`path` has {period}, and the job has no [schedule]",
                "Add one, or name the file in full.",
            )),
            (None, Some(_)) if self.path.is_some() => Err(Error::job(
                "every period would write the same file",
                "Put {period} in `sink.path`, as in \"out/{period}.jsonl\".",
            )),
            _ => Ok(()),
        }
    }
}
