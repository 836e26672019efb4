//! The run's own group: the only one that a run commits to. Its offsets follow the checkpoint, for lag dashboards.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::{oneshot, watch};

use super::Stretch;
use super::client::{self, Complaints, Consumer, REQUEST_TIMEOUT};
use super::cluster::list;
use super::membership::SESSION;
use crate::error::Result;
use crate::job::Source;

/// Takes the run's checkpoint. Only the latest matters, so a slow coordinator never holds up the run.
pub(crate) struct Commits(pub(super) watch::Sender<Vec<i64>>);

impl Commits {
    pub fn follow(&self, checkpoint: &[i64]) {
        if *self.0.borrow() != checkpoint {
            self.0.send_replace(checkpoint.to_vec());
        }
    }
}

pub(crate) struct ReplayGroup {
    name: String,
    source: Arc<Source>,
    pub commits: Commits,
    last_commit: oneshot::Receiver<Result<(), String>>,
}

impl ReplayGroup {
    pub fn start(source: &Arc<Source>, name: &str, partitions: Vec<Stretch>) -> Result<Self> {
        let consumer = Consumer::new(source, Some(name), true, &[])?;
        let (checkpoint, mut changes) = watch::channel(Vec::new());
        let (done, last_commit) = oneshot::channel();
        let runtime = tokio::runtime::Handle::current();
        std::thread::spawn(move || {
            let mut result = Ok(());
            while runtime.block_on(changes.changed()).is_ok() {
                let mut offsets = changes.borrow_and_update().clone().into_iter();
                let list = list(&partitions, |_| offsets.next().map_or(Offset::Invalid, Offset::Offset));
                result =
                    list.and_then(|list| consumer.commit(&list, CommitMode::Sync)).map_err(|error| error.to_string());
                consumer.serve_events(16);
            }
            _ = done.send(result);
        });
        Ok(Self { name: name.to_owned(), source: source.clone(), commits: Commits(checkpoint), last_commit })
    }

    /// Waits for the last commit, and deletes the group if asked. Returns a sentence on what did not work.
    pub async fn close(self, delete: bool) -> Option<String> {
        let Self { name, source, commits, last_commit } = self;
        drop(commits);
        let committed = tokio::time::timeout(REQUEST_TIMEOUT, last_commit).await.ok().and_then(Result::ok);
        if delete {
            let failure = delete_group(&source, &name).await.err()?;
            return Some(format!(
                "Group {name} could not be deleted ({failure}). It is unused, and safe to delete by hand."
            ));
        }
        let failure = committed.unwrap_or_else(|| Err("no answer".into())).err()?;
        Some(format!("The offsets of group {name} are behind the checkpoint ({failure}). A resume does not need them."))
    }
}

async fn delete_group(source: &Source, name: &str) -> Result<(), String> {
    let admin =
        client::create::<_, AdminClient<Complaints>>(&client::config(source, &[])).map_err(|error| error.cause)?;
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    // A dead worker stays a member until its session is over.
    let deadline = Instant::now() + 2 * SESSION;
    loop {
        match admin.delete_groups(&[name], &options).await.map_err(|error| error.to_string())?.pop() {
            Some(Err((_, RDKafkaErrorCode::NonEmptyGroup))) if Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            Some(Err((_, code))) if code != RDKafkaErrorCode::GroupIdNotFound => return Err(code.to_string()),
            _ => return Ok(()),
        }
    }
}
