//! The records that wait for delivery. Those of one lane go in order, and never in two batches at once.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::delivery::Order;
use crate::record::{Batch, Chunk, Item};

/// Equal for records that must arrive in offset order. The state database stores it.
pub fn lane(order: Order, item: Item<'_>) -> Option<u64> {
    let slot = item.position().slot as u64;
    match order {
        Order::Key => item.record().key.map(|key| xxh3_64_with_seed(key, slot)),
        Order::Partition => Some(slot),
        Order::None => None,
    }
}

#[derive(Default)]
pub struct Queue {
    /// Records in no lane.
    free: VecDeque<(Arc<Chunk>, VecDeque<usize>)>,
    /// Every lane that has records waiting or in flight.
    lanes: HashMap<u64, VecDeque<(Arc<Chunk>, usize)>>,
    /// The lanes with records waiting and none in flight.
    ready: VecDeque<u64>,
}

impl Queue {
    pub fn push(&mut self, chunk: &Arc<Chunk>, indexes: Vec<usize>, order: Order) {
        let mut free = VecDeque::new();
        let lanes: Vec<_> = indexes.into_iter().map(|index| (lane(order, chunk.item(index)), index)).collect();
        for run in lanes.chunk_by(|(one, _), (next, _)| one == next) {
            let indexes = run.iter().map(|(_, index)| *index);
            let waiting = match run[0].0.map(|lane| self.lanes.entry(lane)) {
                None => {
                    free.extend(indexes);
                    continue;
                }
                Some(Entry::Occupied(lane)) => lane.into_mut(),
                Some(Entry::Vacant(lane)) => {
                    self.ready.push_back(*lane.key());
                    lane.insert(VecDeque::with_capacity(run.len()))
                }
            };
            waiting.extend(indexes.map(|index| (chunk.clone(), index)));
        }
        if !free.is_empty() {
            self.free.push_back((chunk.clone(), free));
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty() || !self.free.is_empty()
    }

    /// A batch, and the lanes that it holds until they are released.
    pub fn take(&mut self, most: usize, most_bytes: usize, most_of_a_lane: usize) -> Option<(Batch, Vec<u64>)> {
        let oldest_lane = self.ready.front().and_then(|lane| self.lanes.get(lane)?.front());
        let chunk = oldest_lane.map(|(chunk, _)| chunk).or(self.free.front().map(|(chunk, _)| chunk))?.clone();
        let (mut indexes, mut held, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut accept = |index: usize| {
            let fits = indexes.is_empty() || indexes.len() < most && bytes + chunk.size_of(index) <= most_bytes;
            if fits {
                bytes += chunk.size_of(index);
                indexes.push(index);
            }
            fits
        };
        while let Some(waiting) = self.ready.front().and_then(|lane| self.lanes.get_mut(lane)) {
            let next = || waiting.pop_front_if(|(other, index)| Arc::ptr_eq(other, &chunk) && accept(*index));
            if std::iter::from_fn(next).take(most_of_a_lane).count() == 0 {
                break;
            }
            held.extend(self.ready.pop_front());
        }
        if let Some((_, waiting)) = self.free.front_mut().filter(|(other, _)| Arc::ptr_eq(other, &chunk)) {
            while waiting.pop_front_if(|index| accept(*index)).is_some() {}
            self.free.pop_front_if(|(_, waiting)| waiting.is_empty());
        }
        Some((Batch { chunk, indexes }, held))
    }

    pub fn release(&mut self, lanes: &[u64]) {
        for lane in lanes {
            match self.lanes.get(lane) {
                Some(waiting) if !waiting.is_empty() => self.ready.push_back(*lane),
                _ => _ = self.lanes.remove(lane),
            }
        }
    }
}
