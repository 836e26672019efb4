//! The tables of the business as a job sees them: how records map onto them, and what they say about a key.

mod bind;
mod keyed;
mod layout;
mod lookup;
mod preflight;
mod ranges;

pub(crate) use keyed::{Found, KeyedTable};
pub(crate) use layout::Layout;
pub(crate) use lookup::{Asked, Entries, Lookup, Standing};
pub(crate) use ranges::RangeLuck;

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
    /// The idempotency table. Its rows read as two flags: done, and may be reclaimed.
    pub claims: Option<KeyedTable>,
    /// The reconcile table. Its rows read as a flag, whether they count, and then the checked columns.
    pub ledger: Option<KeyedTable>,
    /// The columns of [`Layout::claim_values`].
    pub claim_columns: Vec<Column>,
    /// The SQL sink's table and the columns of [`Layout::effect`], unless the claim itself is the effect.
    pub target: Option<(Table, Vec<Column>)>,
}

impl Books {
    /// Whether any table is consulted.
    pub fn has_tables(&self) -> bool {
        self.claims.is_some() || self.ledger.is_some()
    }
}
