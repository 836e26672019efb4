//! The window against the tables, key by key. `plan`, `reconcile`, and a run before and after it delivers, all
//! come through here.

mod entry;
mod groups;
mod index;
mod judge;
mod sorter;
mod sums;

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use tokio::sync::mpsc;

use self::groups::Grouping;
pub(crate) use self::index::{Cargo, Contents, Index};
use self::judge::Judge;
use self::sums::Sums;
use crate::books::{Books, Lookup};
use crate::control::{Control, Phase};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::record::OffsetSet;
use crate::report::{Damage, Keys, Sheets};
use crate::state::{Journal, Settled};

/// What the comparison found.
#[derive(Debug, Default)]
pub(crate) struct Audit {
    pub keys: Keys,
    pub sums: Sums,
    pub damage: Option<Damage>,
    pub repeated: u64,
    /// Records whose key is booked, and not by this run.
    pub already_applied: u64,
    /// Records that this run has yet to settle, one for each key that is not booked; and those without a key.
    pub wanted: OffsetSet,
    /// Those of `wanted` whose key is not simply absent.
    pub doubtful: OffsetSet,
    /// Records that were sent, and whose key has not turned up.
    pub awaited: OffsetSet,
    /// Those of `awaited` that were acknowledged, and that nothing keeps from being sent again.
    pub dropped: OffsetSet,
    /// Records that failed or are in doubt, and are still in the log.
    pub set_aside: OffsetSet,
    /// Those of them that are in doubt, and whose key has turned up.
    pub confirmed: OffsetSet,
    /// Records that failed or are in doubt, and have left the log.
    pub gone: u64,
    pub declined: u64,
    pub unkeyed: u64,
    /// Keys that are present, with values that could not be compared.
    pub unchecked: u64,
    /// Keys whose row has a newer version than their newest record.
    pub newer: u64,
    /// Keys that are claimed and lack their rows.
    pub claimed_only: u64,
    /// Keys that have their rows and no claim. Counted only if `reads_all_claims`.
    pub unclaimed: u64,
}

/// One comparison to make.
pub(crate) struct Comparison<'a> {
    pub job: &'a Job,
    pub books: &'a Arc<Books>,
    pub journal: &'a Journal,
    /// Only the keys of these records.
    pub scope: Option<&'a OffsetSet>,
    pub reads_all_claims: bool,
}

impl Comparison<'_> {
    pub async fn run(&self, index: &Index, sheets: &mut Sheets, control: &Control) -> Result<Audit> {
        let contents = &index.contents;
        control.begin(Phase::Comparing, contents.in_window - contents.filtered - contents.unkeyed.len());
        let has_indexes = self.books.claims.iter().chain(&self.books.ledger).all(|table| table.index.is_some());
        // Look-ups rest between slices, so those that must be gentle get small ones.
        let (keys_in_a_slice, at_once) = match (has_indexes, self.job.limit.lookup_duty < 1.0) {
            (false, _) => (100_000, 1),
            (true, true) => (8_000, 1),
            // While the database answers for one slice, the next is made ready.
            (true, false) => (32_000, 2),
        };
        let (settled, sent_before) = (self.journal.union(&Settled::ALL), self.journal.sent_before.clone());
        let (books, entries, scope, (out, mut slices)) =
            (self.books.clone(), index.entries.clone(), self.scope.cloned(), mpsc::channel::<groups::Slice>(1));
        let merging = tokio::task::spawn_blocking(move || {
            let grouping = Grouping {
                layout: &books.layout,
                settled: &settled,
                sent_before: &sent_before,
                scope: scope.as_ref(),
                keys_in_a_slice,
            };
            let emit = |slice| out.blocking_send(slice).map_or(ControlFlow::Break(()), ControlFlow::Continue);
            grouping.slices(&entries, emit).map_err(index::spill_failure)
        });

        let mut lookup = Lookup::new(self.job, self.books, control);
        lookup.reads_all_claims = self.reads_all_claims;
        let (books, halt, (out, mut looked_up)) = (self.books.clone(), control.clone(), mpsc::channel(1));

        let looking_up = tokio::spawn(async move {
            let look_up = |slice: groups::Slice| async {
                let entries = halt.until_stopped(lookup.entries(&slice.asked(&books.layout))).await?;
                Ok::<_, Error>((slice, entries))
            };
            let mut answers = stream::poll_fn(|context| slices.poll_recv(context)).map(look_up).buffered(at_once);
            while let Some(answer) = answers.next().await {
                out.send(answer?).await.map_err(|_| Error::interrupted())?;
            }
            Ok::<_, Error>(())
        });
        let mut judge = Judge::new(self, contents, sheets);
        while let Some((slice, entries)) = looked_up.recv().await {
            slice
                .groups(&self.books.layout)
                .enumerate()
                .try_for_each(|(index, group)| judge.key(&group, &entries, index))?;
            control.advance(slice.passed);
        }
        looking_up.await??;
        merging.await??;
        judge.finish()
    }
}
