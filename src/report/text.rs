//! The report for a terminal: the verdict first, and the next step last.

use std::fmt::{self, Display, Formatter};

use super::{Estimate, Finding, Keys, Partition, Records, Report, Sum, Verdict};
use crate::words::{self, clipped, count, printable, thousands};

const MOST_SUMS: usize = 20;

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n", printable(&self.headline()))?;
        let mut line = |label: &str, text: Option<String>| {
            text.map_or(Ok(()), |text| writeln!(out, "  {label:<9} {}", printable(&text)))
        };
        let context = &self.context;
        let window = match self.window.only.as_slice() {
            [] => format!("{} to {}", clipped(&self.window.from, 200), clipped(&self.window.to, 200)),
            ranges => words::list(ranges),
        };
        line(
            "Window",
            Some(self.local_window.as_ref().map_or_else(|| window.clone(), |local| format!("{local} ({window})"))),
        )?;
        let topic = self.partitions.first().map_or("", |first| first.topic.as_str());
        line(
            "Source",
            Some(format!("{topic} at {}, {}", context.brokers, count(self.partitions.len() as u64, "partition"))),
        )?;
        line("Sink", context.sink.clone())?;
        line("Key table", context.idempotency_table.clone())?;
        line("Checked", context.reconcile_table.clone())?;
        line("Group", self.group.clone())?;
        let took = words::duration(context.finished_at.duration_since(context.started_at).unsigned_abs());
        let by = format!("by {} at {:.0}, in {took}", context.operator, context.started_at);
        line("Run", self.verdict.map(|_| self.run.as_ref().map_or_else(|| by.clone(), |run| format!("{run}, {by}"))))?;
        line("Note", context.note.clone())?;
        line("Records", self.records.map(records))?;
        line("Keys", self.keys.map(keys))?;
        self.sums.iter().take(MOST_SUMS).try_for_each(|each| line("Sum", Some(sum(each))))?;
        line(
            "",
            (self.sums.len() > MOST_SUMS)
                .then(|| format!("and {} more, in the JSON report", self.sums.len() - MOST_SUMS)),
        )?;
        line("To do", self.estimate.map(estimate))?;
        if self.verdict.is_none() {
            partitions(&self.partitions, out)?;
        }
        let more = self.finding_count.saturating_sub(self.findings.len() as u64);
        let more =
            (more > 0).then(|| format!("and {} more; with --report-dir, findings.csv lists them all", thousands(more)));
        section("Findings", self.findings.iter().flat_map(finding).chain(more), out)?;
        section("Notices", self.notices.iter().map(|notice| format!("- {notice}")), out)?;
        section("Caveats", self.caveats.iter().map(|caveat| format!("- {caveat}")), out)?;
        section("Next", self.next_step.iter().flat_map(|step| step.lines()).map(str::to_owned), out)
    }
}

impl Report {
    fn headline(&self) -> String {
        let Some(verdict) = self.verdict else { return format!("Plan for {}", self.job) };
        let meaning = match (verdict, &self.error) {
            (Verdict::Failed, Some(error)) => &error.cause,
            (Verdict::Failed, None) => "the run did not finish",
            (Verdict::Mismatch, _) => "something is missing, doubled or different",
            (Verdict::Incomplete, _) => "part of the window could not be read, keyed or checked",
            (Verdict::Stopped, _) => "the run is not finished, and can be resumed",
            (Verdict::Empty, _) => "the window holds no record",
            (Verdict::Delivered, _) => "every record was acknowledged; no table of the business confirms it",
            (Verdict::Verified, _) => "nothing is missing and nothing is doubled",
        };
        format!("{}: {}, {meaning}", self.job, verdict.name())
    }
}

fn section(title: &str, lines: impl Iterator<Item = String>, out: &mut Formatter<'_>) -> fmt::Result {
    lines.enumerate().try_for_each(|(index, line)| {
        if index == 0 {
            writeln!(out, "\n{title}")?;
        }
        writeln!(out, "  {}", printable(&line))
    })
}

fn counts<'a>(counts: impl IntoIterator<Item = (u64, &'a str)>) -> String {
    counts.into_iter().map(|(number, what)| format!("{} {what}", thousands(number))).collect::<Vec<_>>().join(", ")
}

fn records(records: Records) -> String {
    let done = records.deliveries.unwrap_or_default();
    let parts = [
        (records.already_applied, "already applied"),
        (done.applied, "applied"),
        (records.repeated, "repeated"),
        (records.filtered, "filtered"),
        (done.declined, "declined"),
        (done.failed, "failed"),
        (done.in_doubt, "in doubt"),
        (records.pending, "pending"),
    ];
    let shown =
        parts.into_iter().filter(|&(number, what)| number > 0 || what == "applied" && records.deliveries.is_some());
    format!("{} in the window: {}", thousands(records.in_window), counts(shown)).trim_end_matches(": ").to_owned()
}

fn keys(keys: Keys) -> String {
    let parts = [
        (keys.present, "present"),
        (keys.missing, "missing"),
        (keys.duplicated, "duplicated"),
        (keys.mismatched, "mismatched"),
        (keys.conflicting, "conflicting"),
    ];
    format!("{} expected: {}", thousands(keys.expected), counts(parts))
}

fn sum(Sum { column, group, source, destination, applied }: &Sum) -> String {
    let group =
        group.iter().map(|(name, value)| format!(", {name} {}", clipped(value.as_deref().unwrap_or("NULL"), 40)));
    let applied = applied.as_ref().map(|applied| format!(", applied {applied}")).unwrap_or_default();
    format!("{column}{}: source {source}, destination {destination}{applied}", group.collect::<String>())
}

fn estimate(Estimate { records, counted, rate, seconds }: Estimate) -> String {
    let pace = match rate.zip(seconds) {
        Some((rate, seconds)) => format!(
            "{} at {} a second",
            words::duration(std::time::Duration::from_secs(seconds)),
            thousands(rate.into())
        ),
        None => "at an unlimited rate".into(),
    };
    match counted {
        true => format!("{} to deliver, {pace}", count(records, "record")),
        false => format!("about {} if none is booked yet, {pace}", count(records, "record")),
    }
}

fn partitions(partitions: &[Partition], out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(out, "\n  {:>9} {:>14} {:>14} {:>14}", "Partition", "Start", "End", "Of which tail")?;
    partitions.iter().try_for_each(|each| {
        writeln!(out, "  {:>9} {:>14} {:>14} {:>14}", each.partition, each.start, each.end, each.tail)
    })
}

fn finding(finding: &Finding) -> impl Iterator<Item = String> {
    let mut line = format!("{:<11} {}:{}:{}", finding.reason.name(), finding.topic, finding.partition, finding.offset);
    line.extend(finding.key.iter().map(|key| format!(" key {}", clipped(key, 100))));
    if let (Some(column), Some(expected), Some(actual)) = (&finding.column, &finding.expected, &finding.actual) {
        line += &format!(": {column} should be {}, not {}", clipped(expected, 60), clipped(actual, 60));
    }
    line.extend(finding.detail.iter().map(|detail| format!("; {}", clipped(detail, 300))));
    [line].into_iter().chain(finding.remedy.iter().map(|sql| format!("{:<11} to release it: {sql}", "")))
}
