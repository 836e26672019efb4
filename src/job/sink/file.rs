//! `type = "file"`.

use std::path::PathBuf;

use super::Section;
use crate::error::Error;
use crate::job::file::Text;
use crate::job::load::{Check, Fault, choice};

#[derive(Debug, Clone)]
pub(crate) struct FileSpec {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    pub format: FileFormat,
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
            path if path.contains("{period}") => return Err(Fault::not_built(&place, "{period}")),
            path => Some(
                std::path::absolute(section.base.join(path))
                    .map_err(|error| Error::io("find", path.as_ref(), error))?,
            ),
        };
        Ok(Self { path, format: FileFormat::check(format.as_ref(), FileFormat::Envelope)? })
    }
}
