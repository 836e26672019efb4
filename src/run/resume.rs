//! Whether a stored run still means what it did, so that it may be resumed or retried.

use jiff::SignedDuration;

use super::Options;
use super::choice::Last;
use super::connected::Connected;
use crate::error::{Error, Result};
use crate::job::Fingerprint;
use crate::plan::lost_heads;
use crate::state::{Journal, LeaseRow, Settled, Status, StoredRun};
use crate::words;

/// After this, "the last two hours" means something else than it did.
const RELATIVE_BOUNDS_AGE: SignedDuration = SignedDuration::from_hours(1);

/// A worker that starts within this time after the others have ended is taken to be one of them.
const STRAGGLER_AGE: SignedDuration = SignedDuration::from_mins(10);

/// Whether `run` picks this one up, rather than start another.
pub(super) fn goes_on(at: &Connected, (run, journal): &Last, options: &Options) -> bool {
    // With the SQL sink a new run does no harm. With another, it would send again what was just sent.
    let is_straggler = options.workers
        && !at.job.claims()
        && Fingerprint::of(&at.job) == run.frozen.fingerprint
        && run.frozen.workers_ended_at.is_some_and(|end| at.started_at.duration_since(end) < STRAGGLER_AGE);
    !options.fresh && (is_straggler || run.status.is_resumable() && !is_false_start(at, run, journal))
}

/// The run of the workers that hold this lease, if this process has the same job.
pub(super) fn join(at: &Connected, last: Option<Last>, lease: &LeaseRow) -> Result<Last> {
    let busy = |how: &str| {
        Error::refused(
            format!("workers are running job {} with {how}", at.job.name),
            "Give every worker the same job file and flags; or end the others with `kreplay stop`.",
        )
    };
    let last = last.filter(|(run, _)| run.id == lease.live.run).ok_or_else(|| busy("another window"))?;
    match words::list(Fingerprint::of(&at.job).changes_since(&last.0.frozen.fingerprint)) {
        changes if changes.is_empty() => Ok(last),
        changes => Err(busy(&format!("another {changes}"))),
    }
}

/// A run that a wrong job kept from delivering anything need not stand in the way of the mended one.
fn is_false_start(at: &Connected, run: &StoredRun, journal: &Journal) -> bool {
    let has_changed = Fingerprint::of(&at.job).changes_since(&run.frozen.fingerprint).next().is_some();
    let has_effects = !journal.union(&[Settled::Applied, Settled::Declined, Settled::InDoubt]).is_empty();
    has_changed && !has_effects && run.status == Status::Unfinished && !run.frozen.was_killed
}

/// Returns a notice for the plan.
pub(super) async fn resume(
    at: &Connected,
    run: &mut StoredRun,
    journal: &Journal,
    options: &Options,
) -> Result<String> {
    let (job, planned_at) = (&at.job, run.frozen.plan.planned_at);
    let changes = words::list(Fingerprint::of(job).changes_since(&run.frozen.fingerprint));
    if !changes.is_empty() {
        let cause = format!("run {} is unfinished, and the job's {changes} changed since it began", run.id);
        return Err(Error::refused(cause, "Undo the change to resume it, or abandon it with --fresh."));
    }
    if job.window.is_relative() && !options.resume && !run.status.is_resumable() {
        return Err(Error::refused(
            format!(
                "workers have just finished run {}, and this may be a late one of them, or mean the window ({}) anew",
                run.id, job.window.extent
            ),
            "Pass --fresh to take the window from now, or --resume to check that run again.",
        ));
    }
    if job.window.is_relative() && !options.resume && at.started_at.duration_since(planned_at) > RELATIVE_BOUNDS_AGE {
        return Err(Error::refused(
            format!(
                "run {} is unfinished, and took its window ({}) to mean what it did at {planned_at:.0}",
                run.id, job.window.extent
            ),
            "Pass --resume to finish that window, or --fresh to take it from now.",
        ));
    }
    take_over(at, run, journal).await?;
    let applied = words::count(journal.of(Settled::Applied).len(), "record");
    Ok(format!("This resumes run {}, planned at {planned_at:.0}, which has applied {applied}.", run.id))
}

/// The sink may have been mended since; that is what a retry is for. Returns a notice for the plan.
pub(super) async fn retry(at: &Connected, run: &mut StoredRun, journal: &Journal, in_doubt: bool) -> Result<String> {
    let fingerprint = Fingerprint::of(&at.job);
    let changes =
        words::list(fingerprint.changes_since(&run.frozen.fingerprint).filter(|part| *part != Fingerprint::SINK));
    if !changes.is_empty() {
        return Err(Error::refused(
            format!("the job's {changes} changed since run {}", run.id),
            "Undo the change, or start a new run with `kreplay run`.",
        ));
    }
    take_over(at, run, journal).await?;
    if run.frozen.reached_the_end {
        run.frozen.fingerprint = fingerprint;
    }
    let doubtful = match (journal.of(Settled::InDoubt).len(), in_doubt) {
        (0, _) => String::new(),
        (records, true) => {
            format!(" So are {} in doubt, which may then take effect twice.", words::count(records, "record"))
        }
        (records, false) => {
            format!(" {} in doubt will be left; --in-doubt adds them.", words::count(records, "record"))
        }
    };
    let failed = words::count(journal.of(Settled::Failed).len(), "failed record");
    Ok(format!(
        "This retries run {}. Its {failed}, and any whose key is missing, are delivered again.{doubtful}",
        run.id
    ))
}

async fn take_over(at: &Connected, run: &mut StoredRun, journal: &Journal) -> Result<()> {
    let plan = &mut run.frozen.plan;
    plan.check_topic(&at.cluster).await?;
    let mut unread = plan.beyond(&journal.checkpoint);
    let lost = lost_heads(&at.cluster, &mut unread).await?;
    plan.accept_loss(&at.job, &lost)?;
    run.frozen.was_killed |= run.status == Status::Killed;
    Ok(())
}
