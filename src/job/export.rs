//! What `kafka-consumer-groups --export` prints: `[group,]topic,partition,offset`.

use std::collections::BTreeMap;
use std::path::Path;

use super::is_topic_name;
use super::load::read_text;
use crate::error::{Error, Result};
use crate::words;

pub(crate) type PartitionOffsets = BTreeMap<(String, i32), i64>;

pub(super) const FORM: &str =
    "Each line must be topic,partition,offset, as kafka-consumer-groups --export writes it, once for each partition.";

/// Given a `group`, the lines of others are passed over.
pub(crate) fn read_export(path: &Path, group: Option<&str>) -> Result<PartitionOffsets> {
    // What a spreadsheet may save in place of commas. No topic or number holds either.
    let text = read_text(path)?.replace([';', '\t'], ",");
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
    let mut offsets = BTreeMap::new();
    for row in reader.records() {
        let row = row.map_err(|error| Error::job(format!("cannot read {}: {error}", path.display()), FORM))?;
        let mut fields: Vec<_> = row.iter().collect();
        while fields.pop_if(|last| last.is_empty()).is_some() {}
        let sound = match fields[..] {
            [] | ["sep="] => true,
            [first, ..] if first.to_lowercase().starts_with("warn:") || first.starts_with('#') => true,
            [.., partition, _] if partition.eq_ignore_ascii_case("partition") => true,
            [owner, _, _, _] if group.is_some_and(|group| group != owner) => true,
            [topic, partition, offset] | [_, topic, partition, offset] => {
                match (partition.parse::<u16>(), offset.parse::<i64>()) {
                    (Ok(partition), Ok(offset @ 0..)) => {
                        is_topic_name(topic)
                            && *offsets.entry((topic.to_owned(), partition.into())).or_insert(offset) == offset
                    }
                    _ => false,
                }
            }
            _ => false,
        };
        if !sound {
            let line = row.position().map_or(0, csv::Position::line);
            return Err(Error::job(
                format!("cannot use line {line} of {}: `{}`", path.display(), words::clipped(&fields.join(","), 80)),
                FORM,
            ));
        }
    }
    if offsets.is_empty() {
        return Err(Error::job(
            format!(
                "{} has no line{}",
                path.display(),
                group.map(|group| format!(" for group {group}")).unwrap_or_default()
            ),
            FORM,
        ));
    }
    Ok(offsets)
}
