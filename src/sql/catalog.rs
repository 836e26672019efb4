//! What a database says about a table.

use crate::error::{Error, Result};
use crate::record::ColumnType;
use crate::words;

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub name: String,
    /// Quoted.
    pub sql_name: String,
    pub holds: ColumnType,
    /// The type without its length, for casts.
    pub type_name: String,
    /// An insert must give it a value.
    pub required: bool,
}

impl Column {
    /// `"a", "b"`.
    pub fn names(columns: &[Self]) -> String {
        columns.iter().map(|column| column.sql_name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Index {
    pub name: String,
    /// An expression has an empty name.
    pub columns: Vec<String>,
    pub unique: bool,
    /// It covers only some rows.
    pub partial: bool,
    /// It covers only the start of some column.
    pub prefix: bool,
    /// It can read a range.
    pub ordered: bool,
}

impl Index {
    /// Gathers indexes from rows of name, column, and the four flags above as `1` or `0`.
    pub(super) fn gather(rows: Vec<[String; 6]>) -> Vec<Self> {
        let parts = rows.chunk_by(|a, b| a[0] == b[0]);
        parts
            .map(|parts| {
                let any = |flag: usize| parts.iter().any(|part| part[flag] == "1");
                let (name, columns) = (parts[0][0].clone(), parts.iter().map(|part| part[1].clone()).collect());
                Self { name, columns, unique: any(2), partial: any(3), prefix: any(4), ordered: any(5) }
            })
            .collect()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Table {
    /// As the job names it.
    pub name: String,
    /// Quoted, and equal for two names of one table.
    pub sql_name: String,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub transactional: bool,
    /// A trigger may fill what an insert leaves out.
    pub has_triggers: bool,
    /// On SQLite a table can say for itself what a conflicting insert does.
    pub has_conflict_rule: bool,
}

impl Table {
    pub fn find_column(&self, name: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
    }

    /// The column that the job's `setting` names.
    pub fn column(&self, name: &str, setting: &str) -> Result<&Column> {
        self.find_column(name).ok_or_else(|| {
            let names = || self.columns.iter().map(|column| column.name.as_str());
            let remedy = format!(
                "{}Its columns are {}. Correct `{setting}`.",
                words::did_you_mean(name, names()),
                words::list(names())
            );
            Error::refused(format!("table {} has no column `{name}`", self.name), remedy)
        })
    }
}

/// The schema, if one is named, and the table.
pub(super) fn split_name(name: &str) -> (Option<&str>, &str) {
    fn bare(part: &str) -> &str {
        part.trim_matches(['"', '`'])
    }
    name.split_once('.').map_or((None, bare(name)), |(schema, table)| (Some(bare(schema)), bare(table)))
}
