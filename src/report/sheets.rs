//! The files of `--report-dir`. Lists that may hold millions of lines are written as they are found.

use std::borrow::Cow;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{Finding, Reason, Report};
use crate::error::{Error, Result};
use crate::kafka::Stretch;
use crate::record::{Row, number};
use crate::words::clipped;

/// So many findings of each reason are part of the report itself.
const SHOWN: usize = 20;
const FILES: [&str; 4] = ["findings.csv", "applied.csv", "report.html", "report.json"];

/// A directory that is known to take files.
#[derive(Debug, Clone)]
pub(crate) struct ReportDir(PathBuf);

struct Sheet(csv::Writer<NamedTempFile>);

#[derive(Default)]
pub(crate) struct Sheets {
    /// By reason.
    shown: [Vec<Finding>; 8],
    count: u64,
    findings: Option<Sheet>,
    applied: Option<Sheet>,
}

impl ReportDir {
    /// Fails now, rather than after the work.
    pub fn prepare(path: &Path) -> Result<Self> {
        std::fs::create_dir_all(path).map_err(|error| Error::io("create", path, error))?;
        let dir = Self(path.to_owned());
        dir.draft().map(|_| dir)
    }

    fn draft(&self) -> Result<NamedTempFile> {
        let draft = tempfile::Builder::new()
            .prefix(".draft-")
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(&self.0);
        draft.map_err(|error| Error::io("write in", &self.0, error))
    }

    fn sheet<'a>(&self, header: impl IntoIterator<Item = &'a str>) -> Result<Sheet> {
        let mut sheet = Sheet(csv::WriterBuilder::new().flexible(true).from_writer(self.draft()?));
        sheet.line(header).map(|()| sheet)
    }

    /// `applied` names the checked columns, if the command delivers.
    pub fn sheets(&self, applied: Option<Vec<&str>>) -> Result<Sheets> {
        let findings = self.sheet([
            "key",
            "topic",
            "partition",
            "offset",
            "reason",
            "column",
            "expected",
            "actual",
            "detail",
            "remedy",
        ])?;
        let applied =
            applied.map(|checked| self.sheet(["key", "topic", "partition", "offset"].into_iter().chain(checked)));
        Ok(Sheets { findings: Some(findings), applied: applied.transpose()?, ..Sheets::default() })
    }

    /// An earlier report is evidence too, so it moves to `earlier/` instead of being replaced.
    pub fn write(&self, report: &Report, sheets: Sheets) -> Result<()> {
        let failure = |error: std::io::Error| Error::io("write the report in", &self.0, error);
        let (mut html, mut json) = (self.draft()?, self.draft()?);
        html.write_all(report.to_html().as_bytes()).map_err(failure)?;
        writeln!(json, "{}", serde_json::to_string_pretty(report).map_err(Error::internal)?).map_err(failure)?;
        let close = |sheet: Option<Sheet>| {
            sheet.map(|Sheet(writer)| writer.into_inner().map_err(|error| failure(error.into_error()))).transpose()
        };
        let drafts = [close(sheets.findings)?, close(sheets.applied)?, Some(html), Some(json)];
        let earlier =
            self.0.join("earlier").join(format!("replaced-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        for (name, draft) in FILES.into_iter().zip(drafts) {
            let path = self.0.join(name);
            if path.exists() {
                std::fs::create_dir_all(&earlier)
                    .and_then(|()| std::fs::rename(&path, earlier.join(name)))
                    .map_err(failure)?;
            }
            draft.map(|draft| draft.persist(&path)).transpose().map_err(|error| failure(error.error))?;
        }
        Ok(())
    }
}

/// A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r', '\'']);
    if is_formula && !matches!(number::plain(cell.as_bytes()), Some(Cow::Borrowed(_))) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

impl Sheet {
    fn line(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let written = cells.into_iter().try_for_each(|cell| self.0.write_field(as_text(cell.as_ref()).as_bytes()));
        written
            .and_then(|()| self.0.write_record(None::<&[u8]>))
            .map_err(|error| Error::io("write", self.0.get_ref().path(), error))
    }
}

impl Sheets {
    /// Returns whether the finding is wanted in words.
    pub fn count_finding(&mut self, reason: Reason) -> bool {
        self.count += 1;
        self.findings.is_some() || self.shown[reason as usize].len() < SHOWN
    }

    pub fn finding(&mut self, finding: Finding) -> Result<()> {
        if let Some(sheet) = &mut self.findings {
            let Finding { key, topic, partition, offset, reason, column, expected, actual, detail, remedy } = &finding;
            let place =
                [key.as_deref().unwrap_or_default(), topic, &partition.to_string(), &offset.to_string(), reason.name()];
            sheet.line(
                place
                    .into_iter()
                    .chain([column, expected, actual, detail, remedy].map(|cell| cell.as_deref().unwrap_or_default())),
            )?;
        }
        let alike = &mut self.shown[finding.reason as usize];
        if alike.len() < SHOWN {
            let clip = |value: Option<String>| value.map(|value| clipped(&value, 1_000));
            alike.push(Finding { expected: clip(finding.expected), actual: clip(finding.actual), ..finding });
        }
        Ok(())
    }

    pub fn lists_applied(&self) -> bool {
        self.applied.is_some()
    }

    pub fn applied(&mut self, key: Row<'_>, partition: &Stretch, offset: i64, checked: Row<'_>) -> Result<()> {
        let Some(sheet) = &mut self.applied else { return Ok(()) };
        let place = [key.to_string(), partition.topic.clone(), partition.partition.to_string(), offset.to_string()];
        sheet.line(
            place.into_iter().chain(checked.map(|cell| cell.non_null().map_or_else(String::new, |_| cell.to_string()))),
        )
    }

    pub fn shown(&self) -> Vec<Finding> {
        self.shown.concat()
    }

    pub fn summarise(&self, report: &mut Report) {
        (report.findings, report.finding_count) = (self.shown(), self.count);
    }
}
