//! Tells a webhook of a run's start and verdict. Its failure never fails a run.

use std::time::Duration;

use serde_json::json;

use crate::job::Job;
use crate::report::Report;
use crate::web::{self, WebUrl};

const TIMEOUT: Duration = Duration::from_secs(5);

/// `report` is the plan at the start, and has a verdict at the end. No record's text is sent.
pub(super) fn notify(job: &Job, report: &Report) -> impl Future<Output = ()> + use<> {
    let (window, by) =
        (report.local_window.clone().unwrap_or_else(|| job.window.extent.to_string()), &report.context.operator);
    let text = match report.verdict {
        None => format!("kreplay {}: started by {by}, for {window}", job.name),
        Some(verdict) => {
            let counts: String = report.count_lines().map(|(label, text)| format!(" {label}: {text}.")).collect();
            format!("kreplay {}: {}, exit {}.{counts}", job.name, verdict.name(), report.exit_code)
        }
    };
    let text = text + &report.context.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    let body = json!({
        // Slack shows this, and reads these three characters as markup.
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "event": if report.verdict.is_some() { "verdict" } else { "start" },
        "job": job.name,
        "run": report.run,
        "verdict": report.verdict,
        "records": report.records,
        "keys": report.keys,
    });
    let url = job.notify.clone();
    async move {
        if let Some(url) = url
            && let Err(reason) = post(&url, body.to_string()).await
        {
            tracing::warn!("the webhook at {url} was not told: {reason}");
        }
    }
}

async fn post(url: &WebUrl, body: String) -> Result<(), String> {
    let client = url.client(TIMEOUT, |client| client).map_err(|error| error.cause)?;
    let status = client
        .post(url.0.clone())
        .header("content-type", "application/json")
        .body(body)
        .send()
        .await
        .map_err(web::cause)?
        .status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}
