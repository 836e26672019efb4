//! Looks keys up again just before delivery, so that what the live consumer booked meanwhile costs no tokens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::Wanted;
use super::feed::Load;
use crate::books::{Asked, Books, Lookup, Standing};
use crate::control::Control;
use crate::error::Result;
use crate::job::Job;
use crate::record::{Chunk, Fate};

/// With the live consumer's own claims as the guard, a stale look-up only costs a rollback.
const FRESH_WHEN_GUARDED: Duration = Duration::from_secs(30);
const FRESH: Duration = Duration::from_secs(1);

pub struct Screen {
    /// `None` if there is no table to ask.
    lookup: Option<Lookup>,
    /// Until then, what the survey found will do.
    stale_at: Option<Instant>,
    despite_doubt: bool,
}

impl Screen {
    pub fn new(job: &Job, books: &Arc<Books>, wanted: &Wanted, control: &Control) -> Self {
        let is_guarded = job.claims() && !job.uses_own_table() && job.limit.rate.is_none();
        Self {
            lookup: books.has_tables().then(|| Lookup::new(job, books, control)),
            // A large window takes longer to deliver, and would otherwise be looked up twice.
            stale_at: wanted
                .looked_up_at
                .map(|at| at + if is_guarded { FRESH_WHEN_GUARDED.max(5 * at.elapsed()) } else { FRESH }),
            // Taking over a claim that may be in the live consumer's hands could book its key twice.
            despite_doubt: wanted.despite_doubt && !job.claims(),
        }
    }

    pub async fn run(self, mut read: mpsc::Receiver<Load>, screened: mpsc::Sender<Load>) -> Result<()> {
        while let Ok(slot) = screened.reserve().await {
            let Some(mut load) = read.recv().await else { break };
            if load.has_doubtful || self.stale_at.is_none_or(|at| Instant::now() > at) {
                self.decide(&mut load.chunk).await?;
            }
            slot.send(load);
        }
        Ok(())
    }

    async fn decide(&self, chunk: &mut Chunk) -> Result<()> {
        let Some(lookup) = &self.lookup else { return Ok(()) };
        let selected = (0..chunk.len()).map(|index| chunk.item(index).selected());
        let asked: Vec<_> = selected
            .map(|selected| Asked { key: selected.key, claim_key: selected.claim_key, goal: selected.goal })
            .collect();
        let entries = lookup.entries(&asked).await?;
        for (index, fate) in chunk.fates.iter_mut().enumerate().filter(|(_, fate)| **fate == Fate::Deliver) {
            *fate = match entries.standing(index) {
                Standing::Absent => Fate::Deliver,
                Standing::Booked | Standing::ClaimedOnly => Fate::AlreadyApplied,
                Standing::Reclaimable => Fate::Reclaim,
                Standing::Redoable => Fate::Redo,
                Standing::InDoubt if self.despite_doubt => Fate::Deliver,
                Standing::InDoubt => Fate::InDoubt(Standing::DOUBT.into()),
                Standing::Unfit(trouble) => Fate::Fail(trouble.into()),
            };
        }
        Ok(())
    }
}
