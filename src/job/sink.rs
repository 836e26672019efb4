//! `[sink]`.

use std::path::{Path, PathBuf};

use toml::Spanned;

use super::Source;
use super::file::{self, Text};
use super::load::{Check, Fault, choice};
use crate::error::Error;
use crate::record::Mapping;
use crate::sql::{DatabaseUrl, Template};

#[derive(Debug, Clone)]
pub(crate) enum Sink {
    /// `values` are the table's columns, or the statements' parameters.
    Sql { effect: Effect, values: Mapping },
    /// No path means standard output.
    File { path: Option<PathBuf>, format: FileFormat },
}

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    Table(String),
    Statements(Vec<Statement>, Order),
}

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub text: String,
    pub template: Template,
    /// `None` accepts any number.
    pub expect_rows: Option<u64>,
}

/// Which records must reach a sink in offset order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Those with one Kafka key. Null keys go in any order.
    Key,
    /// Those of one partition.
    Partition,
    /// None.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileFormat {
    Envelope,
    Value,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Sql,
    File,
}

pub(super) fn kind(text: &Text) -> Check<Kind> {
    choice(text, &[("sql", Kind::Sql), ("file", Kind::File)], &["http", "kafka", "command"])
}

impl Sink {
    pub(super) fn check(
        section: &Spanned<file::Sink>,
        url: Option<&DatabaseUrl>,
        source: &Source,
        base: &Path,
    ) -> Check<Self> {
        let file = section.get_ref();
        match (kind(&file.kind)?, url, &file.table, &file.statements) {
            (Kind::File, ..) => Self::file(section, base),
            (Kind::Sql, None, ..) => Err(Fault::new(
                &file.kind,
                "the SQL sink has no database",
                "Add [idempotency] with `url`, `table` and `key`. Claim and effect commit together there.",
            )),
            (Kind::Sql, _, Some(table), _) => {
                allow_only(file, "a sink with `table`", &["table", "columns"])?;
                let values = source.mapping(file.columns.as_ref())?;
                if values.is_empty() {
                    return Err(Fault::new(
                        table,
                        "the sink has no `columns`",
                        "Add them, as in columns = { amount = \"value.amount\" }.",
                    ));
                }
                Ok(Self::Sql { effect: Effect::Table(table.get_ref().clone()), values })
            }
            (Kind::Sql, Some(url), None, Some(statements)) if !statements.get_ref().is_empty() => {
                Self::statements(file, statements.get_ref(), url, source)
            }
            _ => Err(Fault::new(
                section,
                "the SQL sink has nothing to do",
                "Give it `table` and `columns`, or `statements` and `params`.",
            )),
        }
    }

    fn file(section: &Spanned<file::Sink>, base: &Path) -> Check<Self> {
        let file = section.get_ref();
        allow_only(file, "the file sink", &["path", "format"])?;
        let path = match file.path.as_ref().map(|path| (path, path.get_ref().as_str())) {
            None | Some((_, "")) => {
                return Err(Fault::new(section, "the file sink has no `path`", "Add one; \"-\" is standard output."));
            }
            Some((_, "-")) => None,
            Some((place, path)) if path.contains("{period}") => {
                return Err(Fault::new(
                    place,
                    "`{period}` belongs to [schedule], which is not built yet",
                    "Remove it.",
                ));
            }
            Some((place, path)) => {
                let path = base.join(path);
                Some(
                    std::path::absolute(&path)
                        .map_err(|error| Error::io("find", &path, error))
                        .map_err(Fault::at(place))?,
                )
            }
        };
        let formats = [("envelope", FileFormat::Envelope), ("value", FileFormat::Value)];
        Ok(Self::File {
            path,
            format: file.format.as_ref().map_or(Ok(FileFormat::Envelope), |text| choice(text, &formats, &[]))?,
        })
    }

    fn statements(file: &file::Sink, written: &[file::Statement], url: &DatabaseUrl, source: &Source) -> Check<Self> {
        allow_only(file, "a sink with `statements`", &["statements", "params", "order"])?;
        let values = source.mapping(file.params.as_ref())?;
        let names: Vec<_> = values.keys().map(String::as_str).collect();
        let statement = |file::Statement { sql, expect_rows }: &file::Statement| {
            let expect_rows = match expect_rows.as_ref().map(|rows| (rows, file::scalar(rows.get_ref()))) {
                None => Some(1),
                Some((_, any)) if any == "any" => None,
                Some((place, rows)) => Some(rows.parse().map_err(|_| {
                    Fault::new(place, "this is not a number of rows", "Write a whole number, or \"any\".")
                })?),
            };
            let template = Template::parse(sql.get_ref(), url.engine, &names).map_err(Fault::at(sql))?;
            if template.is_call() && expect_rows.is_some() {
                return Err(Fault::new(sql, "a CALL has no count of rows", "Add expect_rows = \"any\"."));
            }
            Ok(Statement { text: sql.get_ref().clone(), template, expect_rows })
        };
        let statements = written.iter().map(statement).collect::<Check<Vec<_>>>()?;
        for (index, (name, place)) in file.params.iter().flat_map(Spanned::get_ref).enumerate() {
            if !statements.iter().any(|statement| statement.template.uses(index)) {
                return Err(Fault::new(
                    place,
                    format!("no statement uses `:{name}`"),
                    "Use it, or remove it from `params`.",
                ));
            }
        }
        let orders = [("key", Order::Key), ("partition", Order::Partition), ("none", Order::None)];
        let order = file.order.as_ref().map_or(Ok(Order::Key), |text| choice(text, &orders, &[]))?;
        Ok(Self::Sql { effect: Effect::Statements(statements, order), values })
    }

    /// The SQL sink's columns or parameters.
    pub fn values(&self) -> Option<&Mapping> {
        match self {
            Self::Sql { values, .. } => Some(values),
            Self::File { .. } => None,
        }
    }

    pub fn uses_stdout(&self) -> bool {
        matches!(self, Self::File { path: None, .. })
    }

    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Sql { effect: Effect::Table(table), .. } => Some(table),
            _ => None,
        }
    }

    pub fn statement_list(&self) -> &[Statement] {
        match self {
            Self::Sql { effect: Effect::Statements(statements, _), .. } => statements,
            _ => &[],
        }
    }
}

fn allow_only(file: &file::Sink, what: &str, allowed: &[&str]) -> Check<()> {
    let given = [
        ("order", file.order.as_ref().map(Spanned::span)),
        ("table", file.table.as_ref().map(Spanned::span)),
        ("columns", file.columns.as_ref().map(Spanned::span)),
        ("statements", file.statements.as_ref().map(Spanned::span)),
        ("params", file.params.as_ref().map(Spanned::span)),
        ("path", file.path.as_ref().map(Spanned::span)),
        ("format", file.format.as_ref().map(Spanned::span)),
    ];
    given.into_iter().filter(|(key, _)| !allowed.contains(key)).try_for_each(|(key, span)| match span {
        Some(span) => Err(Fault::new(
            &Spanned::new(span, ()),
            format!("`{key}` does not apply to {what}"),
            format!("Remove it. The keys for that are {}.", allowed.join(", ")),
        )),
        None => Ok(()),
    })
}
