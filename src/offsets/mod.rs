//! Shows and moves the offsets of a stopped group: the only code that may write to another's.

mod backup;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

pub use self::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Source, is_topic_name};
use crate::kafka::{Cluster, Member, Seek, Stretch};
use crate::sql::DatabaseUrl;
use crate::words;

/// A group, and the part of it that is meant.
#[derive(Debug, Clone, Default)]
pub struct Group {
    /// `HOST:PORT`, or several with commas.
    pub brokers: String,
    /// A Java or librdkafka properties file.
    pub client_config: Option<PathBuf>,
    /// The group's name.
    pub name: String,
    /// Each `TOPIC` or `TOPIC:0,1`. None means every partition in which the group has an offset.
    pub topics: Vec<String>,
}

/// How a reset is made.
#[derive(Debug, Clone, Copy, Default)]
pub struct Permission {
    /// Otherwise it is a dry run.
    pub execute: bool,
    /// The group need not exist yet.
    pub create: bool,
    /// An offset outside the log moves to its nearest edge.
    pub clamp: bool,
}

/// Where a group stands, and where it is to go.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Offsets {
    /// The version of this shape.
    pub schema: u32,
    /// The group.
    pub group: String,
    /// By topic and number.
    pub partitions: Vec<Position>,
    /// The new offsets were committed, and read back.
    pub executed: bool,
    /// The file that holds the old ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<PathBuf>,
}

/// A group's place in one partition.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Position {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The offset before any reset.
    pub committed: Option<i64>,
    /// The log's first offset.
    pub log_start: i64,
    /// The offset after its last.
    pub log_end: i64,
    /// From `committed` to `log_end`.
    pub lag: Option<i64>,
    /// The consumer that has it.
    pub member: Option<String>,
    /// The offset after the reset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_offset: Option<i64>,
}

impl Position {
    fn at(&self, offset: i64) -> Stretch {
        Stretch::new(&self.topic, self.partition, offset..offset)
    }
}

/// Kafka's CSV: `topic,partition,offset`.
fn export(offsets: impl Iterator<Item = Stretch>) -> String {
    offsets.map(|at| format!("{},{},{}\n", at.topic, at.partition, at.offsets.start)).collect()
}

impl Offsets {
    /// The new offsets, or else the committed ones, as `kafka-consumer-groups --export` writes them.
    pub fn to_csv(&self) -> String {
        export(self.partitions.iter().filter_map(|place| Some(place.at(place.new_offset.or(place.committed)?))))
    }
}

/// A group as the brokers described it.
struct Found {
    name: String,
    cluster: Cluster,
    members: Vec<Member>,
    committed: Vec<Stretch>,
}

/// A topic, and its partitions unless all are meant.
type Scope = (String, Option<Vec<i32>>);

fn scope(flag: &str) -> Result<Scope> {
    let (topic, listed) = flag.split_once(':').map_or((flag, None), |(topic, listed)| (topic, Some(listed)));
    let numbers = listed.map(|listed| listed.split(',').map(|number| number.trim().parse()).collect()).transpose().ok();
    let numbers = numbers.filter(|_| is_topic_name(topic));
    numbers
        .map(|numbers| (topic.to_owned(), numbers))
        .ok_or_else(|| Error::job(format!("--topic cannot use `{flag}`"), "Write TOPIC, or TOPIC:0,1."))
}

impl Found {
    async fn describe(group: &Group, may_be_new: bool) -> Result<Self> {
        if group.name.is_empty() || group.name.contains('\0') {
            return Err(Error::job("--group is not a group's name", "Name the consumer's group."));
        }
        let source = Source::plain(&group.brokers, None, group.client_config.as_deref())?;
        let cluster = Cluster::connect(&source).await?;
        let (members, committed) = cluster.describe_group(&group.name).await?;
        if members.is_empty() && committed.is_empty() && !may_be_new {
            let cause = format!("group {} does not exist at {}, or has no offsets", group.name, group.brokers);
            return Err(Error::refused(
                cause,
                "Check its name. To give a new group offsets, add --create to `offsets reset`.",
            ));
        }
        Ok(Self { name: group.name.clone(), cluster, members, committed })
    }

    async fn offsets(&mut self, mut scopes: Vec<Scope>) -> Result<Offsets> {
        if scopes.is_empty() {
            let known = self.committed.iter().chain(self.members.iter().flat_map(|member| &member.partitions));
            scopes.extend(known.map(|at| (at.topic.clone(), Some(vec![at.partition]))));
        }
        let topics: BTreeSet<_> = scopes.iter().map(|(topic, _)| topic.clone()).collect();
        self.cluster =
            Cluster::connect(&Source { topics: topics.into_iter().collect(), ..(*self.cluster.source).clone() })
                .await?;
        let mut chosen = Vec::new();
        for (topic, numbers) in &scopes {
            chosen.extend(self.cluster.choose(topic, numbers.as_deref())?);
        }
        chosen.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        chosen.dedup();
        let starts = self.cluster.edges(&chosen, Seek::LogStart).await?;
        let ends = self.cluster.edges(&chosen, Seek::LogEnd).await?;
        let name = |at: &Stretch| (at.topic.clone(), at.partition);
        let committed: BTreeMap<_, _> = self.committed.iter().map(|at| (name(at), at.offsets.start)).collect();
        let members: BTreeMap<_, _> = self
            .members
            .iter()
            .flat_map(|member| member.partitions.iter().map(move |own| (name(own), member)))
            .collect();
        let position = |((place, log_start), log_end): ((Stretch, i64), i64)| {
            let (committed, member) = (committed.get(&name(&place)).copied(), members.get(&name(&place)));
            Position {
                topic: place.topic,
                partition: place.partition,
                committed,
                log_start,
                log_end,
                lag: committed.map(|offset| log_end - offset),
                member: member.map(|member| format!("{} at {}", member.id, member.host.trim_start_matches('/'))),
                new_offset: None,
            }
        };
        let partitions = chosen.into_iter().zip(starts).zip(ends).map(position).collect();
        Ok(Offsets { schema: 1, group: self.name.clone(), partitions, executed: false, backup: None })
    }

    async fn reset(
        mut self,
        scopes: Vec<Scope>,
        target: &Target,
        how: Permission,
        state: Option<&DatabaseUrl>,
    ) -> Result<Offsets> {
        if !self.members.is_empty() {
            let hosts: BTreeSet<_> = self.members.iter().map(|member| member.host.trim_start_matches('/')).collect();
            return Err(Error::refused(
                format!(
                    "group {} has {}, at {}",
                    self.name,
                    words::count(self.members.len() as u64, "member"),
                    words::list(hosts)
                ),
                "Stop its consumers first. To replay while they run, use `kreplay run`.",
            ));
        }
        let (scopes, goal) = target.narrow(scopes, &self.name)?;
        let mut offsets = self.offsets(scopes).await?;
        let new = goal.resolve(&offsets.partitions, &self.cluster, how.clamp).await?;
        offsets.partitions.iter_mut().zip(&new).for_each(|(place, new)| place.new_offset = Some(new.offsets.start));
        if how.execute {
            let old = export(offsets.partitions.iter().filter_map(|place| Some(place.at(place.committed?))));
            // Even if it is empty: a restore must not undo an earlier reset instead.
            offsets.backup = Some(backup::save(state, &self.cluster.id, &self.name, &old)?);
            let moved = self.commit(&new).await;
            if let (Err(Error { kind: ErrorKind::Refused, .. }), Some(unused)) = (&moved, &offsets.backup) {
                _ = std::fs::remove_file(unused);
            }
            offsets.executed = moved.map(|()| true)?;
        }
        Ok(offsets)
    }

    async fn commit(&self, new: &[Stretch]) -> Result<()> {
        self.cluster.move_group(&self.name, new).await?;
        let (_, now) = self.cluster.describe_group(&self.name).await?;
        new.iter().find(|wanted| !now.contains(wanted)).map_or(Ok(()), |odd| {
            let cause = format!("{}:{} does not read back as {}", odd.topic, odd.partition, odd.offsets.start);
            Err(Error::new(ErrorKind::Kafka, cause, "A consumer may have started. Look with `kreplay offsets show`."))
        })
    }
}

impl Group {
    fn scopes(&self) -> Result<Vec<Scope>> {
        self.topics.iter().map(|flag| scope(flag)).collect()
    }

    /// The committed offset, log end, lag and member of each partition.
    pub async fn show(&self) -> Result<Offsets> {
        let scopes = self.scopes()?;
        Found::describe(self, false).await?.offsets(scopes).await
    }

    /// Refuses a group with members. The old offsets are saved beside the state database first.
    pub async fn reset(&self, target: &Target, how: Permission, state: Option<&DatabaseUrl>) -> Result<Offsets> {
        let scopes = self.scopes()?;
        Found::describe(self, how.create).await?.reset(scopes, target, how, state).await
    }

    /// Goes back to the offsets from before the last reset or restore.
    pub async fn restore(&self, how: Permission, state: Option<&DatabaseUrl>) -> Result<Offsets> {
        let (scopes, found) = (self.scopes()?, Found::describe(self, true).await?);
        let saved = Target::File(backup::latest(state, &found.cluster.id, &self.name)?);
        found.reset(scopes, &saved, how, state).await
    }
}
