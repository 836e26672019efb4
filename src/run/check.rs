//! The end of a run: reads the window and the tables again, and trusts none of the run's own counts.

use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::connected::Connected;
use super::summary::Draft;
use super::survey::Survey;
use crate::control::Control;
use crate::error::{ErrorKind, Result};
use crate::kafka::Stretch;
use crate::plan::lost_heads;
use crate::reconcile::{Audit, Comparison, Index};
use crate::record::{OffsetSet, Row};
use crate::replay::Ending;
use crate::report::{Finding, Keys, Reason, ReportDir, Sheets};
use crate::state::{Frozen, Journal, Settled};
use crate::words::{self, count};

pub(super) struct Check<'a> {
    pub at: &'a Connected,
    pub frozen: &'a Frozen,
    pub journal: &'a Journal,
    pub dir: Option<&'a ReportDir>,
}

impl Check<'_> {
    /// Returns whether the run has nothing left that a resume could do.
    pub async fn run(
        &self,
        ending: Result<Ending>,
        survey: Option<Survey>,
        draft: &mut Draft<'_>,
        sheets: &mut Sheets,
        control: &Control,
    ) -> Result<bool> {
        let checked = match &ending {
            Ok(ending) => self.judge(ending, survey, draft, sheets, control).await,
            Err(error) => Err(error.clone()),
        };
        if checked.is_err() {
            _ = self.list_journal(sheets);
        }
        sheets.summarise(&mut draft.report);
        match checked {
            Err(error) if error.kind == ErrorKind::Interrupted => {
                draft.evidence.stopped = true;
                draft.report.caveats.push("The run was stopped before its deliveries were checked.".into());
                Ok(false)
            }
            checked => checked,
        }
    }

    async fn judge(
        &self,
        ending: &Ending,
        survey: Option<Survey>,
        draft: &mut Draft<'_>,
        sheets: &mut Sheets,
        control: &Control,
    ) -> Result<bool> {
        let plan = &self.frozen.plan;
        let (control, coverage) = match ending {
            Ending::Complete(coverage) => (control.clone(), Some(coverage)),
            Ending::Stopped | Ending::MaxApplied | Ending::PutOff => (control.renewed(), None),
        };
        draft.evidence.stopped = coverage.is_none();
        if let (Ending::MaxApplied, Some(most)) = (ending, self.at.job.limit.max_applied) {
            draft
                .report
                .caveats
                .push(format!("The run stopped after {}, as `max_applied` or --canary says.", count(most, "record")));
        }
        let coverage =
            coverage.map(|coverage| survey.as_ref().map_or(coverage, |survey| &survey.index.contents.coverage));
        coverage.inspect(|coverage| draft.coverage(plan, coverage));
        let is_finished = coverage.is_some_and(|coverage| coverage.held_back.is_empty());
        match survey {
            Some(survey) => self.compare(survey, draft, sheets, &control).await?,
            None => {
                self.list_journal(sheets)?;
                if !self.at.books.has_tables() {
                    draft.evidence.unsettled = self.journal.troubled().len();
                }
                // No key came twice and none failed, or there would have been a survey.
                if self.at.books.layout.is_keyed() && coverage.is_some() {
                    let keys = self.journal.union(&[Settled::Applied, Settled::AlreadyApplied]).len();
                    draft.report.keys = Some(Keys { expected: keys, present: keys, ..Keys::default() });
                }
            }
        }
        control.until_stopped(plan.check_topic(&self.at.cluster)).await?;
        Ok(is_finished)
    }

    async fn compare(
        &self,
        survey: Survey,
        draft: &mut Draft<'_>,
        sheets: &mut Sheets,
        control: &Control,
    ) -> Result<()> {
        let attempted = draft
            .evidence
            .stopped
            .then(|| self.journal.union(&[Settled::Applied, Settled::Declined, Settled::Failed, Settled::InDoubt]));
        let index = match self.at.books.has_tables() {
            true => self.read_again(survey, attempted.as_ref(), draft, control).await?,
            // There is nothing to hold a second reading against.
            false => survey.index,
        };
        if attempted.is_some() {
            draft.report.caveats.push("Keys, sums and findings cover only the records that this run attempted.".into());
        } else if index.contents.in_window < self.frozen.most_seen {
            let gone = count(self.frozen.most_seen - index.contents.in_window, "record");
            draft.gap(format!(
                "{gone} left the log during the run, by retention or compaction, and could not be checked."
            ));
        }
        let comparison = Comparison { scope: attempted.as_ref(), ..self.at.comparison(self.journal) };
        *sheets = self.at.sheets(self.dir, true)?;
        let mut audit = comparison.run(&index, sheets, control).await?;
        if self.settle(&index, &audit, control).await? {
            *sheets = self.at.sheets(self.dir, true)?;
            audit = comparison.run(&index, sheets, control).await?;
        }
        draft.audit(&audit, true);
        Ok(())
    }

    async fn read_again(
        &self,
        survey: Survey,
        attempted: Option<&OffsetSet>,
        draft: &mut Draft<'_>,
        control: &Control,
    ) -> Result<Index> {
        let span = |(slot, span): (usize, &Stretch)| {
            attempted.map_or_else(|| span.clone(), |attempted| span.over(attempted.span(slot).unwrap_or(0..0)))
        };
        let mut spans: Vec<_> = survey.index.contents.spans.iter().enumerate().map(span).collect();
        drop(survey);
        let lost = control.until_stopped(lost_heads(&self.at.cluster, &mut spans)).await?;
        if !lost.is_empty() {
            draft.gap(format!("These records were deleted before they could be checked: {}.", words::list(lost)));
        }
        // The survey has decided where `lateness` ends each partition.
        let mut plan = self.frozen.plan.clone();
        plan.times.give_up = None;
        let index = self.at.index(&plan, spans, control).await?;
        if !index.contents.coverage.held_back.is_empty() {
            draft.gap(format!(
                "These records could not be read a second time: {}.",
                words::list(&index.contents.coverage.held_back)
            ));
        }
        Ok(index)
    }

    /// Waits for keys that were sent, until none has appeared for `settle`. Returns whether any did.
    async fn settle(&self, index: &Index, audit: &Audit, control: &Control) -> Result<bool> {
        let (settle, mut awaited, mut last_arrival) = (
            if self.at.books.has_tables() { self.at.job.settle } else { Duration::ZERO },
            audit.awaited.clone(),
            Instant::now(),
        );
        if !awaited.is_empty() && !settle.is_zero() {
            tracing::info!(
                "waiting for {} to appear, for up to {} after the last",
                count(awaited.len(), "key"),
                words::duration(settle)
            );
        }
        while !awaited.is_empty() && last_arrival.elapsed() < settle {
            control.until_stopped(tokio::time::sleep((settle / 4).min(Duration::from_secs(1))).map(Ok)).await?;
            let comparison = Comparison { scope: Some(&awaited), ..self.at.comparison(self.journal) };
            let still_awaited = comparison.run(index, &mut Sheets::default(), &control.unwatched()).await?.awaited;
            if still_awaited.len() < awaited.len() {
                last_arrival = Instant::now();
            }
            awaited = still_awaited;
        }
        Ok(awaited.len() < audit.awaited.len())
    }

    /// What the journal alone can say, where there is no comparison.
    fn list_journal(&self, sheets: &mut Sheets) -> Result<()> {
        *sheets = self.at.sheets(self.dir, true)?;
        let stretches = &self.frozen.plan.stretches;
        for (outcome, reason) in [(Settled::Failed, Reason::Failed), (Settled::InDoubt, Reason::InDoubt)] {
            for at in self.journal.of(outcome).iter() {
                if sheets.count_finding(reason) {
                    let detail = self.journal.reasons.get(&at).map_or("", String::as_str);
                    sheets.finding(Finding::of(reason, &stretches[at.slot], at.offset).with_detail(detail))?;
                }
            }
        }
        if !sheets.lists_applied() {
            return Ok(());
        }
        self.journal
            .of(Settled::Applied)
            .iter()
            .try_for_each(|at| sheets.applied(Row::default(), &stretches[at.slot], at.offset, Row::default()))
    }
}
