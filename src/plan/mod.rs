//! From a window to frozen ranges of offsets, and the preflight that needs the brokers.

mod atlas;
mod bounds;
mod gaps;
mod live_group;
mod notes;
mod probe;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::atlas::Atlas;

pub(crate) use self::gaps::lost_heads;
pub(crate) use self::probe::Sample;
use crate::books::{Books, Purpose};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::{Extent, Job, Lateness, Source};
use crate::kafka::{Cluster, Reading, Seek, Sizes, Stretch, Times, TopicSettings};
use crate::record::Chunk;
use crate::words;

/// A tail above both of these is refused until the job says how late a record can be.
const MOST_TAIL: u64 = 50_000_000;
const MOST_TAIL_PER_RECORD: u64 = 10;

/// What a run reads. It is frozen before the first delivery, and the state database stores it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub planned_at: Timestamp,
    pub topic_id: String,
    /// One for each partition. A position's slot is an index into this.
    pub stretches: Vec<Stretch>,
    /// For each stretch, where the window would end if timestamps rose with offsets. The rest is the tail.
    pub likely_ends: Vec<i64>,
    pub times: Times,
    #[serde(flatten)]
    pub sizes: Sizes,
    /// Why part of the window may be gone. Any of these makes the verdict `incomplete`.
    pub gaps: Vec<String>,
    pub caveats: Vec<String>,
    /// The records of a small period, read together with its neighbours'.
    #[serde(skip)]
    pub recording: Option<Arc<Chunk>>,
}

/// A new plan, and what was learnt on the way.
pub(crate) struct Planned {
    pub plan: Plan,
    pub sample: Sample,
    /// What the operator should know before saying yes.
    pub notes: Vec<String>,
    /// The window's records, if planning has counted them.
    pub counted: u64,
}

/// The topic at the moment of planning.
struct Log {
    /// Each partition of the job, from its first offset to its end.
    whole: Vec<Stretch>,
    /// Where each one's first open transaction starts, or else its end.
    stable_ends: Vec<i64>,
    topic_id: String,
    settings: Option<TopicSettings>,
    now: Timestamp,
    source: Arc<Source>,
}

impl Log {
    async fn freeze(job: &Job, cluster: &Cluster) -> Result<Self> {
        let (partitions, now) = (partitions(job, cluster)?, Timestamp::now());
        // The start first: an end read before it could already be behind it.
        let starts = cluster.edges(&partitions, Seek::LogStart).await?;
        let (ends, stable_ends, topic_id, settings) = tokio::join!(
            cluster.edges(&partitions, Seek::LogEnd),
            cluster.edges(&partitions, Seek::StableEnd),
            cluster.topic_id(),
            cluster.settings()
        );
        let whole =
            partitions.iter().zip(starts).zip(ends?).map(|((partition, start), end)| partition.over(start..end));
        Ok(Self {
            whole: whole.collect(),
            topic_id: topic_id?,
            stable_ends: stable_ends?,
            settings,
            now,
            source: cluster.source.clone(),
        })
    }

    fn name(&self, stretch: &Stretch) -> String {
        self.source.partition_name(&stretch.topic, stretch.partition)
    }
}

/// A window's offsets, before the preflight has judged them.
#[derive(Clone)]
struct Outline {
    log: Arc<Log>,
    plan: Plan,
    sample: Sample,
    /// For each partition, whether a record older than the window survives.
    has_older: Vec<bool>,
}

impl Outline {
    async fn draw(job: &Job, cluster: &Cluster, books: &Arc<Books>, control: &Control) -> Result<Self> {
        let log = Log::freeze(job, cluster).await?;
        let mut plan = bounds::resolve(job, cluster, &log).await?;
        let (sample, has_older) = probe::cross_check(&mut plan, &log, cluster, books, control).await?;
        Ok(Self { log: Arc::new(log), plan, sample, has_older })
    }

    async fn judge(self, job: &Job, cluster: &Cluster, books: &Arc<Books>, purpose: Purpose) -> Result<Planned> {
        let Self { log, mut plan, sample, has_older } = self;
        gaps::check(job, &mut plan, &log, &has_older)?;
        if plan.times.give_up.is_none() && job.window.lateness == Lateness::Unset {
            plan.refuse_long_tail()?;
        }
        let mut notes = notes::gather(job, &mut plan, &log);
        if purpose == Purpose::Deliver {
            notes.extend(live_group::check(job, &plan, cluster, books, &sample).await?);
        }
        Ok(Planned { plan, sample, notes, counted: 0 })
    }
}

impl Plan {
    pub async fn make(
        job: &Job,
        cluster: &Cluster,
        books: &Arc<Books>,
        purpose: Purpose,
        control: &Control,
    ) -> Result<Planned> {
        Outline::draw(job, cluster, books, control).await?.judge(job, cluster, books, purpose).await
    }

    /// Offsets that are likely to be in the window. Markers and compaction make this more than its records.
    pub fn likely_records(&self) -> u64 {
        self.likely_counts().sum()
    }

    /// The same, by slot.
    pub fn likely_counts(&self) -> impl Iterator<Item = u64> {
        let likely = |(stretch, end): (&Stretch, &i64)| match stretch.only.as_slice() {
            [] => stretch.over(stretch.offsets.start..*end).len(),
            ranges => ranges.iter().map(|range| stretch.over(range.clone()).len()).sum(),
        };
        self.stretches.iter().zip(&self.likely_ends).map(likely)
    }

    pub fn tail(&self) -> u64 {
        self.stretches
            .iter()
            .zip(&self.likely_ends)
            .map(|(stretch, end)| stretch.over(*end..stretch.offsets.end).len())
            .sum()
    }

    /// What is left of each stretch after a checkpoint.
    pub fn beyond(&self, checkpoint: &[i64]) -> Vec<Stretch> {
        let rest = |(stretch, reached): (&Stretch, &i64)| {
            stretch.over(stretch.offsets.start.max(*reached)..stretch.offsets.end)
        };
        self.stretches.iter().zip(checkpoint).map(rest).collect()
    }

    pub fn slot_of(&self, partition: &Stretch) -> Option<usize> {
        self.stretches.iter().position(|own| own.is_in_partition_of(partition))
    }

    fn refuse_long_tail(&self) -> Result<()> {
        if self.tail() <= MOST_TAIL.max(self.likely_records().saturating_mul(MOST_TAIL_PER_RECORD)) {
            return Ok(());
        }
        Err(Error::refused(
            format!(
                "{} follow the window, and any of them could carry a timestamp inside it",
                words::count(self.tail(), "record")
            ),
            "Say how late a record can be, as in lateness = \"10m\" under [window]; or set lateness = \"unbounded\" to read them all.",
        ))
    }

    /// Reads the committed records of the window that lie in these stretches, one for each slot.
    pub fn reading(&self, job: &Job, stretches: Vec<Stretch>, headers: bool) -> Reading {
        Reading {
            stretches,
            times: self.times,
            committed_only: true,
            headers,
            sizes: self.sizes,
            paced: false,
            share: 1,
            stall_timeout: job.source.stall_timeout,
            recording: self.recording.clone(),
        }
    }

    /// Refuses to go on in a topic that only has the planned one's name.
    pub async fn check_topic(&self, cluster: &Cluster) -> Result<()> {
        if cluster.topic_id().await? == self.topic_id {
            return Ok(());
        }
        Err(Error::refused(
            format!(
                "topic {} was deleted and made again since this run was planned, so its offsets mean other records",
                cluster.topics()
            ),
            "Start over with --fresh.",
        ))
    }
}

/// The job's partitions, as empty stretches.
fn partitions(job: &Job, cluster: &Cluster) -> Result<Vec<Stretch>> {
    let named =
        job.window.extent.partitions().into_iter().map(|(topic, partition)| cluster.choose(&topic, Some(&[partition])));
    let named = named.collect::<Result<Vec<_>>>()?;
    let chosen = match job.window.extent {
        Extent::Only(_) => named,
        _ => job
            .source
            .topics
            .iter()
            .map(|topic| cluster.choose(topic, job.source.partitions.as_deref()))
            .collect::<Result<_>>()?,
    }
    .concat();
    if let Some(first) = chosen.iter().find(|partition| cluster.leaderless.contains(partition)) {
        let unreadable = chosen.iter().filter(|other| other.topic == first.topic && cluster.leaderless.contains(other));
        let cause = format!(
            "partition {} of {} has no leader",
            words::list(unreadable.map(|other| other.partition)),
            first.topic
        );
        return Err(Error::refused(
            cause,
            "Bring its broker back; or list the others in `source.partitions`, and replay this one later.",
        ));
    }
    Ok(chosen)
}
