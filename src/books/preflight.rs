//! Refuses tables on which "once" or the proof would not hold, each time with the remedy.

use super::bind::Sessions;
use super::{Books, KeyedTable, Purpose};
use crate::error::{Error, Result};
use crate::job::{Idempotency, Job};
use crate::sql::{Column, Index, Table};
use crate::words;

impl Books {
    pub(super) async fn preflight(&self, job: &Job, purpose: Purpose, sessions: &mut Sessions) -> Result<()> {
        let allows_scan = job.reconcile.as_ref().is_some_and(|spec| spec.allow_scan);
        if let Some((claims, spec)) = self.claims.as_ref().zip(job.idempotency.as_ref()) {
            // Where its rows are the only proof, a key must not be able to have two.
            if purpose == Purpose::Deliver || self.ledger.is_none() {
                check_unique(claims)?;
            }
            if purpose == Purpose::Deliver && job.claims() {
                self.check_writes(job, claims, spec, sessions).await?;
            }
            check_status_column(claims, spec)?;
        }
        self.redone.iter().try_for_each(check_unique)?;
        for table in self.claims.iter().chain(&self.ledger).chain(&self.redone) {
            if table.index.is_none() && !allows_scan {
                let remedy = format!(
                    "Add one: {}; or, if the table is small, set allow_scan = true under [reconcile].",
                    index_ddl(table, "INDEX", "ix")
                );
                let cause = format!(
                    "no index of {} starts with its key, so every look-up would read the whole table",
                    table.table.name
                );
                return Err(Error::refused(cause, remedy));
            }
            let probed = table.probe(sessions.session(&table.url)).await;
            probed.map_err(|error| error.while_doing(&format!("read table {}", table.table.name), &table.url))?;
        }
        Ok(())
    }

    async fn check_writes(
        &self,
        job: &Job,
        claims: &KeyedTable,
        spec: &Idempotency,
        sessions: &mut Sessions,
    ) -> Result<()> {
        let session = sessions.session(&claims.url);
        let statements = job.sink.iter().flat_map(|sink| sink.statement_list());
        let named: Vec<_> = statements.flat_map(|statement| statement.template.names.clone()).collect();
        let loose = session.dialect().non_transactional(session, &named).await;
        let mut loose = loose.map_err(|error| error.while_doing("read the catalogue", &claims.url))?;
        let written = [claims]
            .into_iter()
            .chain(&self.redone)
            .map(|keyed| &keyed.table)
            .chain(self.target.iter().map(|(table, _)| table));
        loose.extend(written.filter(|table| !table.transactional).map(|table| table.name.clone()));
        if let Some(name) = loose.first() {
            return Err(Error::refused(
                format!("table {name} is not transactional, so a claim and its effect could not commit together"),
                format!("Use a transactional table. On MySQL: ALTER TABLE {name} ENGINE = InnoDB;"),
            ));
        }
        let filled = [&claims.fixed.0, &claims.key, &self.claim_columns];
        check_filled(&claims.table, filled.into_iter().flatten(), "idempotency.columns")?;
        if let Some((table, columns)) = &self.target {
            return check_filled(table, columns.iter(), "sink.columns");
        }
        // The table is the sink's own, so one insert writes both.
        let sink_columns = job.sink.iter().filter(|sink| sink.table().is_some()).flat_map(|sink| &sink.values);
        for (name, selector) in sink_columns {
            if spec
                .key
                .iter()
                .chain(spec.filled())
                .any(|(known, other)| known.eq_ignore_ascii_case(name) && other != selector)
            {
                let cause =
                    format!("[idempotency] and [sink] fill `{name}` of {} with different values", claims.table.name);
                return Err(Error::refused(cause, "Give it the same selector in both."));
            }
        }
        Ok(())
    }
}

fn key_columns(table: &KeyedTable) -> Vec<Column> {
    table.fixed.0.iter().chain(&table.key).cloned().collect()
}

fn index_ddl(table: &KeyedTable, kind: &str, prefix: &str) -> String {
    let name = [&table.table.name].into_iter().chain(table.key.iter().map(|column| &column.name));
    let name = name.map(|part| part.replace(|c: char| !c.is_ascii_alphanumeric(), "_")).collect::<Vec<_>>().join("_");
    format!("CREATE {kind} {prefix}_{name} ON {} ({})", table.table.sql_name, Column::names(&key_columns(table)))
}

fn check_unique(claims: &KeyedTable) -> Result<()> {
    let key: Vec<_> = key_columns(claims).into_iter().map(|column| column.name).collect();
    let flaw = |index: &Index| match () {
        () if !key.iter().all(|name| index.columns.contains(name)) || index.columns.len() != key.len() => {
            Some(format!("is on ({})", index.columns.join(", ")))
        }
        () if !index.unique => Some("is not unique".into()),
        () if index.partial => Some("covers only some rows".into()),
        () if index.prefix => Some("covers only a prefix".into()),
        () => None,
    };
    let related = claims.table.indexes.iter().filter(|index| index.columns.iter().any(|name| key.contains(name)));
    let flaws: Option<Vec<_>> = related.map(|index| Some(format!("; {} {}", index.name, flaw(index)?))).collect();
    let Some(flaws) = flaws else { return Ok(()) };
    Err(Error::refused(
        format!(
            "{} has no unique index on exactly ({}), so nothing would stop a second booking{}",
            claims.table.name,
            key.join(", "),
            flaws.concat()
        ),
        format!("Match `idempotency.key` to a unique index, or add one: {};", index_ddl(claims, "UNIQUE INDEX", "uk")),
    ))
}

fn check_status_column(claims: &KeyedTable, spec: &Idempotency) -> Result<()> {
    match ["status", "state"].into_iter().find_map(|name| claims.table.find_column(name)) {
        Some(Column { name, .. }) if spec.done.is_none() && spec.version().is_none() => Err(Error::refused(
            format!("{} has a `{name}` column, so a row there may not mean that its key is done", claims.table.name),
            format!(
                "Say which rows do, as in where = \"{name} = 'DONE'\" under [idempotency]; if all do, where = \"1 = 1\"."
            ),
        )),
        _ => Ok(()),
    }
}

fn check_filled<'a>(table: &Table, filled: impl Iterator<Item = &'a Column> + Clone, setting: &str) -> Result<()> {
    let is_unfilled = |column: &&Column| column.required && filled.clone().all(|known| known.name != column.name);
    let unfilled: Vec<_> = table.columns.iter().filter(is_unfilled).map(|column| &column.name).collect();
    if unfilled.is_empty() || table.has_triggers {
        return Ok(());
    }
    let cause =
        format!("every row of {} needs a value for {}, and the job gives none", table.name, words::list(unfilled));
    Err(Error::refused(cause, format!("Add it to `{setting}`.")))
}
