//! `type = "sql"`.

use serde::Deserialize;
use toml::{Spanned, Value};

use super::Section;
use crate::job::file::{Selectors, Text, scalar};
use crate::job::load::{Check, Fault};
use crate::record::Mapping;
use crate::sql::{Engine, Template};

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    Table(String),
    Statements(Vec<Statement>),
}

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub text: String,
    pub template: Template,
    /// `None` accepts any number.
    pub expect_rows: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    table: Option<Text>,
    columns: Option<Selectors>,
    statements: Option<Vec<StatementKeys>>,
    params: Option<Selectors>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { sql = \"UPDATE ...\" }")]
struct StatementKeys {
    sql: Text,
    expect_rows: Option<Spanned<Value>>,
}

impl Effect {
    pub(super) fn check(section: &Section<'_>, values: &mut Mapping) -> Check<Self> {
        const FORMS: &str = "Give it `table` and `columns`, or `statements` and `params`.";
        let keys = section.parse()?;
        let no_database = "Add [idempotency] with `url`, `table` and `key`. Claim and effect commit together there.";
        let engine = section.url.ok_or_else(|| section.fault("the SQL sink has no database", no_database))?.engine;
        match keys {
            Keys { table: Some(table), columns: Some(columns), statements: None, params: None }
                if !columns.get_ref().is_empty() =>
            {
                *values = section.source.mapping(Some(&columns))?;
                Ok(Self::Table(table.into_inner()))
            }
            Keys { table: None, columns: None, statements: Some(written), params } if !written.is_empty() => {
                *values = section.source.mapping(params.as_ref())?;
                let names: Vec<_> = values.keys().map(String::as_str).collect();
                let statements = written.iter().map(|keys| keys.check(engine, &names)).collect::<Check<Vec<_>>>()?;
                for (index, (name, place)) in params.iter().flat_map(Spanned::get_ref).enumerate() {
                    if !statements.iter().any(|statement| statement.template.uses(index)) {
                        return Err(Fault::new(
                            place,
                            format!("no statement uses `:{name}`"),
                            "Use it, or remove it from `params`.",
                        ));
                    }
                }
                Ok(Self::Statements(statements))
            }
            _ => Err(section.fault("the SQL sink's keys are not one of its two forms", FORMS)),
        }
    }
}

impl StatementKeys {
    fn check(&self, engine: Engine, parameters: &[&str]) -> Check<Statement> {
        let expect_rows =
            match self.expect_rows.as_ref().map(|rows| (rows, scalar(rows.get_ref()))) {
                None => Some(1),
                Some((_, any)) if any == "any" => None,
                Some((place, rows)) => Some(rows.parse().map_err(|_| {
                    Fault::new(place, "this is not a number of rows", "Write a whole number, or \"any\".")
                })?),
            };
        let template = Template::parse(self.sql.get_ref(), engine, parameters).map_err(Fault::at(&self.sql))?;
        if template.is_call() && expect_rows.is_some() {
            return Err(Fault::new(&self.sql, "a CALL has no count of rows", "Add expect_rows = \"any\"."));
        }
        Ok(Statement { text: self.sql.get_ref().clone(), template, expect_rows })
    }
}
