//! `[idempotency]`: what makes a record unique, and where that is kept.

use super::file::JobFile;
use super::load::{Check, Fault};
use super::tables::{check_key, find, predicate};
use super::{Rewrite, SinkKind, SinkSpec, Source, TableName};
use crate::error::{Error, Result};
use crate::record::{Mapping, Selector};
use crate::sql::DatabaseUrl;

/// The claim table that `kreplay migrate` creates.
pub(crate) const OWN_TABLE: &str = "kreplay_idempotency";

#[derive(Debug, Clone)]
pub(crate) struct Idempotency {
    pub key: Mapping,
    pub url: Option<DatabaseUrl>,
    pub table: Option<TableName>,
    /// `where`.
    pub done: Option<String>,
    pub reclaim: Option<String>,
    pub columns: Mapping,
    pub allow_unmatched: bool,
    pub rewrite: Option<Rewrite>,
}

impl Idempotency {
    pub(super) fn check(
        job: &JobFile,
        url: Option<DatabaseUrl>,
        sink: Option<&SinkSpec>,
        source: &Source,
    ) -> Check<Option<Self>> {
        let Some(section) = &job.idempotency else {
            if sink.is_none_or(|sink| matches!(sink.kind, SinkKind::File(_))) {
                return Ok(None);
            }
            let remedy = "Add [idempotency] with what makes a record unique, as in key = { trade_no = \"value.trade_no\" }. \
                To send every record, use key = { partition = \"partition\", offset = \"offset\" }.";
            return Err(Fault::near(job.sink.as_ref())(Error::job("the job has no `idempotency.key`", remedy)));
        };
        let file = section.get_ref();
        let key = source.mapping(Some(&file.key))?;
        check_key(&key).map_err(Fault::at(&file.key))?;
        let table = match (&file.table, &url, sink) {
            (Some(table), None, _) => {
                return Err(Fault::new(table, "the table has no database", "Add `url` under [idempotency]."));
            }
            (Some(table), Some(url), _) => Some(TableName { url: url.clone(), name: table.get_ref().clone() }),
            (None, _, Some(sink)) if sink.is_sql() => {
                let remedy = format!(
                    "Set `table` to the one in which the live consumer claims its keys, to the sink's own, or to \"{OWN_TABLE}\"."
                );
                return Err(Fault::new(section, "the SQL sink needs `idempotency.table`", remedy));
            }
            (None, ..) => None,
        };
        let spec = Self {
            rewrite: Rewrite::check(file, &job.name, source)?,
            columns: source.mapping(file.columns.as_ref())?,
            done: predicate(file.done.as_ref())?,
            reclaim: predicate(file.reclaim.as_ref())?,
            allow_unmatched: file.allow_unmatched,
            key,
            url,
            table,
        };
        spec.check_claims(job, sink).map_err(Fault::at(section))?;
        Ok(Some(spec))
    }

    fn check_claims(&self, job: &JobFile, sink: Option<&SinkSpec>) -> Result<()> {
        let refuse = |cause: &str, remedy: &str| Err(Error::job(cause, remedy));
        if (self.table.is_none() || self.is_own_table())
            && (self.done.is_some() || self.reclaim.is_some() || !self.columns.is_empty())
        {
            return refuse(
                "`where`, `reclaim` and `columns` need an idempotency table of your own",
                "Remove them, or name such a `table`.",
            );
        }
        if sink.is_some_and(|sink| !sink.is_sql()) && (self.is_own_table() || !self.columns.is_empty()) {
            return refuse(
                "only the SQL sink writes claims",
                "Name the table that the receiving service fills, without `columns`; or name none.",
            );
        }
        if let Some((name, _)) = self.version().filter(|(name, _)| find(&self.columns, name).is_some()) {
            return refuse(&format!("`{name}` is the version already"), "Remove it from `columns`.");
        }
        if let Some(name) = self.columns.keys().find(|name| find(&self.key, name).is_some()) {
            return refuse(&format!("`{name}` is part of the key already"), "Remove it from `columns`.");
        }
        if self.reclaim.is_some() && self.done.is_none() {
            return refuse(
                "`reclaim` needs `where`",
                "Say which rows count as done, as in where = \"status = 'DONE'\".",
            );
        }
        let shares_table = self.table.as_ref().is_some_and(|table| sink.and_then(SinkSpec::table) == Some(&table.name));
        if self.reclaim.is_some() && self.columns.is_empty() && !shares_table && sink.is_some_and(SinkSpec::is_sql) {
            return refuse(
                "`reclaim` needs `columns` to update the row to",
                "Add them, as in columns = { status = \"'DONE'\" }.",
            );
        }
        let has_reconcile_table = job.reconcile.as_ref().is_some_and(|section| section.get_ref().table.is_some());
        if self.is_own_table()
            && !self.allow_unmatched
            && !has_reconcile_table
            && sink.and_then(SinkSpec::table).is_none()
        {
            return refuse(
                "kreplay_idempotency knows nothing of what the live consumer booked, so those records would be booked again",
                "Name the table that shows what is booked in `reconcile.table`; or, if none of the window was booked, set allow_unmatched = true.",
            );
        }
        Ok(())
    }

    /// The column and its selector.
    pub fn version(&self) -> Option<(&String, &Selector)> {
        match &self.rewrite {
            Some(Rewrite::Version { column, selector }) => Some((column, selector)),
            _ => None,
        }
    }

    /// What scopes the claims of a `redo`.
    pub fn redo(&self) -> Option<&str> {
        match &self.rewrite {
            Some(Rewrite::Redo { scope }) => Some(scope),
            _ => None,
        }
    }

    /// What a claim fills beside the key.
    pub fn filled(&self) -> impl Iterator<Item = (&String, &Selector)> {
        self.columns.iter().chain(self.version())
    }

    pub fn is_own_table(&self) -> bool {
        self.table.as_ref().is_some_and(|table| table.name.rsplit('.').next() == Some(OWN_TABLE))
    }
}
