//! `peek`.

use indexmap::IndexMap;

use super::output::Output;
use crate::words::{clipped, printable};
use crate::{Control, Job, Peeked, Result};

#[derive(serde::Serialize)]
struct Document<'a> {
    records: &'a [Peeked],
}

pub async fn run(job: &Job, count: u16, output: Output, control: &Control) -> Result<u8> {
    let records = crate::peek(job, count.into(), control).await?;
    let text = if records.is_empty() {
        "The window holds no record.\n".into()
    } else {
        records.iter().map(paragraph).collect::<Vec<_>>().join("\n")
    };
    output.result(&Document { records: &records }, text)
}

pub fn pairs(values: &IndexMap<String, Option<String>>) -> String {
    let pairs =
        values.iter().map(|(name, value)| format!("{name} = {}", clipped(value.as_deref().unwrap_or("NULL"), 200)));
    pairs.collect::<Vec<_>>().join(", ")
}

pub fn paragraph(record: &Peeked) -> String {
    let lines = [
        ("value", clipped(&record.value, 2_000)),
        ("key", pairs(&record.key)),
        ("sink", pairs(&record.sink)),
        ("problem", record.problem.clone().unwrap_or_default()),
        ("filtered", if record.filtered { "the job passes over it".into() } else { String::new() }),
    ];
    let lines = lines
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| format!("  {label:<8} {}\n", printable(&text)));
    format!(
        "{} at {}\n{}",
        record.id,
        record.time.map_or("no time".into(), |time| time.to_string()),
        lines.collect::<String>()
    )
}
