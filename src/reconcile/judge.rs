//! Holds each key's record against its rows.

use std::fmt::Display;

use super::entry::Entry;
use super::groups::Group;
use super::sums::{Side, Sums};
use super::{Audit, Comparison, Contents};
use crate::books::{Books, Entries, Goal, Standing, compare_versions};
use crate::error::Result;
use crate::record::{Cell, Field, Position, Row};
use crate::report::{Damage, Finding, Reason, Sheets};
use crate::sql::Sql;
use crate::state::Settled;
use crate::words;

pub struct Judge<'a> {
    of: &'a Comparison<'a>,
    books: &'a Books,
    contents: &'a Contents,
    sheets: &'a mut Sheets,
    audit: Audit,
}

impl<'a> Judge<'a> {
    pub fn new(of: &'a Comparison<'a>, contents: &'a Contents, sheets: &'a mut Sheets) -> Self {
        Self {
            of,
            books: of.books,
            contents,
            sheets,
            audit: Audit {
                sums: Sums::new(of.job.reconcile.as_ref()),
                damage: contents.times.clone().and_then(Damage::over),
                ..Audit::default()
            },
        }
    }

    pub fn key(&mut self, group: &Group<'_>, entries: &Entries, index: usize) -> Result<()> {
        let (layout, winner, rows) = (&self.books.layout, &group.winner, entries.rows(index));
        let settled = self.of.journal.outcome(winner.at);
        let standing = match settled {
            Some(Settled::Applied | Settled::AlreadyApplied) if !self.books.has_tables() => Standing::Booked,
            _ if winner.has_unfit_key() => Standing::Unfit("its key's columns cannot hold the key"),
            _ => entries.standing(index),
        };
        self.count_records(group, standing, settled);
        if settled == Some(Settled::Applied) {
            self.audit.sums.add(Side::Applied, winner.checked, winner.rows);
            self.sheets.applied(winner.key, &self.contents.spans[winner.at.slot], winner.at.offset, winner.checked)?;
        }
        self.audit.keys.conflicting += u64::from(!group.rivals.is_empty());
        group.rivals.iter().try_for_each(|rival| self.conflict(winner, rival))?;
        if settled == Some(Settled::Declined) && standing != Standing::Booked {
            return Ok(());
        }
        self.audit.unclaimed += u64::from(
            self.of.reads_all_claims && standing == Standing::Booked && entries.claim(index) == Standing::Absent,
        );

        if let Some(Goal::Version(version)) = &layout.goal
            && let Some(row) = rows.clone().next().filter(|_| entries.age(index).is_ne())
        {
            return self.other_version(winner, &version.fields[0], row, settled);
        }
        // The live consumer may have booked another version of a conflicting key; that is one fault, not two.
        let agreeing = [winner]
            .into_iter()
            .chain(&group.rivals)
            .find(|entry| layout.difference(entry.checked, rows.clone()).is_none());
        let expected = agreeing.unwrap_or(winner);
        self.audit.sums.add(Side::Source, expected.checked, expected.rows);
        let found = rows.clone().inspect(|row| self.audit.sums.add(Side::Destination, *row, 1)).count() as u32;
        let is_present = match (&self.books.ledger, expected.rows) {
            (None, _) => standing == Standing::Booked,
            (Some(_), 0) => self.books.claims.is_none() || matches!(standing, Standing::Booked | Standing::ClaimedOnly),
            (Some(_), wanted) => found >= wanted,
        };
        self.count_key(winner, is_present, settled);
        if !is_present {
            self.missing(expected, ("rows", &expected.rows, &found), standing, settled)?;
        }
        if found > expected.rows {
            self.audit.keys.duplicated += 1;
            self.find(expected, Reason::Duplicated, |_, finding| finding.with_values("rows", expected.rows, found))?;
        }
        if found > 0 && !expected.is_checkable() {
            self.audit.unchecked += 1;
            self.find(expected, Reason::Unchecked, |_, finding| {
                finding.with_detail("the record's values cannot be read")
            })?;
        } else if let Some((field, ours, theirs)) =
            agreeing.is_none().then(|| layout.difference(expected.checked, rows)).flatten()
        {
            self.audit.keys.mismatched += 1;
            self.find(expected, Reason::Mismatched, |_, finding| finding.with_values(&field.name, ours, theirs))?;
        }
        Ok(())
    }

    /// A newer row is as it should be. Its values are not the record's, so neither joins the sums.
    fn other_version(
        &mut self,
        entry: &Entry<'_>,
        version: &Field,
        row: Row<'_>,
        settled: Option<Settled>,
    ) -> Result<()> {
        let is_newer = compare_versions(row, entry.goal).is_gt();
        self.count_key(entry, is_newer, settled);
        if is_newer {
            self.audit.newer += 1;
            return Ok(());
        }
        self.audit.sums.add(Side::Source, entry.checked, 1);
        self.audit.sums.add(Side::Destination, row, 1);
        self.missing(
            entry,
            (&version.name, &entry.goal, &row.last().unwrap_or(Cell::NULL)),
            Standing::Reclaimable,
            settled,
        )
    }

    fn count_key(&mut self, entry: &Entry<'_>, is_present: bool, settled: Option<Settled>) {
        self.audit.keys.expected += 1;
        self.audit.keys.present += u64::from(is_present);
        if let Some(damage) = &mut self.audit.damage {
            damage.add(entry.timestamp, !is_present, settled == Some(Settled::Applied));
        }
    }

    fn count_records(&mut self, group: &Group<'_>, standing: Standing<'_>, settled: Option<Settled>) {
        self.audit.repeated += group.records - 1;
        self.audit.declined += u64::from(settled == Some(Settled::Declined));
        if matches!(settled, Some(Settled::Failed | Settled::InDoubt)) {
            self.audit.set_aside.insert(group.winner.at);
        }
        match standing {
            Standing::Booked if settled == Some(Settled::InDoubt) => self.audit.confirmed.insert(group.winner.at),
            _ if settled.is_some() => {}
            Standing::Booked | Standing::ClaimedOnly => self.audit.already_applied += 1,
            Standing::Absent => self.audit.wanted.insert(group.winner.at),
            Standing::Reclaimable | Standing::Redoable | Standing::InDoubt | Standing::Unfit(_) => {
                self.audit.wanted.insert(group.winner.at);
                self.audit.doubtful.insert(group.winner.at);
            }
        }
    }

    fn missing(
        &mut self,
        entry: &Entry<'_>,
        (column, expected, found): (&str, &dyn Display, &dyn Display),
        standing: Standing<'_>,
        settled: Option<Settled>,
    ) -> Result<()> {
        self.audit.keys.missing += 1;
        self.audit.claimed_only += u64::from(standing == Standing::ClaimedOnly);
        if matches!(settled, Some(Settled::Applied | Settled::AlreadyApplied | Settled::InDoubt)) {
            self.audit.awaited.insert(entry.at);
            if settled != Some(Settled::InDoubt) && matches!(standing, Standing::Absent | Standing::Reclaimable) {
                self.audit.dropped.insert(entry.at);
            }
        }
        let (reason, detail) = match (settled, standing) {
            (_, Standing::ClaimedOnly) => (Reason::Missing, Some("its key is claimed, so it is not delivered again")),
            (Some(Settled::Failed), _) => (Reason::Failed, None),
            (Some(Settled::InDoubt), _) => (Reason::InDoubt, None),
            (_, Standing::Booked) => (Reason::Missing, Some("it has some of its rows, so it is not delivered again")),
            (_, Standing::InDoubt) => (Reason::InDoubt, Some(Standing::DOUBT)),
            (_, Standing::Unfit(trouble)) => (Reason::Missing, Some(trouble)),
            (Some(_), _) => (Reason::Missing, Some("the sink acknowledged it")),
            (None, _) => (Reason::Missing, Some("")),
        };
        self.find(entry, reason, |judge, finding| {
            let remedy = (standing == Standing::ClaimedOnly).then(|| judge.release_sql(entry)).flatten();
            let finding = if judge.books.has_tables() { finding.with_values(column, expected, found) } else { finding };
            Finding { remedy, ..finding.with_detail(detail.unwrap_or_else(|| judge.stored_reason(entry.at))) }
        })
    }

    fn stored_reason(&self, at: Position) -> &'a str {
        self.of.journal.reasons.get(&at).map_or("its reason is in the state database", String::as_str)
    }

    fn release_sql(&self, entry: &Entry<'_>) -> Option<String> {
        // A redo is tried again under a new label.
        let claims = self.books.claims.as_ref().filter(|_| self.books.layout.goal.is_none())?;
        // Where the claim is the business's own row, deleting it is no remedy.
        if self.books.ledger.as_ref().is_some_and(|ledger| ledger.table.sql_name == claims.table.sql_name) {
            return None;
        }
        let mut sql = Sql::new(claims.url.engine);
        claims
            .scope(sql.push("DELETE FROM ").push(&claims.table.sql_name))
            .equations(" AND ", &claims.key, entry.asked().claim_key)
            .push(";");
        sql.finish().ok()
    }

    fn conflict(&mut self, winner: &Entry<'_>, rival: &Entry<'_>) -> Result<()> {
        self.find(rival, Reason::Conflicting, |judge, finding| {
            let first = &judge.contents.spans[winner.at.slot];
            let detail =
                format!("it differs from {}:{}:{}, which came first", first.topic, first.partition, winner.at.offset);
            let finding = finding.with_detail(&detail);
            match judge.books.layout.difference(winner.checked, [rival.checked].into_iter()) {
                Some((field, ours, theirs)) => finding.with_values(&field.name, ours, theirs),
                None => finding,
            }
        })
    }

    fn find(
        &mut self,
        entry: &Entry<'_>,
        reason: Reason,
        describe: impl FnOnce(&Self, Finding) -> Finding,
    ) -> Result<()> {
        self.find_at(entry.at, reason, |judge, finding| {
            describe(judge, Finding { key: Some(entry.key.to_string()), ..finding })
        })
    }

    /// Most findings of a plan are only counted, so none is worded before it is wanted.
    fn find_at(
        &mut self,
        at: Position,
        reason: Reason,
        describe: impl FnOnce(&Self, Finding) -> Finding,
    ) -> Result<()> {
        if !self.sheets.count_finding(reason) {
            return Ok(());
        }
        let finding = describe(self, Finding::of(reason, &self.contents.spans[at.slot], at.offset));
        self.sheets.finding(finding)
    }

    pub fn finish(mut self) -> Result<Audit> {
        let (contents, scope) = (self.contents, self.of.scope);
        for at in contents.unkeyed.iter().filter(|at| scope.is_none_or(|scope| scope.contains(*at))) {
            self.audit.unkeyed += 1;
            if self.of.journal.outcome(at).is_none() { &mut self.audit.wanted } else { &mut self.audit.set_aside }
                .insert(at);
            let detail = contents.unkeyed_reasons.get(&at).map_or("it has no key", String::as_str);
            self.find_at(at, Reason::Unkeyed, |_, finding| finding.with_detail(&words::clipped(detail, 1_000)))?;
        }
        let gone = self.of.journal.troubled().without(&self.audit.set_aside);
        for at in gone.iter().filter(|at| scope.is_none_or(|scope| scope.contains(*at))) {
            self.audit.gone += 1;
            self.find_at(at, Reason::Failed, |judge, finding| {
                finding.with_detail(&format!(
                    "it has left the log, and only the state database has its bytes; {}",
                    judge.stored_reason(at)
                ))
            })?;
        }
        Ok(self.audit)
    }
}
