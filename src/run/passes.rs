//! The passes in which an invocation delivers. At full speed a quick one goes first, and leaves the hard cases to
//! the ordinary one.

use super::Run;
use super::choice::Mode;
use super::survey::Survey;
use crate::control::Control;
use crate::error::Result;
use crate::kafka::Commits;
use crate::replay::{Ending, FirstSight, Replay, Wanted};

impl Run {
    pub(super) async fn deliver(
        &mut self,
        commits: &Commits,
        survey: &mut Option<Survey>,
        control: &Control,
    ) -> Result<Ending> {
        if let Some(survey) = survey {
            let wanted = self.wanted(self.choice.run.frozen.plan.stretches.clone(), Some(survey));
            return self.replay(wanted, commits, control).await;
        }
        if let Some(wanted) = self.head_start() {
            let ending = self.replay(wanted, commits, control).await?;
            let has_failures = !self.choice.journal.troubled().is_empty();
            if matches!(ending, Ending::Stopped) || matches!(ending, Ending::Complete(_)) && !has_failures {
                return Ok(ending);
            }
        }
        let mut wanted;
        (wanted, *survey) = self.survey(control).await?;
        if let Some(cargo) =
            survey.as_ref().and_then(|survey| survey.index.cargo.clone().filter(|_| !survey.audit.wanted.is_empty()))
        {
            let readable = wanted.stretches.clone();
            match self.replay(Wanted { cargo: Some(cargo), ..wanted }, commits, control).await? {
                Ending::PutOff => wanted = self.wanted(readable, survey.as_ref()),
                ending => return Ok(ending),
            }
        }
        self.replay(wanted, commits, control).await
    }

    pub(super) async fn replay(&mut self, wanted: Wanted, commits: &Commits, control: &Control) -> Result<Ending> {
        let (at, run) = (&self.at, &self.choice.run);
        let replay = Replay {
            job: &at.job,
            cluster: &at.cluster,
            books: &at.books,
            plan: &run.frozen.plan,
            sink: &self.sink,
            dead_letters: self.dead_letters.as_ref(),
            commits,
            paces: &at.paces,
            run: &run.id,
        };
        let ending = replay.deliver(wanted, &mut self.state, &mut self.choice.journal, control).await?;
        Ok(if self.is_partial() && matches!(ending, Ending::Complete(_)) { Ending::Stopped } else { ending })
    }

    fn is_at_full_speed(&self) -> bool {
        let limit = &self.at.job.limit;
        limit.rate.is_none() && limit.bytes_per_second.is_none() && limit.max_applied.is_none() && !self.options.workers
    }

    /// At full speed the SQL sink's rows go straight from the survey, in key order, which a database loads faster. That
    /// leaves bad records until the end, so it is not done if they would have stopped the run.
    pub(super) fn most_cargo_misses(&self) -> Option<u64> {
        let (job, is_retry) = (&self.at.job, matches!(self.choice.mode, Mode::Retry { .. }));
        // Without a retry, the next pass could not tell that a COMMIT with no answer was this run's.
        let may = self.is_at_full_speed()
            && job.claims()
            && self.sink.preferences().sorted
            && !is_retry
            && job.errors.retries > 0;
        may.then_some(job.errors.max_failed)
    }

    /// At full speed a survey would take as long as the delivery. With no table to ask, a new run can start without.
    fn head_start(&self) -> Option<Wanted> {
        let (at, plan) = (&self.at, &self.choice.run.frozen.plan);
        let may = self.is_at_full_speed()
            && self.options.report_dir.is_none()
            && self.choice.mode == Mode::New
            && at.books.layout.is_keyed()
            && !at.books.has_tables()
            // A record that lacks one of the sink's values would be set aside although it may be a repeat.
            && at.books.layout.effect.fields.is_empty();
        let first_sight = may.then(|| FirstSight::for_about(plan.likely_records())).flatten()?;
        Some(Wanted { first_sight: Some(first_sight), ..self.wanted(plan.stretches.clone(), None) })
    }
}
