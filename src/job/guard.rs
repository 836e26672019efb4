//! `[[limit.guard]]`.

use std::path::Path;

use toml::Spanned;

use super::file::{self, Text};
use super::load::{Check, Fault, choice};
use super::{Source, tables};
use crate::sql::DatabaseUrl;
use crate::web::WebUrl;

#[derive(Debug, Clone)]
pub(crate) struct Guard {
    /// Its type, and its number if there are several.
    pub name: String,
    pub gauge: Gauge,
    pub max: f64,
    pub abort: Option<f64>,
}

#[derive(Debug, Clone)]
pub(crate) enum Gauge {
    /// The number is in the first row, in this column.
    Sql {
        url: DatabaseUrl,
        query: String,
        column: usize,
    },
    Prometheus {
        url: WebUrl,
        query: String,
    },
    GroupLag(String),
}

impl Guard {
    pub(super) fn check_all(
        written: &[Spanned<file::Guard>],
        database: Option<&DatabaseUrl>,
        source: &Source,
        base: &Path,
    ) -> Check<Vec<Self>> {
        let guard = |(number, section): (usize, &Spanned<file::Guard>)| {
            let file::Guard { kind, max, abort, .. } = section.get_ref();
            if !max.is_finite() || abort.is_some_and(|abort| abort.is_nan() || abort <= *max) {
                return Err(Fault::new(
                    section,
                    "the guard's `abort` is not above its `max`",
                    "Above `max` the rate backs off, and at `abort` the run stops.",
                ));
            }
            let name =
                if written.len() == 1 { kind.get_ref().clone() } else { format!("{} ({number})", kind.get_ref()) };
            Ok(Self { name, gauge: Gauge::check(section, database, source, base)?, max: *max, abort: *abort })
        };
        (1..).zip(written).map(guard).collect()
    }
}

impl Gauge {
    fn check(
        section: &Spanned<file::Guard>,
        database: Option<&DatabaseUrl>,
        source: &Source,
        base: &Path,
    ) -> Check<Self> {
        let file::Guard { kind, url, query, .. } = section.get_ref();
        let lacks = |what: &str, remedy: &str| Fault::new(section, format!("the guard has no {what}"), remedy);
        let database =
            || tables::url(url.as_ref(), base)?.or(database.cloned()).ok_or_else(|| lacks("database", "Add `url`."));
        let text = |query: &Text| query.get_ref().trim().trim_end_matches(';').to_owned();
        match (choice(kind, &["db_load", "sql", "prometheus", "group_lag"].map(|name| (name, name)))?, url, query) {
            ("db_load", _, None) => {
                let url = database()?;
                let (query, column) = url
                    .engine
                    .dialect()
                    .running_sessions()
                    .ok_or_else(|| lacks("sessions to count in SQLite", "Use a guard of another type."))?;
                Ok(Self::Sql { url, query: query.into(), column })
            }
            ("sql", _, Some(query)) => Ok(Self::Sql { url: database()?, query: text(query), column: 0 }),
            ("prometheus", Some(url), Some(query)) => {
                Ok(Self::Prometheus { url: WebUrl::parse(url.get_ref()).map_err(Fault::at(url))?, query: text(query) })
            }
            ("group_lag", None, None) => {
                source.live_group.clone().map(Self::GroupLag).ok_or_else(|| lacks("group", "Set `source.live_group`."))
            }
            _ => Err(Fault::new(
                section,
                "these keys do not fit the guard's type",
                "`sql` needs a `query`, and `prometheus` a `url` and a `query`. `db_load` and `sql` may have a `url`; `group_lag` has neither.",
            )),
        }
    }
}
