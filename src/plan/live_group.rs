//! Whether the job and the live consumer would see each other's work.

use std::sync::Arc;

use super::{Plan, Sample};
use crate::books::{Asked, Books, Lookup, Standing};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::kafka::Cluster;
use crate::record::Row;
use crate::words;

/// Refuses a job that would book the live consumer's records again. Returns notes for the plan.
pub(super) async fn check(
    job: &Job,
    plan: &Plan,
    cluster: &Cluster,
    books: &Arc<Books>,
    sample: &Sample,
) -> Result<Vec<String>> {
    let Some(group) = &job.source.live_group else { return Ok(Vec::new()) };
    let committed = cluster.committed(group, &plan.stretches).await?;
    let unreached = plan.stretches.iter().zip(&plan.likely_ends).zip(&committed);
    let unreached: u64 = unreached
        .map(|((stretch, end), at)| stretch.over(at.unwrap_or(0).max(stretch.offsets.start)..*end).len())
        .sum();
    let lag = match committed.iter().all(Option::is_none) {
        true => format!("group {group} has no offsets on this topic"),
        false => format!("group {group} has yet to reach {} of the window", words::count(unreached, "record")),
    };
    let mut notes = Vec::from_iter((unreached > 0).then(|| format!("The live {lag}. It may process them too.")));

    let Some(spec) = job.idempotency.as_ref().filter(|spec| !spec.allow_unmatched && books.has_tables()) else {
        return Ok(notes);
    };
    if spec.is_own_table() && unreached > 0 {
        return Err(Error::refused(
            format!("{lag}, and it does not look at kreplay_idempotency, so it would book them again"),
            "Wait until it has passed the window, or claim in the table that it uses. If it will never book them, set allow_unmatched = true under [idempotency].",
        ));
    }
    let asked: Vec<_> =
        sample.earlier_keys().map(|(key, claim_key)| Asked { key, claim_key, goal: Row::default() }).collect();
    if asked.is_empty() {
        notes.push("No record from before the window could show that the key matches the live consumer's.".into());
        return Ok(notes);
    }
    let mut lookup = Lookup::new(job, books, &Control::default());
    lookup.reads_all_claims = true;
    let entries = lookup.entries(&asked).await?;
    let claims = books.claims.as_ref().filter(|_| !spec.is_own_table());
    let is_known =
        |index| if claims.is_some() { entries.claim(index) } else { entries.standing(index) } != Standing::Absent;
    match claims.or(books.ledger.as_ref()) {
        Some(table) if !(0..asked.len()).any(is_known) => Err(Error::refused(
            format!(
                "none of {} from just before the window, such as `{}`, is in {}, so the live consumer seems to key its work differently",
                words::count(asked.len() as u64, "key"),
                if claims.is_some() { asked[0].claim_key } else { asked[0].key },
                table.table.name
            ),
            "Make `idempotency.key` give what the live consumer stores. If it does, and those rows are really absent, set allow_unmatched = true under [idempotency].",
        )),
        _ => Ok(notes),
    }
}
