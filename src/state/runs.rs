//! The table of runs.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Journal, LeaseRow, State, to_json};
use crate::error::Result;
use crate::job::Fingerprint;
use crate::plan::Plan;
use crate::record::{Cell, Kind};
use crate::report::{Report, Timeline};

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
    pub timeline: Timeline,
    /// When workers first brought it to its end, if they did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers_ended_at: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub(crate) struct StoredRun {
    pub id: String,
    pub group: String,
    pub status: Status,
    /// As it was read. Any invocation raises it.
    pub revision: u64,
    pub frozen: Frozen,
    /// Its latest report has exit code 0.
    pub has_succeeded: bool,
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
    /// A run that says it is running is so only while the lease is its own.
    fn status(&self, stored: &str, run: &str, leases: &[LeaseRow]) -> Result<Status> {
        Ok(match self.parse(&format!("\"{stored}\""))? {
            Status::Running if leases.iter().all(|lease| lease.live.run != run) => Status::Killed,
            status => status,
        })
    }

    async fn stored_runs(
        &mut self,
        job: &str,
        condition: &str,
        values: &[&str],
        most: usize,
    ) -> Result<Vec<StoredRun>> {
        let query = format!(
            "SELECT id, group_name, status, revision, frozen, exit_code FROM kreplay_runs WHERE {condition} ORDER BY started_at DESC LIMIT {most}"
        );
        let (rows, leases) = (self.rows(&query, values).await?, self.leases(job).await?);
        let run = |[id, group, status, revision, frozen, exit_code]: [String; 6]| {
            Ok(StoredRun {
                has_succeeded: exit_code == "0",
                status: self.status(&status, &id, &leases)?,
                revision: self.parse(&revision)?,
                frozen: self.parse(&frozen)?,
                id,
                group,
            })
        };
        rows.into_iter().map(run).collect()
    }

    pub async fn last_run(&mut self, Identity { job, cluster, extent }: &Identity) -> Result<Option<StoredRun>> {
        let condition = "job = ? AND cluster_id = ? AND extent = ? AND status <> 'abandoned'";
        Ok(self.stored_runs(job, condition, &[job, cluster, extent], 1).await?.pop())
    }

    pub async fn last_run_with_journal(&mut self, identity: &Identity) -> Result<Option<(StoredRun, Journal)>> {
        let Some(run) = self.last_run(identity).await? else { return Ok(None) };
        self.journal(&run.id).await.map(|journal| Some((run, journal)))
    }

    /// Of any window, newest first.
    pub async fn recent_runs(
        &mut self,
        Identity { job, cluster, .. }: &Identity,
        most: usize,
    ) -> Result<Vec<StoredRun>> {
        self.stored_runs(job, "job = ? AND cluster_id = ?", &[job, cluster], most).await
    }

    /// The latest of each window.
    pub(super) async fn latest_runs(&mut self, Identity { job, cluster, .. }: &Identity) -> Result<Vec<StoredRun>> {
        const LATEST: &str = "job = ? AND cluster_id = ? AND status <> 'abandoned'
            AND started_at IN (SELECT max(started_at) FROM kreplay_runs WHERE job = ? AND cluster_id = ? GROUP BY extent)";
        self.stored_runs(job, LATEST, &[job, cluster, job, cluster], u32::MAX as usize).await
    }

    /// Whether this job has used the group on this cluster.
    pub async fn knows_group(&mut self, Identity { job, cluster, .. }: &Identity, name: &str) -> Result<bool> {
        const QUERY: &str = "SELECT 1 FROM kreplay_runs WHERE group_name = ? AND job = ? AND cluster_id = ?";
        Ok(!self.rows::<1>(QUERY, &[name, job, cluster]).await?.is_empty())
    }

    /// Adds a run, in place of any unfinished one of its identity.
    pub async fn insert_run(
        &mut self,
        identity: &Identity,
        run: &StoredRun,
        checkpoint: &[i64],
        mark: Option<&str>,
        period: Option<&Range<Timestamp>>,
    ) -> Result<()> {
        let mut sql = self.session.sql();
        let known_as = [&identity.job, &identity.cluster, &identity.extent].map(|text| Cell::text(text));
        sql.with("UPDATE kreplay_runs SET status = 'abandoned' WHERE job = ? AND cluster_id = ? AND extent = ? AND status <> 'finished';", &known_as);
        let (frozen, checkpoint, now) =
            (to_json(&run.frozen)?, to_json(&checkpoint)?, Timestamp::now().as_microsecond().to_string());
        let scope = run.frozen.fingerprint.scope();
        let rest = [&run.id, &run.group, run.status.name(), &frozen, &checkpoint].map(Cell::text);
        let edges = period.map(|times| [times.start, times.end].map(|time| time.as_millisecond().to_string()));
        let edges = edges
            .as_ref()
            .map_or([Cell::NULL; 2], |edges| edges.each_ref().map(|millis| Cell::new(Kind::Number, millis)));
        let row = known_as
            .into_iter()
            .chain(rest)
            .chain([Cell::new(Kind::Number, &now), mark.map_or(Cell::NULL, Cell::text)])
            .chain(edges)
            .chain([Cell::text(&scope)]);
        sql.push("INSERT INTO kreplay_runs (job, cluster_id, extent, id, group_name, status, frozen, checkpoint, started_at, sink_mark, period_from, period_to, period_scope) VALUES ");
        sql.tuples([row].into_iter());
        self.write(sql).await
    }

    pub async fn update_run(&mut self, run: &StoredRun, report: Option<&Report>) -> Result<()> {
        let exit_code = report.map(|report| format!(", exit_code = {}", report.exit_code)).unwrap_or_default();
        let (mut sql, frozen, report) = (self.session.sql(), to_json(&run.frozen)?, report.map(to_json).transpose()?);
        let values = [
            Cell::text(run.status.name()),
            Cell::text(&frozen),
            report.as_deref().map_or(Cell::NULL, Cell::text),
            Cell::text(&run.id),
        ];
        sql.with(&format!("UPDATE kreplay_runs SET revision = revision + 1, status = ?, frozen = ?, report = COALESCE(?, report){exit_code} WHERE id = ?"), &values);
        self.write(sql).await
    }

    /// Of that run, or of the latest that has one.
    pub async fn report(&mut self, job: &str, run: Option<&str>) -> Result<Option<Report>> {
        const QUERY: &str = "SELECT report FROM kreplay_runs WHERE job = ? AND ? IN (id, '') AND report IS NOT NULL ORDER BY started_at DESC LIMIT 1";
        self.rows(QUERY, &[job, run.unwrap_or_default()]).await?.first().map(|[report]| self.parse(report)).transpose()
    }

    /// Newest first.
    pub async fn runs(&mut self, job: Option<&str>, most: Option<u32>) -> Result<Vec<RunSummary>> {
        let columns = "id, job, extent, group_name, status, started_at, report";
        let query = format!(
            "SELECT {columns} FROM kreplay_runs WHERE ? IN (job, '') ORDER BY started_at DESC LIMIT {}",
            most.unwrap_or(u32::MAX)
        );
        let mut summaries = Vec::new();
        for [run, job, window, group, status, started_at, report] in
            self.rows(&query, &[job.unwrap_or_default()]).await?
        {
            let leases = if status == Status::Running.name() { self.leases(&job).await? } else { Vec::new() };
            let status = self.status(&status, &run, &leases)?;
            let is_current = !report.is_empty() && !matches!(status, Status::Running | Status::Killed);
            let report: Option<Report> = is_current.then(|| self.parse(&report)).transpose()?;
            let (verdict, records) = report.map_or((None, None), |report| (report.verdict, report.records));
            let started_at =
                Timestamp::from_microsecond(self.parse(&started_at)?).map_err(|error| self.damaged(error))?;
            summaries.push(RunSummary { run, job, window, group, status, started_at, verdict, records });
        }
        Ok(summaries)
    }
}
