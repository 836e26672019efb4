//! `[reconcile]`: the table that proves the result, and the defaults that it takes from the rest of the job.

use std::path::Path;

use toml::{Spanned, Value};

use super::file::{self, JobFile, Names};
use super::load::{Check, Fault};
use super::tables::{check_key, find, predicate, url};
use super::{Idempotency, SinkSpec, Source, Statement, TableName};
use crate::error::{Error, Result};
use crate::record::{Kind, Mapping, Selector, number};
use crate::sql::Template;
use crate::words;

#[derive(Debug, Clone)]
pub(crate) struct Reconcile {
    pub table: TableName,
    pub key: Mapping,
    /// Constant parts of the idempotency key. They join the default key if this table has such columns, for its other
    /// rows are then of another kind.
    pub scope: Mapping,
    /// `where`.
    pub counted: Option<String>,
    pub rows: Selector,
    /// Every column whose value is checked: those of `compare`, `sum` and `group_by`.
    pub checked: Mapping,
    pub has_compare: bool,
    /// Indexes into `checked`.
    pub sum: Vec<usize>,
    pub group_by: Vec<usize>,

    pub allow_scan: bool,
}

impl Reconcile {
    pub(super) fn check(
        job: &JobFile,
        idempotency: Option<&Idempotency>,
        sink: Option<&SinkSpec>,
        source: &Source,
        base: &Path,
    ) -> Check<Option<Self>> {
        let (section, default) = (job.reconcile.as_ref(), file::Reconcile::default());
        let file = section.map_or(&default, Spanned::get_ref);
        let fault = |cause: &str, remedy: &str| Fault::near(section)(Error::job(cause, remedy));
        // A service's idempotency table is a table of the business too.
        let services =
            idempotency.filter(|_| sink.is_some_and(|sink| !sink.is_sql())).and_then(|spec| spec.table.as_ref());
        let section = section.filter(|_| services.is_none() || !file.has_only_settle());
        let default_table =
            sink.and_then(SinkSpec::table).or(services.filter(|_| section.is_some()).map(|table| table.name.as_str()));
        let name = match (file.table.as_ref().map(|table| table.get_ref().as_str()).or(default_table), section, sink) {
            (Some(name), ..) => name.to_owned(),
            (None, _, None) => {
                return Err(fault(
                    "the job has no [sink]",
                    "Add one; or, for an audit alone, name a `table` under [reconcile].",
                ));
            }
            (None, Some(_), _) => {
                return Err(fault(
                    "[reconcile] has no table to check",
                    "Set `table` to the one that shows each record's effect.",
                ));
            }
            (None, None, _) => return Ok(None),
        };
        let claims_url = idempotency.and_then(|spec| spec.url.as_ref());
        let url = url(file.url.as_ref(), base)?.or(claims_url.cloned());
        let table = TableName {
            url: url.ok_or_else(|| fault("the reconcile table has no database", "Add `url` under [reconcile]."))?,
            name,
        };
        let claims_here =
            idempotency.filter(|spec| spec.table.as_ref().is_some_and(|claims| claims.name == table.name));
        if claims_here.is_some_and(Idempotency::is_own_table) {
            return Err(fault(
                "kreplay's own claims prove nothing about the business",
                "Set `reconcile.table` to a table of the business.",
            ));
        }
        let none = Mapping::new();
        let sink_values = sink.filter(|sink| sink.is_sql()).map_or(&none, |sink| &sink.values);
        let written_here = (sink.and_then(SinkSpec::table) == Some(&table.name)).then_some(sink_values);
        let key = match (&file.key, idempotency) {
            (Some(key), _) => explicit_key(key.get_ref(), idempotency, sink_values, source).map_err(Fault::at(key))?,
            (None, Some(spec)) if claims_here.is_some() => spec.key.clone(),
            (None, Some(spec)) => default_key(&spec.key, written_here.unwrap_or(&none)),
            (None, None) => {
                return Err(fault(
                    "the job has no key to reconcile by",
                    "Add `key` under [reconcile], as in { trade_no = \"value.trade_no\" }.",
                ));
            }
        };
        if let Some(columns) = written_here {
            check_written(&key, columns, claims_here).map_err(Fault::near(job.sink.as_ref()))?;
        }
        let counted = predicate(file.counted.as_ref())?.or(claims_here.and_then(|spec| spec.done.clone()));
        if claims_here.is_none() {
            // For a redo, `compare` shows whether a record had its effect.
            let shows_effect = counted.is_some() || idempotency.is_some_and(|spec| spec.redo().is_some());
            check_statements(sink.map_or(&[], SinkSpec::statement_list), &table.name, shows_effect)
                .map_err(Fault::near(section))?;
        }
        let mut scope = idempotency
            .filter(|_| file.key.is_none() && claims_here.is_none())
            .map(|spec| spec.key.clone())
            .unwrap_or_default();
        scope.retain(|name, part| {
            part.as_constant().is_some() && written_here.is_none_or(|columns| find(columns, name) == Some(part))
        });
        let mut checked = source.mapping(file.compare.as_ref())?;
        let has_compare = !checked.is_empty();
        let sum = pick(file.sum.as_ref(), &mut checked, sink_values)?;
        let group_by = pick(file.group_by.as_ref(), &mut checked, sink_values)?;
        if sum.is_empty() && !group_by.is_empty() {
            return Err(fault("`group_by` has no sums to group", "Add `sum`."));
        }
        Ok(Some(Self {
            rows: file.rows.as_ref().map_or(Ok(Selector::constant(Kind::Number, "1")), |rows| {
                row_count(rows.get_ref(), source).map_err(Fault::at(rows))
            })?,

            allow_scan: file.allow_scan,
            table,
            key,
            scope,
            counted,
            checked,
            has_compare,
            sum,
            group_by,
        }))
    }
}

/// The idempotency key's varying parts, under the names that the sink gives them.
fn default_key(key: &Mapping, sink_columns: &Mapping) -> Mapping {
    let varying = key.iter().filter(|(_, selector)| selector.as_constant().is_none());
    varying
        .map(|(name, selector)| match find(sink_columns, name) {
            // The sink may take the same value from elsewhere in the record; its rows are found by what it writes.
            Some(written) if written.as_constant().is_none() => (name.clone(), written.clone()),
            _ => {
                let renamed = sink_columns.iter().find(|(_, written)| *written == selector).map(|(name, _)| name);
                (renamed.unwrap_or(name).clone(), selector.clone())
            }
        })
        .collect()
}

fn explicit_key(
    written: &Value,
    idempotency: Option<&Idempotency>,
    sink_values: &Mapping,
    source: &Source,
) -> Result<Mapping> {
    let named = |name: &Value| {
        let name = file::scalar(name);
        let known = find(sink_values, &name).or(idempotency.and_then(|spec| find(&spec.key, &name))).cloned();
        let remedy = "Write column = selector, as in key = { trade_no = \"value.trade_no\" }.";
        Ok((
            name.clone(),
            known.ok_or_else(|| {
                Error::job(format!("`{name}` is a column of neither the sink nor the idempotency key"), remedy)
            })?,
        ))
    };
    let key = match written {
        Value::Table(parts) => {
            parts.iter().map(|(name, selector)| Ok((name.clone(), source.selector(selector)?))).collect()
        }
        Value::Array(names) => names.iter().map(named).collect(),
        name => [named(name)].into_iter().collect::<Result<Mapping>>(),
    }?;
    check_key(&key).map(|()| key)
}

/// A row must mean that its record was applied.
fn check_statements(statements: &[Statement], table: &str, has_condition: bool) -> Result<()> {
    const SAY: &str = "Say which rows show the effect, as in where = \"status = 'PAID'\" under [reconcile]";
    let any = |test: fn(&Template, &str) -> bool| statements.iter().any(|statement| test(&statement.template, table));
    if any(Template::deletes) && !any(Template::inserts) {
        return Err(Error::job(
            format!("the statements delete from {table}, so a row there shows no effect"),
            "Reconcile against another table, or none.",
        ));
    }
    if !has_condition && (any(Template::updates) || any(Template::deletes)) {
        return Err(Error::job(
            format!("the statements update {table}, so its rows are there whether or not a record was applied"),
            format!("{SAY}."),
        ));
    }
    if !has_condition && !statements.is_empty() && !any(Template::inserts) {
        let remedy = format!("{SAY}; or, if a procedure or trigger inserts them, where = \"1 = 1\".");
        return Err(Error::job(
            format!("no statement inserts into {table}, so its rows may have been there all along"),
            remedy,
        ));
    }
    Ok(())
}

/// Rows that lack their key could never be found again.
fn check_written(key: &Mapping, columns: &Mapping, claims_here: Option<&Idempotency>) -> Result<()> {
    for (name, selector) in key {
        let written = find(columns, name).or(claims_here.and_then(|spec| find(&spec.key, name)));
        if selector.as_constant().is_none() && written != Some(selector) {
            return Err(Error::job(
                format!("the sink does not fill `{name}` from {selector}, so its rows could not be found by their key"),
                format!(
                    "Add {name} = \"{selector}\" to `sink.columns`, or set `reconcile.key` to columns that the sink fills."
                ),
            ));
        }
    }
    Ok(())
}

/// The places of the named columns in `checked`, which gains those that only the sink had.
fn pick(names: Option<&Spanned<Names>>, checked: &mut Mapping, sink_values: &Mapping) -> Check<Vec<usize>> {
    let Some(names) = names else { return Ok(Vec::new()) };
    let place = |name: &String| match (checked.get_index_of(name), sink_values.get(name)) {
        (Some(index), _) => Ok(index),
        (None, Some(selector)) => Ok(checked.insert_full(name.clone(), selector.clone()).0),
        (None, None) => {
            let guess = words::did_you_mean(name, checked.keys().chain(sink_values.keys()).map(String::as_str));
            let remedy = format!("{guess}Say where its value comes from: compare = {{ {name} = \"value.{name}\" }}.");
            Err(Fault::new(names, format!("`{name}` is a column of neither `compare` nor the sink"), remedy))
        }
    };
    names.get_ref().0.iter().map(place).collect()
}

fn row_count(written: &Value, source: &Source) -> Result<Selector> {
    let selector = source.selector(written)?;
    if selector.as_constant().is_some_and(|rows| number::parse::<std::num::NonZeroU32>(rows.bytes).is_none()) {
        return Err(Error::job("`rows` is not a number of rows", "Write a whole number from 1, or a selector."));
    }
    Ok(selector)
}
