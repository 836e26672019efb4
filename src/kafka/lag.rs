//! How far a group is behind, asked again and again over one connection.

use std::sync::Arc;

use super::client::Consumer;
use super::{Cluster, Seek};
use crate::error::{Error, Result};

pub(crate) struct GroupLag {
    cluster: Cluster,
    group: String,
    /// It never joins or commits.
    member: Arc<Consumer>,
}

impl Cluster {
    pub fn lag_of(&self, group: &str) -> Result<GroupLag> {
        Ok(GroupLag {
            cluster: self.clone(),
            group: group.to_owned(),
            member: Arc::new(Consumer::new(&self.source, Some(group), false, &[])?),
        })
    }
}

impl GroupLag {
    /// Over the partitions in which the group has an offset.
    pub async fn read(&self) -> Result<i64> {
        let partitions = self.cluster.partitions.clone();
        let committed = self.cluster.committed_through(self.member.clone(), &self.group, &partitions).await?;
        let ends = self.cluster.edges(&partitions, Seek::LogEnd).await?;
        let lags = committed.into_iter().zip(ends).filter_map(|(offset, end)| Some((end - offset?).max(0)));
        lags.reduce(i64::saturating_add).ok_or_else(|| {
            Error::refused(format!("group {} has no offsets on this topic", self.group), "Check its name.")
        })
    }
}
