//! The report for a terminal: the verdict first, and the next step last.

use std::fmt::{self, Display, Formatter};

use super::facts::{counts, key_counts, record_counts};
use super::{Damage, Finding, Partition, Report, Sum};
use crate::words::{self, printable, thousands};

const MOST_SUMS: usize = 20;
const MOST_FINDINGS_OF_A_KIND: usize = 5;
const CHART_WIDTH: usize = 90;

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n", printable(&self.headline()))?;
        let mut lines = self.circumstances();
        lines.extend(self.count_lines());
        lines.extend(self.sums.iter().take(MOST_SUMS).map(|each| ("Sum", sum(each))));
        lines.extend(
            (self.sums.len() > MOST_SUMS)
                .then(|| ("", format!("and {} more, in the JSON report", self.sums.len() - MOST_SUMS))),
        );
        if let Some((damage, sentence)) = self
            .damage
            .as_ref()
            .filter(|_| self.run.is_none())
            .and_then(|damage| Some((damage, self.damage_sentence(damage)?)))
        {
            lines.extend([("Missing", sentence), ("", format!("|{}|", sparkline(damage)))]);
        }
        lines.extend(self.estimate.map(|estimate| ("To do", estimate.to_string())));
        lines.iter().try_for_each(|(label, text)| writeln!(out, "  {label:<9} {}", printable(text)))?;
        if self.verdict.is_none() {
            let rows =
                [Partition::HEADER.map(str::to_owned)].into_iter().chain(self.partitions.iter().map(Partition::cells));
            section("Offsets", words::table(rows), out)?;
        }
        let shown: Vec<_> = self
            .findings
            .chunk_by(|a, b| a.reason == b.reason)
            .flat_map(|alike| alike.iter().take(MOST_FINDINGS_OF_A_KIND))
            .collect();
        section("Findings", shown.iter().flat_map(|each| each.lines()).chain(self.more_findings(shown.len())), out)?;
        section("Notices", self.notices.iter().map(|notice| format!("- {notice}")), out)?;
        section("Caveats", self.caveats.iter().map(|caveat| format!("- {caveat}")), out)?;
        section("Next", self.next_step.iter().flat_map(|step| step.lines()).map(str::to_owned), out)
    }
}

impl Report {
    /// The records and the keys, a line each.
    pub(crate) fn count_lines(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let records = self.records.map(|records| {
            format!("{} in the window: {}", thousands(records.in_window), counts(record_counts(records)))
        });
        let keys = self.keys.map(|keys| format!("{} expected: {}", thousands(keys.expected), counts(key_counts(keys))));
        [("Records", records), ("Keys", keys)]
            .into_iter()
            .filter_map(|(label, text)| Some((label, text?.trim_end_matches(": ").to_owned())))
    }
}

fn section(title: &str, lines: impl IntoIterator<Item = String>, out: &mut Formatter<'_>) -> fmt::Result {
    lines.into_iter().enumerate().try_for_each(|(index, line)| {
        if index == 0 {
            writeln!(out, "\n{title}")?;
        }
        writeln!(out, "  {}", printable(&line))
    })
}

fn sum(sum: &Sum) -> String {
    let applied = sum.applied.as_ref().map(|applied| format!(", applied {applied}")).unwrap_or_default();
    format!("{}: source {}, destination {}{applied}", sum.name(), sum.source, sum.destination)
}

/// A blank only where nothing is missing.
fn sparkline(damage: &Damage) -> String {
    let lost = damage.lost();
    let columns: Vec<u64> = lost
        .chunks(lost.len().div_ceil(CHART_WIDTH).max(1))
        .map(|buckets| buckets.iter().copied().max().unwrap_or(0))
        .collect();
    let most = columns.iter().copied().max().unwrap_or(0).max(1);
    columns
        .iter()
        .map(|keys| [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(keys * 8).div_ceil(most) as usize])
        .collect()
}

impl Finding {
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let [reason, key, record, wrong] = self.cells();
        let key = if self.key.is_some() { format!(" key {key}") } else { key };
        let line = format!("{reason:<11} {record}{key}: {wrong}").trim_end_matches(": ").to_owned();
        [line].into_iter().chain(self.remedy.iter().map(|sql| format!("{:<11} to release it: {sql}", "")))
    }
}
