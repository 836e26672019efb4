//! The fields that a topic's latest records have.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::control::Control;
use crate::error::Result;
use crate::job::Source;
use crate::kafka::{Cluster, Reader, Reading, Seek, Stretch};
use crate::record::Record;

const RECORDS: usize = 300;
const MOST_FIELDS: usize = 500;
const MOST_DEPTH: usize = 3;

#[derive(Debug)]
pub struct Field {
    pub selector: String,
    /// The names that lead to it.
    pub path: Vec<String>,
    /// Nearly every record has another value in it.
    pub is_distinctive: bool,
}

/// The hashes of each field's values.
#[derive(Default)]
struct Sampler {
    records: usize,
    fields: IndexMap<Vec<String>, HashSet<u64>>,
}

impl Sampler {
    fn walk(&mut self, path: &[String], json: &[u8]) {
        match serde_json::from_slice::<IndexMap<String, &RawValue>>(json) {
            Ok(object) if path.len() < MOST_DEPTH => {
                object.into_iter().for_each(|(name, part)| self.walk(&[path, &[name]].concat(), part.get().as_bytes()))
            }
            _ if path.is_empty() || self.fields.len() >= MOST_FIELDS => {}
            _ => _ = self.fields.entry(path.to_vec()).or_default().insert(xxhash_rust::xxh3::xxh3_64(json)),
        }
    }
}

impl Reader for Sampler {
    fn record(&mut self, _: usize, record: Record<'_>) -> Result<()> {
        self.records += 1;
        self.walk(&[], record.value.unwrap_or_default());
        Ok(())
    }
}

/// The shallowest first.
pub async fn fields(source: &Source, control: &Control) -> Result<Vec<Field>> {
    let cluster = Cluster::connect(source).await?;
    let partitions = cluster.partitions.clone();
    let (starts, ends) =
        (cluster.edges(&partitions, Seek::LogStart).await?, cluster.edges(&partitions, Seek::LogEnd).await?);
    let reach = (RECORDS / partitions.len().max(1)).max(3) as i64;
    let latest = |(partition, (start, end)): (&Stretch, (i64, i64))| partition.over(start.max(end - reach)..end);
    let stretches = partitions.iter().zip(starts.into_iter().zip(ends)).map(latest).collect();
    let reading = Reading::sample(stretches, source.stall_timeout);
    let (sampler, _) = reading.spawn(&cluster.source, control, Sampler::default()).await?;
    let step = |name: &String| match name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.is_empty() {
        true => format!(".{name}"),
        false => format!("['{}']", name.replace('\\', "\\\\").replace('\'', "\\'")),
    };
    let field = |(path, values): (Vec<String>, HashSet<u64>)| Field {
        selector: format!("value{}", path.iter().map(step).collect::<String>()),
        is_distinctive: values.len() * 10 >= sampler.records * 8,
        path,
    };
    let mut fields: Vec<_> = sampler.fields.into_iter().map(field).collect();
    fields.sort_by_key(|field| field.path.len());
    Ok(fields)
}
