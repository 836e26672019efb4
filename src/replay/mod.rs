//! The one delivery loop. Four steps run side by side, each handing the next no more than it can take:
//! read, look up once more, deliver, and write the checkpoint.

mod attempt;
mod dead_letters;
mod dispatch;
mod feed;
mod first_sight;
mod queue;
mod schedule;
mod screen;
#[cfg(test)]
mod tests;
mod wanted;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::attempt::Courier;
pub(crate) use self::dead_letters::DeadLetters;
use self::feed::Feeder;
pub(crate) use self::first_sight::FirstSight;
use self::schedule::{Rules, Scheduler};
use self::screen::Screen;
use self::wanted::Remainder;
pub(crate) use self::wanted::Wanted;
use crate::books::Books;
use crate::control::{Backlog, Control, Phase};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{FileFormat, Job};
use crate::kafka::{Cluster, Commits, Coverage, Stretch};

use crate::delivery::Sink;
use crate::limit::Paces;
use crate::plan::Plan;
use crate::state::{Journal, News, State};

/// Why the loop ended, if not by an error.
#[derive(Debug, Clone)]
pub(crate) enum Ending {
    Complete(Coverage),
    /// It left records for a more thorough pass.
    PutOff,
    Stopped,
    MaxApplied,
}

pub(crate) struct Replay<'a> {
    pub job: &'a Job,
    pub cluster: &'a Cluster,
    pub books: &'a Arc<Books>,
    pub plan: &'a Plan,
    pub sink: &'a Arc<dyn Sink>,
    pub dead_letters: Option<&'a Arc<DeadLetters>>,
    pub commits: &'a Commits,
    pub paces: &'a Paces,
    pub run: &'a str,
}

impl Replay<'_> {
    /// Delivers the wanted records. Whatever the result, the journal then holds all that is known to have happened.
    pub async fn deliver(
        &self,
        wanted: Wanted,
        state: &mut State,
        journal: &mut Journal,
        control: &Control,
    ) -> Result<Ending> {
        control.begin(Phase::Replaying, wanted.counts.iter().sum());
        let backlog = |(stretch, left): (&Stretch, &u64)| Backlog {
            topic: stretch.topic.clone(),
            partition: stretch.partition,
            left: *left,
        };
        control.gauges().backlog = wanted.stretches.iter().zip(&wanted.counts).map(backlog).collect();
        let halt = control.child();
        let courier = Courier::new(self.job, self.sink, self.paces, &halt);
        let (cargo, mut remainder) = (wanted.cargo.clone(), Remainder::of(&wanted));
        let rules = Rules { puts_off_trouble: cargo.is_some(), ..courier.rules(self.job) };
        let schedule = Scheduler::new(rules, journal.blocked.clone(), control.clone());
        let ((read, to_screen), (screened, loads), (news, to_save)) =
            (mpsc::channel(1), mpsc::channel(1), mpsc::channel(1));

        // With nothing to select, no record is set aside with its headers either.
        let is_bare_copy = self.job.file_sink().is_some_and(|file| file.format == FileFormat::Value)
            && !self.books.layout.is_keyed()
            && self.books.layout.filter.is_none();
        let mut reading = self.plan.reading(self.job, wanted.stretches.clone(), !is_bare_copy);
        reading.paced = self.job.limit.rate.is_some();
        let screen = Screen::new(self.job, self.books, &wanted, control);
        let feeder = Feeder::new(self.books, wanted, &courier, rules.sink.batch_bytes, read);
        let feed = async {
            let (feeder, coverage) = match cargo {
                Some(cargo) => {
                    let halt = halt.clone();
                    (tokio::task::spawn_blocking(move || feeder.unload(&cargo, &halt)).await??, Coverage::default())
                }
                None => reading.spawn(&self.cluster.source, &halt, feeder).await?,
            };
            feeder
                .finish()
                .await
                .map(|has_put_off| if has_put_off { Ending::PutOff } else { Ending::Complete(coverage) })
        };
        let screen = halt.until_stopped(screen.run(to_screen, screened));
        let dispatch = async {
            // As a task, it shares its thread with the attempts, so that an answer need not wake another.
            let mut task = JoinSet::from_iter([dispatch::dispatch(schedule, courier, loads, news, halt.clone())]);
            let reached_limit = task.join_next().await.unwrap_or(Ok(Ok(false)));
            halt.stop();
            reached_limit?
        };
        let save =
            async { self.save(to_save, &mut remainder, state, journal, &halt).await.inspect_err(|_| halt.stop()) };
        let (fed, screened, reached_limit, saved) = tokio::join!(feed, screen, dispatch, save);

        let is_trouble = |error: &Error| rules.puts_off_trouble && error.kind == ErrorKind::TooManyFailed;
        // A step that was only told to halt has nothing to add.
        let errors = [reached_limit.as_ref().err(), saved.as_ref().err(), screened.as_ref().err(), fed.as_ref().err()];
        if let Some(error) =
            errors.into_iter().flatten().find(|error| error.kind != ErrorKind::Interrupted && !is_trouble(error))
        {
            return Err(error.clone());
        }
        Ok(match (reached_limit, fed, screened) {
            (Ok(true), ..) => Ending::MaxApplied,
            (Err(error), ..) if is_trouble(&error) => Ending::PutOff,
            (Ok(false), Ok(_), Ok(())) if remainder.is_some_and(|remainder| !remainder.is_empty()) => Ending::PutOff,
            (Ok(false), Ok(ending), Ok(())) => ending,
            _ => Ending::Stopped,
        })
    }

    async fn save(
        &self,
        mut incoming: mpsc::Receiver<News>,
        remainder: &mut Option<Remainder>,
        state: &mut State,
        journal: &mut Journal,
        halt: &Control,
    ) -> Result<()> {
        let mut letters_sent = Ok(());
        while let Some(mut news) = incoming.recv().await {
            if let (Some(letters), Ok(())) = (self.dead_letters, &letters_sent) {
                letters_sent = letters.clone().send(&news.set_aside).await;
            }
            // What was delivered is still worth keeping; what failed stays for a resume.
            if letters_sent.is_err() {
                news.forget_failures();
                halt.stop();
            }
            if let Some(remainder) = remainder {
                news.checkpoint =
                    Some(remainder.settle(&news.settled)).filter(|reached| *reached != journal.checkpoint);
            }
            if !news.is_empty() {
                for (slot, backlog) in halt.gauges().backlog.iter_mut().enumerate() {
                    backlog.left =
                        backlog.left.saturating_sub(news.settled.iter().map(|settled| settled.len_in(slot)).sum());
                }
                self.sink.sync().await?;
                state.append(self.run, news, journal).await?;
                self.commits.follow(&journal.checkpoint);
            }
        }
        letters_sent
    }
}
