//! The workers of one run: who is alive, who leads, and who has which partition.
//!
//! A partition changes hands only when its worker gives it up, or has been silent for the lease's term and has had its
//! row removed. From then on that worker's fence keeps it from writing anything.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::journal::encode;
use super::lease::TERM;
use super::{Identity, Lease, LeaseRow, State, to_json};
use crate::control::Live;
use crate::error::{Error, Result};
use crate::record::OffsetSet;

/// How far the workers have come together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The first has yet to record the run.
    Starting,
    Surveying,
    Delivering,
}

impl Stage {
    pub(super) fn name(self) -> &'static str {
        ["starting", "surveying", "delivering"][self as usize]
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Starting, Self::Surveying, Self::Delivering].into_iter().find(|stage| stage.name() == name)
    }
}

#[derive(Debug)]
pub(crate) struct Worker {
    pub token: String,
    pub joined_at: u64,
    pub renewed_at: u64,
    pub is_leaving: bool,
}

/// One partition that has, or had, records to deliver.
#[derive(Debug)]
pub(crate) struct Share {
    pub slot: usize,
    pub worker: Option<String>,
    pub is_done: bool,
    /// Milliseconds since either changed.
    pub age: u64,
}

/// What there is to do in some partitions.
#[derive(Debug, Default)]
pub(crate) struct Assignment {
    pub wanted: OffsetSet,
    pub doubtful: OffsetSet,
    /// By slot, the checkpoint once it is done.
    pub ends: Vec<i64>,
}

/// What every worker sees.
#[derive(Debug)]
pub(crate) struct Board {
    /// This worker's token.
    pub me: String,
    pub stage: Option<Stage>,
    pub leader: Option<String>,
    pub is_stopping: bool,
    /// Why a worker stopped them all.
    pub failure: Option<Error>,
    pub has_dropped_a_worker: bool,
    /// In the order in which they joined.
    pub workers: Vec<Worker>,
    pub shares: Vec<Share>,
}

impl State {
    fn worker(&self) -> Result<String> {
        self.fence()?.worker.ok_or_else(|| Error::internal("this process is no worker"))
    }

    /// Makes this process a worker under `lease`, or else under the one that it has taken.
    pub async fn enlist(
        &mut self,
        Identity { job, cluster, .. }: &Identity,
        lease: Option<&LeaseRow>,
    ) -> Result<Lease> {
        let lease = lease.map_or_else(|| self.fence().map(|fence| fence.lease), |row| Ok(row.token.clone()))?;
        self.raise_fence(job, lease.clone(), None);
        let (token, now) = (uuid::Uuid::now_v7().to_string(), self.now());
        let insert = format!(
            "INSERT INTO kreplay_workers (token, job, cluster_id, joined_at, renewed_at, live) VALUES (?, ?, ?, {now}, {now}, '{{}}')"
        );
        self.write(self.statement(&insert, &[&token, job, cluster])).await?;
        self.raise_fence(job, lease, Some(token));
        Ok(Lease { lock: None })
    }

    /// Shows a lease's workers as if they were one process.
    pub async fn sum_up(&mut self, job: &str, lease: &mut LeaseRow) -> Result<()> {
        let query = format!(
            "SELECT live, obeyed FROM kreplay_workers WHERE job = ? AND cluster_id = ? AND renewed_at + {} > {}",
            TERM.as_millis(),
            self.now()
        );
        let rows: Vec<[String; 2]> = self.rows(&query, &[job, &lease.cluster]).await?;
        let all = rows.iter().map(|[live, _]| self.parse(live)).collect::<Result<_>>()?;
        lease.live = Live::of_all(lease.live.run.clone(), all);
        lease.obeyed = rows.iter().filter_map(|[_, obeyed]| obeyed.parse().ok()).min().unwrap_or(0);
        Ok(())
    }

    /// Also frees what silent workers held.
    pub async fn board(&mut self, run: &str) -> Result<Board> {
        let (fence, me, now) = (self.fence()?, self.worker()?, self.now());
        let lease = format!(
            "SELECT cluster_id, stage, leader, stopped, failure, dropped, {now} FROM kreplay_leases WHERE job = ? AND token = ?"
        );
        let [cluster, stage, leader, stopped, failure, dropped, clock] =
            self.rows(&lease, &[&fence.job, &fence.lease]).await?.pop().ok_or_else(|| fence.fall())?;
        let (clock, mut workers, mut shares): (u64, _, _) = (self.parse(&clock)?, Vec::new(), Vec::new());
        const WORKERS: &str = "SELECT token, joined_at, renewed_at, leaving FROM kreplay_workers WHERE job = ? AND cluster_id = ? ORDER BY joined_at, token";
        for [token, joined_at, renewed_at, leaving] in self.rows(WORKERS, &[&fence.job, &cluster]).await? {
            let (joined_at, renewed_at) = (self.parse(&joined_at)?, self.parse(&renewed_at)?);
            if token != me && renewed_at + TERM.as_millis() as u64 <= clock {
                tracing::warn!("a worker has been silent for {} seconds, and is given up", TERM.as_secs());
                self.strike_off(run, &token, true).await?;
            }
            workers.push(Worker { token, joined_at, renewed_at, is_leaving: leaving == "1" });
        }
        if workers.iter().all(|worker| worker.token != me) {
            return Err(fence.fall());
        }
        const SHARES: &str = "SELECT slot, worker, done, changed_at FROM kreplay_shares WHERE run = ? ORDER BY slot";
        let named = |token: String| Some(token).filter(|token| !token.is_empty());
        for [slot, worker, done, changed_at] in self.rows(SHARES, &[run]).await? {
            let age = clock.saturating_sub(self.parse(&changed_at)?);
            shares.push(Share { slot: self.parse(&slot)?, worker: named(worker), is_done: done == "1", age });
        }
        Ok(Board {
            stage: Stage::named(&stage),
            leader: named(leader),
            is_stopping: stopped == "1",
            failure: named(failure).map(|failure| self.parse(&failure)).transpose()?,
            has_dropped_a_worker: dropped == "1",
            me,
            workers,
            shares,
        })
    }

    /// Removes a worker and frees what it held; if it `is_silent`, only unless it has spoken since.
    async fn strike_off(&mut self, run: &str, token: &str, is_silent: bool) -> Result<()> {
        const GONE: &str = "NOT EXISTS (SELECT 1 FROM kreplay_workers w WHERE w.token = ?)";
        let (fence, now) = (self.fence()?, self.now());
        let lapsed = if is_silent { format!("AND renewed_at + {} <= {now}", TERM.as_millis()) } else { String::new() };
        let statements = format!(
            "DELETE FROM kreplay_workers WHERE token = ? {lapsed};
            UPDATE kreplay_shares SET worker = '', changed_at = {now} WHERE run = ? AND worker = ? AND {GONE};
            UPDATE kreplay_leases SET leader = CASE WHEN leader = ? THEN '' ELSE leader END, dropped = dropped | {}
            WHERE job = ? AND token = ? AND {GONE}",
            u8::from(is_silent)
        );
        self.write(self.statement(&statements, &[token, run, token, token, token, &fence.job, &fence.lease, token]))
            .await
    }

    pub async fn announce_leaving(&mut self) -> Result<()> {
        self.write(self.statement("UPDATE kreplay_workers SET leaving = 1 WHERE token = ?", &[&self.worker()?])).await
    }

    pub async fn leave(&mut self, run: &str) -> Result<()> {
        self.strike_off(run, &self.worker()?, false).await
    }

    /// The board shows whether another was quicker.
    pub async fn offer_to_lead(&mut self) -> Result<()> {
        self.update_lease("leader = ?", &[&self.worker()?], "AND leader = ''").await
    }

    pub async fn enter(&mut self, stage: Stage) -> Result<()> {
        self.update_lease("stage = ?", &[stage.name()], "").await
    }

    /// The first reason stands. The operator's `stop` gives none, so a failure after it is kept.
    pub async fn stop_all(&mut self, why: &Error) -> Result<()> {
        let condition =
            if why.kind == crate::error::ErrorKind::Interrupted { "AND stopped = 0" } else { "AND failure IS NULL" };
        self.update_lease("stopped = 1, orders = orders + 1, failure = ?", &[&to_json(why)?], condition).await
    }

    /// Offers each partition that has records to deliver.
    pub async fn share_out(&mut self, run: &str, task: &Assignment, checkpoint: &[i64]) -> Result<()> {
        for (slot, (checkpoint, end)) in
            checkpoint.iter().zip(&task.ends).enumerate().filter(|(slot, _)| task.wanted.len_in(*slot) > 0)
        {
            let (wanted, doubtful) = (encode(&task.wanted.in_slot(slot))?, encode(&task.doubtful.in_slot(slot))?);
            let insert = format!(
                "INSERT INTO kreplay_shares (run, slot, changed_at, checkpoint, end_offset, wanted, doubtful) VALUES (?, {slot}, {}, {checkpoint}, {end}, ?, ?)",
                self.now()
            );
            self.write(self.statement(&insert, &[run, &wanted, &doubtful])).await?;
        }
        self.enter(Stage::Delivering).await
    }

    async fn hand_over(&mut self, run: &str, slots: &[usize], [from, to]: [&str; 2], is_done: bool) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let slots = slots.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let update = format!(
            "UPDATE kreplay_shares SET worker = ?, done = {}, changed_at = {} WHERE run = ? AND worker = ? AND done = 0 AND slot IN ({slots})",
            u8::from(is_done),
            self.now()
        );
        self.write(self.statement(&update, &[to, run, from])).await
    }

    /// The board shows which of them were still free.
    pub async fn take_shares(&mut self, run: &str, slots: &[usize]) -> Result<()> {
        self.hand_over(run, slots, ["", &self.worker()?], false).await
    }

    pub async fn give_up_shares(&mut self, run: &str, slots: &[usize], are_done: bool) -> Result<()> {
        self.hand_over(run, slots, [&self.worker()?, ""], are_done).await
    }

    /// Of the shares that this worker has. In other partitions `ends` is the checkpoint given.
    pub async fn task(&mut self, run: &str, checkpoint: &[i64]) -> Result<Assignment> {
        const QUERY: &str =
            "SELECT slot, end_offset, wanted, doubtful FROM kreplay_shares WHERE run = ? AND worker = ?";
        let mut task = Assignment { ends: checkpoint.to_vec(), ..Assignment::default() };
        for [slot, end, wanted, doubtful] in self.rows(QUERY, &[run, &self.worker()?]).await? {
            *task
                .ends
                .get_mut(self.parse::<usize>(&slot)?)
                .ok_or_else(|| self.damaged("a share has no partition"))? = self.parse(&end)?;
            for (set, text) in [(&mut task.wanted, wanted), (&mut task.doubtful, doubtful)] {
                let bytes = BASE64_STANDARD.decode(text).map_err(|error| self.damaged(error))?;
                set.add_bytes(&bytes, checkpoint.len()).map_err(|error| self.damaged(error))?;
            }
        }
        Ok(task)
    }
}
