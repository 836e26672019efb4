//! What retention or a deletion may have taken from the window.

use super::{Log, Plan};
use crate::error::{Error, Result};
use crate::job::{Gaps, Job};
use crate::kafka::{Cluster, Seek, Stretch};
use crate::words;

const ALLOW: &str = "To replay what is left, and end `incomplete`, add under [window]: gaps = \"allow\"";

/// Moves each stretch's start up to its log's, and returns what that cut off.
fn clip(stretches: &mut [Stretch], log_starts: impl IntoIterator<Item = i64>) -> Vec<Stretch> {
    let cut = |(stretch, log_start): (&mut Stretch, i64)| {
        let lost = stretch.over(stretch.offsets.start..log_start.min(stretch.offsets.end));
        stretch.offsets.start = stretch.offsets.start.max(lost.offsets.end);
        (lost.len() > 0).then_some(lost)
    };
    stretches.iter_mut().zip(log_starts).filter_map(cut).collect()
}

/// Clips the stretches to what the logs hold now, and returns what is gone.
pub(crate) async fn lost_heads(cluster: &Cluster, stretches: &mut [Stretch]) -> Result<Vec<Stretch>> {
    let log_starts = cluster.edges(stretches, Seek::LogStart).await?;
    Ok(clip(stretches, log_starts))
}

impl Plan {
    /// Notes records that are gone before they were replayed, if the job allows that.
    pub fn accept_loss(&mut self, job: &Job, lost: &[Stretch]) -> Result<()> {
        if lost.is_empty() {
            return Ok(());
        }
        if job.window.gaps != Gaps::Allow {
            return Err(Error::refused(
                format!("records of the window are no longer in the log: {}", words::list(lost)),
                ALLOW,
            ));
        }
        self.gaps.push(format!("These records were deleted before they could be read: {}.", words::list(lost)));
        Ok(())
    }
}

pub(super) fn check(job: &Job, plan: &mut Plan, log: &Log, has_older: &[bool]) -> Result<()> {
    let lost = clip(&mut plan.stretches, log.whole.iter().map(|whole| whole.offsets.start));
    plan.likely_ends.iter_mut().zip(&plan.stretches).for_each(|(end, stretch)| *end = stretch.offsets.start.max(*end));
    plan.accept_loss(job, &lost)?;

    let Some(from) = plan.times.from else { return Ok(()) };
    let headless = log.whole.iter().zip(has_older).filter(|(whole, has_older)| whole.offsets.start > 0 && !**has_older);
    let headless: Vec<_> =
        headless.map(|(whole, _)| format!("{} (now from offset {})", log.name(whole), whole.offsets.start)).collect();
    if headless.is_empty() {
        return Ok(());
    }
    let doubt =
        format!("partition {} lost its head, and no record older than the window survives", words::list(headless));
    let is_within_retention = log.settings.is_some_and(|settings| {
        !settings.limited_by_size
            && settings.retention_millis.is_none_or(|kept| log.now.as_millisecond().saturating_sub(kept) < from)
    });
    match job.window.gaps {
        Gaps::TrustRetention if is_within_retention => {
            plan.caveats.push(format!(
                "As `gaps` says, retention is trusted not to have reached the window, although {doubt}."
            ));
        }
        Gaps::Allow => plan.gaps.push(format!("Part of the window may be gone: {doubt}.")),
        _ => {
            let trust = "\nRetention cannot have reached the window, so if nobody deleted records by hand, add instead: gaps = \"trust-retention\"";
            let remedy = format!("{ALLOW}{}", if is_within_retention { trust } else { "" });
            return Err(Error::refused(format!("part of the window may be gone: {doubt}"), remedy));
        }
    }
    Ok(())
}
