//! Keeps a process that has been given up for dead from writing: each of its transactions starts at its own row.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::State;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::Sql;

#[derive(Clone)]
pub(super) struct Fence {
    pub job: String,
    /// The lease's token.
    pub lease: String,
    /// This process's token, if it holds the lease together with other workers.
    pub worker: Option<String>,
    /// Renews this process's row, and matches none once that is gone.
    renewal: Sql,
    has_fallen: Arc<AtomicBool>,
}

impl Fence {
    pub fn renew(&self, sql: &mut Sql) {
        sql.append(self.renewal.clone());
    }

    /// Notes that the row is gone.
    pub fn fall(&self) -> Error {
        self.has_fallen.store(true, Ordering::Relaxed);
        let remedy =
            "It was silent for too long, as when a machine sleeps. `kreplay status` shows the process that took over.";
        Error::new(ErrorKind::State, "this process has lost the job's lease to another", remedy)
    }
}

impl State {
    pub(super) fn raise_fence(&mut self, job: &str, lease: String, worker: Option<String>) {
        let (table, token) = worker.as_ref().map_or(("kreplay_leases", &lease), |worker| ("kreplay_workers", worker));
        let renewal = self.statement(
            &format!("UPDATE {table} SET renewed_at = {} WHERE job = ? AND token = ?;", self.now()),
            &[job, token],
        );
        self.fence = Some(Fence { job: job.to_owned(), lease, worker, renewal, has_fallen: Arc::default() });
    }

    pub(super) fn fence(&self) -> Result<Fence> {
        self.fence.clone().ok_or_else(|| Error::internal("this process holds no lease"))
    }

    pub fn is_worker(&self) -> bool {
        self.fence.as_ref().is_some_and(|fence| fence.worker.is_some())
    }

    /// Whether a write, on this connection or a twin, has found the lease in other hands.
    pub fn has_lost_lease(&self) -> bool {
        self.fence.as_ref().is_some_and(|fence| fence.has_fallen.load(Ordering::Relaxed))
    }
}
