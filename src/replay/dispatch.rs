//! Starts the attempts that the schedule asks for, and brings it their answers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::attempt::Courier;
use super::feed::Load;
use super::schedule::Scheduler;
use crate::control::Control;
use crate::error::Result;
use crate::state::News;

/// What a kill repeats is what was delivered since the last write, so that is frequent unless repeats do no harm.
const SAVE_EVERY: Duration = Duration::from_millis(10);
const SAVE_IDEMPOTENT_EVERY: Duration = Duration::from_millis(250);

/// Returns whether `max_applied` ended it. Nothing in flight is ever dropped: its answer is waited for and kept.
pub async fn dispatch(
    mut schedule: Scheduler,
    courier: Arc<Courier>,
    mut loads: mpsc::Receiver<Load>,
    news: mpsc::Sender<News>,
    halt: Control,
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
            && courier.has_use_for_more(schedule.unsettled(), !schedule.rules.sink.partitions_apart);
        tokio::select! {
            Some(joined) = in_flight.join_next() => {
                let taken = joined.map_err(Into::into).and_then(|(task, answer)| match answer? {
                    Some(answer) => schedule.take_answer(task, answer, courier.sink.mark()),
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
