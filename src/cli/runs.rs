//! `runs`: the history.

use super::output::Output;
use crate::words::{self, clipped, thousands};
use crate::{Options, Result, RunSummary};

pub async fn run(job: Option<&str>, options: &Options, output: Output) -> Result<u8> {
    let runs = crate::runs(job, options).await?;
    output.result(
        &serde_json::json!({ "runs": runs }),
        if runs.is_empty() { "No runs yet.\n".into() } else { table(&runs) },
    )
}

fn table(runs: &[RunSummary]) -> String {
    let row = |run: &RunSummary| {
        let applied =
            run.records.and_then(|records| records.deliveries).map_or("-".into(), |done| thousands(done.applied));
        let (started, verdict) = (format!("{:.0}", run.started_at), run.verdict.map_or("-", |verdict| verdict.name()));
        [&run.run, &run.job, &started, run.status.name(), verdict, &applied, &run.group, &clipped(&run.window, 60)]
            .map(str::to_owned)
    };
    let header = ["RUN", "JOB", "STARTED", "STATUS", "VERDICT", "APPLIED", "GROUP", "WINDOW"].map(str::to_owned);
    words::table([header].into_iter().chain(runs.iter().map(row))).join("\n") + "\n"
}
