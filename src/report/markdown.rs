//! The report for a ticket or a post-mortem.

use super::facts::{key_counts, record_counts};
use super::{Finding, Partition, Report, Sum};
use crate::words::{printable, thousands};

/// Any ASCII punctuation may be escaped. This leaves alone what can never start markup, a link or a mention.
fn escaped(text: &str) -> String {
    let text = printable(text).replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.").replace('@', "@\u{200b}");
    text.chars()
        .flat_map(|character| "\\`*_[]<>|~&#!$".contains(character).then_some('\\').into_iter().chain([character]))
        .collect()
}

fn table<const N: usize>(title: &str, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: String =
        rows.into_iter().map(|row| format!("| {} |\n", row.map(|cell| escaped(&cell)).join(" | "))).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n## {title}\n\n| {} |\n|{}\n{rows}", header.join(" | "), "---|".repeat(N))
    }
}

fn list<'a>(title: &str, items: impl IntoIterator<Item = &'a String>) -> String {
    let items: String = items.into_iter().map(|item| format!("- {}\n", escaped(item))).collect();
    if items.is_empty() { items } else { format!("\n## {title}\n\n{items}") }
}

impl Report {
    /// The report in Markdown.
    pub fn to_markdown(&self) -> String {
        let count = |(number, what): (u64, &str)| [what.to_owned(), thousands(number)];
        let records = self
            .records
            .into_iter()
            .flat_map(|records| record_counts(records).into_iter().chain([(records.in_window, "in the window")]));
        let keys =
            self.keys.into_iter().flat_map(|keys| [(keys.expected, "expected")].into_iter().chain(key_counts(keys)));
        let damage = self
            .damage
            .as_ref()
            .and_then(|damage| self.damage_sentence(damage))
            .map(|sentence| format!("Keys were missing {sentence}."));
        let events = self.timeline.events.iter().map(|event| [format!("{:.0}", event.at), event.text.clone()]);
        [
            format!("# {}\n", escaped(&self.headline())),
            table("Records", ["Records", "Count"], records.map(count)),
            table("Keys", ["Keys", "Count"], keys.map(count)),
            table("Sums", Sum::HEADER, self.sums.iter().map(Sum::cells)),
            list("The incident", &damage),
            list("Caveats", &self.caveats),
            table("Findings", Finding::HEADER, self.findings.iter().map(Finding::cells)),
            self.more_findings(self.findings.len()).map(|more| format!("\n... {more}.\n")).unwrap_or_default(),
            list("Next", &self.next_step),
            table("Events", ["Time", "Event"], events),
            table("Partitions", Partition::HEADER, self.partitions.iter().map(Partition::cells)),
            table(
                "Who ran what",
                ["", ""],
                self.circumstances().into_iter().map(|(label, text)| [label.to_owned(), text]),
            ),
        ]
        .concat()
    }
}
