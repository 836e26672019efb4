//! Turns the window's two bounds into offsets, as the brokers give them.

use std::time::Duration;

use super::{Log, Plan};
use crate::error::{Error, Result};
use crate::job::{Bound, Extent, Job, Lateness, millis};
use crate::kafka::{Cluster, Seek, Stretch, Times};

/// Brokers stamp in offset order, but a new leader's clock may be a little behind the old one's.
const BROKER_LATENESS: Duration = Duration::from_secs(60);

/// A start may still lie before the log's; a time that matched nothing gives the log's end.
pub(super) async fn resolve(job: &Job, cluster: &Cluster, log: &Log) -> Result<Plan> {
    let (mut stretches, mut times) = (log.whole.clone(), Times::default());
    let likely_ends = match &job.window.extent {
        Extent::Only(ranges) => {
            for (stretch, ranges) in stretches.iter_mut().zip(ranges.values()) {
                let end = ranges.iter().map(|range| range.end).max().unwrap_or_default();
                if end > stretch.offsets.end {
                    let cause = format!(
                        "partition {} has no offset {}: its next is {}",
                        log.name(stretch),
                        end - 1,
                        stretch.offsets.end
                    );
                    return Err(Error::refused(cause, "Correct --only."));
                }
                *stretch = Stretch {
                    only: ranges.clone(),
                    ..stretch.over(ranges.first().map_or(end, |range| range.start)..end)
                };
            }
            stretches.iter().map(|stretch| stretch.offsets.end).collect()
        }
        Extent::Between(from, to) => {
            let lateness = match job.window.lateness {
                Lateness::Within(lateness) => Some(lateness),
                Lateness::Unset if log.settings.is_some_and(|settings| settings.log_append_time) => {
                    Some(BROKER_LATENESS)
                }
                _ => None,
            };
            (times.from, times.to) = (from.time(log.now).map(millis), to.time(log.now).map(millis));
            times.give_up = times.to.zip(lateness).map(|(to, lateness)| to + lateness.as_millis() as i64);
            let (starts, mut ends) =
                tokio::try_join!(offsets(from, "from", cluster, log), offsets(to, "to", cluster, log))?;
            for ((stretch, start), likely_end) in stretches.iter_mut().zip(starts).zip(&mut ends) {
                let log_end = stretch.offsets.end;
                let end = if times.to.is_some() { log_end } else { log_end.min(*likely_end) };
                stretch.offsets = start.min(end)..end;
                *likely_end = (*likely_end).clamp(stretch.offsets.start, end);
            }
            ends
        }
    };
    Ok(Plan { planned_at: log.now, topic_id: log.topic_id.clone(), stretches, likely_ends, times, ..Plan::default() })
}

async fn offsets(bound: &Bound, name: &str, cluster: &Cluster, log: &Log) -> Result<Vec<i64>> {
    let partitions = log.whole.iter();
    let (given, remedy) = match (bound, bound.time(log.now)) {
        (_, Some(time)) => {
            let found = cluster.seek(&log.whole, Seek::Time(millis(time))).await?;
            return Ok(found
                .into_iter()
                .zip(partitions)
                .map(|(found, whole)| found.unwrap_or(whole.offsets.end))
                .collect());
        }
        (Bound::Earliest, _) => return Ok(partitions.map(|whole| whole.offsets.start).collect()),
        (Bound::Offset(offset), _) => return Ok(vec![*offset; partitions.len()]),
        (Bound::Offsets(offsets), _) => (
            partitions.map(|whole| offsets.get(&(whole.topic.clone(), whole.partition)).copied()).collect::<Vec<_>>(),
            "Add it",
        ),
        (Bound::Group { name, shift }, _) => {
            let committed = cluster.committed(name, &log.whole).await?.into_iter();
            (committed.map(|offset| Some(offset?.saturating_add(*shift).max(0))).collect(), "Check the group's name")
        }
        _ => return Ok(partitions.map(|whole| whole.offsets.end).collect()),
    };
    let offset = |(given, whole): (Option<i64>, &Stretch)| {
        given.or((whole.len() == 0).then_some(whole.offsets.end)).ok_or_else(|| {
            let cause = format!(
                "`{name}` ({}) gives no offset for partition {}",
                crate::words::clipped(&bound.to_string(), 60),
                log.name(whole)
            );
            Error::refused(cause, format!("{remedy}, or list only the partitions you mean in `source.partitions`."))
        })
    };
    given.into_iter().zip(&log.whole).map(offset).collect()
}
