//! The tables of the business as a job sees them: how records map onto them, and what they say about a key.

mod bind;
mod goal;
mod keyed;
mod layout;
mod lookup;
mod preflight;
mod search;
mod tactics;

pub(crate) use goal::{Goal, compare_versions};
pub(crate) use keyed::KeyedTable;
pub(crate) use layout::Layout;
pub(crate) use lookup::{Asked, Entries, Lookup, Standing};
pub(crate) use search::{Found, Search};
pub(crate) use tactics::Tactics;

use crate::error::Result;
use crate::job::Job;
use crate::record::{Cell, Row, Rows, joined};
use crate::sql::{Column, Table};

/// What the tables are wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Deliver,
    /// Needs no right to write, and no unique index.
    Audit,
}

/// A job, bound to its tables.
#[derive(Debug)]
pub(crate) struct Books {
    pub layout: Layout,
    /// The idempotency table. Its rows read as two flags: done, and may be reclaimed; then any version.
    pub claims: Option<KeyedTable>,
    /// The reconcile table. Its rows read as a flag, whether they count, then the checked columns and any version.
    pub ledger: Option<KeyedTable>,
    /// `kreplay_idempotency`, with the claims of the job's `redo`.
    pub redone: Option<KeyedTable>,
    /// The columns of [`Layout::claim_values`].
    pub claim_columns: Vec<Column>,
    /// The SQL sink's table and the columns of [`Layout::effect`], unless the claim itself is the effect.
    pub target: Option<(Table, Vec<Column>)>,
}

impl Books {
    /// For showing records, without a database.
    pub fn unbound(job: &Job) -> Result<Self> {
        let mut layout = Layout::new(job, layout::Tables::default())?;
        layout.decoder.want_whole_value();
        Ok(Self { layout, claims: None, ledger: None, redone: None, claim_columns: Vec::new(), target: None })
    }

    /// The keys under which a `redo` claims these claim keys. Their parts are joined by name, so that reordering the
    /// job file does not change them.
    pub fn redo_keys<'a>(&self, claim_keys: impl Iterator<Item = Row<'a>>) -> Rows {
        let (fields, mut keys, mut parts) = (&self.layout.claimed_by().fields, Rows::default(), Vec::new());
        let mut order: Vec<_> = (0..self.layout.claimed_by().width()).collect();
        order.sort_by_key(|&index| fields[index].name.to_lowercase());
        for key in claim_keys {
            parts.clear();
            order.iter().for_each(|&index| key.cell(index).push(&mut parts));
            keys.push_with(|out| {
                if !key.is_empty() {
                    Cell::text(&joined(Row::new(&parts))).push(out)
                }
            });
        }
        keys
    }
    /// Whether any table is consulted.
    pub fn has_tables(&self) -> bool {
        self.claims.is_some() || self.ledger.is_some()
    }
}
