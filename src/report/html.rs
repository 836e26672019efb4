//! The report as one page that needs no network and no script. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{Bar, Chart};
use super::facts::{key_counts, record_counts};
use super::{Damage, Finding, Partition, Report, Sum};
use crate::words::{self, printable, thousands};

const MOST_ROWS: usize = 500;

impl Report {
    /// The report as a self-contained HTML page.
    pub fn to_html(&self) -> String {
        let tone = match self.exit_code {
            0 => "good",
            4 => "open",
            _ => "bad",
        };
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Reconciliation report: " (self.job) }
                    style { (PreEscaped(include_str!("report.css"))) }
                }
                body {
                    p.kicker { "Reconciliation report" @if let Some(note) = &self.context.note { " · " (printable(note)) } }
                    h1.(tone) { (printable(&self.headline())) }
                    @if let Some(window) = &self.local_window { p { "Window: " (window) } }
                    @if let Some(step) = &self.next_step { p { strong { "Next: " } (printable(step)) } }
                    (self.counts())
                    (table("Sums", "figures", Sum::HEADER, self.sums.iter().map(Sum::cells)))
                    @if !self.caveats.is_empty() {
                        h2 { "What the verdict does not cover" }
                        ul { @for caveat in &self.caveats { li { (printable(caveat)) } } }
                    }
                    @if let Some(damage) = &self.damage { (self.damage_chart(damage)) }
                    (self.rate_chart())
                    (table("Events", "", ["Time", "Event"], self.timeline.events.iter().map(|event| [self.local(event.at, "%F %T%:z"), event.text.clone()])))
                    (table("Findings", "findings", Finding::HEADER, self.findings.iter().map(Finding::cells)))
                    @if let Some(more) = self.more_findings(self.findings.len()) { p { "… " (more) "." } }
                    section {
                        h2 { "Who ran what" }
                        dl {
                            @for (label, text) in self.circumstances() { dt { (label) } dd { (printable(&text)) } }
                            dt { "Command" } dd { "kreplay " (self.context.version) " " (self.command) ", on cluster " (printable(&self.context.cluster)) }
                        }
                        div.signatures { p { "Checked by, and date" } p { "Approved by, and date" } }
                    }
                    (table("Partitions", "figures", Partition::HEADER, self.partitions.iter().map(Partition::cells)))
                }
            }
        };
        page.into_string()
    }

    fn counts(&self) -> Markup {
        let row = |(number, what): (u64, &str)| html! { tr { td { (what) } td { (thousands(number)) } } };
        let total = |number, what: &str| html! { tr.total { td { (what) } td { (thousands(number)) } } };
        html! {
            div.counts {
                @if let Some(records) = self.records {
                    div { h2 { "Records" } table.figures { @for count in record_counts(records) { (row(count)) } (total(records.in_window, "in the window")) } }
                }
                @if let Some(keys) = self.keys {
                    @let [present, missing, faults @ ..] = key_counts(keys);
                    div { h2 { "Keys" } table.figures { (row(present)) (row(missing)) (total(keys.expected, "expected")) } }
                    div { h2 { "Other faults" } table.figures { @for count in faults { (row(count)) } } }
                }
            }
        }
    }

    fn damage_chart(&self, damage: &Damage) -> Markup {
        let Some(sentence) = self.damage_sentence(damage) else { return html! {} };
        let buckets = damage.expected.len();
        let bar = |class, bucket: usize, height: u64| Bar {
            class,
            span: bucket as f64..bucket as f64 + 1.0,
            height: height as f64,
        };
        let (lost, format) = (
            damage.lost(),
            if damage.seconds < 60 {
                "%T"
            } else if damage.seconds == 60 {
                "%H:%M"
            } else {
                "%F %H:%M"
            },
        );
        let layers = [("all", &damage.expected), ("mended", &lost), ("missing", &damage.missing)];
        let chart = Chart {
            bars: layers
                .iter()
                .flat_map(|(class, heights)| {
                    heights.iter().enumerate().map(move |(bucket, height)| bar(class, bucket, *height))
                })
                .collect(),
            bands: Vec::new(),
            length: buckets as f64,
            ticks: (0..=buckets)
                .step_by(buckets.div_ceil(6))
                .map(|bucket| (bucket as f64, self.local(damage.time_of(bucket), format)))
                .collect(),
            legend: &[("all", "keys in the window"), ("mended", "applied by this run"), ("missing", "still missing")],
        };
        let unit = if damage.seconds == 60 {
            "minute".into()
        } else {
            words::duration(std::time::Duration::from_secs(damage.seconds))
        };
        html! { section { h2 { "Missing keys by " (unit) } p { "Keys were missing " (sentence) "." } (chart.draw("Missing keys over the window")) } }
    }

    /// The time between invocations is left out.
    fn rate_chart(&self) -> Markup {
        let (spans, mut chart) = (
            &self.timeline.spans,
            Chart { legend: &[("mended", "records a second"), ("paused", "paused")], ..Chart::default() },
        );
        if spans.len() < 2 {
            return html! {};
        }
        for (index, span) in spans.iter().enumerate() {
            let (start, millis) = (chart.length, span.millis.max(1) as f64);
            chart.bars.push(Bar {
                class: "mended",
                span: start..start + millis,
                height: span.applied as f64 * 1_000.0 / millis.max(500.0),
            });
            // A pause that goes on into the next span lies at this one's end.
            let goes_on = spans.get(index + 1).is_some_and(|next| next.paused_millis > 0);
            let pause = if goes_on { start + millis - span.paused_millis as f64 } else { start };
            chart.bands.extend((span.paused_millis > 0).then_some(pause..pause + span.paused_millis as f64));
            chart.ticks.extend((index % spans.len().div_ceil(6) == 0).then(|| (start, self.local(span.start, "%T"))));
            chart.length += millis;
        }
        html! { section { h2 { "Delivery rate" } (chart.draw("Records delivered a second")) } }
    }
}

fn table<const N: usize>(
    title: &str,
    class: &str,
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Markup {
    let all = rows.len();
    html! {
        @if all > 0 {
            h2 { (title) }
            table.(class) {
                thead { tr { @for name in header { th { (name) } } } }
                tbody { @for row in rows.take(MOST_ROWS) { tr { @for cell in row { td { (printable(&cell)) } } } } }
            }
            @if all > MOST_ROWS { p { "… and " (thousands((all - MOST_ROWS) as u64)) " more, in the JSON report." } }
        }
    }
}
