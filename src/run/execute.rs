//! A run from its first write to its report: survey the window, deliver what is absent, and check.

use super::Run;
use super::check::Check;
use super::monitor::{Monitor, Monitoring};
use super::notify::notify;
use super::prepare::Mode;
use super::summary::{self, Draft};
use super::survey::Survey;
use crate::control::Control;
use crate::error::{ErrorKind, Result};
use crate::guard::Guards;
use crate::kafka::ReplayGroup;
use crate::replay::{Ending, Replay, Wanted};
use crate::report::{Deliveries, Records, Report, ReportDir, Sheets, Timeline};
use crate::state::{Settled, Status};

impl Run {
    /// Replays and reconciles. An error means that nothing was written; any later failure is in the report.
    pub async fn execute(mut self, control: &Control) -> Result<Report> {
        let dir = self.options.report_dir.as_deref().map(ReportDir::prepare).transpose()?;
        let guards = Guards::new(&self.at.job, &self.at.cluster)?;
        let lease = self.take_lease().await?;
        let monitor = Monitor {
            job: self.at.job.name.clone(),
            run: self.choice.run.id.clone(),
            job_rate: self.at.job.limit.rate,
            state: self.state.twin(),
            safe_for: lease.safe_for(),
            control: control.clone(),
            timeline: self.choice.run.frozen.timeline.clone(),
        };
        let report = self.under_lease(monitor.start(guards.watch(control.clone())), dir, control).await;
        self.state.release(lease).await;
        if let Ok(report) = &report {
            notify(&self.at.job, &self.choice.run.id, report).await;
        }
        report
    }

    async fn under_lease(
        &mut self,
        monitoring: Monitoring,
        dir: Option<ReportDir>,
        control: &Control,
    ) -> Result<Report> {
        let run = &self.choice.run;
        let group = ReplayGroup::start(&self.at.cluster.source, &run.group, run.frozen.plan.stretches.clone())?;
        self.begin().await?;
        let announced = tokio::spawn(notify(&self.at.job, &self.choice.run.id, &self.plan()));
        group.commit(&self.choice.journal.checkpoint);
        self.at.cluster = self.at.cluster.patient();

        let mut survey = None;
        let delivered = self.deliver(&group, &mut survey, control).await;
        let closed = self.sink.close().await;
        let ending = match delivered.and_then(|ending| closed.map(|()| ending)) {
            Err(error) if error.kind == ErrorKind::Interrupted => Ok(Ending::Stopped),
            ending => ending,
        };

        let (plan, mut sheets) = (&self.choice.run.frozen.plan, Sheets::default());
        let mut draft =
            Draft::new(&self.at, if matches!(self.choice.mode, Mode::Retry { .. }) { "retry" } else { "run" }, plan);
        draft.near(self.choice.sample.nearest);
        draft.report.records = Some(self.records(survey.as_ref()));
        let mut is_finished = false;
        let check =
            Check { at: &self.at, frozen: &self.choice.run.frozen, journal: &self.choice.journal, dir: dir.as_ref() };
        match check.run(ending, survey, &mut draft, &mut sheets, control).await {
            Ok(reached_the_end) => is_finished = reached_the_end,
            Err(error) => draft.fail(error),
        }
        let (timeline, lost_lease) =
            monitoring.finish().await.unwrap_or_else(|error| (Timeline::default(), Some(error)));
        lost_lease.into_iter().for_each(|error| draft.fail(error));
        if let Some(reason) = control.gauges().stop_reason.as_ref().filter(|_| !is_finished) {
            draft.report.caveats.push(format!("The run was stopped: {reason}."));
        }
        if !is_finished {
            let resume = match self.choice.mode {
                Mode::Retry { .. } => "The run is not finished: `kreplay run` carries on with it.",
                _ if self.options.canary.is_some() => {
                    "If the canary looks right, run the same command without --canary."
                }
                _ => "Run the same command again to carry on, or add --fresh to start over.",
            };
            draft.report.next_step.get_or_insert_with(|| resume.into());
        }
        if self.choice.run.frozen.was_killed {
            draft.report.caveats.push(self.kill_caveat().into());
        }
        let mut report = draft.conclude();
        (report.timeline, self.choice.run.frozen.timeline) = (timeline.clone(), timeline);
        (report.run, report.group) = (Some(self.choice.run.id.clone()), Some(self.choice.run.group.clone()));
        (report.context.note, report.context.state) =
            (self.choice.run.frozen.note.clone(), Some(self.state.url().to_string()));

        report.caveats.extend(group.close(report.exit_code == 0 && !self.options.keep_group).await);
        summary::file(&mut report, dir.as_ref(), sheets);
        self.choice.run.status = if is_finished { Status::Finished } else { Status::Unfinished };
        self.choice.run.frozen.reached_the_end |= is_finished;
        let compacted = self.state.compact(&self.choice.run.id, &self.choice.journal).await;
        if let Err(error) = compacted.and(self.state.update_run(&self.choice.run, Some(&report)).await) {
            report.caveats.push(format!("This report is not stored, and the run will look unfinished: {error}."));
        }
        _ = announced.await;
        Ok(report)
    }

    fn kill_caveat(&self) -> &'static str {
        match self.at.job.claims() {
            true => "This run was killed and resumed. What it applied in its last moments counts as already applied.",
            false if self.sink.mark().is_some() => "This run was killed and resumed.",
            false => "This run was killed and resumed. What it sent in its last moments may have been sent twice.",
        }
    }

    async fn deliver(&mut self, group: &ReplayGroup, survey: &mut Option<Survey>, control: &Control) -> Result<Ending> {
        if let Some(wanted) = self.head_start() {
            let ending = self.replay(wanted, group, control).await?;
            let has_failures = !self.choice.journal.union(&[Settled::Failed, Settled::InDoubt]).is_empty();
            if matches!(ending, Ending::Stopped) || matches!(ending, Ending::Complete(_)) && !has_failures {
                return Ok(ending);
            }
        }
        let wanted;
        (wanted, *survey) = self.survey(control).await?;
        self.replay(wanted, group, control).await
    }

    async fn replay(&mut self, wanted: Wanted, group: &ReplayGroup, control: &Control) -> Result<Ending> {
        let (at, run) = (&self.at, &self.choice.run);
        let replay = Replay {
            job: &at.job,
            cluster: &at.cluster,
            books: &at.books,
            plan: &run.frozen.plan,
            sink: &self.sink,
            dead_letters: self.dead_letters.as_ref(),
            group,
            run: &run.id,
        };
        let ending = replay.deliver(wanted, &mut self.state, &mut self.choice.journal, control).await?;
        Ok(if self.is_partial() && matches!(ending, Ending::Complete(_)) { Ending::Stopped } else { ending })
    }

    fn records(&self, survey: Option<&Survey>) -> Records {
        let settled = |outcome| self.choice.journal.of(outcome).len();
        let [applied, declined, failed, in_doubt] =
            [Settled::Applied, Settled::Declined, Settled::Failed, Settled::InDoubt].map(settled);
        let mut records = Records {
            filtered: settled(Settled::Filtered),

            already_applied: settled(Settled::AlreadyApplied),
            deliveries: Some(Deliveries { applied, declined, failed, in_doubt }),
            ..Records::default()
        };
        if let Some(Survey { index, audit }) = survey {
            (records.filtered, records.repeated) = (index.contents.filtered, audit.repeated);
            records.already_applied += audit.already_applied;
            records.pending = audit.wanted.without(&self.choice.journal.union(&Settled::ALL)).len();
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
