//! The keys that `[idempotency]` and `[reconcile]` have in common.

use std::path::Path;

use super::file::Text;
use super::load::{Check, Fault};
use crate::error::{Error, Result};
use crate::record::{Mapping, Selector};
use crate::sql::DatabaseUrl;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TableName {
    pub url: DatabaseUrl,
    pub name: String,
}

pub(super) fn url(text: Option<&Text>, base: &Path) -> Check<Option<DatabaseUrl>> {
    text.map(|text| DatabaseUrl::parse(text.get_ref(), base).map_err(Fault::at(text))).transpose()
}

pub(super) fn predicate(text: Option<&Text>) -> Check<Option<String>> {
    match text {
        Some(text) if text.get_ref().trim().is_empty() || text.get_ref().trim_end().ends_with(';') => Err(Fault::new(
            text,
            "this is not a SQL condition",
            "Write what would follow WHERE, as in \"status = 'DONE'\", with no semicolon.",
        )),
        _ => Ok(text.map(|text| text.get_ref().clone())),
    }
}

pub(super) fn find<'a>(mapping: &'a Mapping, name: &str) -> Option<&'a Selector> {
    mapping.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, selector)| selector)
}

pub(super) fn check_key(key: &Mapping) -> Result<()> {
    if key.values().all(|selector| selector.as_constant().is_some()) {
        return Err(Error::job(
            "the key would be the same for every record",
            "Take a part from the record, as in { trade_no = \"value.trade_no\" }.",
        ));
    }
    match key.iter().find(|(_, selector)| selector.as_constant().is_some_and(|cell| cell.bytes.is_empty())) {
        Some((name, _)) => {
            Err(Error::job(format!("the key's `{name}` is empty or null"), "Give it a value, or leave it out."))
        }
        None => Ok(()),
    }
}
