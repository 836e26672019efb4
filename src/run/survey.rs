//! Works out which records an invocation has to deliver.

use std::time::Instant;

use super::Run;
use super::choice::{Choice, Mode};
use crate::control::Control;
use crate::error::Result;
use crate::kafka::Stretch;
use crate::plan::lost_heads;
use crate::reconcile::{Audit, Index};

use crate::replay::Wanted;
use crate::report::Sheets;
use crate::state::Settled;
use crate::words;

/// The window as it stood before this invocation delivered anything.
pub(super) struct Survey {
    pub index: Index,
    pub audit: Audit,
    looked_up_at: Instant,
}

impl Run {
    /// A retry of a run that has yet to reach its end leaves the rest to `run`.
    pub(super) fn is_partial(&self) -> bool {
        matches!(self.choice.mode, Mode::Retry { .. }) && !self.choice.run.frozen.reached_the_end
    }

    /// A job without a key needs no survey: it delivers all that it has not.
    pub(super) async fn survey(&mut self, control: &Control) -> Result<(Wanted, Option<Survey>)> {
        let mut stretches = self.choice.run.frozen.plan.stretches.clone();
        // The preflight has judged what this cuts off; the check will find that it is gone.
        if self.choice.mode != Mode::New {
            lost_heads(&self.at.cluster, &mut stretches).await?;
        }
        let mut survey = None;
        if self.at.books.layout.is_keyed() {
            let index = self
                .at
                .index_with_cargo(&self.choice.run.frozen.plan, stretches.clone(), self.most_cargo_misses(), control)
                .await?;
            let looked_up_at = Instant::now();
            let audit = self.audit(&index, control).await?;
            let run = &mut self.choice.run;
            run.frozen.most_seen = run.frozen.most_seen.max(index.contents.in_window);
            self.state.update_run(run, None).await?;
            survey = Some(Survey { index, audit, looked_up_at });
        }
        if let Mode::Retry { in_doubt } = self.choice.mode {
            let Choice { run, journal, .. } = &mut self.choice;
            let mut again =
                journal.union(if in_doubt { &[Settled::Failed, Settled::InDoubt] } else { &[Settled::Failed] });
            // What has left the log keeps its row, which is now the only copy.
            again = again.iter().filter(|at| at.offset >= stretches[at.slot].offsets.start).collect();
            if let Some(Survey { audit, .. }) = &survey {
                again = again.within(&audit.set_aside);
                // A doubt that has ended no longer holds back the records after it.
                [&audit.dropped, &audit.confirmed].into_iter().for_each(|more| again.add(more));
            }
            // Those that fail as before must not keep the rest from being reached.
            self.at.job.errors.max_failed =
                self.at.job.errors.max_failed.saturating_add(journal.of(Settled::Failed).len());
            *journal = self.state.reopen(&run.id, &again, journal).await?;
            if let Some(survey) = &mut survey {
                survey.audit = self.audit(&survey.index, control).await?;
            }
        }
        let wanted = self.wanted(stretches, survey.as_ref());
        if let Some(survey) = survey.as_ref().filter(|_| self.at.job.window.period.is_none()) {
            let in_window = words::count(survey.index.contents.in_window, "record");
            tracing::info!("{in_window} in the window, {} to deliver", words::thousands(wanted.counts.iter().sum()));
        }
        Ok((wanted, survey))
    }

    async fn audit(&self, index: &Index, control: &Control) -> Result<Audit> {
        self.at.comparison(&self.choice.journal).run(index, &mut Sheets::default(), control).await
    }

    pub(super) fn wanted(&self, readable: Vec<Stretch>, survey: Option<&Survey>) -> Wanted {
        let (journal, plan) = (&self.choice.journal, &self.choice.run.frozen.plan);
        let settled = journal.union(&Settled::ALL);
        let mut only = survey.map(|survey| survey.audit.wanted.without(&settled));
        let held_back = survey.map_or(&[][..], |survey| &survey.index.contents.coverage.held_back);
        let end = |stretch: &Stretch| {
            held_back
                .iter()
                .find(|held| held.is_in_partition_of(stretch))
                .map_or(stretch.offsets.end, |held| held.offsets.start)
        };
        let mut ends = plan.stretches.iter().map(end).collect();
        if self.is_partial() {
            only = Some(only.map_or_else(|| journal.reopened.without(&settled), |only| only.within(&journal.reopened)));
            ends = journal.checkpoint.clone();
        }
        let unread = |(slot, stretch): (usize, &Stretch)| {
            let offsets = only
                .as_ref()
                .map_or(journal.checkpoint[slot]..stretch.offsets.end, |only| only.span(slot).unwrap_or(0..0));
            stretch.over(offsets.start.max(stretch.offsets.start)..offsets.end)
        };
        let count = |(slot, likely): (usize, u64)| {
            only.as_ref().map_or(likely.saturating_sub(settled.len_in(slot)), |only| only.len_in(slot))
        };
        let counts: Vec<_> = plan.likely_counts().enumerate().map(count).collect();
        Wanted {
            stretches: readable.iter().enumerate().map(unread).collect(),
            doubtful: survey.map(|survey| survey.audit.doubtful.clone()).unwrap_or_default(),
            despite_doubt: self.choice.mode == Mode::Retry { in_doubt: true },
            ends,
            first_sight: None,
            cargo: None,
            only,
            settled,
            counts,
            looked_up_at: survey.map(|survey| survey.looked_up_at),
        }
    }
}
