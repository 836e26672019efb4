//! The schedule against a destination that answers at random.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use proptest::prelude::*;

use super::feed::Load;
use super::schedule::{Rules, Scheduler, Task};
use crate::control::Control;
use crate::delivery::{Answer, Order, Outcome, Preferences};
use crate::job::Errors;
use crate::record::{Chunk, Fate, OffsetSet, Record};
use crate::state::Settled;

const RECORDS: i64 = 60;

fn key_of(offset: i64) -> Option<[u8; 1]> {
    (offset % 7 != 0).then_some([(offset % 5) as u8])
}

fn load(offsets: std::ops::Range<i64>) -> Load {
    let mut chunk = Chunk::new(Arc::from([("t".to_owned(), 0)]));
    for offset in offsets.clone() {
        let key = key_of(offset);
        chunk.push(
            0,
            &Record { offset, key: key.as_ref().map(|key| &key[..]), ..Record::default() },
            None,
            Fate::Deliver,
        );
    }
    Load { chunk, filtered: OffsetSet::default(), reached: vec![offsets.end], has_doubtful: false }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_record_is_settled_once_in_order_and_before_the_checkpoint(
        (batch, concurrency, atomic) in (1..9_usize, 1..5_usize, any::<bool>()),
        bad in prop::collection::btree_set(0..RECORDS, 0..4),
        max_applied in prop::option::of(1..70_u64),
        seed: u64,
    ) {
        let sink = Preferences { batch, concurrency, atomic, order: Order::Key, ..Preferences::default() };
        let rules = Rules { sink,  errors: Errors { max_failed: 100, retries: 1_000 }, max_applied, puts_off_trouble: false };
        let (mut schedule, mut random) = (Scheduler::new(rules, HashMap::new(), Control::default()), fastrand::Rng::with_seed(seed));
        let (mut in_flight, mut applied, mut settled) = (Vec::<Task>::new(), Vec::new(), BTreeMap::new());
        let mut loads = (0..RECORDS).step_by(15).map(|start| load(start..start + 15)).peekable();
        loop {
            in_flight.extend(std::iter::from_fn(|| schedule.next_task(random.usize(1..12))).take(concurrency - in_flight.len()).collect::<Vec<_>>());
            if let Some(load) = loads.next_if(|_| schedule.has_room() && in_flight.len() < concurrency) {
                schedule.admit(load);
                continue;
            }
            if !in_flight.is_empty() {
                let task = in_flight.swap_remove(random.usize(..in_flight.len()));
                let offsets: Vec<_> = task.batch().items().map(|item| item.record().offset).collect();
                let answer = match (random.u8(..4), offsets.iter().any(|offset| bad.contains(offset))) {
                    (0, _) => Answer::Unavailable { reason: "busy".into(), wait: None },
                    (_, true) => Answer::Split("bad".into()),
                    _ => Answer::All(Outcome::Applied),
                };
                applied.extend(offsets.into_iter().filter(|_| matches!(answer, Answer::All(_))));
                schedule.take_answer(task, answer, None).unwrap();
            } else if schedule.has_waiting() || schedule.is_drained() {
                break;
            }
        }
        let news = schedule.take_news();
        for (outcome, set) in Settled::ALL.into_iter().zip(&news.settled) {
            prop_assert!(set.iter().all(|at| settled.insert(at.offset, outcome).is_none()));
        }
        let checkpoint = news.checkpoint.map_or(0, |checkpoint| checkpoint[0]);
        prop_assert!((0..checkpoint).all(|offset| settled.contains_key(&offset)));

        let follows_bad = |offset: i64| bad.iter().any(|&bad| bad == offset || bad < offset && key_of(bad).is_some() && key_of(bad) == key_of(offset));
        let deliverable = (0..RECORDS).filter(|offset| !follows_bad(*offset)).count() as u64;
        prop_assert_eq!(applied.len() as u64, deliverable.min(max_applied.unwrap_or(u64::MAX)));
        prop_assert_eq!(applied.len() as u64, news.settled[Settled::Applied as usize].len());
        prop_assert!(applied.iter().all(|offset| !follows_bad(*offset)));
        prop_assert!(checkpoint == RECORDS || max_applied.is_some_and(|most| most <= deliverable));
        for key in 0..5 {
            prop_assert!(applied.iter().filter(|offset| key_of(**offset) == Some([key])).is_sorted());
        }
    }
}
