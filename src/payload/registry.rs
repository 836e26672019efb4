//! A Confluent schema registry. Each schema is fetched once, before the first record that needs it is decoded.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Decoding, Schema, avro, protobuf};
use crate::error::{Error, ErrorKind, Result};
use crate::web::{self, WebUrl};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// More than this, and the records' first bytes are not ids.
const MOST_SCHEMAS: usize = 10_000;
const NO_SUCH_SCHEMA: u32 = 40_403;

#[derive(Debug)]
pub(crate) struct Registry {
    url: WebUrl,
    known: RwLock<HashMap<u32, Decoding<Arc<Schema>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Registry {
    pub fn new(url: WebUrl) -> Self {
        Self { url, known: RwLock::default() }
    }

    pub(super) fn get(&self, id: u32) -> Decoding<Arc<Schema>> {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        known.get(&id).cloned().unwrap_or_else(|| Err(format!("schema {id} was not fetched")))
    }

    pub fn knows(&self, id: u32) -> bool {
        self.known.read().unwrap_or_else(PoisonError::into_inner).contains_key(&id)
    }

    /// An id that the registry denies is its records' fault. Any other trouble is the run's, after `patience`.
    pub async fn learn(&self, id: u32, patience: Duration) -> Result<()> {
        let asking = Asking {
            url: &self.url,
            client: self.url.client(REQUEST_TIMEOUT, |client| client)?,
            deadline: Instant::now() + patience,
        };
        let schema = match asking.entry(&["schemas", "ids", &id.to_string()]).await? {
            None => Err(format!("the registry has no schema {id}")),
            Some(entry) if entry.schema_type.as_deref() == Some("JSON") => {
                Err("its schema is a JSON Schema; set the format to \"json\"".into())
            }
            Some(entry) => {
                let mut imports = IndexMap::new();
                asking.gather(&entry, &mut imports, 0).await?;
                let parsed = match entry.schema_type.as_deref() {
                    Some("PROTOBUF") => {
                        protobuf::Schema::parse(entry.schema, imports.into_iter(), &[]).map(Schema::Protobuf)
                    }
                    _ => avro::Schema::parse(&entry.schema, &imports.values().map(String::as_str).collect::<Vec<_>>())
                        .map(Schema::Avro),
                };
                parsed.map(Arc::new).map_err(|why| format!("schema {id} cannot be read: {why}"))
            }
        };
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        known.insert(id, schema);
        if known.len() > MOST_SCHEMAS {
            return Err(asking.failure("was asked for more than 10,000 schemas", "Check `source.format`."));
        }
        Ok(())
    }
}

struct Asking<'a> {
    url: &'a WebUrl,
    client: reqwest::Client,
    deadline: Instant,
}

impl Asking<'_> {
    fn failure(&self, cause: &str, remedy: &str) -> Error {
        Error::new(
            ErrorKind::Kafka,
            format!("the schema registry at {} {cause}", self.url),
            format!("{remedy} Then run the same command again."),
        )
    }

    /// The texts that an entry refers to, each after those that it needs.
    async fn gather(&self, entry: &Entry, imports: &mut IndexMap<String, String>, depth: usize) -> Result<()> {
        for Reference { name, subject, version } in entry.references.iter().flatten() {
            if !imports.contains_key(name) {
                let found = self.entry(&["subjects", subject, "versions", &version.to_string()]).await?;
                let found = found.filter(|_| depth < super::MOST_DEPTH);
                let found = found.ok_or_else(|| {
                    self.failure(&format!("cannot resolve the reference to {subject}"), "Mend that subject.")
                })?;
                Box::pin(self.gather(&found, imports, depth + 1)).await?;
                imports.insert(name.clone(), found.schema);
            }
        }
        Ok(())
    }

    async fn entry(&self, path: &[&str]) -> Result<Option<Entry>> {
        let mut url = self.url.join(path);
        if path.starts_with(&["subjects"]) {
            // Old records may need a version that has been deleted since.
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        loop {
            let answer = async {
                let response = self.client.get(url.clone()).send().await?;
                Ok((response.status(), response.bytes().await?))
            };
            let trouble = match answer.await.map_err(web::cause) {
                Err(cause) if web::is_untrusted(&cause) => {
                    return Err(self.failure(
                        &format!("is not trusted: {cause}"),
                        "Name its CA's PEM file in `schema_registry.ca`.",
                    ));
                }
                Err(cause) => format!("cannot be reached: {cause}"),
                Ok((status, _)) if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                    format!("answered {status}")
                }
                Ok((status, _)) if matches!(status.as_u16(), 401 | 403) => {
                    return Err(self.failure(
                        &format!("answered {status}"),
                        "Correct `user` and `password` in `source.schema_registry`.",
                    ));
                }
                Ok((_, body))
                    if serde_json::from_slice(&body)
                        .is_ok_and(|refusal: Refusal| refusal.error_code == NO_SUCH_SCHEMA) =>
                {
                    return Ok(None);
                }
                Ok((status, body)) => {
                    let unusable = |_| {
                        self.failure(
                            &format!("answered {status} with no schema for {}", path.join("/")),
                            "Check `schema_registry.url`.",
                        )
                    };
                    return serde_json::from_slice(&body).map(Some).map_err(unusable);
                }
            };
            if Instant::now() >= self.deadline {
                return Err(self.failure(&trouble, "Check that it is up, and `schema_registry.url`."));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
