//! Creating kreplay's own idempotency table.

use crate::error::{Error, Result};
use crate::job::{Job, OWN_TABLE};
use crate::sql::{Access, DatabaseUrl, Session};

fn claims_url(job: &Job) -> Result<&DatabaseUrl> {
    let url = job.idempotency.as_ref().and_then(|spec| spec.url.as_ref());
    url.ok_or_else(|| {
        Error::job(format!("the job names no database for {OWN_TABLE}"), "Add `url` under [idempotency].")
    })
}

/// The statement that creates `kreplay_idempotency` in the job's database.
pub fn migration(job: &Job) -> Result<&'static str> {
    Ok(claims_url(job)?.engine.dialect().own_table_ddl())
}

/// Creates `kreplay_idempotency` in the job's database unless it is there, and says where that is.
pub async fn migrate(job: &Job) -> Result<&DatabaseUrl> {
    let url = claims_url(job)?;
    let created = Session::new(url, Access::Business).query(migration(job)?.to_owned(), &mut |_| ()).await;
    created.map(|()| url).map_err(|error| error.while_doing(&format!("create {OWN_TABLE}"), url))
}
