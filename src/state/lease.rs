//! One process at a time for a job on a cluster, and the row through which it is watched and steered.
//!
//! On a server the holder is alive while it renews the row. On SQLite it is alive while it holds a file lock, which
//! the system frees at a kill.

use std::fs::{File, TryLockError};
use std::num::NonZeroU32;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{Identity, Stage, State, files, to_json};
use crate::control::Live;
use crate::error::{Error, Result};

/// A lease that has not been renewed for so long may be taken over.
pub(super) const TERM: Duration = Duration::from_secs(10);

/// Held until it is released or its process dies.
pub(crate) struct Lease {
    pub(super) lock: Option<File>,
}

impl Lease {
    /// For how long after a renewal began the lease is certainly ours; `None` if it cannot lapse.
    pub fn safe_for(&self) -> Option<Duration> {
        self.lock.is_none().then(|| TERM - Duration::from_secs(2))
    }
}

/// What an operator can ask of a running job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Steer {
    /// Hold deliveries and look-ups.
    Pause,
    /// Let them go on.
    Unpause,
    /// Records a second; `None` is unlimited.
    Rate(Option<NonZeroU32>),
    /// Stop cleanly, as Ctrl-C does.
    Stop,
}

/// All that the operator has asked.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Orders {
    pub count: u64,
    pub paused: bool,
    pub rate: Option<Option<NonZeroU32>>,
    pub stopped: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct LeaseRow {
    pub cluster: String,
    pub token: String,
    pub holder: String,
    pub renewed_at: u64,
    pub live: Live,
    pub orders: Orders,
    pub obeyed: u64,
    /// Set if workers hold it together.
    pub stage: Option<Stage>,
}

fn taken(job: &str, holder: &str) -> Error {
    Error::refused(
        format!("job {job} is already running ({holder})"),
        "Watch it with `kreplay status`, or end it with `kreplay stop`.",
    )
}

impl State {
    fn lease_file(&self, job: &str, cluster: &str) -> Result<Option<File>> {
        let name = format!("{:016x}", xxh3_64(format!("{job}\n{cluster}").as_bytes()));
        self.url().file().map(|database| files::lock_file(database, &name)).transpose()
    }

    /// The leases of a job whose holders seem alive.
    pub async fn leases(&mut self, job: &str) -> Result<Vec<LeaseRow>> {
        let columns = "cluster_id, token, holder, renewed_at, live, orders, paused, rate, stopped, obeyed, stage";
        let query = format!("SELECT {columns}, {} FROM kreplay_leases WHERE job = ?", self.now());
        let mut alive = Vec::new();
        for [cluster, token, holder, renewed_at, live, count, paused, rate, stopped, obeyed, stage, now] in
            self.rows(&query, &[job]).await?
        {
            let renewed_at: u64 = self.parse(&renewed_at)?;
            let is_alive = match self.lease_file(job, &cluster)? {
                Some(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
                None => self.parse::<u64>(&now)? < renewed_at + TERM.as_millis() as u64,
            };
            let orders = Orders {
                count: self.parse(&count)?,
                paused: paused == "1",
                rate: rate.parse().ok().map(NonZeroU32::new),
                stopped: stopped == "1",
            };
            let (live, obeyed, stage) = (self.parse(&live)?, self.parse(&obeyed)?, Stage::named(&stage));
            alive.extend(is_alive.then_some(LeaseRow {
                cluster,
                token,
                holder,
                renewed_at,
                live,
                orders,
                obeyed,
                stage,
            }));
        }
        Ok(alive)
    }

    /// Refuses if a live process holds the lease, and waits out one that has fallen silent. For a process that
    /// `may_join`, it returns the lease of workers that have begun a run.
    pub async fn await_vacancy(
        &mut self,
        Identity { job, cluster, .. }: &Identity,
        may_join: bool,
    ) -> Result<Option<LeaseRow>> {
        let mut first_seen = None;
        for round in 0.. {
            let Some(row) = self.leases(job).await?.into_iter().find(|row| row.cluster == *cluster) else { break };
            if self.url().file().is_some() || *first_seen.get_or_insert(row.renewed_at) != row.renewed_at {
                match row.stage.filter(|_| may_join) {
                    None => return Err(taken(job, &row.holder)),
                    Some(Stage::Starting) => {}
                    Some(_) => return Ok(Some(row)),
                }
            } else if round == 15 {
                tracing::info!("waiting for the lease of a silent process to run out ({})", row.holder);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(None)
    }

    /// Takes the lease. With a `stage`, other workers may then join it.
    pub async fn lease(
        &mut self,
        Identity { job, cluster, .. }: &Identity,
        holder: &str,
        live: &Live,
        stage: Option<Stage>,
    ) -> Result<Lease> {
        let lock = self.lease_file(job, cluster)?;
        // `status` takes the lock for an instant, to see who is alive.
        for attempts_left in (0..10).rev() {
            match lock.as_ref().map(File::try_lock) {
                None | Some(Ok(())) => break,
                Some(Err(TryLockError::WouldBlock)) if attempts_left > 0 => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                Some(Err(TryLockError::WouldBlock)) => return Err(taken(job, "it has just started")),
                Some(Err(TryLockError::Error(error))) => {
                    return Err(Error::io("lock", self.url().file().unwrap_or("".as_ref()), error));
                }
            }
        }
        let (now, token, live) = (self.now(), uuid::Uuid::now_v7().to_string(), to_json(live)?);
        let lapsed =
            if lock.is_some() { String::new() } else { format!("AND renewed_at + {} <= {now}", TERM.as_millis()) };
        let statements = format!(
            "DELETE FROM kreplay_leases WHERE job = ? AND cluster_id = ? {lapsed};
            INSERT INTO kreplay_leases (job, cluster_id, token, holder, live, stage, renewed_at) VALUES (?, ?, ?, ?, ?, NULLIF(?, ''), {now});
            DELETE FROM kreplay_workers WHERE job = ? AND cluster_id = ?"
        );
        let values: [&str; 10] =
            [job, cluster, job, cluster, &token, holder, &live, stage.map_or("", Stage::name), job, cluster];
        let written = self.write(self.statement(&statements, &values)).await;
        match self.leases(job).await?.into_iter().find(|row| row.cluster == *cluster) {
            Some(row) if row.token != token => return Err(taken(job, &row.holder)),
            _ => written?,
        };
        self.raise_fence(job, token, None);
        Ok(Lease { lock })
    }

    /// Changes the row of the lease that this process holds.
    pub(super) async fn update_lease(&mut self, change: &str, values: &[&str], condition: &str) -> Result<()> {
        let fence = self.fence()?;
        let update = format!("UPDATE kreplay_leases SET {change} WHERE job = ? AND token = ? {condition}");
        self.write(self.statement(&update, &[values, &[&fence.job, &fence.lease]].concat())).await
    }

    /// Without waiting for the next heartbeat.
    pub async fn show(&mut self, live: &Live) -> Result<()> {
        self.update_lease("live = ?", &[&to_json(live)?], "").await
    }

    /// Renews the lease and shows how the run is doing. Returns what the operator asks.
    pub async fn heartbeat(&mut self, live: &Live, obeyed: u64) -> Result<Orders> {
        let (fence, live, change) = (self.fence()?, to_json(live)?, format!("live = ?, obeyed = {obeyed}"));
        match &fence.worker {
            None => self.update_lease(&change, &[&live], "").await?,
            Some(worker) => {
                let both = format!(
                    "UPDATE kreplay_workers SET {change} WHERE token = ?; UPDATE kreplay_leases SET renewed_at = {} WHERE job = ? AND token = ?",
                    self.now()
                );
                self.write(self.statement(&both, &[&live, worker, &fence.job, &fence.lease])).await?;
            }
        }
        let ours = self.leases(&fence.job).await?.into_iter().find(|row| row.token == fence.lease);
        ours.map(|row| row.orders).ok_or_else(|| fence.fall())
    }

    /// Ends the lease, also for any other workers. If this fails, it runs out by itself.
    pub async fn release(&mut self, _lease: Lease) {
        let Some(fence) = self.fence.clone() else { return };
        let mut sql =
            self.statement("DELETE FROM kreplay_leases WHERE job = ? AND token = ?;", &[&fence.job, &fence.lease]);
        sql.append(
            self.statement(
                "DELETE FROM kreplay_workers WHERE token = ?",
                &[fence.worker.as_deref().unwrap_or_default()],
            ),
        );
        _ = tokio::time::timeout(Duration::from_secs(2), self.write(sql)).await;
        self.fence = None;
    }

    pub async fn order(&mut self, job: &str, row: &LeaseRow, steer: Steer) -> Result<()> {
        let change = match steer {
            Steer::Pause => "paused = 1".into(),
            Steer::Unpause => "paused = 0".into(),
            Steer::Rate(rate) => format!("rate = {}", rate.map_or(0, NonZeroU32::get)),
            Steer::Stop => "stopped = 1".into(),
        };
        let update = format!("UPDATE kreplay_leases SET {change}, orders = orders + 1 WHERE job = ? AND token = ?");
        self.write(self.statement(&update, &[job, &row.token])).await
    }
}
