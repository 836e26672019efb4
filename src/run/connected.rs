//! A job with its cluster and tables at hand.

use std::sync::Arc;

use jiff::Timestamp;

use super::Options;
use crate::books::{Books, Purpose};
use crate::control::Control;
use crate::error::Result;
use crate::job::Job;
use crate::kafka::{Cluster, Stretch};
use crate::limit::Paces;
use crate::plan::{Plan, Planned};
use crate::reconcile::{Comparison, Index};
use crate::report::{ReportDir, Sheets};
use crate::state::{Identity, Journal, State};

#[derive(Clone)]
pub(super) struct Connected {
    pub job: Job,
    pub cluster: Cluster,
    pub books: Arc<Books>,
    pub paces: Paces,
    pub started_at: Timestamp,
}

impl Connected {
    pub async fn open(job: &Job, purpose: Purpose) -> Result<Self> {
        let started_at = Timestamp::now();
        let (cluster, books) = tokio::try_join!(Cluster::connect(&job.source), Books::open(job, purpose))?;
        Ok(Self {
            job: job.clone(),
            cluster,
            books: Arc::new(books),
            paces: Paces::new(job.limit.bytes_per_second),
            started_at,
        })
    }

    pub fn identity(&self) -> Identity {
        Identity {
            job: self.job.name.clone(),
            cluster: self.cluster.id.clone(),
            extent: self.job.window.extent.to_string(),
        }
    }

    pub async fn plan(&self, purpose: Purpose, control: &Control) -> Result<Planned> {
        let planned = Plan::make(&self.job, &self.cluster, &self.books, purpose, control).await?;
        planned.sample.check_paths(&self.books).map(|()| planned)
    }

    /// The first name with the window's day that neither the state database nor the cluster knows.
    pub async fn group_name(&self, plan: &Plan, mut state: Option<&mut State>) -> Result<String> {
        let (job, first) = (&self.job, plan.times.from.and_then(|millis| Timestamp::from_millisecond(millis).ok()));
        let day = || {
            first.unwrap_or(plan.planned_at).to_zoned_datetime(job.window.zone.clone()).strftime("%Y%m%d").to_string()
        };
        let stamp = job.window.period.as_ref().map_or_else(day, |period| period.stamp.clone());
        let base = format!("{}{}-{stamp}", job.source.group_prefix, job.name);
        let (mut name, mut number) = (base.clone(), 1);
        loop {
            let is_ours = match &mut state {
                Some(state) => state.knows_group(&self.identity(), &name).await?,
                None => false,
            };
            if !is_ours
                && job.source.live_group.as_ref() != Some(&name)
                && !self.cluster.knows_group(&name, &plan.stretches).await?
            {
                return Ok(name);
            }
            number += 1;
            name = format!("{base}-{number}");
        }
    }

    pub async fn index(&self, plan: &Plan, stretches: Vec<Stretch>, control: &Control) -> Result<Index> {
        self.index_with_cargo(plan, stretches, None, control).await
    }

    pub async fn index_with_cargo(
        &self,
        plan: &Plan,
        stretches: Vec<Stretch>,
        most_misses: Option<u64>,
        control: &Control,
    ) -> Result<Index> {
        let reading = plan.reading(&self.job, stretches, self.books.layout.decoder.wants_headers);
        Index::read(reading, &self.cluster, &self.books, most_misses, control).await
    }

    /// The SQL sink declines nothing.
    pub async fn declined(&self, plan: &Plan, options: &Options) -> Result<Journal> {
        if !self.job.delivers() || self.job.claims() {
            return Ok(Journal::default());
        }
        let (mut state, exists) = options.open_state().await?;
        if exists { state.declined(&self.identity(), plan).await } else { Ok(Journal::default()) }
    }

    pub fn comparison<'a>(&'a self, journal: &'a Journal) -> Comparison<'a> {
        Comparison { job: &self.job, books: &self.books, journal, scope: None, reads_all_claims: false }
    }

    pub fn sheets(&self, dir: Option<&ReportDir>, delivers: bool) -> Result<Sheets> {
        let checked = self.books.layout.checked.fields.iter().map(|field| field.name.as_str());
        dir.map_or(Ok(Sheets::default()), |dir| dir.sheets(delivers.then(|| checked.collect())))
    }
}
