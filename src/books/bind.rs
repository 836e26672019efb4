//! Finds a job's tables, and chooses the index that each look-up will use.

use super::layout::Tables;
use super::{Books, KeyedTable, Layout, Purpose};
use crate::error::{Error, Result};
use crate::job::{Idempotency, Job, OWN_TABLE, Reconcile, TableName};
use crate::record::{Cell, ColumnType, Form, Mapping, Projection};
use crate::sql::{Access, Column, Session, Table};

impl Books {
    /// Reads the catalogue, and refuses tables that cannot keep the job's promises.
    pub async fn open(job: &Job, purpose: Purpose) -> Result<Self> {
        let mut sessions = Sessions::default();
        let idempotency = job.idempotency.as_ref();
        let (mut claims, mut redone) = (None, None);
        if let Some((spec, name)) = idempotency.and_then(|spec| Some((spec, spec.table.as_ref()?))) {
            let table = match spec.is_own_table() {
                true => sessions.own_table(job, name, purpose).await?,
                false => Some(sessions.require(name, "idempotency.table").await?),
            };
            claims = table.map(|table| (spec, name, table));
            if let Some(scope) = spec.redo() {
                let name =
                    TableName { name: if spec.is_own_table() { &name.name } else { OWN_TABLE }.into(), ..name.clone() };
                let table = sessions.own_table(job, &name, purpose).await?;
                redone = table.map(|table| bind_own_table(&name, table, scope)).transpose()?;
            }
        }
        let mut target = None;
        if let Some((url, name)) =
            idempotency.and_then(|spec| spec.url.clone()).zip(job.sink.as_ref().and_then(|sink| sink.table()))
        {
            target = Some(sessions.require(&TableName { url, name: name.to_owned() }, "sink.table").await?);
        }
        let mut ledger = None;
        if let Some(spec) = &job.reconcile {
            ledger = Some((spec, sessions.require(&spec.table, "reconcile.table").await?));
        }

        let tables = Tables {
            claims: claims.as_ref().map(|(.., table)| table),
            target: target.as_ref(),
            ledger: ledger.as_ref().map(|(_, table)| table),
        };
        let is_one_database = job
            .reconcile
            .as_ref()
            .zip(idempotency)
            .is_some_and(|(ledger, claims)| claims.url.as_ref() == Some(&ledger.table.url));
        check_spelling([tables.claims, tables.target, tables.ledger.filter(|_| is_one_database)])?;
        let layout = Layout::new(job, tables)?;
        let claim_columns = tables.claims.map_or(Ok(Vec::new()), |table| columns(table, &layout.claim_values))?;
        let target = target.filter(|_| !layout.effect.fields.is_empty());
        let books = Self {
            claims: claims
                .map(|(spec, name, table)| bind_claims(job, spec, name, table, layout.claimed_by()))
                .transpose()?,
            ledger: ledger.map(|(spec, table)| bind_ledger(job, spec, table, &layout)).transpose()?,
            target: target.map(|table| columns(&table, &layout.effect).map(|columns| (table, columns))).transpose()?,
            claim_columns,
            redone,
            layout,
        };
        books.preflight(job, purpose, &mut sessions).await?;
        Ok(books)
    }
}

/// A connection for each database that the job names.
#[derive(Default)]
pub(super) struct Sessions(Vec<Session>);

impl Sessions {
    pub fn session(&mut self, url: &crate::sql::DatabaseUrl) -> &mut Session {
        let known = self.0.iter().position(|session| session.url == *url).unwrap_or_else(|| {
            self.0.push(Session::new(url, Access::Business));
            self.0.len() - 1
        });
        &mut self.0[known]
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>> {
        let session = self.session(&table.url);
        session.connect().await.map_err(|error| error.while_doing("connect to the database", &table.url))?;
        let described = session.dialect().describe(session, &table.name).await;
        described.map_err(|error| error.while_doing(&format!("describe table {}", table.name), &table.url))
    }

    /// An audit can do without it, if it has a table of the business to go by.
    async fn own_table(&mut self, job: &Job, name: &TableName, purpose: Purpose) -> Result<Option<Table>> {
        match self.describe(name).await? {
            None if purpose == Purpose::Deliver || job.reconcile.is_none() => Err(Error {
                remedy: format!("Create it with: kreplay migrate {}", job.path.display()),
                ..no_table(name, "")
            }),
            table => Ok(table),
        }
    }

    async fn require(&mut self, table: &TableName, setting: &str) -> Result<Table> {
        self.describe(table).await?.ok_or_else(|| no_table(table, setting))
    }
}

/// The job's defaults went by the names as written.
fn check_spelling(tables: [Option<&Table>; 3]) -> Result<()> {
    let mut pairs = tables.iter().flatten().flat_map(|a| tables.iter().flatten().map(move |b| (a, b)));
    match pairs.find(|(a, b)| a.sql_name == b.sql_name && a.name != b.name) {
        Some((a, b)) => Err(Error::refused(
            format!("`{}` and `{}` are one table", a.name, b.name),
            "Write its name the same way everywhere.",
        )),
        None => Ok(()),
    }
}

fn no_table(table: &TableName, setting: &str) -> Error {
    let remedy = format!("Check `{setting}`, the database in the URL, and that this user may see the table.");
    Error::refused(format!("table {} does not exist at {}", table.name, table.url), remedy)
}

fn columns(table: &Table, projection: &Projection) -> Result<Vec<Column>> {
    projection.fields.iter().map(|field| table.column(&field.name, "the job").cloned()).collect()
}

/// The key's constant columns, and the row of their values.
fn constants(table: &Table, key: &Mapping, setting: &str) -> Result<(Vec<Column>, Vec<u8>)> {
    let (mut columns, mut row) = (Vec::new(), Vec::new());
    for (name, cell) in key.iter().filter_map(|(name, selector)| Some((name, selector.as_constant()?))) {
        let column = table.column(name, setting)?;
        column.holds.fit(cell, Form::Canonical, &mut row).map_err(|misfit| {
            Error::refused(
                format!("column {name} of {} cannot hold `{cell}`, which {misfit}", table.name),
                format!("Correct `{setting}`."),
            )
        })?;
        columns.push(column.clone());
    }
    Ok((columns, row))
}

fn version_column(job: &Job, table: &Table) -> Result<Vec<Column>> {
    let version = job.idempotency.iter().filter_map(Idempotency::version);
    version.map(|(name, _)| table.column(name, "idempotency.version").cloned()).collect()
}

fn bind_own_table(name: &TableName, table: Table, scope: &str) -> Result<KeyedTable> {
    let column = |name| {
        table.column(name, "idempotency.table").map(|column| Column { holds: ColumnType::ANY_TEXT, ..column.clone() })
    };
    let (key, mut fixed) = (vec![column("record_key")?], (vec![column("job")?], Vec::new()));
    Cell::text(scope).push(&mut fixed.1);
    Ok(KeyedTable::new(name.url.clone(), table, key, fixed, vec![None, None], Vec::new()))
}

fn bind_claims(job: &Job, spec: &Idempotency, name: &TableName, table: Table, key: &Projection) -> Result<KeyedTable> {
    if spec.is_own_table() {
        return bind_own_table(name, table, &job.name);
    }
    let (key, fixed) = (columns(&table, key)?, constants(&table, &spec.key, "idempotency.key")?);
    let (flags, version) = (vec![spec.done.clone(), spec.reclaim.clone()], version_column(job, &table)?);
    Ok(KeyedTable::new(name.url.clone(), table, key, fixed, flags, version))
}

fn bind_ledger(job: &Job, spec: &Reconcile, table: Table, layout: &Layout) -> Result<KeyedTable> {
    let (key, values) =
        (columns(&table, &layout.key)?, [columns(&table, &layout.checked)?, version_column(job, &table)?].concat());
    let mut parts = spec.key.clone();
    parts.extend(spec.scope.clone().into_iter().filter(|(name, _)| table.find_column(name).is_some()));
    let fixed = constants(&table, &parts, "reconcile.key")?;
    Ok(KeyedTable::new(spec.table.url.clone(), table, key, fixed, vec![spec.counted.clone()], values))
}
