//! Where a reset takes each partition.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;

use super::{Position, Scope};
use crate::error::{Error, Result};
use crate::job::{Bound, PartitionOffsets, parse_zone, read_export};
use crate::kafka::{Cluster, Seek, Stretch};

/// Where to move a group.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Target {
    /// The log's start.
    Earliest,
    /// The log's end.
    Latest,
    /// Where it is; the log's end where it has no offset.
    Current,
    /// The same offset in every partition.
    Offset(i64),
    /// So many offsets on, or back.
    Shift(i64),
    /// The first record at or after a time; the log's end where there is none.
    Time {
        /// As a window's bound is written; `PT2H` is that long ago.
        time: String,
        /// For a time that is written without one.
        zone: Option<String>,
    },
    /// The lines of a CSV that `kafka-consumer-groups --export` could have written.
    File(PathBuf),
    /// Partitions of one topic, each with its offset.
    Set(Vec<(i32, i64)>),
}

type Rule = dyn Fn(&Position) -> Option<i64> + Send + Sync;

/// A target, with its files and times read.
pub(super) enum Goal {
    Each(Box<Rule>),
    Time(Timestamp),
}

fn listed(offsets: PartitionOffsets, scopes: &[Scope]) -> Result<(Vec<Scope>, Goal)> {
    let is_meant = |(topic, partition): &&(String, i32)| {
        scopes.is_empty()
            || scopes.iter().any(|(name, numbers)| {
                name == topic && numbers.as_ref().is_none_or(|numbers| numbers.contains(partition))
            })
    };
    let scopes: Vec<_> =
        offsets.keys().filter(is_meant).map(|(topic, partition)| (topic.clone(), Some(vec![*partition]))).collect();
    if scopes.is_empty() {
        return Err(Error::job("none of the offsets is for a partition that --topic names", "Correct --topic."));
    }
    Ok((scopes, Goal::Each(Box::new(move |place| offsets.get(&(place.topic.clone(), place.partition)).copied()))))
}

impl Target {
    /// The partitions that it is for, and their goal.
    pub(super) fn narrow(&self, scopes: Vec<Scope>, group: &str) -> Result<(Vec<Scope>, Goal)> {
        let goal = match *self {
            Self::Earliest => Goal::Each(Box::new(|place| Some(place.log_start))),
            Self::Latest => Goal::Each(Box::new(|place| Some(place.log_end))),
            Self::Current => Goal::Each(Box::new(|place| place.committed.or(Some(place.log_end)))),
            Self::Offset(offset) => Goal::Each(Box::new(move |_| Some(offset))),
            Self::Shift(shift) => Goal::Each(Box::new(move |place| Some(place.committed?.saturating_add(shift)))),
            Self::Time { ref time, ref zone } => {
                let remedy = "Write a time as 2023-05-12T14:00:00+08:00, or add --timezone; and a duration as PT2H.";
                let (zone, now) = (zone.as_deref().map(parse_zone).transpose()?, Timestamp::now());
                let bound = Bound::from_text(time, zone.as_ref()).map_err(|error| Error::job(error.cause, remedy))?;
                let instant = bound.time(now).filter(|instant| *instant <= now);
                Goal::Time(instant.ok_or_else(|| Error::job(format!("`{time}` is not a time in the past"), remedy))?)
            }
            Self::File(ref path) => return listed(read_export(path, Some(group))?, &scopes),
            Self::Set(ref pairs) => {
                let [(topic, numbers)] = &scopes[..] else {
                    return Err(Error::job("--set needs exactly one --topic", "Name the topic of those partitions."));
                };
                let offsets: BTreeMap<_, _> =
                    pairs.iter().map(|(partition, offset)| ((topic.clone(), *partition), *offset)).collect();
                if offsets.len() < pairs.len()
                    || numbers
                        .as_ref()
                        .is_some_and(|numbers| pairs.iter().any(|(partition, _)| !numbers.contains(partition)))
                {
                    return Err(Error::job(
                        "--set names a partition twice, or one that --topic leaves out",
                        "Correct one of them.",
                    ));
                }
                return listed(offsets, &scopes);
            }
        };
        Ok((scopes, goal))
    }
}

impl Goal {
    /// Each new offset, as an empty stretch.
    pub(super) async fn resolve(&self, places: &[Position], cluster: &Cluster, clamp: bool) -> Result<Vec<Stretch>> {
        let wanted: Vec<_> = match self {
            Self::Each(offset) => places.iter().map(offset).collect(),
            Self::Time(time) => {
                let found = cluster
                    .seek(
                        &places.iter().map(|place| place.at(0)).collect::<Vec<_>>(),
                        Seek::Time(crate::job::millis(*time)),
                    )
                    .await?;
                // The log may have grown since its end was read.
                found
                    .into_iter()
                    .zip(places)
                    .map(|(found, place)| Some(found.map_or(place.log_end, |found| found.min(place.log_end))))
                    .collect()
            }
        };
        let check = |(wanted, place): (Option<i64>, &Position)| {
            let Position { topic, partition, log_start, log_end, .. } = place;
            let wanted = wanted.ok_or_else(|| {
                Error::refused(
                    format!("the group has no offset in {topic}:{partition} to shift"),
                    "Name the other partitions, as in --topic TOPIC:0,1.",
                )
            })?;
            let inside = wanted.min(*log_end).max(*log_start);
            if inside != wanted && !clamp {
                let cause =
                    format!("offset {wanted} is outside {topic}:{partition}, which runs from {log_start} to {log_end}");
                return Err(Error::refused(cause, "Correct it, or add --clamp to take the nearest edge."));
            }
            Ok(place.at(inside))
        };
        if places.is_empty() {
            return Err(Error::refused("the group has no offsets to move", "Name a --topic."));
        }
        wanted.into_iter().zip(places).map(check).collect()
    }
}
