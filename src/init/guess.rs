//! Which tables a topic's records are booked in, going by the names of columns and fields.

use super::sample::Field;
use crate::error::Result;
use crate::record::ColumnType;
use crate::sql::{Access, DatabaseUrl, Session, SqlResult, Table};
use crate::words;

/// Column and selector.
type Pairs = Vec<(String, String)>;

pub struct Guess {
    pub claims: String,
    pub key: Pairs,
    pub ledger: String,
    pub columns: Pairs,
    pub sum: Vec<String>,
    pub doubts: Vec<String>,
}

/// `trade_no` is `tradeNo`, and `payer_id` is `payer.id`.
fn field_for<'a>(column: &str, fields: &'a [Field]) -> Option<&'a Field> {
    let plain =
        |name: &str| name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>();
    let by = |name: fn(&Field) -> String| fields.iter().find(|field| plain(&name(field)) == plain(column));
    // A table's own `id` is seldom that of something inside the record.
    by(|field| field.path.concat())
        .or_else(|| by(|field| field.path.last().cloned().unwrap_or_default()).filter(|_| plain(column) != "id"))
}

fn pairs<'a>(columns: impl IntoIterator<Item = &'a String>, fields: &[Field]) -> Pairs {
    columns
        .into_iter()
        .filter_map(|column| Some((column.clone(), field_for(column, fields)?.selector.clone())))
        .collect()
}

fn filled(table: &Table, fields: &[Field]) -> Pairs {
    pairs(table.columns.iter().map(|column| &column.name), fields)
}

async fn related_tables(url: &DatabaseUrl, fields: &[Field]) -> SqlResult<Vec<Table>> {
    let (mut session, dialect, mut tables) = (Session::new(url, Access::Business), url.engine.dialect(), Vec::new());
    let columns = session.strings::<2>(dialect.all_columns(), &[]).await?;
    let mut names: Vec<_> = columns
        .iter()
        .filter(|[_, column]| field_for(column, fields).is_some_and(|field| field.is_distinctive))
        .map(|[table, _]| table)
        .collect();
    names.dedup();
    for name in names.into_iter().filter(|name| !name.starts_with("kreplay_")).take(200) {
        tables.extend(dialect.describe(&mut session, name).await?);
    }
    Ok(tables)
}

impl Guess {
    pub fn placeholder() -> Self {
        let pair = |name: &str| (name.to_owned(), format!("value.{name}"));
        let (key, columns) = (vec![pair("trade_no")], ["trade_no", "amount"].map(pair).into());
        Self {
            claims: "pay_idempotency".into(),
            key,
            ledger: "ledger".into(),
            columns,
            sum: vec!["amount".into()],
            doubts: Vec::new(),
        }
    }

    pub async fn make(url: &DatabaseUrl, fields: &[Field]) -> Result<Option<Self>> {
        let tables = related_tables(url, fields).await.map_err(|error| error.while_doing("read the catalogue", url))?;
        // A table that takes every column it needs from a record; of those, the one that takes the most.
        let fitness = |table: &Table| {
            let unfilled =
                table.columns.iter().filter(|column| column.required && field_for(&column.name, fields).is_none());
            (unfilled.count() == 0, filled(table, fields).len())
        };
        let indexes = tables.iter().flat_map(|table| table.indexes.iter().map(move |index| (table, index)));
        let is_key = |columns: &[String]| {
            pairs(columns, fields).len() == columns.len()
                && columns.iter().filter_map(|column| field_for(column, fields)).any(|field| field.is_distinctive)
        };
        let unique =
            indexes.filter(|(_, index)| index.unique && !index.partial && !index.prefix && is_key(&index.columns));
        let mut choices: Vec<_> = unique
            .filter_map(|(claims, index)| {
                let has_key = |table: &&Table| index.columns.iter().all(|name| table.find_column(name).is_some());
                Some((claims, index, tables.iter().filter(has_key).max_by_key(|table| fitness(table))?))
            })
            .collect();
        // A table that holds little but the key is most likely where the live consumer claims.
        choices.sort_by_key(|(claims, _, ledger)| {
            (std::cmp::Reverse(fitness(ledger)), !fitness(claims).0, fitness(claims).1)
        });
        let Some(&(claims, index, ledger)) = choices.first() else { return Ok(None) };

        let others = words::list(
            choices[1..].iter().map(|(table, index, _)| format!("{} ({})", table.name, index.columns.join(", "))),
        );
        let mut doubts = Vec::from_iter((!others.is_empty()).then(|| {
            format!(
                "Check that the live consumer claims in {}. These have a fitting unique index too: {others}.",
                claims.name
            )
        }));
        let has_status = ["status", "state"].iter().any(|name| claims.find_column(name).is_some());
        doubts
            .extend(has_status.then(|| {
                format!("Set `where` under [idempotency] to the rows of {} that count as done.", claims.name)
            }));
        doubts.extend(
            [claims, ledger]
                .into_iter()
                .filter(|table| !fitness(table).0)
                .map(|table| format!("Fill the other required columns of {}.", table.name)),
        );
        doubts.dedup();
        let is_money = |holds: &ColumnType| {
            matches!(holds, ColumnType::Decimal { .. } | ColumnType::SqliteNumeric { scale: 1.., .. })
        };
        let sum = ledger.columns.iter().filter(|column| {
            is_money(&column.holds)
                && !index.columns.contains(&column.name)
                && field_for(&column.name, fields).is_some()
        });
        Ok(Some(Self {
            claims: claims.name.clone(),
            key: pairs(&index.columns, fields),
            ledger: ledger.name.clone(),
            columns: filled(ledger, fields),
            sum: sum.map(|column| column.name.clone()).collect(),
            doubts,
        }))
    }
}
