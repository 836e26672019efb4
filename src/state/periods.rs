//! What has become of the periods of a schedule.

use std::ops::Range;

use jiff::Timestamp;

use super::{Identity, State};
use crate::error::Result;

/// Each list is sorted. The first two are joined where they touch.
#[derive(Default)]
pub(crate) struct Periods {
    pub succeeded: Vec<Range<Timestamp>>,
    /// With other topics or partitions than the job now has, or another `version` or `redo`.
    pub succeeded_otherwise: Vec<Range<Timestamp>>,
    /// Those that have a run that has not succeeded.
    pub tried: Vec<Range<Timestamp>>,
}

impl State {
    /// `scope` is that of the job's fingerprint.
    pub async fn periods(&mut self, Identity { job, cluster, .. }: &Identity, scope: &str) -> Result<Periods> {
        const QUERY: &str = "SELECT period_from, period_to, period_scope, exit_code FROM kreplay_runs
            WHERE job = ? AND cluster_id = ? AND period_from IS NOT NULL AND status <> 'abandoned'
            ORDER BY period_from, period_to";
        let mut periods = Periods::default();
        for [from, to, their_scope, exit_code] in self.rows(QUERY, &[job, cluster]).await? {
            let time = |millis| Timestamp::from_millisecond(self.parse(millis)?).map_err(|error| self.damaged(error));
            let times = time(&from)?..time(&to)?;
            if exit_code != "0" {
                periods.tried.push(times);
                continue;
            }
            let done = if their_scope == scope { &mut periods.succeeded } else { &mut periods.succeeded_otherwise };
            match done.last_mut().filter(|last| last.end >= times.start) {
                Some(last) => last.end = last.end.max(times.end),
                None => done.push(times),
            }
        }
        Ok(periods)
    }
}
