//! Looks keys up again just before delivery, so that what the live consumer booked meanwhile costs no tokens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::feed::Load;
use crate::books::{Asked, Books, Lookup, Standing};
use crate::error::Result;
use crate::job::Job;
use crate::record::{Chunk, Fate};

/// With the live consumer's own claims as the guard, a stale look-up only costs a rollback.
const FRESH_WHEN_GUARDED: Duration = Duration::from_secs(30);

pub async fn run(
    job: &Job,
    books: &Arc<Books>,
    looked_up_at: Instant,
    mut read: mpsc::Receiver<Load>,
    screened: mpsc::Sender<Load>,
) -> Result<()> {
    let is_guarded = job.claims() && !job.uses_own_table();
    let fresh_for = if is_guarded && job.limit.rate.is_none() { FRESH_WHEN_GUARDED } else { Duration::from_secs(1) };
    let mut lookup = Lookup::new(job, books);
    while let Ok(slot) = screened.reserve().await {
        let Some(mut load) = read.recv().await else { break };
        if books.has_tables() && (load.has_doubtful || looked_up_at.elapsed() > fresh_for) {
            decide(&mut load.chunk, &mut lookup).await?;
        }
        slot.send(load);
    }
    Ok(())
}

async fn decide(chunk: &mut Chunk, lookup: &mut Lookup) -> Result<()> {
    let selected = (0..chunk.len()).map(|index| chunk.item(index).selected());
    let asked: Vec<_> = selected.map(|selected| Asked { key: selected.key, claim_key: selected.claim_key }).collect();
    let entries = lookup.entries(&asked).await?;
    for (index, fate) in chunk.fates.iter_mut().enumerate().filter(|(_, fate)| **fate == Fate::Deliver) {
        *fate = match entries.standing(index) {
            Standing::Absent => Fate::Deliver,
            Standing::Booked | Standing::ClaimedOnly => Fate::AlreadyApplied,
            Standing::Reclaimable => Fate::Reclaim,
            Standing::InDoubt => Fate::InDoubt(Standing::DOUBT.into()),
            Standing::Unfit(trouble) => Fate::Fail(trouble.into()),
        };
    }
    Ok(())
}
