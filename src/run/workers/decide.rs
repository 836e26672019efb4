//! What a worker makes of the board. Nothing here waits.

use std::num::NonZeroU32;

use crate::control::Portion;
use crate::state::{Board, Share, Stage};

/// A partition's part of the rate lies unused for this long before it passes on, so that no second counts it twice.
const REST_MILLIS: u64 = 1_000;

/// The partitions that a worker should pick up and put down.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Moves {
    pub take: Vec<usize>,
    pub give_up: Vec<usize>,
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.take.is_empty() && self.give_up.is_empty()
    }
}

/// Whether a worker is one too many for the partitions.
#[derive(Debug, PartialEq, Eq)]
pub enum Place {
    Needed,
    /// Some of those before it have yet to show that they are alive.
    Unsure,
    Spare,
}

fn is_mine(board: &Board, share: &Share) -> bool {
    share.worker.as_ref() == Some(&board.me)
}

pub fn own_slots(board: &Board) -> Vec<usize> {
    board.shares.iter().filter(|share| is_mine(board, share)).map(|share| share.slot).collect()
}

/// `assigned` is sorted.
pub fn moves(board: &Board, assigned: &[usize], is_paced: bool) -> Moves {
    let mut moves = Moves::default();
    for share in board.shares.iter().filter(|share| !share.is_done) {
        let is_wanted =
            !board.is_stopping && board.stage == Some(Stage::Delivering) && assigned.binary_search(&share.slot).is_ok();
        if is_wanted && share.worker.is_none() && (!is_paced || share.age >= REST_MILLIS) {
            moves.take.push(share.slot);
        } else if !is_wanted && is_mine(board, share) {
            moves.give_up.push(share.slot);
        }
    }
    moves
}

pub fn portion(board: &Board, job_rate: Option<NonZeroU32>) -> Portion {
    let count = |counts: &dyn Fn(&Share) -> bool| board.shares.iter().filter(|share| counts(share)).count() as u64;
    Portion {
        before: count(&|share| share.worker.as_ref().is_some_and(|worker| *worker < board.me)),
        own: count(&|share| is_mine(board, share)),
        all: count(&|share| !share.is_done || share.age < REST_MILLIS),
        job_rate,
    }
}

/// Whether all that is left is for the leader to check.
pub fn is_over(board: &Board) -> bool {
    match board.is_stopping {
        true => board.shares.iter().all(|share| share.worker.is_none()) || board.stage != Some(Stage::Delivering),
        false => board.stage == Some(Stage::Delivering) && board.shares.iter().all(|share| share.is_done),
    }
}

pub fn place(board: &Board, partitions: usize) -> Place {
    let Some(rank) = board.workers.iter().position(|worker| worker.token == board.me) else { return Place::Needed };
    let before = || board.workers[..rank].iter().filter(|worker| !worker.is_leaving);
    match before().filter(|worker| worker.renewed_at > board.workers[rank].joined_at).count() {
        alive if alive >= partitions => Place::Spare,
        _ if before().count() >= partitions => Place::Unsure,
        _ => Place::Needed,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_portions_never_exceed_the_rate_and_use_all_of_it(owners in prop::collection::vec(0..5_u8, 1..60), rate in 1..3_000_u64) {
            let board = |me: u8| Board {
                me: me.to_string(),
                stage: Some(Stage::Delivering),
                leader: None,
                is_stopping: false,
                failure: None,
                has_dropped_a_worker: false,
                workers: Vec::new(),
                shares: (0..).zip(&owners).map(|(slot, owner)| Share { slot, worker: (*owner > 0).then(|| owner.to_string()), is_done: false, age: 0 }).collect(),
            };
            let total: u64 = (1..5).map(|me| portion(&board(me), None).of(rate)).sum();
            prop_assert!(total <= rate && (total == rate || owners.contains(&0)));
            let everything: Vec<_> = (0..owners.len()).collect();
            prop_assert!(moves(&board(1), &everything, false).take.iter().all(|slot| owners[*slot] == 0));
            prop_assert!(moves(&board(1), &everything, true).is_empty());
            prop_assert_eq!(moves(&board(1), &[], true).give_up, own_slots(&board(1)));
        }
    }
}
