//! The parts of a job that must stay as they are between a stop and a resume.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{Job, TableName};
use crate::record::Mapping;

/// A hash for each part, since a constant or a statement may hold a secret. The state database stores these, so
/// what goes into them must not change for a job that stays the same.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Fingerprint(BTreeMap<String, String>);

impl Fingerprint {
    pub const SINK: &str = "sink";
    const SOURCE: &str = "topic or partitions";
    const REWRITE: &str = "`version` or `redo`";
    pub fn of(job: &Job) -> Self {
        let source = &job.source;
        let claims = job.idempotency.as_ref();
        let parts = [
            (Self::SOURCE, json!([source.topics, source.partitions])),
            (
                "formats or `tombstones`",
                json!([source.value.format.name(), source.key.format.name(), source.skip_tombstones]),
            ),
            ("filter", json!(source.filter.as_ref().map(ToString::to_string))),
            ("idempotency key", json!(claims.map(|spec| mapping(&spec.key)))),
            (
                "idempotency table",
                json!(claims.map(|spec| json!([spec.table.as_ref().map(table), mapping(&spec.columns)]))),
            ),
            ("reconcile key", json!(job.reconcile.as_ref().map(|spec| mapping(&spec.key)))),
            (Self::SINK, json!(job.sink.as_ref().map(|sink| json!([sink.identity(), mapping(&sink.values)])))),
        ];
        let rewrite = claims.filter(|spec| spec.rewrite.is_some()).map(|spec| {
            let version = spec.version().map(|(column, selector)| (column, selector.to_string()));
            (Self::REWRITE, json!([version, spec.redo()]))
        });
        Self(
            parts
                .into_iter()
                .chain(rewrite)
                .map(|(name, part)| (name.to_owned(), format!("{:016x}", xxh3_64(part.to_string().as_bytes()))))
                .collect(),
        )
    }

    /// Equal for jobs of which either one's success leaves the other nothing to do.
    pub fn scope(&self) -> String {
        [Self::SOURCE, Self::REWRITE].iter().filter_map(|part| self.0.get(*part).cloned()).collect()
    }

    /// The names of the parts that differ.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        let added = self.0.keys().filter(|name| !earlier.0.contains_key(*name));
        earlier.0.keys().chain(added).filter(|name| self.0.get(*name) != earlier.0.get(*name))
    }
}

fn mapping(mapping: &Mapping) -> Value {
    json!(mapping.iter().map(|(name, selector)| (name, selector.to_string())).collect::<BTreeMap<_, _>>())
}

/// Not the host, which a failover changes.
fn table(table: &TableName) -> Value {
    json!([table.url.database(), table.name])
}
