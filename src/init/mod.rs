//! Drafts a job from a topic's latest records and a database's tables.

mod guess;
mod sample;

use std::path::{Path, PathBuf};

use self::guess::Guess;
use crate::control::Control;
use crate::error::Result;
use crate::job::Source;
use crate::sql::DatabaseUrl;
use crate::words;

/// What is known of the job to be drafted.
#[derive(Debug, Clone, Default)]
pub struct Hints {
    /// `HOST:PORT`, or several with commas.
    pub brokers: Option<String>,
    /// The topic.
    pub topic: Option<String>,
    /// The business database's URL. It is not written if it holds a password.
    pub database: Option<String>,
    /// The live consumer's group.
    pub live_group: Option<String>,
    /// A Java or librdkafka properties file.
    pub client_config: Option<PathBuf>,
}

/// A job file's text, and what its reader still has to do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Draft {
    /// The commented TOML.
    pub text: String,
    /// What could not be found out.
    pub to_do: Vec<String>,
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

fn inline<'a>(pairs: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let name = |name: &str| {
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.to_owned() } else { quoted(name) }
    };
    format!(
        "{{ {} }}",
        pairs
            .into_iter()
            .map(|(column, selector)| format!("{} = {}", name(column), quoted(selector)))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

/// Only reads the brokers and the database.
pub async fn draft(hints: &Hints, control: &Control) -> Result<Draft> {
    let (mut to_do, mut fields) =
        (vec!["Set `from` and `to` under [window], or pass --from and --to.".to_owned()], Vec::new());
    match hints.brokers.as_ref().zip(hints.topic.as_ref()) {
        Some((brokers, topic)) => {
            fields = control
                .until_stopped(sample::fields(
                    &Source::plain(brokers, Some(topic), hints.client_config.as_deref())?,
                    control,
                ))
                .await?
        }
        None => to_do.push("Set `brokers` and `topic` under [source].".into()),
    }
    let (mut url, mut guess) = ("\"${LEDGER_URL}\"".to_owned(), None);
    if let Some(written) = &hints.database {
        let database = DatabaseUrl::parse(written, Path::new(""))?;
        guess = control.until_stopped(Guess::make(&database, &fields)).await?;
        match database.without_secrets() {
            Some(plain) => url = quoted(&plain),
            None => to_do
                .push("Export LEDGER_URL: the database's URL may hold a password, so it is not in the file.".into()),
        }
    }
    let guess = guess.unwrap_or_else(|| {
        to_do.push("Name the tables, their columns and the key: no unique index was found whose columns are named like the records' fields.".into());
        Guess::placeholder()
    });
    to_do.extend(guess.doubts.clone());

    let topic = hints.topic.as_deref().unwrap_or("pay-notify");
    let seen = if fields.is_empty() {
        String::new()
    } else {
        format!(
            "# The latest records have {}.\n",
            words::printable(&words::list(fields.iter().map(|field| &field.selector)))
        )
    };
    let live_group = hints
        .live_group
        .as_deref()
        .map_or("# live_group = \"GROUP\"".into(), |group| format!("live_group = {}", quoted(group)));
    let client_config = match hints.client_config.as_deref().and_then(|path| std::path::absolute(path).ok()) {
        Some(path) => format!("client_config = {}", quoted(&path.to_string_lossy())),
        None => "# client_config = \"client.properties\"".into(),
    };
    let text = format!(
        r#"# Check this with `kreplay peek` and `kreplay plan`, which change nothing. Then: `kreplay run`.
name = {name}

{seen}[source]
brokers = {brokers}
{client_config}
topic = {topic}
{live_group} # only read: lets the preflight check the key against the live consumer's

# `to` is exclusive. A time needs its offset from UTC; "-2h" and "now" work too.
[window]
# from = 2023-05-12T14:00:00+08:00
# to = 2023-05-12T15:30:00+08:00

[limit]
rate = 100 # records a second; `kreplay rate` changes it while the job runs

# Where the live consumer claims each key. kreplay claims there too, in the transaction of the effect.
[idempotency]
url = {url}
table = {claims}
key = {key}
# where = "status = 'DONE'" # if not every row there means done

# The effect. If the live consumer does more than insert this row, use `statements` instead.
[sink]
type = "sql"
table = {ledger}
columns = {columns}

[reconcile]
sum = {sum}
"#,
        name = quoted(&topic.chars().take(200).collect::<String>()),
        brokers = quoted(hints.brokers.as_deref().unwrap_or("127.0.0.1:9092")),
        topic = quoted(topic),
        claims = quoted(&guess.claims),
        key = inline(&guess.key),
        ledger = quoted(&guess.ledger),
        columns = inline(&guess.columns),
        sum = format_args!("[{}]", guess.sum.iter().map(|column| quoted(column)).collect::<Vec<_>>().join(", ")),
    );
    Ok(Draft { text, to_do })
}
