//! `backfill`: every due period that has not succeeded, oldest first, as runs under one lease.

use std::ops::Range;

use jiff::Timestamp;

use super::choice::Choice;
use super::connected::Connected;
use super::notify::notify;
use super::summary::Draft;
use super::tenure::{self, Tenure};
use super::{Options, Run, resume};
use crate::books::Purpose;
use crate::control::Control;
use crate::error::{Error, ErrorKind, Result};
use crate::guard::Guards;
use crate::job::{Fingerprint, Job, Schedule, uncovered};
use crate::kafka::Times;
use crate::plan::{Atlas, Plan};
use crate::report::{Report, Verdict};
use crate::state::State;
use crate::words;

/// After so many new periods in a row that a broker or the destination kept from finishing, the rest are left.
const MOST_OUTAGES: u32 = 3;
/// Exit codes, from best to worst.
const SEVERITY: [u8; 5] = [0, 4, 3, 1, 2];

/// A schedule's due periods, of which nothing has been written yet.
pub struct Backfill {
    at: Connected,
    schedule: Schedule,
    options: Options,
    state: State,
    due: Vec<Range<Timestamp>>,
    /// Those of them that were tried before.
    open: Vec<Range<Timestamp>>,
}

/// What the periods so far add up to.
#[derive(Default)]
struct Tally {
    worst: Option<Report>,
    periods: u64,
    refused: u64,
    succeeded: u64,
    applied: u64,
    outages: u32,
}

impl Backfill {
    /// Finds the periods that are due, and checks the job's tables.
    pub async fn prepare(job: &Job, options: &Options, control: &Control) -> Result<Self> {
        let schedule = job.window.schedule.clone().filter(|_| job.window.spans_schedule).ok_or_else(|| {
            Error::refused(
                "`backfill` runs the periods of a [schedule], and this job has a window instead",
                "Add [schedule] with `every` and `since`, in place of `from` and `to`; or use `kreplay run`.",
            )
        })?;
        let no_state = || {
            let remedy =
                "Pass --state, or set KREPLAY_STATE: a PostgreSQL or MySQL URL, or sqlite://PATH on a disk that lasts.";
            Error::refused(
                "`backfill` needs an explicit state database, since one that is lost would have every period run again",
                remedy,
            )
        };
        let state = State::at(Some(options.state.as_ref().ok_or_else(no_state)?))?;
        if !job.delivers() {
            return Err(crate::sink::no_sink());
        }
        let prepare = async {
            let at = Connected::open(job, Purpose::Deliver).await?;
            let mut backfill =
                Self { at, schedule, options: options.clone(), state, due: Vec::new(), open: Vec::new() };
            let has_state = backfill.state.open_existing().await?;
            if has_state {
                backfill.state.await_vacancy(&backfill.at.identity(), false).await?;
            }
            backfill.find_due(has_state).await.map(|()| backfill)
        };
        control.until_stopped(prepare).await
    }

    async fn find_due(&mut self, has_state: bool) -> Result<()> {
        let (identity, scope) = (self.at.identity(), Fingerprint::of(&self.at.job).scope());
        let past = if has_state { self.state.periods(&identity, &scope).await? } else { Default::default() };
        let due: Vec<_> =
            self.schedule.due(self.at.started_at).flat_map(|times| uncovered(times, &past.succeeded)).collect();
        let is_clear_of = |times: &Range<Timestamp>, others: &[_]| uncovered(times.clone(), others) == [times.clone()];
        if let Some(last) = due.iter().rfind(|times| !is_clear_of(times, &past.succeeded_otherwise)) {
            return Err(Error::refused(
                format!(
                    "periods up to {} succeeded with other topics or partitions, or another `version` or `redo`",
                    last.end
                ),
                "To go on from there, move `schedule.since` to that time. To run them again as the job now is, give it a new `name`.",
            ));
        }
        // A period that was tried keeps its bounds when `every` changes, since a new run would send its records again.
        self.open.clear();
        for times in past.tried {
            if uncovered(times.clone(), &due).is_empty() && is_clear_of(&times, &self.open) {
                self.open.push(times);
            }
        }
        self.due = due.into_iter().flat_map(|times| uncovered(times, &self.open)).chain(self.open.clone()).collect();
        self.due.sort_by_key(|times| times.start);
        Ok(())
    }

    /// The times of each period that will be run.
    pub fn due(&self) -> &[Range<Timestamp>] {
        &self.due
    }

    /// Hands each period's report to `take` as it ends, and returns the worst exit code. An error means that
    /// nothing was written.
    pub async fn execute(mut self, control: &Control, mut take: impl FnMut(&Report) + Send) -> Result<u8> {
        if self.due.is_empty() {
            return Ok(0);
        }
        let guards = Guards::new(&self.at.job, &self.at.cluster)?;
        let lease = tenure::lease(&self.at, &mut self.state, "", None).await?;
        let tenure = Tenure::start(&self.at, &self.state, lease, guards, control);
        let exit_code = self.under_lease(&tenure, control, &mut take).await;
        tenure.end(&mut self.state).await;
        exit_code
    }

    async fn under_lease(
        &mut self,
        tenure: &Tenure,
        control: &Control,
        take: &mut (impl FnMut(&Report) + Send),
    ) -> Result<u8> {
        // Another invocation may have done some since they were listed.
        self.find_due(true).await?;
        let due = std::mem::take(&mut self.due);
        let Some((first, last)) = due.first().zip(due.last()) else { return Ok(0) };
        let whole = self.at_period(first.start..last.end, 0);
        let announced = tokio::spawn(notify(&self.at.job, &blank(&whole).report));
        let (mut tally, mut atlas) = (Tally::default(), None);
        for (number, times) in due.iter().enumerate() {
            if control.is_stopped()
                || tally.outages == MOST_OUTAGES
                || Some(tally.applied) >= self.at.job.limit.max_applied.or(Some(u64::MAX))
            {
                tracing::warn!(
                    "{} left for the next `kreplay backfill`",
                    words::count((due.len() - number) as u64, "period")
                );
                break;
            }
            let (at, is_new) = (self.at_period(times.clone(), tally.applied), !self.open.contains(times));
            let applied_before = control.gauges().applied;
            let prepared = control.until_stopped(self.prepare_period(&at, &due[number..], &mut atlas, control)).await;
            let report = match prepared {
                Err(error) if error.kind == ErrorKind::Interrupted => continue,
                Err(error) => Err(error),
                Ok(run) => run_period(run, tenure, control).await,
            };
            let (mut report, is_finished) = report.unwrap_or_else(|error| (refusal(&at, error), false));
            if report.exit_code != 0 {
                report.next_step = Some(format!(
                    "{}The next `kreplay backfill` takes this period up again. For it alone, give `run`, `retry` or `reconcile` --from {} --to {}",
                    report.error.as_ref().map(|error| format!("{}\n", error.remedy)).unwrap_or_default(),
                    times.start,
                    times.end
                ));
            }
            take(&report);
            tally.add(report, is_new && !is_finished, control.gauges().applied - applied_before);
        }
        _ = announced.await;
        let (exit_code, summary) = tally.conclude(&whole, due.len() as u64, tenure.failure());
        notify(&self.at.job, &summary).await;
        Ok(exit_code)
    }

    /// `applied` is what this invocation has used of `max_applied`.
    fn at_period(&self, times: Range<Timestamp>, applied: u64) -> Connected {
        let mut job = self.at.job.for_period(self.schedule.period(times, self.at.started_at));
        job.limit.max_applied = job.limit.max_applied.map(|most| most.saturating_sub(applied));
        Connected { job, started_at: Timestamp::now(), ..self.at.clone() }
    }

    /// For the first of `due`.
    async fn prepare_period(
        &self,
        at: &Connected,
        due: &[Range<Timestamp>],
        atlas: &mut Option<Result<Atlas, (Error, usize)>>,
        control: &Control,
    ) -> Result<Run> {
        let (mut state, mut options) = (self.state.twin(), self.options.clone());
        options.report_dir =
            options.report_dir.zip(at.job.window.period.as_ref()).map(|(dir, period)| dir.join(&period.name));
        let is_open = |times: &Range<Timestamp>| self.open.contains(times);
        let planned = match is_open(&due[0]) {
            true => None,
            false => {
                let follows = |pair: &&[Range<Timestamp>]| pair[0].end == pair[1].start && !is_open(&pair[1]);
                let together =
                    || &due[..=due.windows(2).take(Atlas::most_periods(&at.cluster) - 1).take_while(follows).count()];
                Some(self.plan_period(at, together, atlas, control).await?)
            }
        };
        let choice = match (planned, state.last_run_with_journal(&at.identity()).await?) {
            (None, Some(last)) if resume::goes_on(at, &last, &options) => Choice::resume(at, last, &options).await?,
            // With any sink but SQL, a new run would send again what was sent.
            (None, Some(last)) if !last.0.status.is_resumable() && !last.0.has_succeeded && !at.job.claims() => {
                Choice::retry(at, last, false).await?
            }
            (None, last) => {
                Choice::new_run(at, at.plan(Purpose::Deliver, control).await?, Some(&mut state), last).await?
            }
            (Some(planned), last) => Choice::new_run(at, planned, Some(&mut state), last).await?,
        };
        Run::assemble(at.clone(), options, state, choice).await
    }

    /// If the atlas has run out, this draws one for the periods that `together` gives. A refusal stands for them all.
    async fn plan_period<'a>(
        &self,
        at: &Connected,
        together: impl FnOnce() -> &'a [Range<Timestamp>],
        atlas: &mut Option<Result<Atlas, (Error, usize)>>,
        control: &Control,
    ) -> Result<crate::plan::Planned> {
        atlas.take_if(|atlas| atlas.as_ref().map_or_else(|(_, left)| *left == 0, |atlas| !atlas.has_more()));
        let atlas = match atlas {
            Some(atlas) => atlas,
            None => {
                let periods = together();
                let whole = self.at_period(periods[0].start..periods[periods.len() - 1].end, 0).job;
                let millis = periods.iter().map(|times| times.start.as_millisecond()..times.end.as_millisecond());
                let drawn = Atlas::draw(&whole, millis, &at.cluster, &at.books, control).await;
                atlas.insert(drawn.map_err(|error| (error, periods.len())))
            }
        };
        match atlas {
            Ok(atlas) => match atlas.plan_next(&at.job, &at.cluster, &at.books, control).await? {
                Some(planned) => Ok(planned),
                None => at.plan(Purpose::Deliver, control).await,
            },
            Err((error, left)) => {
                *left -= 1;
                Err(error.clone())
            }
        }
    }
}

/// Also returns whether the run reached its end.
async fn run_period(mut run: Run, tenure: &Tenure, control: &Control) -> Result<(Report, bool)> {
    let dir = run.report_dir()?;
    let group = run.open(tenure).await?;
    // Until the lease names it, `runs` would call this run killed.
    _ = run.state.show(&control.live()).await;
    let report = run.perform(group, tenure, dir, control).await;
    Ok((report, !run.choice.run.status.is_resumable()))
}

/// For a window that has no plan.
fn blank(at: &Connected) -> Draft<'_> {
    let edge = |pick: fn(&Range<Timestamp>) -> Timestamp| {
        at.job.window.period.as_ref().map(|period| pick(&period.times).as_millisecond())
    };
    let times = Times { from: edge(|times| times.start), to: edge(|times| times.end), give_up: None };
    Draft::new(at, "backfill", &Plan { times, ..Plan::default() })
}

fn refusal(at: &Connected, error: Error) -> Report {
    let (mut draft, is_refusal) = (blank(at), matches!(error.kind, ErrorKind::Refused | ErrorKind::Job));
    draft.fail(error);
    Report { exit_code: if is_refusal { 2 } else { 1 }, ..draft.conclude() }
}

impl Tally {
    fn add(&mut self, report: Report, is_left_unfinished: bool, applied: u64) {
        let blames_the_period =
            report.exit_code == 2 || report.error.as_ref().is_some_and(|error| error.kind == ErrorKind::TooManyFailed);
        self.outages = if is_left_unfinished && !blames_the_period { self.outages + 1 } else { 0 };
        self.periods += 1;
        self.applied += applied;
        self.refused += u64::from(report.exit_code == 2);
        self.succeeded += u64::from(report.exit_code == 0);
        let severity = |report: &Report| {
            (SEVERITY.iter().position(|code| *code == report.exit_code), report.verdict != Some(Verdict::Empty))
        };
        if self.worst.as_ref().is_none_or(|worst| severity(worst) < severity(&report)) {
            self.worst = Some(report);
        }
    }

    /// The exit code, and one report that stands for all, for the webhook.
    fn conclude(self, whole: &Connected, due: u64, lost_lease: Option<Error>) -> (u8, Report) {
        let worst = self.worst.map(|worst| (worst.verdict, worst.exit_code));
        let (verdict, exit_code) = match worst {
            _ if lost_lease.is_some() => (Some(Verdict::Failed), 1),
            // Exit 2 says that nothing was written.
            Some((verdict, 2)) if self.refused < self.periods => (verdict, 1),
            Some(worst) if worst.1 != 0 || self.periods == due => worst,
            _ => (Some(Verdict::Stopped), 4),
        };
        let mut summary = Report { verdict, exit_code, ..blank(whole).report };
        summary.context.note =
            Some(format!("{} of {} succeeded", words::thousands(self.succeeded), words::count(due, "period")));
        (exit_code, summary)
    }
}
