//! A run from its first write to its report: survey the window, deliver what is absent, and check.

use std::time::Instant;

use super::Run;
use super::check::Check;
use super::summary::{self, Draft};
use crate::control::{Control, Phase};
use crate::error::{ErrorKind, Result};
use crate::kafka::{ReplayGroup, Stretch};
use crate::plan::lost_heads;
use crate::reconcile::{Audit, Index};
use crate::record::OffsetSet;
use crate::replay::{Ending, Replay, Wanted};
use crate::report::{Deliveries, Records, Report, Sheets};
use crate::state::{Settled, Status};
use crate::words;

/// The window as it stood before this invocation delivered anything.
pub(super) struct Survey {
    pub index: Index,
    pub audit: Audit,
}

impl Run {
    /// Replays and reconciles. An error means that nothing was written; any later failure is in the report.
    pub async fn execute(mut self, control: &Control) -> Result<Report> {
        let dir = self.begin().await?;
        let group =
            ReplayGroup::start(&self.at.cluster.source, &self.stored.group, self.stored.frozen.plan.stretches.clone())?;
        group.commit(&self.journal.checkpoint);
        self.at.cluster = self.at.cluster.patient();

        let mut survey = None;
        let delivered = self.deliver(&group, &mut survey, control).await;
        let closed = self.sink.close().await;
        let ending = match delivered.and_then(|ending| closed.map(|()| ending)) {
            Err(error) if error.kind == ErrorKind::Interrupted => Ok(Ending::Signal),
            ending => ending,
        };

        let (plan, mut sheets) = (&self.stored.frozen.plan, Sheets::default());
        let mut draft = Draft::new(&self.at, "run", plan);
        draft.near(self.nearest);
        draft.report.records = Some(self.records(survey.as_ref()));
        let mut is_finished = false;
        let check = Check { at: &self.at, frozen: &self.stored.frozen, journal: &self.journal, dir: dir.as_ref() };
        match check.run(ending, survey, &mut draft, &mut sheets, control).await {
            Ok(reached_the_end) => is_finished = reached_the_end,
            Err(error) => draft.fail(error),
        }
        if !is_finished {
            let resume = "Run the same command again to carry on, or add --fresh to start over.";
            draft.report.next_step.get_or_insert_with(|| resume.into());
        }
        if self.stored.frozen.was_killed {
            draft.report.caveats.push(self.kill_caveat().into());
        }
        let mut report = draft.conclude();
        (report.run, report.group) = (Some(self.stored.id.clone()), Some(self.stored.group.clone()));
        (report.context.note, report.context.state) =
            (self.stored.frozen.note.clone(), Some(self.state.url().to_string()));

        report.caveats.extend(group.close(report.exit_code == 0 && !self.options.keep_group).await);
        summary::file(&mut report, dir.as_ref(), sheets);
        self.stored.status = if is_finished { Status::Finished } else { Status::Unfinished };
        let compacted = self.state.compact(&self.stored.id, &self.journal).await;
        if let Err(error) = compacted.and(self.state.update_run(&self.stored, Some(&report)).await) {
            report.caveats.push(format!("This report is not stored, and the run will look unfinished: {error}."));
        }
        Ok(report)
    }

    fn kill_caveat(&self) -> &'static str {
        match self.at.books.has_tables() {
            true => "This run was killed and resumed. What it applied in its last moments counts as already applied.",
            false if self.sink.mark().is_some() => "This run was killed and resumed.",
            false => "This run was killed and resumed. What it sent in its last moments was sent again.",
        }
    }

    async fn deliver(&mut self, group: &ReplayGroup, survey: &mut Option<Survey>, control: &Control) -> Result<Ending> {
        let plan = &self.stored.frozen.plan;
        let mut stretches = plan.stretches.clone();
        let mut wanted = Wanted {
            ends: stretches.iter().map(|stretch| stretch.offsets.end).collect(),
            stretches: Vec::new(),
            only: None,
            settled: self.journal.union(&Settled::ALL),
            doubtful: OffsetSet::default(),
            looked_up_at: Instant::now(),
        };
        // The preflight has judged what this cuts off; the check will find that it is gone.
        if self.resumes {
            lost_heads(&self.at.cluster, &mut stretches).await?;
        }
        let mut total = plan.likely_records().saturating_sub(wanted.settled.len());
        if self.at.books.layout.is_keyed() {
            let index = self.at.index(plan, stretches, control).await?;
            let audit = self.at.comparison(&self.journal).run(&index, &mut Sheets::default(), control).await?;
            let span = |(slot, stretch): (usize, &Stretch)| stretch.over(audit.wanted.span(slot).unwrap_or(0..0));
            wanted.stretches = plan.stretches.iter().enumerate().map(span).collect();
            for (end, stretch) in wanted.ends.iter_mut().zip(&plan.stretches) {
                let held_back = index
                    .contents
                    .coverage
                    .held_back
                    .iter()
                    .find(|held| held.partition == stretch.partition && held.topic == stretch.topic);
                *end = held_back.map_or(*end, |held| held.offsets.start);
            }
            (total, wanted.only, wanted.doubtful) =
                (audit.wanted.len(), Some(audit.wanted.clone()), audit.doubtful.clone());
            tracing::info!(
                "{} in the window, {} to deliver",
                words::count(index.contents.in_window, "record"),
                words::thousands(total)
            );
            self.stored.frozen.most_seen = self.stored.frozen.most_seen.max(index.contents.in_window);
            self.state.update_run(&self.stored, None).await?;
            *survey = Some(Survey { index, audit });
        } else {
            let rest = |(stretch, checkpoint): (&Stretch, &i64)| {
                stretch.over(stretch.offsets.start.max(*checkpoint)..stretch.offsets.end)
            };
            wanted.stretches = stretches.iter().zip(&self.journal.checkpoint).map(rest).collect();
        }
        control.begin(Phase::Replaying, total);
        let (at, stored) = (&self.at, &self.stored);
        let replay = Replay {
            job: &at.job,
            cluster: &at.cluster,
            books: &at.books,
            plan: &stored.frozen.plan,
            sink: &self.sink,
            group,
            run: &stored.id,
        };
        replay.deliver(wanted, &mut self.state, &mut self.journal, control).await
    }

    fn records(&self, survey: Option<&Survey>) -> Records {
        let settled = |outcome| self.journal.of(outcome).len();
        let [applied, declined, failed, in_doubt] =
            [Settled::Applied, Settled::Declined, Settled::Failed, Settled::InDoubt].map(settled);
        let mut records = Records {
            filtered: settled(Settled::Filtered),
            repeated: settled(Settled::Repeated),
            already_applied: settled(Settled::AlreadyApplied),
            deliveries: Some(Deliveries { applied, declined, failed, in_doubt }),
            ..Records::default()
        };
        if let Some(Survey { index, audit }) = survey {
            (records.filtered, records.repeated) = (index.contents.filtered, audit.repeated);
            records.already_applied += audit.already_applied;
            records.pending = audit.wanted.without(&self.journal.union(&Settled::ALL)).len();
        }
        let counts = [
            records.filtered,
            records.repeated,
            records.already_applied,
            applied,
            declined,
            failed,
            in_doubt,
            records.pending,
        ];
        Records { in_window: counts.iter().sum(), ..records }
    }
}
