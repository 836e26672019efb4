//! The run that an invocation works on: a new one, or a stored one.

use super::connected::Connected;
use super::{Options, resume};
use crate::error::Result;
use crate::job::Fingerprint;
use crate::plan::{Planned, Sample};
use crate::report::Timeline;
use crate::state::{Frozen, Journal, LeaseRow, Settled, State, Status, StoredRun};
use crate::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    New,
    Resume,
    Retry { in_doubt: bool },
}

/// A stored run, and what became of its records.
pub(super) type Last = (StoredRun, Journal);

pub(super) struct Choice {
    pub mode: Mode,
    pub run: StoredRun,
    pub journal: Journal,
    pub sample: Sample,
    pub notices: Vec<String>,
    /// The last run and its revision, which the choice rests on.
    pub last_seen: Option<(String, u64)>,
    /// The lease of the workers that are at this run already.
    pub joins: Option<LeaseRow>,
}

impl Choice {
    fn stored(mode: Mode, (run, journal): Last, notice: String) -> Self {
        let last_seen = Some((run.id.clone(), run.revision));
        Self { mode, run, journal, sample: Sample::default(), notices: vec![notice], last_seen, joins: None }
    }

    pub async fn resume(at: &Connected, (mut run, journal): Last, options: &Options) -> Result<Self> {
        let notice = resume::resume(at, &mut run, &journal, options).await?;
        Ok(Self::stored(Mode::Resume, (run, journal), notice))
    }

    pub async fn retry(at: &Connected, (mut run, journal): Last, in_doubt: bool) -> Result<Self> {
        let notice = resume::retry(at, &mut run, &journal, in_doubt).await?;
        Ok(Self::stored(Mode::Retry { in_doubt }, (run, journal), notice))
    }

    pub fn join(at: &Connected, last: Option<Last>, lease: LeaseRow) -> Result<Self> {
        let last = resume::join(at, last, &lease)?;
        let notice = format!("This joins the workers of run {}.", last.0.id);
        Ok(Self { joins: Some(lease), ..Self::stored(Mode::Resume, last, notice) })
    }

    pub async fn new_run(
        at: &Connected,
        planned: Planned,
        state: Option<&mut State>,
        last: Option<Last>,
    ) -> Result<Self> {
        let Planned { plan, sample, notes: mut notices, counted } = planned;
        let group = at.group_name(&plan, state).await?;
        notices.extend(at.repeat_notice());
        if let Some((run, journal)) = &last {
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
            most_seen: counted,
            note: None,
            was_killed: false,
            reached_the_end: false,
            timeline: Timeline::default(),
            workers_ended_at: None,
        };
        let id = uuid::Uuid::now_v7().to_string();
        let run = StoredRun { id, group, status: Status::Running, revision: 0, frozen, has_succeeded: false };
        let last_seen = last.map(|(run, _)| (run.id, run.revision));
        Ok(Self { mode: Mode::New, run, journal, sample, notices, last_seen, joins: None })
    }
}
