//! `plan` and `reconcile`, which change nothing.

use super::Options;
use super::connected::Connected;
use super::summary::{self, Draft};
use crate::books::Purpose;
use crate::control::Control;
use crate::error::{Error, ErrorKind, Result};
use crate::guard::Guards;
use crate::job::Job;
use crate::plan::Planned;
use crate::reconcile::{Audit, Comparison};
use crate::replay::DeadLetters;
use crate::report::{Report, ReportDir, Sheets};
use crate::sink;
use crate::state::Journal;
use crate::words::count;

/// What a run would do. Unless `quick`, it reads the window and counts what is booked and what is missing.
pub async fn plan(job: &Job, quick: bool, options: &Options, control: &Control) -> Result<Report> {
    let purpose = if job.delivers() { Purpose::Deliver } else { Purpose::Audit };
    let at = control.until_stopped(Connected::open(job, purpose)).await?;
    let mut planned = control.until_stopped(at.plan(purpose, control)).await?;
    let mut draft = Draft::new(&at, "plan", &planned.plan);
    draft.report.notices = std::mem::take(&mut planned.notes);
    if job.delivers() {
        let (mut state, has_state) = options.open_state().await?;
        let last = if has_state { state.last_run(&at.identity()).await? } else { None };
        let unfinished = last.filter(|run| run.status.is_resumable());
        sink::build(job, &at.cluster, &at.books, &planned.sample.effects)?
            .check(unfinished.is_some() || job.window.spans_schedule)
            .await?;
        DeadLetters::prepare(job).await?;
        draft.report.group = Some(match unfinished {
            Some(run) => {
                draft.report.notices.push(format!(
                    "Run {} is unfinished. `run` resumes it, within the offsets that it froze; --fresh abandons it.",
                    run.id
                ));
                run.group
            }
            None => at.group_name(&planned.plan, has_state.then_some(&mut state)).await?,
        });
        draft.report.notices.extend(at.repeat_notice());
        draft.report.notices.extend(Guards::new(job, &at.cluster)?.notices().await);
    }
    if quick {
        draft.estimate(planned.plan.likely_records(), false);
        return Ok(draft.report);
    }
    let journal = Journal::default();
    let comparison =
        Comparison { reads_all_claims: at.books.claims.is_some() && !job.uses_own_table(), ..at.comparison(&journal) };
    let audit = compare(&at, &planned, &comparison, &mut draft, &mut Sheets::default(), control).await?;
    let pending = draft.report.records.map_or(0, |records| records.pending);
    draft.estimate(pending, true);
    let notices = [
        (audit.unclaimed, "with rows and no claim, as after a purge. They count as booked, and are not booked again"),
        (
            audit.claimed_only,
            "with a claim and no rows. They are not delivered again; `reconcile` prints the SQL that releases them",
        ),
    ];
    let notices = notices
        .into_iter()
        .filter(|(keys, _)| *keys > 0)
        .map(|(keys, what)| format!("The window has {} {what}.", count(keys, "key")));
    draft.report.notices.extend(notices);
    draft.report.notices.extend(draft.edge_warnings(&planned.plan));
    if draft.report.records.is_some_and(|records| records.in_window == 0) {
        draft.report.notices.push(draft.emptiness());
    }
    Ok(draft.report)
}

/// Compares the window with the tables, with or without an earlier run.
pub async fn reconcile(job: &Job, options: &Options, control: &Control) -> Result<Report> {
    let at = control.until_stopped(Connected::open(job, Purpose::Audit)).await?;
    if !at.books.has_tables() {
        return Err(Error::job(
            "the job names no table to compare the window with",
            "Add [reconcile] with `url`, `table` and `key`.",
        ));
    }
    let planned = control.until_stopped(at.plan(Purpose::Audit, control)).await?;
    let declined = at.declined(&planned.plan, options).await?;
    let dir = options.report_dir.as_deref().map(ReportDir::prepare).transpose()?;
    let (mut draft, mut sheets) = (Draft::new(&at, "reconcile", &planned.plan), at.sheets(dir.as_ref(), false)?);
    draft.report.context.note = options.note.clone();
    match compare(&at, &planned, &at.comparison(&declined), &mut draft, &mut sheets, control).await {
        Ok(_) => sheets.summarise(&mut draft.report),
        Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
        Err(error) => {
            draft.fail(error);
            sheets = Sheets::default();
        }
    }
    let mut report = draft.conclude();
    summary::write_files(&mut report, dir.as_ref(), sheets);
    Ok(report)
}

async fn compare(
    at: &Connected,
    planned: &Planned,
    comparison: &Comparison<'_>,
    draft: &mut Draft<'_>,
    sheets: &mut Sheets,
    control: &Control,
) -> Result<Audit> {
    let plan = &planned.plan;
    let index = at.index(plan, plan.stretches.clone(), control).await?;
    let audit = comparison.run(&index, sheets, control).await?;
    plan.check_topic(&at.cluster.patient()).await?;
    draft.nearest.add(planned.sample.nearest);
    draft.coverage(plan, &index.contents.coverage);
    draft.report.records = Some(summary::records(&index.contents, &audit));
    if at.books.has_tables() {
        draft.audit(&audit, false);
    }
    Ok(audit)
}
