//! Everything that `run` and `retry` do before they may write: the preflight, and the choice of run.

use std::sync::Arc;

use super::choice::{Choice, Mode};
use super::connected::Connected;
use super::summary::Draft;
use super::{Options, resume, workers};
use crate::books::Purpose;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::guard::Guards;
use crate::job::Job;
use crate::replay::DeadLetters;
use crate::report::Report;
use crate::sink::{self, Sink};
use crate::state::{Settled, State, Status};

/// A run that has passed its preflight, and has written nothing yet.
pub struct Run {
    pub(super) at: Connected,
    pub(super) options: Options,
    pub(super) state: State,
    pub(super) choice: Choice,
    pub(super) sink: Arc<dyn Sink>,
    pub(super) dead_letters: Option<Arc<DeadLetters>>,
}

impl Run {
    /// Plans a new run, or picks up the unfinished one.
    pub async fn prepare(job: &Job, options: &Options, control: &Control) -> Result<Self> {
        control.until_stopped(Self::preflight(job, Mode::New, options, control)).await
    }

    /// Picks up the last run, to deliver again what it left failed or missing; and, if asked, what is in doubt.
    pub async fn prepare_retry(job: &Job, in_doubt: bool, options: &Options, control: &Control) -> Result<Self> {
        control.until_stopped(Self::preflight(job, Mode::Retry { in_doubt }, options, control)).await
    }

    async fn preflight(job: &Job, mode: Mode, options: &Options, control: &Control) -> Result<Self> {
        let mut state = State::at(options.state.as_ref())?;
        let mut job = job.clone();
        job.limit.max_applied = job.limit.max_applied.into_iter().chain(options.canary).min();
        let job = &job;
        if !job.delivers() {
            return Err(sink::no_sink());
        }
        check_schedule(job)?;
        if options.workers {
            workers::check(job, state.url(), mode)?;
        }
        let at = Connected::open(job, Purpose::Deliver).await?;
        let (has_state, mut crew, mut last) = (state.open_existing().await?, None, None);
        if has_state {
            crew = state.await_vacancy(&at.identity(), options.workers).await?;
            last = state.last_run_with_journal(&at.identity()).await?;
        }
        let absent = |what: &str| {
            Error::refused(
                format!("there is no {what}"),
                "`kreplay runs` lists the runs; check the window and --state.",
            )
        };
        let choice = match (crew, mode, last) {
            (Some(lease), _, last) => Choice::join(&at, last, lease)?,
            (_, Mode::Retry { in_doubt }, Some(last)) => Choice::retry(&at, last, in_doubt).await?,
            (_, Mode::Retry { .. }, None) => return Err(absent("run of this job and window to retry")),
            (.., Some(last)) if resume::goes_on(&at, &last, options) => Choice::resume(&at, last, options).await?,
            _ if options.resume => return Err(absent("unfinished run of this job and window to resume")),
            (.., last) => {
                let planned = at.plan(Purpose::Deliver, control).await?;
                Choice::new_run(&at, planned, has_state.then_some(&mut state), last).await?
            }
        };
        let mut run = Self::assemble(at, options.clone(), state, choice).await?;
        run.choice.notices.extend(Guards::new(job, &run.at.cluster)?.notices().await);
        Ok(run)
    }

    /// Makes the sink, and has it check the job.
    pub(super) async fn assemble(at: Connected, options: Options, state: State, mut choice: Choice) -> Result<Self> {
        choice.run.frozen.note = options.note.clone().or(choice.run.frozen.note);
        let sink = sink::build(&at.job, &at.cluster, &at.books, &choice.sample.effects)?;
        let ((), dead_letters) = tokio::try_join!(sink.check(choice.mode != Mode::New), DeadLetters::prepare(&at.job))?;
        Ok(Self { at, options, state, choice, sink, dead_letters })
    }

    /// The records that are not settled, judged by the offsets alone.
    pub(super) fn likely_left(&self) -> u64 {
        let Choice { run, journal, .. } = &self.choice;
        run.frozen.plan.likely_records().saturating_sub(journal.union(&Settled::ALL).len())
    }

    /// The quick plan, to show before asking.
    pub fn plan(&self) -> Report {
        let Choice { mode, run, notices, .. } = &self.choice;
        let mut draft = Draft::new(&self.at, "plan", &run.frozen.plan);
        if !matches!(mode, Mode::Retry { .. }) {
            draft.estimate(self.likely_left().min(self.at.job.limit.max_applied.unwrap_or(u64::MAX)), false);
        }
        draft.report.context.note = run.frozen.note.clone();
        Report { group: Some(run.group.clone()), notices: notices.clone(), ..draft.report }
    }

    /// Opens the sink, and records the run unless other workers have. After this there is always a report.
    pub(super) async fn begin(&mut self) -> Result<()> {
        let (identity, Choice { mode, run, journal, last_seen, joins, .. }) = (self.at.identity(), &mut self.choice);
        if joins.is_none() && self.state.last_run(&identity).await?.map(|last| (last.id, last.revision)) != *last_seen {
            return Err(Error::refused(
                "another process worked on this job while this one was planning",
                "Run the same command again.",
            ));
        }
        self.sink.open(journal.sink_mark.as_deref()).await?;
        let mark = self.sink.mark();
        if mark.is_some() && self.options.workers {
            return Err(workers::unshareable_sink());
        }
        run.status = Status::Running;
        let period = self.at.job.window.period.as_ref().map(|period| &period.times);
        match mode {
            _ if joins.is_some() => Ok(()),
            Mode::New => self.state.insert_run(&identity, run, &journal.checkpoint, mark.as_deref(), period).await,
            _ => self.state.update_run(run, None).await,
        }
    }
}

fn check_schedule(job: &Job) -> Result<()> {
    const REMEDY: &str = "`kreplay backfill` runs the periods that are due. For one period, pass its --from and --to.";
    if job.window.spans_schedule {
        return Err(Error::refused("the job has a [schedule], and so no window of its own", REMEDY));
    }
    if job.window.period.as_ref().is_some_and(|period| !period.is_due) {
        return Err(Error::refused(
            "this period is not due: late records may still come, and `backfill` would run it again",
            "Wait until `window.lateness` has passed since its end.",
        ));
    }
    if job.window.period.is_none() && job.file_sink().is_some_and(|file| file.pattern.is_some()) {
        return Err(Error::refused("`sink.path` has {period}, and the window is not one period", REMEDY));
    }
    Ok(())
}
