//! Sets of records, by position. A million neighbours take about 130 kB.

use std::io;
use std::ops::Range;

use roaring::RoaringTreemap;

/// Where a record lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    /// The index of the topic and partition in the plan.
    pub slot: usize,
    pub offset: i64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct OffsetSet(Vec<RoaringTreemap>);

impl OffsetSet {
    fn slot_mut(&mut self, slot: usize) -> &mut RoaringTreemap {
        if self.0.len() <= slot {
            self.0.resize_with(slot + 1, RoaringTreemap::new);
        }
        &mut self.0[slot]
    }

    pub fn insert(&mut self, at: Position) {
        self.slot_mut(at.slot).insert(at.offset.cast_unsigned());
    }

    pub fn contains(&self, at: Position) -> bool {
        self.0.get(at.slot).is_some_and(|offsets| offsets.contains(at.offset.cast_unsigned()))
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(RoaringTreemap::len).sum()
    }

    pub fn len_in(&self, slot: usize) -> u64 {
        self.0.get(slot).map_or(0, RoaringTreemap::len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(RoaringTreemap::is_empty)
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(slot, offsets)| *self.slot_mut(slot) |= offsets);
    }

    pub fn remove(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine -= theirs);
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.remove(other);
        rest
    }

    /// Adds one partition's members of a set that numbers its partitions differently.
    pub fn add_slot(&mut self, slot: usize, other: &Self, other_slot: usize) {
        other.0.get(other_slot).into_iter().for_each(|offsets| *self.slot_mut(slot) |= offsets);
    }

    pub fn in_slot(&self, slot: usize) -> Self {
        let mut part = Self::default();
        part.add_slot(slot, self, slot);
        part
    }

    pub fn within(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    /// From a partition's first member to just past its last.
    pub fn span(&self, slot: usize) -> Option<Range<i64>> {
        let offsets = self.0.get(slot)?;
        Some(offsets.min()?.cast_signed()..offsets.max()?.cast_signed() + 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Position> {
        let slots = self.0.iter().enumerate();
        slots.flat_map(|(slot, offsets)| {
            offsets.iter().map(move |offset| Position { slot, offset: offset.cast_signed() })
        })
    }

    /// For each partition with members, its index (32 bits, little-endian) and a portable 64-bit Roaring bitmap.
    /// The state database stores this.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (slot, offsets) in (0_u32..).zip(&self.0).filter(|(_, offsets)| !offsets.is_empty()) {
            bytes.extend_from_slice(&slot.to_le_bytes());
            offsets.serialize_into(&mut bytes)?;
        }
        Ok(bytes)
    }

    pub fn add_bytes(&mut self, mut bytes: &[u8], slots: usize) -> io::Result<()> {
        while let Some((slot, rest)) = bytes.split_first_chunk() {
            let slot = u32::from_le_bytes(*slot) as usize;
            if slot >= slots {
                return Err(io::ErrorKind::InvalidData.into());
            }
            bytes = rest;
            *self.slot_mut(slot) |= RoaringTreemap::deserialize_from(&mut bytes)?;
        }
        Ok(())
    }
}

impl FromIterator<Position> for OffsetSet {
    fn from_iter<T: IntoIterator<Item = Position>>(positions: T) -> Self {
        let mut set = Self::default();
        positions.into_iter().for_each(|at| set.insert(at));
        set
    }
}
