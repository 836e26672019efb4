//! `runs`: the history.

use std::path::Path;

use super::output::Output;
use crate::words::{clipped, printable, thousands};
use crate::{Job, Options, Result, RunSummary};

pub async fn run(job: Option<&Path>, options: &Options, output: Output) -> Result<u8> {
    let is_file = |job: &Path| {
        job.is_file() || job.extension().is_some_and(|extension| extension == "toml") || job.components().count() > 1
    };
    let name = job
        .map(|job| if is_file(job) { Job::name_in(job) } else { Ok(job.to_string_lossy().into_owned()) })
        .transpose()?;
    let runs = crate::runs(name.as_deref(), options).await?;
    output.result(
        &serde_json::json!({ "schema": 1, "runs": runs }),
        if runs.is_empty() { "No runs yet.\n".into() } else { table(&runs) },
    )
}

fn table(runs: &[RunSummary]) -> String {
    let row = |run: &RunSummary| {
        let applied =
            run.records.and_then(|records| records.deliveries).map_or("-".into(), |done| thousands(done.applied));
        let (started, verdict) = (format!("{:.0}", run.started_at), run.verdict.map_or("-", |verdict| verdict.name()));
        [&run.run, &run.job, &started, run.status.name(), verdict, &applied, &run.group, &clipped(&run.window, 60)]
            .map(printable)
    };
    let header = ["RUN", "JOB", "STARTED", "STATUS", "VERDICT", "APPLIED", "GROUP", "WINDOW"].map(str::to_owned);
    let rows: Vec<_> = [header].into_iter().chain(runs.iter().map(row)).collect();
    let widths: [usize; 8] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 8]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:<width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}
