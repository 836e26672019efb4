//! The table of runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Journal, State, to_json};
use crate::error::Result;
use crate::job::Fingerprint;
use crate::plan::Plan;
use crate::record::{Cell, Kind};
use crate::report::Report;

/// Where a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// A process is working on it.
    Running,
    /// Its process died. The same command resumes it.
    Killed,
    /// It stopped or failed. The same command resumes it.
    Unfinished,
    /// It reached the end of its window.
    Finished,
    /// `--fresh` replaced it.
    Abandoned,
}

impl Status {
    /// The word that the state database and `runs` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Killed => "killed",
            Self::Unfinished => "unfinished",
            Self::Finished => "finished",
            Self::Abandoned => "abandoned",
        }
    }

    pub(crate) fn is_resumable(self) -> bool {
        !matches!(self, Self::Finished | Self::Abandoned)
    }
}

/// What makes two invocations one run.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub job: String,
    pub cluster: String,
    /// The window as written.
    pub extent: String,
}

/// What a resume takes over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Frozen {
    pub plan: Plan,
    pub fingerprint: Fingerprint,
    /// The most records that a reading of the window has found.
    pub most_seen: u64,
    pub note: Option<String>,
    pub was_killed: bool,
    /// Every record of the window has been settled once.
    pub reached_the_end: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct StoredRun {
    pub id: String,
    pub group: String,
    pub status: Status,
    pub frozen: Frozen,
}

/// One line of history.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's id.
    pub run: String,
    /// The job's name.
    pub job: String,
    /// The window as written.
    pub window: String,
    /// The replay group.
    pub group: String,
    /// Where it stands.
    pub status: Status,
    /// When it first started.
    pub started_at: Timestamp,
    /// Its latest verdict, if it has reached one.
    pub verdict: Option<crate::report::Verdict>,
    /// Its latest counts.
    pub records: Option<crate::report::Records>,
}

impl State {
    fn parse<T: serde::de::DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|error| self.damaged(error))
    }

    fn status(&self, name: &str) -> Result<Status> {
        self.parse(&format!("\"{name}\""))
    }

    pub async fn last_run(&mut self, Identity { job, cluster, extent }: &Identity) -> Result<Option<StoredRun>> {
        const QUERY: &str = "SELECT id, group_name, status, frozen FROM kreplay_runs
            WHERE job = ? AND cluster = ? AND extent = ? AND status <> 'abandoned' ORDER BY started_at DESC LIMIT 1";
        let rows = self
            .session
            .strings(QUERY, &[job, cluster, extent].map(|text| Cell::text(text)))
            .await
            .map_err(self.failure())?;
        let run = |[id, group, status, frozen]: [String; 4]| {
            Ok(StoredRun { id, group, status: self.status(&status)?, frozen: self.parse(&frozen)? })
        };
        rows.into_iter().next().map(run).transpose()
    }

    pub async fn last_run_with_journal(&mut self, identity: &Identity) -> Result<Option<(StoredRun, Journal)>> {
        let Some(run) = self.last_run(identity).await? else { return Ok(None) };
        self.journal(&run.id).await.map(|journal| Some((run, journal)))
    }

    /// The names of the groups that this job has used on this cluster.
    pub async fn groups(&mut self, Identity { job, cluster, .. }: &Identity) -> Result<Vec<String>> {
        const QUERY: &str = "SELECT group_name FROM kreplay_runs WHERE job = ? AND cluster = ?";
        Ok(self
            .session
            .strings::<1>(QUERY, &[Cell::text(job), Cell::text(cluster)])
            .await
            .map_err(self.failure())?
            .into_flattened())
    }

    /// Adds a run, in place of any unfinished one of its identity.
    pub async fn insert_run(
        &mut self,
        identity: &Identity,
        run: &StoredRun,
        checkpoint: &[i64],
        mark: Option<&str>,
    ) -> Result<()> {
        let mut sql = self.session.sql();
        let known_as = [&identity.job, &identity.cluster, &identity.extent].map(|text| Cell::text(text));
        sql.with("UPDATE kreplay_runs SET status = 'abandoned' WHERE job = ? AND cluster = ? AND extent = ? AND status <> 'finished';", &known_as);
        let (frozen, checkpoint, now) =
            (to_json(&run.frozen)?, to_json(&checkpoint)?, Timestamp::now().as_microsecond().to_string());
        let rest = [&run.id, &run.group, run.status.name(), &frozen, &checkpoint].map(Cell::text);
        let row = known_as
            .into_iter()
            .chain(rest)
            .chain([Cell::new(Kind::Number, &now), mark.map_or(Cell::NULL, Cell::text)]);
        sql.push("INSERT INTO kreplay_runs (job, cluster, extent, id, group_name, status, frozen, checkpoint, started_at, sink_mark) VALUES ");
        sql.tuples([row].into_iter());
        self.write(sql).await
    }

    pub async fn update_run(&mut self, run: &StoredRun, report: Option<&Report>) -> Result<()> {
        let (mut sql, frozen, report) = (self.session.sql(), to_json(&run.frozen)?, report.map(to_json).transpose()?);
        let values = [
            Cell::text(run.status.name()),
            Cell::text(&frozen),
            report.as_deref().map_or(Cell::NULL, Cell::text),
            Cell::text(&run.id),
        ];
        sql.with("UPDATE kreplay_runs SET status = ?, frozen = ?, report = COALESCE(?, report) WHERE id = ?", &values);
        self.write(sql).await
    }

    /// Newest first.
    pub async fn runs(&mut self, job: Option<&str>) -> Result<Vec<RunSummary>> {
        const QUERY: &str = "SELECT id, job, cluster, extent, group_name, status, started_at, report FROM kreplay_runs
            WHERE job = COALESCE(?, job) ORDER BY started_at DESC";
        let rows = self.session.strings(QUERY, &[job.map_or(Cell::NULL, Cell::text)]).await.map_err(self.failure())?;
        let summary = |[run, job, cluster, window, group, status, started_at, report]: [String; 8]| {
            let status = match self.status(&status)? {
                Status::Running if !self.is_leased(&job, &cluster) => Status::Killed,
                status => status,
            };
            let is_current = !report.is_empty() && !matches!(status, Status::Running | Status::Killed);
            let report: Option<Report> = is_current.then(|| self.parse(&report)).transpose()?;
            let (verdict, records) = report.map_or((None, None), |report| (report.verdict, report.records));
            let started_at =
                Timestamp::from_microsecond(self.parse(&started_at)?).map_err(|error| self.damaged(error))?;
            Ok(RunSummary { run, job, window, group, status, started_at, verdict, records })
        };
        rows.into_iter().map(summary).collect()
    }
}
