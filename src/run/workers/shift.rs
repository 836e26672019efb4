//! One worker, from joining until it parts: it looks at the board, and does what that calls for.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::decide::{self, Place};
use crate::control::{Control, Phase, Portion};
use crate::error::{Error, ErrorKind, Result};
use crate::job::Source;
use crate::kafka::Membership;
use crate::limit::{Pace, Paces};
use crate::replay::{Ending, Wanted};
use crate::report::Report;
use crate::run::Run;
use crate::run::execute::Delivered;
use crate::run::survey::Survey;
use crate::run::tenure::Tenure;
use crate::state::{Assignment, Board, Settled, Stage, State};
use crate::words;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// What a rebalance may take, on top of `stall_timeout`.
const REBALANCE: Duration = Duration::from_secs(20);

pub enum Parting {
    /// This worker has reconciled.
    Concluded(Box<Report>),
    /// On a signal, while others go on.
    Left,
    Spare,
}

pub struct Shift<'a> {
    run: &'a mut Run,
    id: String,
    tenure: &'a Tenure,
    control: &'a Control,
    /// For looking at the board while the run's own connection writes checkpoints.
    state: State,
    membership: Option<Membership>,
    pace: Arc<Pace>,
    /// The leader's.
    survey: Option<Survey>,
}

impl<'a> Shift<'a> {
    pub fn new(run: &'a mut Run, tenure: &'a Tenure, control: &'a Control) -> Self {
        let (id, state) = (run.choice.run.id.clone(), run.state.twin());
        Self { run, id, tenure, control, state, membership: None, pace: Arc::new(Pace::shared()), survey: None }
    }

    /// An error is the state database's; also for a follower whose leader has ended the run, and with it the lease.
    pub async fn work(mut self) -> Result<Parting> {
        loop {
            self.tenure.failure().map_or(Ok(()), Err)?;
            let board = self.state.board(&self.id).await?;
            match self.step(&board).await {
                Ok(Some(parting)) => return Ok(parting),
                Ok(None) => {}
                Err(error) if error.kind == ErrorKind::Interrupted => {}
                Err(error) if error.kind == ErrorKind::State || board.is_stopping => return Err(error),
                // What fails one worker would fail the next that took its partitions.
                Err(error) => self.state.stop_all(&error).await?,
            }
        }
    }

    async fn step(&mut self, board: &Board) -> Result<Option<Parting>> {
        let (leads, place) = (
            board.leader.as_ref() == Some(&board.me),
            decide::place(board, self.run.choice.run.frozen.plan.stretches.len()),
        );
        if self.control.is_stopped() && !board.is_stopping {
            return self.stop().await;
        } else if place == Place::Spare && !leads && self.membership.is_none() {
            return self.leave(Parting::Spare).await;
        } else if board.leader.is_none() && place == Place::Needed {
            self.state.offer_to_lead().await?;
        } else if decide::is_over(board) {
            if let Some(membership) = self.membership.take() {
                membership.leave().await;
            }
            if leads {
                return self.conclude(board).await.map(|report| Some(Parting::Concluded(Box::new(report))));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        } else {
            if self.membership.is_none() && place == Place::Needed {
                let run = &self.run.choice.run;
                self.membership =
                    Some(Membership::join(&self.run.at.cluster.source, &run.group, run.frozen.plan.stretches.clone())?);
            }
            match board.stage {
                Some(Stage::Surveying) if leads => self.share_out().await?,
                _ => self.deliver(board).await?,
            }
        }
        Ok(None)
    }

    /// A guard stops them all. A signal stops this worker alone, unless no other would be left.
    async fn stop(&mut self) -> Result<Option<Parting>> {
        self.tenure.failure().map_or(Ok(()), Err)?;
        let reason = self.control.gauges().stop_reason.clone();
        if reason.is_none() {
            self.state.announce_leaving().await?;
            if self.state.board(&self.id).await?.workers.iter().any(|worker| !worker.is_leaving) {
                return self.leave(Parting::Left).await;
            }
        }
        let cause = reason.unwrap_or_else(|| "every worker got a signal".into());
        self.state.stop_all(&Error { cause, ..Error::interrupted() }).await.map(|()| None)
    }

    async fn leave(&mut self, parting: Parting) -> Result<Option<Parting>> {
        if let Some(membership) = self.membership.take() {
            membership.leave().await;
        }
        self.state.leave(&self.id).await.map(|()| Some(parting))
    }

    /// Reads what other workers have written since this one last looked.
    async fn catch_up(&mut self) -> Result<()> {
        let (run, choice) = (self.run.state.last_run(&self.run.at.identity()).await?, &mut self.run.choice);
        choice.run.frozen =
            run.filter(|run| run.id == self.id).map_or_else(|| choice.run.frozen.clone(), |run| run.frozen);
        choice.journal = self.run.state.journal(&self.id).await?;
        Ok(())
    }

    async fn share_out(&mut self) -> Result<()> {
        tracing::info!("this worker surveys the window for all");
        self.catch_up().await?;
        self.run.state.compact(&self.id, &self.run.choice.journal).await?;
        let wanted;
        (wanted, self.survey) = self.run.survey(self.control).await?;
        self.control.begin(Phase::Idle, 0);
        let task = Assignment { wanted: wanted.only.unwrap_or_default(), doubtful: wanted.doubtful, ends: wanted.ends };
        self.state.share_out(&self.id, &task, &self.run.choice.journal.checkpoint).await
    }

    /// Delivers this worker's partitions until they are done, or are no longer the ones that it should have.
    async fn deliver(&mut self, board: &Board) -> Result<()> {
        let (job_rate, own) = (self.run.at.job.limit.rate, decide::own_slots(board));
        let (membership, control, id) = (self.membership.as_ref(), self.control, &self.id);
        let moves = |board: &Board| {
            let is_paced = control.steering(|steering| steering.total_rate(job_rate)).is_some();
            decide::moves(board, &membership.map(Membership::assigned).unwrap_or_default(), is_paced)
        };
        let due = moves(board);
        if !due.is_empty() {
            self.state.give_up_shares(id, &due.give_up, false).await?;
            return self.state.take_shares(id, &due.take).await;
        }
        let Some(membership) = membership.filter(|_| !own.is_empty()) else {
            let patience = self.run.at.job.source.stall_timeout + REBALANCE;
            let is_orphan = |share: &crate::state::Share| {
                !share.is_done && share.worker.is_none() && u128::from(share.age) > patience.as_millis()
            };
            if let Some(membership) = membership.filter(|_| {
                board.stage == Some(Stage::Delivering) && !board.is_stopping && board.shares.iter().any(is_orphan)
            }) {
                return Err(
                    membership.failure(&format!("a partition has had no worker for {}", words::duration(patience)))
                );
            }
            tokio::time::sleep(LOOK_EVERY).await;
            return Ok(());
        };

        let (portion, stint, whole) = (decide::portion(board, job_rate), control.child(), self.run.at.clone());
        let wanted = self.run.own_records().await?;
        tracing::info!(
            "this worker has {}, with {} to deliver",
            words::count(portion.own, "partition"),
            words::count(wanted.counts.iter().sum(), "record")
        );
        self.run.limit_to(portion, &self.pace, control.gauges().failed);
        let watch = async {
            let mut current = portion;
            loop {
                control.steer(|steering| steering.portion = Some(current));
                tokio::time::sleep(2 * LOOK_EVERY).await;
                let board = self.state.board(id).await?;
                if !moves(&board).is_empty() {
                    return Ok(());
                }
                current = decide::portion(&board, job_rate);
            }
        };
        let (ending, watched) = {
            let mut replay = std::pin::pin!(self.run.replay(wanted, &membership.commits, &stint));
            tokio::select! {
                biased;
                watched = watch => {
                    stint.halt();
                    (replay.await, watched)
                }
                ending = &mut replay => (ending, Ok::<_, Error>(())),
            }
        };
        self.run.at = whole;
        control.steer(|steering| steering.portion = None);
        control.begin(Phase::Idle, 0);
        match watched.and(ending)? {
            Ending::Complete(_) => self.state.give_up_shares(id, &own, true).await,
            _ => Ok(()),
        }
    }

    /// From here on the leader acts as a single process would: it delivers anything left over, and checks.
    async fn conclude(&mut self, board: &Board) -> Result<Report> {
        tracing::info!("this worker reconciles for all");
        self.catch_up().await?;
        self.run.choice.run.frozen.was_killed |= board.has_dropped_a_worker;
        let (group, dir, mut survey) = (self.run.group()?, self.run.report_dir()?, self.survey.take());
        group.commits.follow(&self.run.choice.journal.checkpoint);
        let ending = match &board.failure {
            Some(error) if error.kind != ErrorKind::Interrupted => Err(error.clone()),
            why if board.is_stopping => {
                self.control.halt();
                self.control.gauges().stop_reason =
                    Some(why.as_ref().map_or("the operator asked for it", |why| &why.cause).into());
                match survey.is_none() && board.stage == Some(Stage::Delivering) {
                    true => self.run.survey(&self.control.renewed()).await.map(|(_, made)| survey = made),
                    false => Ok(()),
                }
                .map(|()| Ending::Stopped)
            }
            _ => self.run.deliver(&group.commits, &mut survey, self.control).await,
        };
        Ok(self.run.conclude(Delivered { ending, survey, group }, self.tenure, dir, self.control).await)
    }
}

impl Run {
    /// What is left in the partitions that this worker has.
    async fn own_records(&mut self) -> Result<Wanted> {
        let (id, stretches) = (&self.choice.run.id, &self.choice.run.frozen.plan.stretches);
        self.choice.journal = self.state.journal(id).await?;
        let Assignment { wanted, doubtful, ends } = self.state.task(id, &self.choice.journal.checkpoint).await?;
        let settled = self.choice.journal.union(&Settled::ALL);
        let only = wanted.without(&settled);
        Ok(Wanted {
            stretches: stretches
                .iter()
                .enumerate()
                .map(|(slot, stretch)| stretch.over(only.span(slot).unwrap_or(0..0)))
                .collect(),
            counts: (0..stretches.len()).map(|slot| only.len_in(slot)).collect(),
            only: Some(only),
            first_sight: None,
            cargo: None,
            looked_up_at: None,
            despite_doubt: false,
            ends,
            settled,
            doubtful,
        })
    }

    /// Cuts the job's other limits down to this worker's portion, as it is now. It only grows until the next rebalance.
    fn limit_to(&mut self, portion: Portion, pace: &Arc<Pace>, failed: u64) {
        let part = |total: NonZeroU64| NonZeroU64::new(portion.of(total.get())).unwrap_or(NonZeroU64::MIN);
        let (job, source) = (&mut self.at.job, &self.at.cluster.source);
        job.errors.max_failed = job.errors.max_failed.saturating_sub(failed);
        if job.limit.lookup_duty < 1.0 {
            job.limit.lookup_duty *= portion.own as f64 / portion.all as f64;
        }
        self.at.paces = Paces { records: pace.clone(), ..Paces::new(job.limit.bytes_per_second.map(part)) };
        self.at.cluster.source =
            Arc::new(Source { bytes_per_second: source.bytes_per_second.map(part), ..(**source).clone() });
    }
}
