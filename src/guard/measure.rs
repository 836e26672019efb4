//! Takes one reading. Anything short of a number is an error, never a zero.

use serde_json::Value;

use super::TIMEOUT;
use crate::error::Result;
use crate::job::Gauge;
use crate::kafka::{Cluster, GroupLag};
use crate::sql::{Access, Session};
use crate::web::{self, WebUrl};
use crate::words;

pub enum Meter {
    Sql { session: Session, query: String, column: usize },
    Prometheus { client: reqwest::Client, url: WebUrl },
    GroupLag(GroupLag),
}

impl Meter {
    pub fn new(gauge: &Gauge, cluster: &Cluster) -> Result<Self> {
        Ok(match gauge {
            Gauge::Sql { url, query, column } => {
                let (before, after) = url.engine.dialect().around_lookup(true);
                Self::Sql {
                    session: Session::new(url, Access::Business),
                    query: format!("{before}{query}\n{after}"),
                    column: *column,
                }
            }
            Gauge::Prometheus { url, query } => {
                let mut endpoint = if url.0.path().ends_with("/api/v1/query") {
                    url.0.clone()
                } else {
                    url.join(&["api", "v1", "query"])
                };
                endpoint.query_pairs_mut().append_pair("query", query);
                Self::Prometheus { client: url.client(TIMEOUT, |client| client)?, url: WebUrl(endpoint, url.1.clone()) }
            }
            Gauge::GroupLag(group) => Self::GroupLag(cluster.lag_of(group)?),
        })
    }

    pub async fn read(&mut self) -> Result<f64, String> {
        match self {
            Self::Sql { session, query, column } => {
                let mut first = None;
                let read = session
                    .query(query.clone(), &mut |row| _ = first.get_or_insert_with(|| row.cell(*column).to_string()))
                    .await;
                read.map_err(|error| format!("{}: {error}", session.url))?;
                number(&first.ok_or("the query returned no row")?)
            }
            Self::Prometheus { client, url } => {
                let failure = |error| format!("{url}: {}", web::cause(error));
                let response = client.get(url.0.clone()).send().await.map_err(failure)?;
                let (status, body) = (response.status(), response.bytes().await.map_err(failure)?);
                highest_sample(
                    &serde_json::from_slice(&body)
                        .map_err(|_| format!("{url} answered {status}, and not as Prometheus does"))?,
                )
            }
            Self::GroupLag(lag) => lag.read().await.map(|lag| lag as f64).map_err(|error| error.cause),
        }
    }
}

fn number(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite())
        .ok_or_else(|| format!("it gave `{}`, which is not a number", words::clipped(text, 200)))
}

/// Of several series, the worst counts.
fn highest_sample(answer: &Value) -> Result<f64, String> {
    let result = &answer["data"]["result"];
    let samples = match answer["data"]["resultType"].as_str() {
        Some("scalar") => vec![result],
        Some("vector") => result.as_array().into_iter().flatten().map(|series| &series["value"]).collect(),
        _ => {
            return Err(words::clipped(
                answer["error"].as_str().unwrap_or("the query gives neither a scalar nor an instant vector"),
                300,
            ));
        }
    };
    let values = samples
        .into_iter()
        .map(|sample| number(sample[1].as_str().unwrap_or_default()))
        .collect::<Result<Vec<_>, _>>()?;
    values.into_iter().reduce(f64::max).ok_or_else(|| "the query matches no series".into())
}
