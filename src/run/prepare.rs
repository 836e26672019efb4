//! Everything that `run` does before it may write: the preflight, and the choice between a new run and a resume.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Options;
use super::connected::Connected;
use super::summary::{Draft, operator};
use crate::books::Purpose;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::{Fingerprint, Job};
use crate::plan::lost_heads;
use crate::report::{Report, ReportDir};
use crate::sink::{self, Sink};
use crate::state::{Frozen, Journal, Lease, Settled, State, Status, StoredRun};
use crate::words;

/// After this, "the last two hours" means something else than it did.
const RELATIVE_BOUNDS_AGE: SignedDuration = SignedDuration::from_hours(1);

/// A run that has passed its preflight, and has written nothing yet.
pub struct Run {
    pub(super) at: Connected,
    pub(super) options: Options,
    pub(super) state: State,
    /// `None` while there is no state database.
    pub(super) lease: Option<Lease>,
    pub(super) stored: StoredRun,
    pub(super) journal: Journal,
    pub(super) sink: Arc<dyn Sink>,
    pub(super) resumes: bool,
    /// The timestamps closest to the window.
    pub(super) nearest: (Option<i64>, Option<i64>),
    notices: Vec<String>,
}

impl Run {
    /// Plans a new run, or picks up the unfinished one.
    pub async fn prepare(job: &Job, options: &Options, control: &Control) -> Result<Self> {
        control.until_stopped(Self::preflight(job, options, control)).await
    }

    async fn preflight(job: &Job, options: &Options, control: &Control) -> Result<Self> {
        let mut state = State::at(options.state.as_ref())?;
        let at = Connected::open(job, if job.delivers() { Purpose::Deliver } else { Purpose::Audit }).await?;
        let (mut lease, mut unfinished) = (None, None);
        if state.open_existing().await? {
            lease = Some(state.lease(&job.name, &at.cluster.id, &holder()).await?);
            unfinished = state.last_run(&at.identity()).await?.filter(|run| run.status.is_resumable());
        }
        let (mut notices, mut nearest, mut sample, resumes) =
            (Vec::new(), (None, None), None, unfinished.is_some() && !options.fresh);
        let (mut stored, journal) = match unfinished {
            Some(mut run) if resumes => {
                let journal = state.journal(&run.id).await?;
                notices = resume(&at, &mut run, &journal, options).await?;
                (run, journal)
            }
            None if options.resume => {
                let remedy =
                    "`kreplay runs` lists the runs; check the window and --state. Without --resume, a new run starts.";
                return Err(Error::refused("there is no unfinished run of this job and window to resume", remedy));
            }
            abandoned => {
                let planned = at.plan(Purpose::Deliver, control).await?;
                notices.extend(
                    abandoned
                        .map(|run| format!("This abandons run {}. Its group {} is left as it is.", run.id, run.group)),
                );
                notices.extend(planned.notes.into_iter().chain(at.repeat_notice()));
                (nearest, sample) = (planned.sample.nearest, planned.sample.effect);
                let group = at.group_name(&planned.plan, lease.is_some().then_some(&mut state)).await?;
                let mut journal = Journal::default();
                journal.checkpoint = planned.plan.stretches.iter().map(|stretch| stretch.offsets.start).collect();
                let frozen = Frozen {
                    plan: planned.plan,
                    fingerprint: Fingerprint::of(job),
                    most_seen: 0,
                    note: None,
                    was_killed: false,
                };
                (StoredRun { id: uuid::Uuid::now_v7().to_string(), group, status: Status::Running, frozen }, journal)
            }
        };
        stored.frozen.note = options.note.clone().or(stored.frozen.note);
        let sink = sink::build(job, &at.books, sample)?;
        sink.check(resumes).await?;
        Ok(Self { at, options: options.clone(), state, lease, stored, journal, sink, resumes, nearest, notices })
    }

    /// The quick plan, to show before asking.
    pub fn plan(&self) -> Report {
        let plan = &self.stored.frozen.plan;
        let mut draft = Draft::new(&self.at, "plan", plan);
        draft.estimate(plan.likely_records().saturating_sub(self.journal.union(&Settled::ALL).len()), false);
        Report { group: Some(self.stored.group.clone()), notices: self.notices.clone(), ..draft.report }
    }

    /// Takes what the run needs, and records it. After this there is always a report.
    pub(super) async fn begin(&mut self) -> Result<Option<ReportDir>> {
        let dir = self.options.report_dir.as_deref().map(ReportDir::prepare).transpose()?;
        let identity = self.at.identity();
        if self.lease.is_none() {
            self.state.open().await?;
            self.lease = Some(self.state.lease(&identity.job, &identity.cluster, &holder()).await?);
            if !self.state.groups(&identity).await?.is_empty() {
                return Err(Error::refused(
                    "another run of this job began while this one was being planned",
                    "Run the same command again.",
                ));
            }
        }
        self.sink.open(self.journal.sink_mark.as_deref()).await?;
        self.stored.status = Status::Running;
        match self.resumes {
            true => self.state.update_run(&self.stored, None).await?,
            false => {
                self.state
                    .insert_run(&identity, &self.stored, &self.journal.checkpoint, self.sink.mark().as_deref())
                    .await?
            }
        }
        Ok(dir)
    }
}

fn holder() -> String {
    format!("{} since {:.0}", operator(), Timestamp::now())
}

/// Refuses to go on with a run that no longer means what it did. Returns notices for the plan.
async fn resume(at: &Connected, run: &mut StoredRun, journal: &Journal, options: &Options) -> Result<Vec<String>> {
    let (job, frozen) = (&at.job, &mut run.frozen);
    let changes = words::list(Fingerprint::of(job).changes_since(&frozen.fingerprint));
    if !changes.is_empty() {
        let cause = format!("run {} is unfinished, and the job's {changes} changed since it began", run.id);
        return Err(Error::refused(cause, "Undo the change to resume it, or abandon it with --fresh."));
    }
    let planned_at = frozen.plan.planned_at;
    if job.window.is_relative() && !options.resume && at.started_at.duration_since(planned_at) > RELATIVE_BOUNDS_AGE {
        return Err(Error::refused(
            format!(
                "run {} is unfinished, and took its window ({}) to mean what it did at {planned_at:.0}",
                run.id, job.window.extent
            ),
            "Pass --resume to finish that window, or --fresh to take it from now.",
        ));
    }
    frozen.plan.check_topic(&at.cluster).await?;
    let unread = frozen.plan.stretches.iter().zip(&journal.checkpoint);
    let mut unread: Vec<_> = unread
        .map(|(stretch, checkpoint)| stretch.over(stretch.offsets.start.max(*checkpoint)..stretch.offsets.end))
        .collect();
    let lost = lost_heads(&at.cluster, &mut unread).await?;
    frozen.plan.accept_loss(job, &lost)?;
    frozen.was_killed |= run.status == Status::Killed;
    let applied = words::count(journal.of(Settled::Applied).len(), "record");
    Ok(vec![format!("This resumes run {}, planned at {planned_at:.0}, which has applied {applied}.", run.id)])
}
