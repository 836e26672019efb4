//! Everything that talks to the brokers.

#[allow(unsafe_code)]
mod admin;
mod client;
mod cluster;
mod cursor;
mod diagnosis;
mod group;
mod lag;
mod membership;
mod pass;
mod publisher;
#[allow(unsafe_code)]
mod raw;
mod reader;
mod sizes;
mod stopped_group;

use std::ops::Range;

pub(crate) use admin::Member;
pub(crate) use cluster::{Cluster, Seek, TopicSettings};
pub(crate) use cursor::{LEAP, Nearest, Place, Times};
pub(crate) use group::{Commits, ReplayGroup};
pub(crate) use lag::GroupLag;
pub(crate) use membership::Membership;
pub(crate) use publisher::{Outgoing, Publisher};
pub(crate) use reader::{Coverage, Reader, Reading};
pub(crate) use sizes::Sizes;

/// A stretch of one partition's log.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stretch {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
    /// If not empty, only the offsets in these ranges count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<Range<i64>>,
}

impl Stretch {
    pub fn new(topic: &str, partition: i32, offsets: Range<i64>) -> Self {
        Self { topic: topic.to_owned(), partition, offsets, only: Vec::new() }
    }

    /// Topic and partition, by slot.
    pub fn names(all: &[Self]) -> std::sync::Arc<[(String, i32)]> {
        all.iter().map(|stretch| (stretch.topic.clone(), stretch.partition)).collect()
    }

    /// The same partition, between other offsets.
    pub fn over(&self, offsets: Range<i64>) -> Self {
        Self { offsets, ..self.clone() }
    }

    /// The same partition, at just these offsets, which must be in order.
    pub fn only_at(&self, offsets: impl Iterator<Item = i64>) -> Self {
        let only: Vec<_> = offsets.map(|offset| offset..offset + 1).collect();
        Self {
            offsets: only.first().zip(only.last()).map_or(0..0, |(first, last)| first.start..last.end),
            only,
            ..self.clone()
        }
    }

    pub fn is_in_partition_of(&self, other: &Self) -> bool {
        self.partition == other.partition && self.topic == other.topic
    }

    pub fn len(&self) -> u64 {
        (self.offsets.end - self.offsets.start).max(0).cast_unsigned()
    }
}

impl std::fmt::Display for Stretch {
    /// `TOPIC:PARTITION:FIRST-LAST`, as `--only` takes it.
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}:{}-{}", self.topic, self.partition, self.offsets.start, self.offsets.end - 1)
    }
}
