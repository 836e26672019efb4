//! One process at a time for a job on a cluster, and the row through which it is watched and steered.
//!
//! On a server the holder is alive while it renews the row. On SQLite it is alive while it holds a file lock, which
//! the system frees at a kill.

use std::fs::{File, TryLockError};
use std::num::NonZeroU32;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{Identity, State, files, to_json};
use crate::control::Live;
use crate::error::{Error, ErrorKind, Result};
use crate::record::Cell;
use crate::sql::Sql;

/// A lease that has not been renewed for so long may be taken over.
const TERM: Duration = Duration::from_secs(10);

/// Held until it is released or its process dies.
pub(crate) struct Lease {
    lock: Option<File>,
}

impl Lease {
    /// For how long after a renewal began the lease is certainly ours; `None` if it cannot lapse.
    pub fn safe_for(&self) -> Option<Duration> {
        self.lock.is_none().then(|| TERM - Duration::from_secs(2))
    }
}

#[derive(Clone)]
pub(super) struct Fence {
    /// The condition that finds our row.
    ours: Sql,
    now: &'static str,
}

impl Fence {
    pub fn renew(&self, sql: &mut Sql) {
        sql.push(&format!("UPDATE kreplay_leases SET renewed_at = {}", self.now)).append(self.ours.clone()).push(";");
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
}

pub(super) fn lost() -> Error {
    let remedy =
        "It was silent for too long, as when a machine sleeps. `kreplay status` shows the process that took over.";
    Error::new(ErrorKind::State, "this process has lost the job's lease to another", remedy)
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
        let columns = "cluster_id, token, holder, renewed_at, live, orders, paused, rate, stopped, obeyed";
        let query =
            format!("SELECT {columns}, {} FROM kreplay_leases WHERE job = ?", self.session.dialect().now_millis());
        let mut alive = Vec::new();
        for [cluster, token, holder, renewed_at, live, count, paused, rate, stopped, obeyed, now] in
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
            alive.extend(is_alive.then_some(LeaseRow {
                cluster,
                token,
                holder,
                renewed_at,
                live: self.parse(&live)?,
                orders,
                obeyed: self.parse(&obeyed)?,
            }));
        }
        Ok(alive)
    }

    /// Refuses if a live process holds the lease, and waits out one that has fallen silent.
    pub async fn await_vacancy(&mut self, Identity { job, cluster, .. }: &Identity) -> Result<()> {
        let mut first_seen = None;
        for round in 0.. {
            let Some(row) = self.leases(job).await?.into_iter().find(|row| row.cluster == *cluster) else { break };
            if self.url().file().is_some() || *first_seen.get_or_insert(row.renewed_at) != row.renewed_at {
                return Err(taken(job, &row.holder));
            }
            if round == 5 {
                tracing::info!("waiting for the lease of a silent process to run out ({})", row.holder);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    pub async fn lease(
        &mut self,
        Identity { job, cluster, .. }: &Identity,
        holder: &str,
        live: &Live,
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
        let (now, token, live) =
            (self.session.dialect().now_millis(), uuid::Uuid::now_v7().to_string(), to_json(live)?);
        let lapsed =
            if lock.is_some() { String::new() } else { format!("AND renewed_at + {} <= {now}", TERM.as_millis()) };
        let (mut sql, mut ours, row) =
            (self.session.sql(), self.session.sql(), [job, cluster, &token, holder, &live].map(Cell::text));
        sql.with(&format!("DELETE FROM kreplay_leases WHERE job = ? AND cluster_id = ? {lapsed};"), &row[..2]);
        sql.with(&format!("INSERT INTO kreplay_leases (job, cluster_id, token, holder, live, renewed_at) VALUES (?, ?, ?, ?, ?, {now})"), &row);
        let written = self.write(sql).await;
        match self.leases(job).await?.into_iter().find(|row| row.cluster == *cluster) {
            Some(row) if row.token != token => return Err(taken(job, &row.holder)),
            _ => written?,
        };
        ours.with(" WHERE job = ? AND cluster_id = ? AND token = ?", &row[..3]);
        self.fence = Some(Fence { ours, now });
        Ok(Lease { lock })
    }

    /// Renews the lease and shows how the run is doing. Returns what the operator asks.
    pub async fn heartbeat(&mut self, job: &str, live: &Live, obeyed: u64) -> Result<Orders> {
        let (mut sql, ours) = (self.session.sql(), self.fence.as_ref().ok_or_else(lost)?.ours.clone());
        sql.with(&format!("UPDATE kreplay_leases SET live = ?, obeyed = {obeyed}"), &[Cell::text(&to_json(live)?)])
            .append(ours);
        self.write(sql).await?;
        Ok(self.leases(job).await?.into_iter().find(|row| row.live.run == live.run).ok_or_else(lost)?.orders)
    }

    /// If this fails, the lease runs out by itself.
    pub async fn release(&mut self, _lease: Lease) {
        if let Some(Fence { ours, .. }) = self.fence.take() {
            let mut sql = self.session.sql();
            sql.push("DELETE FROM kreplay_leases").append(ours);
            _ = tokio::time::timeout(Duration::from_secs(2), self.write(sql)).await;
        }
    }

    pub async fn order(&mut self, job: &str, row: &LeaseRow, steer: Steer) -> Result<()> {
        let change = match steer {
            Steer::Pause => "paused = 1".into(),
            Steer::Unpause => "paused = 0".into(),
            Steer::Rate(rate) => format!("rate = {}", rate.map_or(0, NonZeroU32::get)),
            Steer::Stop => "stopped = 1".into(),
        };
        let mut sql = self.session.sql();
        let update = format!(
            "UPDATE kreplay_leases SET {change}, orders = orders + 1 WHERE job = ? AND cluster_id = ? AND token = ?"
        );
        sql.with(&update, &[job, &row.cluster, &row.token].map(Cell::text));
        self.write(sql).await
    }
}
