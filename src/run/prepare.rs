//! Everything that `run` and `retry` do before they may write: the preflight, and the choice of run.

use std::sync::Arc;

use jiff::Timestamp;

use super::connected::Connected;
use super::summary::{Draft, operator};
use super::{Options, resume};
use crate::books::Purpose;
use crate::control::{Control, Live};
use crate::error::{Error, Result};
use crate::guard::Guards;
use crate::job::{Fingerprint, Job};
use crate::plan::{Planned, Sample};
use crate::replay::DeadLetters;
use crate::report::{Report, Timeline};
use crate::sink::{self, Sink};
use crate::state::{Frozen, Journal, Lease, Settled, State, Status, StoredRun};
use crate::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    New,
    Resume,
    Retry { in_doubt: bool },
}

/// A run that has passed its preflight, and has written nothing yet.
pub struct Run {
    pub(super) at: Connected,
    pub(super) options: Options,
    pub(super) state: State,
    /// The last run and its revision, which the choice rests on.
    last_seen: Option<(String, u64)>,
    pub(super) choice: Choice,
    pub(super) sink: Arc<dyn Sink>,
    pub(super) dead_letters: Option<Arc<DeadLetters>>,
}

/// The run that this invocation works on.
pub(super) struct Choice {
    pub mode: Mode,
    pub run: StoredRun,
    pub journal: Journal,
    pub sample: Sample,
    notices: Vec<String>,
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
        let at = Connected::open(job, if job.delivers() { Purpose::Deliver } else { Purpose::Audit }).await?;
        let (has_state, mut last) = (state.open_existing().await?, None);
        if has_state {
            state.await_vacancy(&at.identity()).await?;
            last = state.last_run_with_journal(&at.identity()).await?;
        }
        let last_seen = last.as_ref().map(|(run, _)| (run.id.clone(), run.revision));
        let goes_on = |(run, journal): &(StoredRun, Journal)| {
            run.status.is_resumable() && !options.fresh && !resume::is_false_start(&at, run, journal)
        };
        let absent = |what: &str| {
            Error::refused(
                format!("there is no {what}"),
                "`kreplay runs` lists the runs; check the window and --state.",
            )
        };
        let mut choice = match (mode, last.take_if(|last| mode != Mode::New || goes_on(last))) {
            (Mode::Retry { in_doubt }, Some((mut run, journal))) => {
                let notices = vec![resume::retry(&at, &mut run, &journal, in_doubt).await?];
                Choice { mode, run, journal, sample: Sample::default(), notices }
            }
            (Mode::Retry { .. }, None) => return Err(absent("run of this job and window to retry")),
            (_, Some((mut run, journal))) => {
                let notices = vec![resume::resume(&at, &mut run, &journal, options).await?];
                Choice { mode: Mode::Resume, run, journal, sample: Sample::default(), notices }
            }
            (_, None) if options.resume => return Err(absent("unfinished run of this job and window to resume")),
            (_, None) => {
                let planned = at.plan(Purpose::Deliver, control).await?;
                let group = at.group_name(&planned.plan, has_state.then_some(&mut state)).await?;
                Choice::new_run(&at, planned, group, last)
            }
        };
        choice.run.frozen.note = options.note.clone().or(choice.run.frozen.note);
        let sink = sink::build(job, &at.cluster, &at.books, &choice.sample.effects)?;
        let ((), dead_letters) = tokio::try_join!(sink.check(choice.mode != Mode::New), DeadLetters::prepare(job))?;
        choice.notices.extend(Guards::new(job, &at.cluster)?.notices().await);
        Ok(Self { at, options: options.clone(), state, last_seen, choice, sink, dead_letters })
    }

    /// The quick plan, to show before asking.
    pub fn plan(&self) -> Report {
        let Choice { mode, run, journal, notices, .. } = &self.choice;
        let mut draft = Draft::new(&self.at, "plan", &run.frozen.plan);
        if !matches!(mode, Mode::Retry { .. }) {
            let left = run.frozen.plan.likely_records().saturating_sub(journal.union(&Settled::ALL).len());
            draft.estimate(left.min(self.at.job.limit.max_applied.unwrap_or(u64::MAX)), false);
        }
        draft.report.context.note = run.frozen.note.clone();
        Report { group: Some(run.group.clone()), notices: notices.clone(), ..draft.report }
    }

    pub(super) async fn take_lease(&mut self) -> Result<Lease> {
        let holder = format!("process {} of {}, since {:.0}", std::process::id(), operator(), Timestamp::now());
        self.state.open().await?;
        self.state
            .lease(&self.at.identity(), &holder, &Live { run: self.choice.run.id.clone(), ..Live::default() })
            .await
    }

    /// Opens the sink and records the run. After this there is always a report.
    pub(super) async fn begin(&mut self) -> Result<()> {
        let (identity, Choice { mode, run, journal, .. }) = (self.at.identity(), &mut self.choice);
        if self.state.last_run(&identity).await?.map(|last| (last.id, last.revision)) != self.last_seen {
            return Err(Error::refused(
                "another process worked on this job while this one was planning",
                "Run the same command again.",
            ));
        }
        self.sink.open(journal.sink_mark.as_deref()).await?;
        run.status = Status::Running;
        match mode {
            Mode::New => self.state.insert_run(&identity, run, &journal.checkpoint, self.sink.mark().as_deref()).await,
            _ => self.state.update_run(run, None).await,
        }
    }
}

impl Choice {
    fn new_run(
        at: &Connected,
        Planned { plan, sample, notes: mut notices }: Planned,
        group: String,
        last: Option<(StoredRun, Journal)>,
    ) -> Self {
        notices.extend(at.repeat_notice());
        if let Some((run, journal)) = last {
            notices.extend(
                run.status
                    .is_resumable()
                    .then(|| format!("This abandons run {}. Its group {} is left as it is.", run.id, run.group)),
            );
            let doubtful = Some(journal.of(Settled::InDoubt).len()).filter(|records| *records > 0 && !at.job.claims());
            notices.extend(doubtful.map(|records| {
                format!(
                    "Run {} left {} in doubt. A new run sends any whose key it cannot find.",
                    run.id,
                    words::count(records, "record")
                )
            }));
        }
        let mut journal = Journal::default();
        journal.checkpoint = plan.stretches.iter().map(|stretch| stretch.offsets.start).collect();
        let frozen = Frozen {
            plan,
            fingerprint: Fingerprint::of(&at.job),
            most_seen: 0,
            note: None,
            was_killed: false,
            reached_the_end: false,
            timeline: Timeline::default(),
        };
        Self {
            mode: Mode::New,
            run: StoredRun {
                id: uuid::Uuid::now_v7().to_string(),
                group,
                status: Status::Running,
                revision: 0,
                frozen,
            },
            journal,
            sample,
            notices,
        }
    }
}
