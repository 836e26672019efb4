//! `offsets`, with the flags of `kafka-consumer-groups`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};

use super::output::Output;
use crate::offsets::{Group, Offsets, Permission, Position, Target};
use crate::{Options, Result, words};

#[derive(Subcommand)]
pub enum Action {
    /// Show the committed offset, log end, lag and member of each partition
    Show(Which),
    /// Move a stopped group's offsets; a dry run unless --execute
    #[command(group(ArgGroup::new("scope").required(true).multiple(true).args(["topic", "all_topics", "from_file"])))]
    Reset {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        to: To,
        /// For a --to-datetime that has no zone
        #[arg(long, requires = "to_datetime", allow_hyphen_values = true, value_name = "ZONE")]
        timezone: Option<String>,
        /// The group need not exist yet
        #[arg(long)]
        create: bool,
        #[command(flatten)]
        how: How,
    },
    /// Go back to the offsets from before the last reset or restore; a dry run unless --execute
    Restore {
        #[command(flatten)]
        which: Which,
        /// In place of the latest saved file
        #[arg(long, value_name = "CSV")]
        from_file: Option<PathBuf>,
        #[command(flatten)]
        how: How,
    },
}

#[derive(Args)]
pub struct Which {
    /// The brokers
    #[arg(long, visible_alias = "brokers", value_name = "HOST:PORT")]
    bootstrap_server: String,
    /// A client.properties with the login
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// May be repeated
    #[arg(long, value_name = "TOPIC[:0,1]")]
    topic: Vec<String>,
    /// Every partition in which the group has an offset
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,
    /// Print topic,partition,offset lines
    #[arg(long, conflicts_with = "json")]
    export: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct To {
    /// To the log's start
    #[arg(long)]
    to_earliest: bool,
    /// To the log's end
    #[arg(long)]
    to_latest: bool,
    /// To where it is
    #[arg(long)]
    to_current: bool,
    /// To this offset in every partition
    #[arg(long, allow_negative_numbers = true, value_name = "OFFSET")]
    to_offset: Option<i64>,
    /// To the first record at or after this time
    #[arg(long, value_name = "TIME")]
    to_datetime: Option<String>,
    /// To so long ago, as in PT2H
    #[arg(long, value_name = "DURATION")]
    by_duration: Option<String>,
    /// So many offsets on, or back if negative
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    shift_by: Option<i64>,
    /// To the offsets of an export
    #[arg(long, value_name = "CSV")]
    from_file: Option<PathBuf>,
    /// To chosen offsets of the one --topic; may be repeated
    #[arg(long, value_delimiter = ',', value_parser = pair, value_name = "PARTITION=OFFSET")]
    set: Vec<(i32, i64)>,
}

#[derive(Args)]
pub struct How {
    /// Commit the new offsets
    #[arg(long)]
    execute: bool,
    /// Only show them, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
    /// Take the log's nearest edge for an offset outside it
    #[arg(long)]
    clamp: bool,
}

fn pair(text: &str) -> Result<(i32, i64), &'static str> {
    let numbers = text.split_once('=').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    numbers.ok_or("write PARTITION=OFFSET, as in 0=59")
}

impl Which {
    fn group(&self) -> Group {
        Group {
            brokers: self.bootstrap_server.clone(),
            client_config: self.command_config.clone(),
            name: self.group.clone(),
            topics: self.topic.clone(),
        }
    }
}

impl To {
    fn target(&self, zone: Option<String>) -> Target {
        let time = self.to_datetime.clone().or(self.by_duration.as_ref().map(|duration| format!("-{duration}")));
        let choices = [
            self.to_earliest.then_some(Target::Earliest),
            self.to_latest.then_some(Target::Latest),
            self.to_current.then_some(Target::Current),
            self.to_offset.map(Target::Offset),
            self.shift_by.map(Target::Shift),
            self.from_file.clone().map(Target::File),
            time.map(|time| Target::Time { time, zone }),
        ];
        choices.into_iter().flatten().next().unwrap_or_else(|| Target::Set(self.set.clone()))
    }
}

impl How {
    fn permission(&self, create: bool) -> Permission {
        Permission { execute: self.execute, clamp: self.clamp, create }
    }
}

pub async fn run(action: &Action, options: &Options, output: Output) -> Result<u8> {
    let state = options.state.as_ref();
    let (which, offsets) = match action {
        Action::Show(which) => (which, which.group().show().await?),
        Action::Reset { which, to, timezone, create, how } => {
            (which, which.group().reset(&to.target(timezone.clone()), how.permission(*create), state).await?)
        }
        Action::Restore { which, from_file: None, how } => {
            (which, which.group().restore(how.permission(true), state).await?)
        }
        Action::Restore { which, from_file: Some(path), how } => {
            (which, which.group().reset(&Target::File(path.clone()), how.permission(true), state).await?)
        }
    };
    let is_reset = !matches!(action, Action::Show(_));
    let code = output.document(&offsets, if which.export { offsets.to_csv() } else { table(&offsets, is_reset) })?;
    let unsaved = offsets.partitions.iter().filter(|place| place.committed.is_none()).count() as u64;
    match &offsets.backup {
        _ if !is_reset => {}
        None => tracing::info!("This was a dry run. Add --execute to commit these offsets."),
        Some(path) => {
            tracing::info!("Committed, and read back. `kreplay offsets restore` goes back to {}", path.display());
            if unsaved > 0 {
                tracing::warn!(
                    "A restore leaves the {} that had no offset as they are now.",
                    words::count(unsaved, "partition")
                );
            }
        }
    }
    Ok(code)
}

fn table(offsets: &Offsets, is_reset: bool) -> String {
    let number = |number: Option<i64>| number.map_or("-".into(), |number| number.to_string());
    let row = |place: &Position| {
        let last =
            if is_reset { number(place.new_offset) } else { words::printable(place.member.as_deref().unwrap_or("-")) };
        [
            place.topic.clone(),
            place.partition.to_string(),
            number(place.committed),
            place.log_end.to_string(),
            number(place.lag),
            last,
        ]
    };
    let header = [
        "TOPIC",
        "PARTITION",
        "CURRENT-OFFSET",
        "LOG-END-OFFSET",
        "LAG",
        if is_reset { "NEW-OFFSET" } else { "MEMBER" },
    ];
    words::table([header.map(String::from)].into_iter().chain(offsets.partitions.iter().map(row))).join("\n") + "\n"
}
