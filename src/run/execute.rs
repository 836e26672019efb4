//! A run from its first write to its report: survey the window, deliver what is absent, and check.

use super::check::Check;
use super::choice::Mode;
use super::notify::notify;
use super::summary::{self, Draft};
use super::survey::Survey;
use super::tenure::{self, Tenure};
use super::{Run, workers};
use crate::control::Control;
use crate::error::{ErrorKind, Result};
use crate::guard::Guards;
use crate::kafka::ReplayGroup;
use crate::replay::Ending;
use crate::report::{Deliveries, Records, Report, ReportDir, Sheets};
use crate::state::{Settled, Status};

/// How the deliveries of an invocation went.
pub(super) struct Delivered {
    pub ending: Result<Ending>,
    pub survey: Option<Survey>,
    pub group: ReplayGroup,
}

impl Run {
    /// Replays and reconciles. An error means that nothing was written; any later failure is in the report.
    pub async fn execute(mut self, control: &Control) -> Result<Report> {
        if self.options.workers {
            return workers::work(self, control).await;
        }
        let (dir, guards) = (self.report_dir()?, Guards::new(&self.at.job, &self.at.cluster)?);
        let lease = tenure::lease(&self.at, &mut self.state, &self.choice.run.id, None).await?;
        let tenure = Tenure::start(&self.at, &self.state, lease, guards, control);
        let report = async {
            let group = self.open(&tenure).await?;
            let announced = tokio::spawn(notify(&self.at.job, &self.sign(self.plan())));
            let report = self.perform(group, &tenure, dir, control).await;
            _ = announced.await;
            Ok(report)
        };
        let report = report.await;
        tenure.end(&mut self.state).await;
        if let Ok(report) = &report {
            notify(&self.at.job, report).await;
        }
        report
    }

    pub(super) fn report_dir(&self) -> Result<Option<ReportDir>> {
        self.options.report_dir.as_deref().map(ReportDir::prepare).transpose()
    }

    pub(super) fn group(&self) -> Result<ReplayGroup> {
        ReplayGroup::start(
            &self.at.cluster.source,
            &self.choice.run.group,
            self.choice.run.frozen.plan.stretches.clone(),
        )
    }

    /// Begins a run that this process has to itself.
    pub(super) async fn open(&mut self, tenure: &Tenure) -> Result<ReplayGroup> {
        let group = self.group()?;
        tenure.follow(&self.choice.run);
        self.begin().await.map(|()| group)
    }

    pub(super) async fn perform(
        &mut self,
        group: ReplayGroup,
        tenure: &Tenure,
        dir: Option<ReportDir>,
        control: &Control,
    ) -> Report {
        group.commits.follow(&self.choice.journal.checkpoint);
        self.at.cluster = self.at.cluster.patient();
        let mut survey = None;
        let ending = self.deliver(&group.commits, &mut survey, control).await;
        self.conclude(Delivered { ending, survey, group }, tenure, dir, control).await
    }

    /// Checks, and stores the report.
    pub(super) async fn conclude(
        &mut self,
        Delivered { ending, survey, group }: Delivered,
        tenure: &Tenure,
        dir: Option<ReportDir>,
        control: &Control,
    ) -> Report {
        let closed = self.sink.close().await;
        let ending = match ending.and_then(|ending| closed.map(|()| ending)) {
            Err(error) if error.kind == ErrorKind::Interrupted => Ok(Ending::Stopped),
            ending => ending,
        };
        let (command, mut sheets) =
            (if matches!(self.choice.mode, Mode::Retry { .. }) { "retry" } else { "run" }, Sheets::default());
        let mut draft = Draft::new(&self.at, command, &self.choice.run.frozen.plan);
        draft.nearest.add(self.choice.sample.nearest);
        draft.report.records = Some(self.records(survey.as_ref(), matches!(ending, Ok(Ending::Complete(_)))));
        let check =
            Check { at: &self.at, frozen: &self.choice.run.frozen, journal: &self.choice.journal, dir: dir.as_ref() };
        let is_finished = check.run(ending, survey, &mut draft, &mut sheets, control).await.unwrap_or_else(|error| {
            draft.fail(error);
            false
        });
        // This also shows whether the run is still this process's to conclude.
        let compacted = self.state.compact(&self.choice.run.id, &self.choice.journal).await;
        let is_ousted = self.state.has_lost_lease();
        tenure
            .failure()
            .or(compacted.clone().err().filter(|_| is_ousted))
            .into_iter()
            .for_each(|error| draft.fail(error));
        self.explain_end(is_finished, &mut draft.report, control);
        let mut report = self.sign(draft.conclude());
        if is_ousted && self.state.is_worker() {
            return report;
        }
        // One worker's deliveries are no picture of the run's.
        if !self.state.is_worker() {
            report.timeline = tenure.timeline();
        }
        report.caveats.extend(group.close(report.exit_code == 0 && !self.options.keep_group).await);
        summary::write_files(&mut report, dir.as_ref(), sheets);

        let run = &mut self.choice.run;
        run.status = if is_finished { Status::Finished } else { Status::Unfinished };
        run.frozen.timeline = report.timeline.clone();
        run.frozen.reached_the_end |= is_finished;
        if self.state.is_worker() && is_finished {
            run.frozen.workers_ended_at.get_or_insert(report.context.finished_at);
        }
        if let Err(error) = compacted.and(self.state.update_run(run, Some(&report)).await) {
            report.caveats.push(format!("This report is not stored, and the run will look unfinished: {error}."));
        }
        report
    }

    /// Adds what names the run.
    pub(super) fn sign(&self, mut report: Report) -> Report {
        let run = &self.choice.run;
        (report.run, report.group) = (Some(run.id.clone()), Some(run.group.clone()));
        (report.context.note, report.context.state) = (run.frozen.note.clone(), Some(self.state.url().to_string()));
        report
    }

    fn explain_end(&self, is_finished: bool, report: &mut Report, control: &Control) {
        if !is_finished {
            report
                .caveats
                .extend(control.gauges().stop_reason.as_ref().map(|reason| format!("The run was stopped: {reason}.")));
            let resume = match self.choice.mode {
                Mode::Retry { .. } => "The run is not finished: `kreplay run` carries on with it.",
                _ if self.options.canary.is_some() => {
                    "If the canary looks right, run the same command without --canary."
                }
                _ => "Run the same command again to carry on, or add --fresh to start over.",
            };
            report.next_step.get_or_insert_with(|| resume.into());
        }
        if self.choice.run.frozen.was_killed {
            report.caveats.push(self.kill_caveat().into());
        }
    }

    fn kill_caveat(&self) -> &'static str {
        match self.at.job.claims() {
            true => "This run was killed and resumed. What it applied in its last moments counts as already applied.",
            false if self.sink.mark().is_some() => "This run was killed and resumed.",
            false => "This run was killed and resumed. What it sent in its last moments may have been sent twice.",
        }
    }

    fn records(&self, survey: Option<&Survey>, is_complete: bool) -> Records {
        let settled = |outcome| self.choice.journal.of(outcome).len();
        let [applied, declined, failed, in_doubt] =
            [Settled::Applied, Settled::Declined, Settled::Failed, Settled::InDoubt].map(settled);
        let mut records = Records {
            filtered: settled(Settled::Filtered),

            already_applied: settled(Settled::AlreadyApplied),
            deliveries: Some(Deliveries { applied, declined, failed, in_doubt }),
            ..Records::default()
        };
        if let Some(Survey { index, audit, .. }) = survey {
            (records.filtered, records.repeated) = (index.contents.filtered, audit.repeated);
            records.already_applied += audit.already_applied;
            records.pending = audit.wanted.without(&self.choice.journal.union(&Settled::ALL)).len();
        } else if !is_complete {
            records.pending = self.likely_left();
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
