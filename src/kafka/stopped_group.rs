//! Another's group, for the `offsets` commands alone.

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::admin::{self, Member};
use super::client::code;
use super::cluster::list;
use super::{Cluster, Stretch, diagnosis};
use crate::error::{Error, Result};

impl Cluster {
    /// Its members, and its offsets as empty stretches.
    pub async fn describe_group(&self, group: &str) -> Result<(Vec<Member>, Vec<Stretch>)> {
        let group = group.to_owned();
        self.blocking(move |cluster| {
            let client = cluster.consumer.client();
            let described =
                cluster.persist(|| Ok((admin::members(client, &group)?, admin::committed(client, &group)?)));
            described.map_err(|error| cluster.consumer.group_failure(&group, &error))
        })
        .await
    }

    /// Commits each stretch's start. The broker itself refuses while the group has a member.
    pub async fn move_group(&self, group: &str, offsets: &[Stretch]) -> Result<()> {
        let (group, offsets) = (group.to_owned(), offsets.to_vec());
        self.blocking(move |cluster| {
            let consumer = &cluster.consumer;
            let committed = list(&offsets, |at| Offset::Offset(at.offsets.start))
                .and_then(|list| admin::commit(consumer.client(), &group, &list));
            committed.map_err(|error| match error {
                KafkaError::AdminOp(
                    Code::UnknownMemberId
                    | Code::RebalanceInProgress
                    | Code::IllegalGeneration
                    | Code::StaleMemberEpoch,
                ) => Error::refused(
                    format!("group {group} has a member now"),
                    "Stop its consumers, and run the same command again.",
                ),
                _ if diagnosis::is_denied(code(&error)) => {
                    diagnosis::denied("Read", &format!("group {group} or its topics"))
                }
                _ => consumer.failure(&format!("commit to group {group}"), error),
            })
        })
        .await
    }
}
