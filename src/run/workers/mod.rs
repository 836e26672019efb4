//! One run in several processes.
//!
//! They hold the job's lease together. One of them leads: it surveys the window, so that each key has one record to
//! deliver whatever its partitions, and at the end it reconciles. In between Kafka hands out the partitions, and every
//! worker delivers its own. Any of them takes the place of a leader that falls silent.

mod decide;
mod shift;

use self::shift::{Parting, Shift};
use super::choice::Mode;
use super::notify::notify;
use super::summary::Draft;
use super::tenure::{self, Tenure};
use super::{Options, Run};
use crate::control::Control;
use crate::error::{Error, ErrorKind, Result};
use crate::guard::Guards;
use crate::job::Job;
use crate::report::Report;
use crate::sql::DatabaseUrl;
use crate::state::{Stage, Status};

/// How often a worker plans anew because another was quicker to the lease.
const MOST_RACES: u32 = 5;

pub(super) fn check(job: &Job, state: &DatabaseUrl, mode: Mode) -> Result<()> {
    if state.file().is_some() {
        let remedy = "Give every worker the same PostgreSQL or MySQL URL as --state or KREPLAY_STATE.";
        return Err(Error::refused("workers cannot share a state database on SQLite", remedy));
    }
    if job.file_sink().is_some() {
        return Err(unshareable_sink());
    }
    if job.limit.max_applied.is_some() || mode != Mode::New {
        let remedy =
            "Run a canary, a retry or a job with `max_applied` without --workers. Workers can then resume that run.";
        return Err(Error::refused("workers cannot stop at an exact count, or retry", remedy));
    }
    Ok(())
}

pub(super) fn unshareable_sink() -> Error {
    Error::refused(
        "workers cannot share this sink, which has one writer",
        "Drop --workers; or give each process a job of its own, with its own `name`, `source.partitions` and output.",
    )
}

pub(super) async fn work(mut run: Run, control: &Control) -> Result<Report> {
    let (mut has_worked, mut races) = (false, 0);
    loop {
        // A worker that has lost its place halts, and may then join again.
        let ours = control.branch();
        match run.enlist(&ours).await {
            Ok(tenure) => {
                has_worked = true;
                if let Some(report) = run.serve(tenure, &ours).await {
                    return Ok(report);
                }
                tracing::warn!("this worker was given up for dead, and joins again");
            }
            Err(error) if races < MOST_RACES && (error.kind == ErrorKind::Refused || run.state.has_lost_lease()) => {
                races += 1
            }
            Err(error) if has_worked => return Ok(run.parting(Some(error))),
            Err(error) => return Err(error),
        }
        control.gauges().stop_reason = None;
        // The run that another worker began meanwhile is the fresh one.
        let last = run.state.last_run(&run.at.identity()).await.ok().flatten().map(|last| last.id);
        let is_overtaken = last.as_ref() != run.choice.last_seen.as_ref().map(|(id, _)| id);
        let options = Options {
            fresh: run.options.fresh && !has_worked && !is_overtaken,
            resume: has_worked,
            ..run.options.clone()
        };
        run = match Run::prepare(&run.at.job, &options, control).await {
            Ok(next) => next,
            Err(error) if has_worked => return Ok(run.ending().await.unwrap_or_else(|| run.parting(Some(error)))),
            Err(error) => return Err(error),
        };
    }
}

impl Run {
    /// Joins the other workers, or is the first.
    async fn enlist(&mut self, control: &Control) -> Result<Tenure> {
        let (guards, is_first) = (Guards::new(&self.at.job, &self.at.cluster)?, self.choice.joins.is_none());
        self.report_dir()?;
        if is_first {
            tenure::lease(&self.at, &mut self.state, &self.choice.run.id, Some(Stage::Starting)).await?;
        }
        self.choice.joins.iter().for_each(|lease| tenure::obey(lease.orders, control));
        let lease = self.state.enlist(&self.at.identity(), self.choice.joins.as_ref()).await?;
        let tenure = Tenure::start(&self.at, &self.state, lease, guards, control);
        tenure.follow(&self.choice.run);
        match (self.begin().await, is_first) {
            (Ok(()), true) => {
                self.state.enter(Stage::Surveying).await?;
                tokio::spawn(notify(&self.at.job, &self.sign(self.plan())));
                Ok(tenure)
            }
            (Ok(()), false) => Ok(tenure),
            (Err(error), true) => {
                tenure.end(&mut self.state).await;
                Err(error)
            }
            (Err(error), false) => self.state.leave(&self.choice.run.id).await.and(Err(error)),
        }
    }

    /// `None` if this worker has lost its place in a run that goes on.
    async fn serve(&mut self, tenure: Tenure, control: &Control) -> Option<Report> {
        self.at.cluster = self.at.cluster.patient();
        let parting = Shift::new(self, &tenure, control).work().await;
        if !matches!(parting, Ok(Parting::Concluded(_))) {
            _ = self.sink.close().await;
        }
        match parting {
            _ if self.state.has_lost_lease() => self.ending().await,
            Ok(Parting::Concluded(report)) => {
                tenure.end(&mut self.state).await;
                notify(&self.at.job, &report).await;
                Some(*report)
            }
            Ok(Parting::Spare) => {
                let notice = "Every partition has a worker, so this one leaves. The others deliver and reconcile.";
                Some(Report { notices: vec![notice.into()], estimate: None, ..self.sign(self.plan()) })
            }
            Ok(Parting::Left) => Some(self.parting(None)),
            Err(error) => Some(self.parting(Some(error))),
        }
    }

    /// The report with which another worker has ended this run, if one has.
    async fn ending(&mut self) -> Option<Report> {
        let run = self.state.last_run(&self.at.identity()).await.ok()?;
        let is_open = |status| matches!(status, Status::Running | Status::Killed);
        if run.is_some_and(|run| run.id == self.choice.run.id && is_open(run.status)) {
            return None;
        }
        self.state.report(&self.at.job.name, Some(&self.choice.run.id)).await.ok()?
    }

    /// For a worker that goes before the end.
    fn parting(&self, error: Option<Error>) -> Report {
        let mut draft = Draft::new(&self.at, "run", &self.choice.run.frozen.plan);
        draft.evidence.stopped = true;
        error.into_iter().filter(|error| error.kind != ErrorKind::Interrupted).for_each(|error| draft.fail(error));
        draft
            .report
            .caveats
            .push("This worker left before the end, and checked nothing. Any others take over its partitions.".into());
        draft
            .report
            .next_step
            .get_or_insert_with(|| "`kreplay status` shows the others. The same command joins them again.".into());
        self.sign(draft.conclude())
    }
}
