//! `explain`.

use super::output::Output;
use super::peek::{pairs, paragraph};
use crate::words::{count, printable};
use crate::{Result, Story};

pub fn show(story: &Story, output: Output) -> Result<u8> {
    let mut text =
        format!("Key {} has {} in the window.\n", printable(&story.key), count(story.record_count, "record"));
    let line = |text: String| format!("  {}\n", printable(&text));
    for told in &story.records {
        text += &format!("\n{}", paragraph(&told.record));
        for attempt in &told.history {
            let reason = attempt.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            text += &line(format!(
                "history  {} by run {} of {:.0}{reason}",
                attempt.outcome, attempt.run, attempt.started_at
            ));
        }
        if told.history.is_empty() {
            text += "  history  no run on record has delivered it\n";
        }
    }
    for (table, rows) in &story.rows {
        text += &format!("\nTable {} has {} for it.\n", printable(table), count(rows.len() as u64, "row"));
        text.extend(rows.iter().map(|row| line(pairs(row))));
    }
    match story.findings.as_slice() {
        [] if story.rows.is_empty() || story.records.is_empty() => {}
        [] => text += "\nThe tables agree with its records.\n",
        findings => {
            text += &format!(
                "\nFindings\n{}",
                findings.iter().flat_map(|finding| finding.lines()).map(line).collect::<String>()
            )
        }
    }
    output.result(story, text)
}
