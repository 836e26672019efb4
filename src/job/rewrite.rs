//! `version` and `redo`: the two ways in which a key that is booked may be written again.

use super::file::{self, Text};
use super::load::{Check, Fault};
use super::tables::find;
use super::{Idempotency, Reconcile, SinkSpec, Source};
use crate::error::{Error, Result};
use crate::record::Selector;

/// What `kreplay_idempotency.job` holds on MySQL.
const MOST_SCOPE_BYTES: usize = 200;

#[derive(Debug, Clone)]
pub(crate) enum Rewrite {
    /// A row is written over by a record with a greater value for this column.
    Version { column: String, selector: Selector },
    /// Rows that differ from their record are repaired, once for each key.
    Redo {
        /// The job's name and the label. `kreplay_idempotency` stores this, so its form must stay.
        scope: String,
    },
}

impl Rewrite {
    pub(super) fn check(file: &file::Idempotency, name: &Text, source: &Source) -> Check<Option<Self>> {
        match (&file.version, &file.redo) {
            (None, None) => Ok(None),
            (Some(_), Some(label)) => Err(Fault::new(
                label,
                "`version` and `redo` cannot go together",
                "Keep `version` to write only newer records, or `redo` to repair rows with statements.",
            )),
            (Some(version), None) => {
                let mut parts = source.mapping(Some(version))?;
                match parts.pop().filter(|(_, selector)| parts.is_empty() && selector.as_constant().is_none()) {
                    Some((column, selector)) => Ok(Some(Self::Version { column, selector })),
                    None => Err(Fault::new(
                        version,
                        "`version` is not one column with a value from the record",
                        "Write it as in version = { version = \"value.version\" }.",
                    )),
                }
            }
            (None, Some(label)) => {
                let (name, text) = (name.get_ref(), label.get_ref().trim());
                let scope = format!("{name} redo {text}");
                if text.is_empty() || text.contains(char::is_control) || scope.len() > MOST_SCOPE_BYTES {
                    let remedy = "Name the repair in a few characters, as in redo = \"INC-4211\".";
                    return Err(Fault::new(label, "the label is empty, too long, or not one line", remedy));
                }
                Ok(Some(Self::Redo { scope }))
            }
        }
    }

    /// Refuses a job whose other tables would keep this from meaning what it says.
    pub(super) fn check_job(
        &self,
        spec: &Idempotency,
        sink: Option<&SinkSpec>,
        reconcile: Option<&Reconcile>,
    ) -> Result<()> {
        let refuse = |cause: &str, remedy: &str| Err(Error::job(cause, remedy));
        match (self, reconcile) {
            (Self::Version { .. }, _)
                if sink.is_some_and(|sink| {
                    sink.table().is_none() || sink.table() != spec.table.as_ref().map(|table| table.name.as_str())
                }) =>
            {
                refuse(
                    "`version` needs the SQL sink, writing the idempotency table itself",
                    "Give [sink] `table` and `columns`, and name the same table under [idempotency].",
                )
            }
            (Self::Version { column, .. }, _) if find(&spec.key, column).is_some() => {
                refuse("the version is part of the key, so no row would ever be replaced", "Take it out of `key`.")
            }
            (Self::Version { .. }, Some(ledger))
                if spec.done.is_none()
                    && ledger.counted.is_none()
                    && ledger.rows.as_constant().is_some_and(|rows| rows.bytes == b"1")
                    && spec
                        .table
                        .as_ref()
                        .is_none_or(|table| table.name == ledger.table.name && spec.key == ledger.key) =>
            {
                Ok(())
            }
            (Self::Version { .. }, _) => refuse(
                "with `version`, a key has one row, whose version says whether it is done",
                "Remove `where`, `reclaim` and `rows`, and reconcile by the same table and key.",
            ),
            (Self::Redo { .. }, _) if sink.is_some_and(|sink| !sink.is_sql()) => refuse(
                "`redo` needs the SQL sink, since only there does its claim commit with the repair",
                "Repair with `statements`. To send records to a service again, use a job with no `table`.",
            ),
            (Self::Redo { .. }, Some(ledger)) if ledger.has_compare => {
                let templates = || sink.iter().flat_map(|sink| sink.statement_list()).map(|each| &each.template);
                let table = &ledger.table.name;
                let only_inserts = templates().any(|template| template.inserts(table))
                    && !templates().any(|template| template.updates(table) || template.deletes(table));
                match only_inserts || sink.and_then(SinkSpec::table).is_some() {
                    true => refuse(
                        "`redo` with a plain insert would add a second row beside the wrong one",
                        "Give the sink `statements` that update the row, or delete it and insert it again.",
                    ),
                    false => Ok(()),
                }
            }
            (Self::Redo { .. }, _) => refuse(
                "`redo` needs `reconcile.compare`, to tell the rows that are wrong",
                "Add `table` and `compare` under [reconcile], as in compare = { amount = \"value.amount\" }.",
            ),
        }
    }
}
