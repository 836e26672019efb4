//! A child process that gets an envelope a line, and answers each with a line, in any order.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Answer, Outcome, Preferences, Sink};
use crate::error::{Error, ErrorKind, Result};
use crate::job::CommandSpec;
use crate::record::{Batch, envelope};
use crate::words;

const MOST_LINE_BYTES: u64 = 1 << 20;
const REMEDY: &str = "It must answer each line with one such as {\"id\": ID, \"status\": \"ok\"}, flush its output, and log only to standard error. \
    Mend it, then run the same command again.";

pub struct CommandSink {
    spec: CommandSpec,
    running: OnceLock<Running>,
}

struct Running {
    child: tokio::sync::Mutex<Child>,
    group: Option<Pid>,
    stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    exchange: Arc<Mutex<Exchange>>,
}

struct Exchange {
    /// By the record's id.
    waiting: HashMap<String, oneshot::Sender<Outcome>>,
    last_answer: Instant,
    /// Why no more answers will come.
    end: Option<End>,
}

#[derive(Clone)]
enum End {
    Closed,
    Fault(String),
}

#[derive(serde::Deserialize)]
struct Line {
    id: String,
    status: Status,
    error: Option<serde_json::Value>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Declined,
    Retry,
    Reject,
}

fn lock(exchange: &Mutex<Exchange>) -> MutexGuard<'_, Exchange> {
    exchange.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Exchange {
    fn take(&mut self, text: &[u8]) -> Result<(), End> {
        let quote = || words::clipped(String::from_utf8_lossy(text).trim(), 200);
        let line: Line = serde_json::from_slice(text)
            .map_err(|_| End::Fault(format!("printed `{}`, which is not an answer", quote())))?;
        let waiting = self
            .waiting
            .remove(&line.id)
            .ok_or_else(|| End::Fault(format!("answered for a record that it was not asked about: `{}`", quote())))?;
        let reason = line.error.map_or("the program gave no reason".into(), |error| {
            error.as_str().map_or_else(|| error.to_string(), str::to_owned)
        });
        self.last_answer = Instant::now();
        _ = waiting.send(match line.status {
            Status::Ok => Outcome::Applied,
            Status::Declined => Outcome::Declined(reason),
            Status::Retry => Outcome::Retry(reason),
            Status::Reject => Outcome::Rejected(reason),
        });
        Ok(())
    }

    /// Wakes everyone who waits.
    fn finish(&mut self, end: End) {
        self.end.get_or_insert(end);
        self.waiting.clear();
    }
}

async fn listen(stdout: ChildStdout, exchange: Arc<Mutex<Exchange>>) {
    let (mut lines, mut line) = (BufReader::new(stdout), Vec::new());
    let end = loop {
        line.clear();
        let taken = match (&mut lines).take(MOST_LINE_BYTES).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => Err(End::Closed),
            Ok(_) if line.trim_ascii().is_empty() => Ok(()),
            Ok(_) => lock(&exchange).take(&line),
        };
        if let Err(end) = taken {
            break end;
        }
    };
    lock(&exchange).finish(end);
}

impl CommandSink {
    pub fn new(spec: &CommandSpec) -> Self {
        Self { spec: spec.clone(), running: OnceLock::new() }
    }

    fn program(&self) -> Result<PathBuf> {
        which::which_in(&self.spec.program, std::env::var_os("PATH"), &self.spec.directory).map_err(|_| {
            let remedy =
                "Check `sink.run`. A bare name is looked for on PATH, and a relative path starts at the job file.";
            Error::refused(format!("{} does not exist, or is not executable", self.spec), remedy)
        })
    }

    fn failure(&self, what: &str) -> Error {
        Error::new(ErrorKind::Sink, format!("{} {what}", self.spec), REMEDY)
    }

    /// `None` if no answer will come.
    async fn ask(&self, running: &Running, id: String, line: Vec<u8>) -> Option<Outcome> {
        let (answer, answered) = oneshot::channel();
        let mut deadline = Instant::now() + self.spec.timeout;
        Some(lock(&running.exchange)).filter(|exchange| exchange.end.is_none())?.waiting.insert(id, answer);
        let mut exchange = std::pin::pin!(async {
            // If the child is gone, the end of its output says so.
            _ = running.stdin.lock().await.as_mut()?.write_all(&line).await;
            answered.await.ok()
        });
        loop {
            tokio::select! {
                outcome = &mut exchange => return outcome,
                () = sleep_until(deadline) => {}
            }
            // A program that works through its lines one by one is not silent.
            deadline = lock(&running.exchange).last_answer + self.spec.timeout;
            if deadline <= Instant::now() {
                lock(&running.exchange)
                    .finish(End::Fault(format!("gave no answer in {}", words::duration(self.spec.timeout))));
                return None;
            }
        }
    }
}

#[async_trait]
impl Sink for CommandSink {
    fn preferences(&self) -> Preferences {
        Preferences { concurrency: 16, deadline: None, ..Preferences::default() }
    }

    async fn check(&self, _: bool) -> Result<()> {
        self.program().map(drop)
    }

    async fn open(&self, _: Option<&str>) -> Result<()> {
        let mut command = Command::new(self.program()?);
        // A group of its own: Ctrl-C must not kill it in the middle of a record.
        command.args(&self.spec.arguments.0).current_dir(&self.spec.directory).process_group(0).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned
            .map_err(|error| Error::refused(format!("cannot start {}: {error}", self.spec), "Check `sink.run`."))?;
        let exchange =
            Arc::new(Mutex::new(Exchange { waiting: HashMap::new(), last_answer: Instant::now(), end: None }));
        child.stdout.take().map(|stdout| tokio::spawn(listen(stdout, exchange.clone())));
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        self.running.get_or_init(|| Running { stdin: child.stdin.take().into(), child: child.into(), group, exchange });
        Ok(())
    }

    async fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let (running, item) = self
            .running
            .get()
            .zip(batch.items().next())
            .ok_or_else(|| Error::internal("the program is not running"))?;
        let (record, mut line) = (item.record(), Vec::new());
        envelope::write(&record, &mut line);
        line.push(b'\n');
        if let Some(outcome) = self.ask(running, record.id(), line).await {
            return Ok(Answer::All(outcome));
        }
        let end = lock(&running.exchange).end.clone();
        Err(match end {
            Some(End::Fault(what)) => self.failure(&what),
            _ => match timeout(Duration::from_secs(1), async { running.child.lock().await.wait().await }).await {
                Ok(Ok(status)) => self.failure(&format!("ended ({status}) before it had answered every record")),
                _ => self.failure("closed its output before it had answered every record"),
            },
        })
    }

    async fn close(&self) -> Result<()> {
        let Some(running) = self.running.get() else { return Ok(()) };
        running.stdin.lock().await.take();
        let patience =
            if matches!(lock(&running.exchange).end, Some(End::Fault(_))) { Duration::ZERO } else { self.spec.timeout };
        let mut child = running.child.lock().await;
        let ended = timeout(patience, child.wait()).await;
        // Also whatever it has started.
        _ = running.group.map(|group| kill_process_group(group, Signal::KILL));
        _ = timeout(Duration::from_secs(5), child.wait()).await;
        match ended {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(self.failure(&format!("answered every record, and then failed ({status})"))),
            _ => Err(self.failure("did not end when its input did, and was killed")),
        }
    }
}
