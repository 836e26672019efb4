//! Fills in a report: from the job and plan, and from what was read and compared.

use jiff::Timestamp;

use super::connected::Connected;
use crate::books::Goal;
use crate::error::Error;
use crate::job::{Bound, Extent, TableName};
use crate::kafka::{Coverage, Nearest};
use crate::plan::Plan;
use crate::reconcile::{Audit, Contents};
use crate::report::{
    Context, Deliveries, Estimate, Evidence, Partition, Records, Report, ReportDir, SCHEMA, Sheets, Verdict, Window,
};
use crate::words::{self, count};

pub(super) fn operator() -> String {
    format!("{}@{}", whoami::username().unwrap_or_default(), whoami::hostname().unwrap_or_default())
}

fn time(millis: Option<i64>) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis?).ok()
}

/// The window's records before anything is delivered.
pub(super) fn records(contents: &Contents, audit: &Audit) -> Records {
    let (in_window, filtered) = (contents.in_window, contents.filtered);
    let pending = in_window - filtered - audit.repeated - audit.already_applied - audit.declined;
    let deliveries = (audit.declined > 0).then(|| Deliveries { declined: audit.declined, ..Deliveries::default() });
    Records {
        in_window,
        filtered,
        repeated: audit.repeated,
        already_applied: audit.already_applied,
        deliveries,
        pending,
    }
}

/// Writes the report's files. A report that was asked for and is not there must not look like success.
pub(super) fn write_files(report: &mut Report, dir: Option<&ReportDir>, sheets: Sheets) {
    if let Some(Err(error)) = dir.map(|dir| dir.write(report, sheets)) {
        report.caveats.push(format!("The report's files are missing: {error}."));
        report.exit_code = report.exit_code.max(1);
        report.error.get_or_insert(error);
    }
}

/// A report on its way to a verdict.
pub(super) struct Draft<'a> {
    at: &'a Connected,
    pub report: Report,
    pub evidence: Evidence,
    pub nearest: Nearest,
}

impl<'a> Draft<'a> {
    pub fn new(at: &'a Connected, command: &str, plan: &Plan) -> Self {
        let job = &at.job;
        let (from, to) = (time(plan.times.from), time(plan.times.to));
        let window = match &job.window.extent {
            Extent::Between(written_from, written_to) => {
                let bound = |time: Option<Timestamp>, written: &Bound| {
                    time.map_or_else(|| written.to_string(), |time| time.to_string())
                };
                Window { from: bound(from, written_from), to: bound(to, written_to), only: Vec::new() }
            }
            Extent::Only(_) => {
                let ranges = plan
                    .stretches
                    .iter()
                    .flat_map(|stretch| stretch.only.iter().map(|range| stretch.over(range.clone())));
                Window { only: ranges.map(|range| range.to_string()).collect(), ..Window::default() }
            }
        };
        let partition = |(stretch, likely_end): (&crate::kafka::Stretch, &i64)| Partition {
            topic: stretch.topic.clone(),
            partition: stretch.partition,
            start: stretch.offsets.start,
            end: stretch.offsets.end,
            tail: stretch.over(*likely_end..stretch.offsets.end).len(),
        };
        let table = |table: &TableName| format!("{} at {}", table.name, table.url);
        let local = |time: Option<Timestamp>, other: &str| time.map_or_else(|| other.to_owned(), |time| at.local(time));
        let report = Report {
            schema: SCHEMA,
            command: command.to_owned(),
            job: job.name.clone(),
            local_window: from.or(to).map(|_| format!("{} to {}", local(from, &window.from), local(to, &window.to))),
            window,
            partitions: plan.stretches.iter().zip(&plan.likely_ends).map(partition).collect(),
            caveats: [plan.gaps.clone(), plan.caveats.clone()].concat(),
            context: Context {
                operator: operator(),
                utc_offset: job.window.zone.to_offset(from.unwrap_or(plan.planned_at)).seconds(),
                started_at: at.started_at,
                finished_at: Timestamp::now(),
                version: env!("CARGO_PKG_VERSION").into(),
                brokers: job.source.brokers.clone(),
                cluster: at.cluster.id.clone(),
                sink: job.describe_sink().filter(|_| command != "reconcile"),
                idempotency_table: job.idempotency.as_ref().and_then(|spec| spec.table.as_ref()).map(table),
                reconcile_table: job.reconcile.as_ref().map(|spec| table(&spec.table)),
                ..Context::default()
            },
            ..Report::default()
        };
        let evidence =
            Evidence { incomplete: !plan.gaps.is_empty(), has_witness: job.has_witness(), ..Evidence::default() };
        Self { at, report, evidence, nearest: Nearest::default() }
    }

    /// Something that keeps the verdict from covering the whole window.
    pub fn gap(&mut self, caveat: String) {
        self.evidence.incomplete = true;
        self.report.caveats.push(caveat);
    }

    pub fn estimate(&mut self, records: u64, counted: bool) {
        let rate = self.at.job.limit.rate.map(std::num::NonZeroU32::get);
        self.report.estimate =
            Some(Estimate { records, counted, rate, seconds: rate.map(|rate| records.div_ceil(rate.into())) });
    }

    pub fn coverage(&mut self, plan: &Plan, coverage: &Coverage) {
        if !coverage.held_back.is_empty() {
            let partitions = words::list(coverage.held_back.iter().map(|stretch| stretch.partition));
            self.gap(format!(
                "An open transaction in partition {partitions} kept these offsets from being read: {}.",
                words::list(&coverage.held_back)
            ));
        }
        if !coverage.unplaced.is_empty() {
            let ids = coverage.unplaced.iter().map(|at| {
                format!("{}:{}:{}", plan.stretches[at.slot].topic, plan.stretches[at.slot].partition, at.offset)
            });
            let records = count(coverage.unplaced.len(), "record");
            self.gap(format!(
                "{records} had no timestamp, and could not be placed in or out of the window: {}.",
                words::list(ids)
            ));
        }
        self.report.caveats.extend(coverage.unread());
        self.nearest.add(coverage.nearest);
    }

    pub fn audit(&mut self, audit: &Audit, with_applied: bool) {
        (self.evidence.keys, self.evidence.unsettled) = (audit.keys, audit.gone);
        self.report.keys = Some(audit.keys);
        self.report.damage = audit
            .damage
            .clone()
            .filter(|damage| damage.extent().is_some() && !self.evidence.stopped && self.at.books.has_tables());
        self.report.sums = audit.sums.report(&self.at.books.layout.checked, with_applied);
        if audit.unkeyed > 0 {
            self.gap(format!(
                "{} had no {} that could be read, so nothing is known of their effect.",
                count(audit.unkeyed, "record"),
                match self.at.books.layout.goal {
                    None => "key",
                    Some(Goal::Version(_)) => "key or version",
                    Some(Goal::Agreement) => "key or values",
                }
            ));
        }
        if audit.newer > 0 {
            self.report.caveats.push(format!(
                "The rows of {} are newer than the window, so they are neither compared nor summed.",
                count(audit.newer, "key")
            ));
        }
        if audit.unchecked > 0 {
            self.gap(format!(
                "The rows of {} could not be compared with their records.",
                count(audit.unchecked, "key")
            ));
        }
        if self.at.books.ledger.is_some() && self.at.books.layout.checked.fields.is_empty() {
            self.report.caveats.push(
                "Rows were counted, and no values compared: the job has neither `reconcile.compare` nor `sum`.".into(),
            );
        }
    }

    /// Keys that are missing right at a timed bound suggest more beyond it.
    pub fn edge_warnings(&self, plan: &Plan) -> Vec<String> {
        let Some((damage, extent)) = self.report.damage.as_ref().and_then(|damage| Some((damage, damage.extent()?)))
        else {
            return Vec::new();
        };
        let edges = [
            (plan.times.from.is_some() && extent.start == 0, "start", "--from"),
            (plan.times.to.is_some() && extent.end == damage.expected.len(), "end", "--to"),
        ];
        let warning = |(_, edge, flag)| {
            format!(
                "Keys are missing at the window's very {edge}, so the incident may reach beyond it. Plan again with a wider {flag}."
            )
        };
        edges.into_iter().filter(|(touches, ..)| *touches).map(warning).collect()
    }

    /// With the nearest records' times, since the zone is the usual mistake.
    pub fn emptiness(&self) -> String {
        let side = |millis, side| {
            time(millis).map(|time| format!(" The nearest record {side} it is at {} ({time}).", self.at.local(time)))
        };
        let nearest: String =
            side(self.nearest.before, "before").into_iter().chain(side(self.nearest.after, "after")).collect();
        format!("The window holds no record.{nearest}")
    }

    pub fn fail(&mut self, error: Error) {
        self.evidence.failed = true;
        self.report.next_step = Some(error.remedy.clone());
        self.report.error.get_or_insert(error);
    }

    pub fn conclude(mut self) -> Report {
        self.evidence.in_window = self.report.records.map_or(0, |records| records.in_window - records.filtered);
        let (verdict, emptiness) = (Verdict::of(self.evidence), self.emptiness());
        let report = &mut self.report;
        (report.verdict, report.exit_code) = (Some(verdict), verdict.exit_code(self.at.job.window.allow_empty));
        report.context.finished_at = Timestamp::now();
        let caveat = match verdict {
            Verdict::Empty => Some(emptiness),
            Verdict::Delivered if self.at.books.claims.is_some() => {
                Some("Only the claims vouch for the effects. Set `reconcile.table` to have them verified.".into())
            }
            Verdict::Delivered => Some("Only the sink's word vouches for the delivery.".into()),
            _ => None,
        };
        report.caveats.extend(caveat);
        let next_step = match verdict {
            Verdict::Empty if report.exit_code != 0 => Some(
                "Check the window's date and time zone. If it may be empty, set allow_empty = true under [window].",
            ),
            Verdict::Mismatch if report.command == "reconcile" => Some(
                "`kreplay run` books the keys that have neither rows nor a claim. Any other finding needs a person.",
            ),
            Verdict::Mismatch => Some(
                "Mend what the findings name. `kreplay retry` then delivers what is failed or missing, and checks again.",
            ),
            Verdict::Incomplete if report.command != "reconcile" => {
                Some("The caveats say what is not covered. Once that is mended, `kreplay retry` tries it again.")
            }
            Verdict::Incomplete => {
                Some("The caveats say what is not covered. Once that is mended, run the same command again.")
            }
            _ => None,
        };
        report.next_step = report.next_step.take().or(next_step.map(str::to_owned));
        self.report
    }
}

impl Connected {
    pub fn repeat_notice(&self) -> Option<String> {
        (!self.books.has_tables())
            .then(|| "No table remembers what was delivered, so every new run delivers the whole window again.".into())
    }

    fn local(&self, time: Timestamp) -> String {
        time.to_zoned_datetime(self.job.window.zone.clone()).strftime("%F %T%.f%:z").to_string()
    }
}
