//! The one delivery loop. Four steps run side by side, each handing the next no more than it can take:
//! read, look up once more, deliver, and write the checkpoint.

mod attempt;
mod dead_letters;
mod feed;
mod first_sight;
mod queue;
mod schedule;
mod screen;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::attempt::Courier;
pub(crate) use self::dead_letters::DeadLetters;
pub(crate) use self::feed::Wanted;
use self::feed::{Feeder, Load};
pub(crate) use self::first_sight::FirstSight;
use self::schedule::Schedule;
use self::screen::Screen;
use crate::books::Books;
use crate::control::{Backlog, Control, Phase};
use crate::error::{ErrorKind, Result};
use crate::job::Job;
use crate::kafka::{Cluster, Commits, Coverage, Stretch};

use crate::limit::Paces;
use crate::plan::Plan;
use crate::sink::Sink;
use crate::state::{Journal, News, State};

/// What a kill repeats is what was delivered since the last write, so that is frequent unless repeats do no harm.
const SAVE_EVERY: Duration = Duration::from_millis(10);
const SAVE_IDEMPOTENT_EVERY: Duration = Duration::from_millis(250);

/// Why the loop ended, if not by an error.
#[derive(Debug, Clone)]
pub(crate) enum Ending {
    Complete(Coverage),
    /// It reached the end, and left records for a survey to decide.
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
        let schedule = Schedule::new(courier.rules(self.job), journal.blocked.clone(), control.clone());
        let ((read, to_screen), (screened, loads), (news, to_save)) =
            (mpsc::channel(1), mpsc::channel(1), mpsc::channel(1));

        let mut reading = self.plan.reading(self.job, wanted.stretches.clone(), true);
        reading.paced = self.job.limit.rate.is_some();
        let screen = Screen::new(self.job, self.books, &wanted, control);
        let feeder = Feeder::new(self.job, self.books, wanted, schedule.rules.sink.batch_bytes, read, control);
        let feed = async {
            let (feeder, coverage) = reading.spawn(&self.cluster.source, &halt, feeder).await?;
            feeder
                .finish()
                .await
                .map(|has_put_off| if has_put_off { Ending::PutOff } else { Ending::Complete(coverage) })
        };
        let screen = halt.until_stopped(screen.run(to_screen, screened));
        let dispatch = async {
            let reached_limit = self.dispatch(schedule, courier, loads, news, &halt).await;
            halt.stop();
            reached_limit
        };
        let save = async { self.save(to_save, state, journal, &halt).await.inspect_err(|_| halt.stop()) };
        let (fed, screened, reached_limit, saved) = tokio::join!(feed, screen, dispatch, save);

        // A step that was only told to halt has nothing to add.
        let errors = [reached_limit.as_ref().err(), saved.as_ref().err(), screened.as_ref().err(), fed.as_ref().err()];
        if let Some(error) = errors.into_iter().flatten().find(|error| error.kind != ErrorKind::Interrupted) {
            return Err(error.clone());
        }
        Ok(match (reached_limit, fed, screened) {
            (Ok(true), ..) => Ending::MaxApplied,
            (Ok(false), Ok(ending), Ok(())) => ending,
            _ => Ending::Stopped,
        })
    }

    /// Returns whether `max_applied` ended it. Nothing in flight is ever dropped: its answer is waited for and kept.
    async fn dispatch(
        &self,
        mut schedule: Schedule,
        courier: Arc<Courier>,
        mut loads: mpsc::Receiver<Load>,
        news: mpsc::Sender<News>,
        halt: &Control,
    ) -> Result<bool> {
        let (mut in_flight, mut failure, mut is_fed) = (JoinSet::new(), None, false);
        let mut ticks =
            tokio::time::interval(if schedule.rules.sink.idempotent { SAVE_IDEMPOTENT_EVERY } else { SAVE_EVERY });
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            if let Err(error) = schedule.check_failures() {
                failure.get_or_insert(error);
            }
            if failure.is_some() {
                halt.stop();
            }
            let is_halted = halt.is_stopped();
            while let Some(task) = (!is_halted && in_flight.len() < schedule.rules.sink.concurrency)
                .then(|| schedule.next_task(courier.most_batch()))
                .flatten()
            {
                in_flight.spawn(courier.clone().attempt(task));
            }
            if in_flight.is_empty() && (is_halted || is_fed || schedule.has_waiting()) {
                break;
            }
            let wants_more = !is_halted
                && !is_fed
                && in_flight.len() < schedule.rules.sink.concurrency
                && schedule.has_room()
                && courier.has_use_for_more(schedule.unsettled());
            tokio::select! {
                Some(joined) = in_flight.join_next() => {
                    let taken = joined.map_err(Into::into).and_then(|(task, answer)| match answer? {
                        Some(answer) => schedule.take_answer(task, answer, self.sink.mark()),
                        None => {
                            schedule.take_back(task);
                            Ok(())
                        }
                    });
                    failure = failure.or(taken.err());
                }
                load = loads.recv(), if wants_more => match load {
                    Some(load) => schedule.admit(load),
                    None => is_fed = true,
                },
                _ = ticks.tick() => {
                    if let Ok(slot) = news.try_reserve() {
                        slot.send(schedule.take_news());
                    }
                }
                () = halt.stopped(), if !is_halted => {}
            }
        }
        _ = news.send(schedule.take_news()).await;
        match failure {
            Some(error) => Err(error),
            None if is_fed && schedule.is_drained() => Ok(false),
            None => halt.check().map(|()| true),
        }
    }

    async fn save(
        &self,
        mut incoming: mpsc::Receiver<News>,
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
