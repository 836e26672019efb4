//! The window's first records, as the job reads them. It needs no database.

use std::ops::ControlFlow;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::books::{Books, Layout, Purpose};
use crate::control::Control;
use crate::error::Result;
use crate::job::{Gaps, Job, Lateness};
use crate::kafka::{Cluster, Reader};
use crate::plan::Plan;
use crate::record::{Decoded, Kind, Projection, Record, Role, Row, Scratch};

/// One record, and what the job takes from it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Peeked {
    /// `TOPIC:PARTITION:OFFSET`.
    pub id: String,
    /// The record's timestamp.
    pub time: Option<Timestamp>,
    /// Its envelope.
    pub record: Box<RawValue>,
    /// Its value as text.
    #[serde(skip)]
    pub value: String,
    /// The key's parts; `None` is NULL.
    pub key: IndexMap<String, Option<String>>,
    /// The sink's columns or parameters.
    pub sink: IndexMap<String, Option<String>>,
    /// Whether the job passes over it.
    pub filtered: bool,
    /// Why it would be set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

struct Peeker {
    books: Arc<Books>,
    most: usize,
    /// By slot: each partition's first records, of which the earliest are kept.
    found: Vec<Vec<Peeked>>,
    ends: Vec<i64>,
    scratch: Scratch,
}

/// Up to `most` records from the start of the window, oldest first.
pub async fn peek(job: &Job, most: usize, control: &Control) -> Result<Vec<Peeked>> {
    // What would keep a run from starting is no reason not to look.
    let mut job = job.clone();
    job.window.gaps = Gaps::Allow;
    if job.window.lateness == Lateness::Unset {
        job.window.lateness = Lateness::Unbounded;
    }
    let books = Arc::new(Books::unbound(&job)?);
    let cluster = control.until_stopped(Cluster::connect(&job.source)).await?;
    let plan = control.until_stopped(Plan::make(&job, &cluster, &books, Purpose::Audit, control)).await?.plan;
    let mut found = Vec::new();
    // Each partition's first few usually suffice; if not, the window is sparse and is read on.
    for reach in [most as i64 + 16, i64::MAX] {
        let stretches = plan.stretches.iter().map(|stretch| {
            stretch.over(stretch.offsets.start..stretch.offsets.end.min(stretch.offsets.start.saturating_add(reach)))
        });
        let stretches: Vec<_> = stretches.collect();
        let ends = stretches.iter().map(|stretch| stretch.offsets.end).collect();
        let peeker = Peeker {
            books: books.clone(),
            most,
            found: stretches.iter().map(|_| Vec::new()).collect(),
            ends,
            scratch: Scratch::default(),
        };
        found = plan
            .reading(&job, stretches, true)
            .spawn(&cluster.source, control, peeker)
            .await?
            .0
            .found
            .into_iter()
            .flatten()
            .collect();
        if found.len() >= most {
            break;
        }
    }
    found.sort_by_key(|peeked| peeked.time);
    found.truncate(most);
    Ok(found)
}

fn named(
    projection: &Projection,
    record: &Decoded<'_>,
    problem: &mut Option<String>,
) -> IndexMap<String, Option<String>> {
    let (mut row, role) = (Vec::new(), if projection.role == Role::JoinedKey { Role::Key } else { projection.role });
    if let Err(trouble) = (Projection { role, ..projection.clone() }).write(record, &mut row) {
        problem.get_or_insert(trouble.to_string());
    }
    let values = Row::new(&row).map(|cell| (cell.kind != Kind::Null).then(|| cell.to_string()));
    projection.fields.iter().map(|field| field.name.clone()).zip(values).collect()
}

impl Peeked {
    pub(super) fn of(layout: &Layout, decoded: &Decoded<'_>) -> Result<Self> {
        let (record, mut problem) = (decoded.record, None);
        let filtered = layout.filters_out(decoded).unwrap_or_else(|fault| {
            problem = Some(fault.to_string());
            false
        });
        Ok(Self {
            id: record.id(),
            time: record.timestamp.and_then(|millis| Timestamp::from_millisecond(millis).ok()),
            record: RawValue::from_string(record.envelope()).map_err(crate::Error::internal)?,
            value: crate::record::Cell::or_null(Kind::Bytes, decoded.rewritten_value().or(record.value)).to_string(),
            key: named(layout.claimed_by(), decoded, &mut problem),
            sink: named(&layout.effect, decoded, &mut problem),
            problem: problem.filter(|_| !filtered),
            filtered,
        })
    }
}

impl Reader for Peeker {
    fn record(&mut self, slot: usize, record: Record<'_>) -> Result<()> {
        if self.found[slot].len() == self.most {
            return Ok(());
        }
        let layout = &self.books.layout;
        self.found[slot].push(Peeked::of(layout, &layout.decoder.decode(record, &mut self.scratch))?);
        Ok(())
    }

    fn between(&mut self, _: bool, reached: impl Iterator<Item = i64>) -> Result<ControlFlow<()>> {
        let has_enough =
            |(found, (reached, end)): (&Vec<Peeked>, (i64, &i64))| found.len() == self.most || reached >= *end;
        Ok(if self.found.iter().zip(reached.zip(&self.ends)).all(has_enough) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }
}
