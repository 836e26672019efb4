//! One process at a time for a job on a cluster. The lease is a file lock, which the system frees at a kill.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::State;
use crate::error::{Error, Result};
use crate::record::Cell;

/// Held until it is dropped.
pub(crate) struct Lease {
    _lock: File,
}

impl State {
    fn lease_file(&self, job: &str, cluster: &str) -> Result<File> {
        self.lock_file(&format!("{:016x}", xxh3_64(format!("{job}\n{cluster}").as_bytes())))
    }

    pub async fn lease(&mut self, job: &str, cluster: &str, holder: &str) -> Result<Lease> {
        let mut file = self.lease_file(job, cluster)?;
        // `runs` takes the lock for an instant, to see who is alive.
        for attempts_left in (0..10).rev() {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if attempts_left > 0 => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                Err(TryLockError::WouldBlock) => {
                    let mut other = String::new();
                    _ = file.read_to_string(&mut other);
                    let remedy = "Wait for it, or stop it with Ctrl-C or kill. The same command then carries on.";
                    return Err(Error::refused(format!("job {job} is already running ({other})"), remedy));
                }
                Err(TryLockError::Error(error)) => return Err(Error::io("lock", &self.path, error)),
            }
        }
        // Only for the message above.
        _ = file.set_len(0).and_then(|()| write!(file, "process {}, {holder}", std::process::id()));
        let mut sql = self.session.sql();
        sql.with(
            "UPDATE kreplay_runs SET status = 'killed' WHERE status = 'running' AND job = ? AND cluster = ?",
            &[job, cluster].map(Cell::text),
        );
        self.write(sql).await?;
        Ok(Lease { _lock: file })
    }

    pub(super) fn is_leased(&self, job: &str, cluster: &str) -> bool {
        self.lease_file(job, cluster).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
