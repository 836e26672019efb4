//! The statements of one batch's transaction, and the rows that each must match.

use std::sync::Arc;

use crate::books::{Books, KeyedTable};
use crate::error::{Error, Result};
use crate::job::{Job, Statement};
use crate::record::{Batch, Fate, Item, Row};
use crate::sql::{Column, Engine, Sql};

/// What a record's transaction does about its claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    New,
    TakeOver,
    /// It is there, and stays as it is.
    Held,
}

impl Claim {
    pub fn planned(item: Item<'_>) -> Self {
        match item.fate() {
            Fate::Reclaim => Self::TakeOver,
            Fate::Redo => Self::Held,
            _ => Self::New,
        }
    }
}

/// What a statement's row count must be, and what it means if it is not.
#[derive(Debug, Clone, Copy)]
pub enum Expect {
    Claimed(usize),
    Reclaimed,
    /// So many claims fit `idempotency.where`.
    Done(usize),
    /// The user's, numbered from 1.
    Statement {
        number: usize,
        rows: u64,
        may_double: bool,
    },
    Anything,
}

impl Expect {
    pub fn accepts(&self, count: u64) -> bool {
        match *self {
            Self::Claimed(rows) | Self::Done(rows) => count == rows as u64,
            Self::Reclaimed => count == 1,
            Self::Statement { rows, may_double, .. } => {
                count == rows || may_double && (rows..=rows.saturating_mul(2)).contains(&count)
            }
            Self::Anything => true,
        }
    }
}

pub struct Script {
    books: Arc<Books>,
    /// The key's constant columns, its varying ones, and then the claim's others.
    claim_columns: Vec<Column>,
    statements: Vec<Statement>,
    done: Option<String>,
    reclaim: Option<String>,
}

impl Script {
    pub fn new(job: &Job, books: &Arc<Books>) -> Self {
        let spec = job.idempotency.as_ref();
        let keys = books.claims.iter().flat_map(|claims| claims.fixed.0.iter().chain(&claims.key));
        Self {
            books: books.clone(),
            claim_columns: keys.chain(&books.claim_columns).cloned().collect(),
            statements: job.sink.iter().flat_map(|sink| sink.statement_list()).cloned().collect(),
            done: spec.and_then(|spec| spec.done.clone()),
            reclaim: spec.and_then(|spec| spec.reclaim.clone()),
        }
    }

    pub fn claims(&self) -> Result<&KeyedTable> {
        self.books.claims.as_ref().ok_or_else(|| Error::internal("the SQL sink has no idempotency table"))
    }

    /// Whether some count after the first of the user's statements matters.
    pub fn counts_statements(&self) -> bool {
        self.done.is_some() || self.statements.iter().any(|statement| statement.expect_rows.is_some())
    }

    pub fn write(&self, claims: &KeyedTable, batch: &Batch, plan: &[Claim]) -> (Sql, Vec<Expect>) {
        let (mut sql, mut expectations) = (Sql::new(claims.url.engine), Vec::new());
        let mut next = |sql: &mut Sql, expectation| {
            sql.push(if expectations.is_empty() { "" } else { ";\n" });
            expectations.push(expectation);
        };
        let with = |wanted| batch.items().zip(plan).filter_map(move |(item, claim)| (*claim == wanted).then_some(item));
        if let Some(redone) = &self.books.redone {
            let keys = self.books.redo_keys(batch.items().map(|item| item.selected().claim_key));
            let rows: Vec<_> = keys.iter().map(|key| [Row::new(&redone.fixed.1), key, Row::default()]).collect();
            next(&mut sql, Expect::Claimed(rows.len()));
            sql.insert(&redone.table, &[&redone.fixed.0[..], &redone.key].concat(), &rows);
        }
        let fresh: Vec<_> = with(Claim::New).collect();
        if !fresh.is_empty() {
            let rows = fresh
                .iter()
                .map(Item::selected)
                .map(|own| [Row::new(&claims.fixed.1), own.claim_key, own.claim_values]);
            next(&mut sql, Expect::Claimed(fresh.len()));
            sql.insert(&claims.table, &self.claim_columns, &rows.collect::<Vec<_>>());
        }
        for item in with(Claim::TakeOver) {
            let selected = item.selected();
            next(&mut sql, Expect::Reclaimed);
            sql.push(&format!("UPDATE {} SET ", claims.table.sql_name)).equations(
                ", ",
                &self.books.claim_columns,
                selected.claim_values,
            );
            claims.scope(&mut sql).equations(" AND ", &claims.key, selected.claim_key);
            if let [Column { sql_name: version, .. }] = &claims.values[..] {
                sql.push(&format!(" AND ({version} IS NULL OR {version} < ")).value(selected.goal.cell(0)).push(")");
            } else if let Some((reclaim, done)) = self.reclaim.as_ref().zip(self.done.as_ref()) {
                sql.push(&format!(" AND ({reclaim}\n) AND ({done}\n) IS NOT TRUE"));
            } else {
                sql.push(" AND 1 = 0");
            }
        }
        if let Some((table, columns)) = &self.books.target {
            let rows: Vec<_> =
                batch.items().map(|item| [item.selected().effect, Row::default(), Row::default()]).collect();
            // A trigger may route the rows elsewhere; the reconciliation judges them.
            next(&mut sql, Expect::Anything);
            sql.insert(table, columns, &rows);
        }
        let expect = |(number, statement): (usize, &Statement)| {
            let may_double = claims.url.engine == Engine::MySql && statement.template.is_mysql_upsert();
            statement.expect_rows.map_or(Expect::Anything, |rows| Expect::Statement { number, rows, may_double })
        };
        let expected: Vec<_> = (1..).zip(&self.statements).map(expect).collect();
        for item in batch.items() {
            for (statement, expectation) in self.statements.iter().zip(&expected) {
                next(&mut sql, *expectation);
                statement.template.render(item.selected().effect, &mut sql);
            }
        }
        if let Some(done) = &self.done {
            let keys: Vec<_> = batch.items().map(|item| item.selected().claim_key).collect();
            next(&mut sql, Expect::Done(keys.len()));
            claims
                .scope(sql.push(&format!("SELECT 1 FROM {}", claims.source())))
                .any_key(&claims.key, &keys)
                .push(&format!(" AND ({done}\n)"));
        }
        (sql, expectations)
    }

    /// An EXPLAIN for each insert and statement, with words for what it does. The user's statements need a record's values.
    pub fn explanations(&self, claims: &KeyedTable, sample: Option<Row<'_>>) -> Vec<(String, Sql)> {
        let explain = || {
            let mut sql = Sql::new(claims.url.engine);
            sql.push("EXPLAIN ");
            sql
        };
        let target = self.books.target.iter().map(|(table, columns)| (table, columns));
        let inserts = [(&claims.table, &self.claim_columns)].into_iter().chain(target).map(|(table, columns)| {
            let (mut sql, nulls) = (explain(), vec!["NULL"; columns.len()].join(", "));
            sql.push(&format!("INSERT INTO {} ({}) VALUES ({nulls})", table.sql_name, Column::names(columns)));
            (format!("insert into {}", table.name), sql)
        });
        let statements = (1..).zip(&self.statements).filter(|(_, statement)| !statement.template.is_call()).filter_map(
            |(number, statement)| {
                let mut sql = explain();
                statement.template.render(sample?, &mut sql);
                Some((format!("run statement {number}"), sql))
            },
        );
        inserts.chain(statements).collect()
    }
}
