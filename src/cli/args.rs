//! Commands and flags.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::sink::Sinks;
use crate::{DatabaseUrl, Job, Options, Overrides, Result};

const EXIT_CODES: &str = "Exit codes:
  0  verified or delivered
  1  failed; the same command carries on
  2  refused; nothing was written
  3  mismatch, incomplete or empty
  4  stopped; the same command carries on";

/// Replays a bounded piece of a Kafka topic into a business system, gently, once, and proves the result
#[derive(Parser)]
#[command(name = "kreplay", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Put one JSON document on standard output, and nothing else
    #[arg(long, global = true)]
    pub json: bool,
    /// The form of the logs on standard error; RUST_LOG sets their level
    #[arg(long, global = true, value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// The state database [default: SQLite in the user's state directory]
    #[arg(long, global = true, env = "KREPLAY_STATE", hide_env_values = true, value_name = "URL")]
    state: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Markdown,
    Html,
}

#[derive(Subcommand)]
pub enum Command {
    /// Replay an incident in miniature, on an in-process broker and SQLite
    Demo {
        /// Leave the broker up until Ctrl-C, and print the job file's path
        #[arg(long)]
        keep: bool,
    },
    /// Write a commented job file, filled in from the topic and the database if they are given
    Init {
        /// Where to write it; - is standard output
        #[arg(default_value = "job.toml")]
        file: PathBuf,
        /// HOST:PORT
        #[arg(long, requires = "topic", visible_alias = "bootstrap-server")]
        brokers: Option<String>,
        /// The topic to replay
        #[arg(long, requires = "brokers")]
        topic: Option<String>,
        /// The business database; a password in it is not written to the file
        #[arg(long, visible_alias = "url", env = "LEDGER_URL", hide_env_values = true, value_name = "URL")]
        database: Option<String>,
        /// The live consumer's group
        #[arg(long, value_name = "GROUP")]
        live_group: Option<String>,
        /// A client.properties with the login
        #[arg(long, value_name = "FILE")]
        command_config: Option<PathBuf>,
    },
    /// Check a job file, offline
    Validate {
        #[command(flatten)]
        job: JobArgs,
    },
    /// Show the window, run the preflight and count what is missing; changes nothing
    Plan {
        #[command(flatten)]
        job: JobArgs,
        /// Skip the count
        #[arg(long)]
        quick: bool,
    },
    /// Replay the window and reconcile it, or resume an unfinished run
    #[command(after_help = EXIT_CODES)]
    Run {
        #[command(flatten)]
        job: JobArgs,
        /// Abandon an unfinished run, and start a new one
        #[arg(long, conflicts_with = "resume")]
        fresh: bool,
        /// Resume even if the window was relative and is over an hour old
        #[arg(long)]
        resume: bool,
        /// Stop after so many applied records, and reconcile those
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..), value_name = "N")]
        canary: Option<u64>,
        /// Share the run among so many processes, each started with this same command
        #[arg(long, value_name = "N", requires = "yes")]
        workers: Option<std::num::NonZeroU32>,
        #[command(flatten)]
        how: DeliverArgs,
    },
    /// Run every due period of the job's schedule that has not succeeded, oldest first
    #[command(after_help = EXIT_CODES)]
    Backfill {
        /// The job file
        job: PathBuf,
        /// In place of limit.rate: records a second, or unlimited
        #[arg(long)]
        rate: Option<String>,
        #[command(flatten)]
        how: DeliverArgs,
    },
    /// Deliver again only what the last run left failed or missing, then reconcile
    #[command(after_help = EXIT_CODES)]
    Retry {
        #[command(flatten)]
        job: JobArgs,
        /// Also what is in doubt, which may then take effect twice
        #[arg(long)]
        in_doubt: bool,
        #[command(flatten)]
        how: DeliverArgs,
    },
    /// Compare the window with the tables, key by key; changes nothing
    Reconcile {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        record: RecordArgs,
    },
    /// Show a running job's progress, rate and time left, and why it waits
    Status {
        #[command(flatten)]
        job: JobName,
        /// Again every second, until the run ends
        #[arg(long)]
        watch: bool,
    },
    /// Hold a running job's deliveries and look-ups
    Pause(JobName),
    /// Let a paused job go on
    Unpause(JobName),
    /// Change a running job's rate
    Rate {
        #[command(flatten)]
        job: JobName,
        /// Records a second, or unlimited
        rate: String,
    },
    /// Stop a running job cleanly, as Ctrl-C does
    Stop(JobName),
    /// Print a past run's report
    Report {
        #[command(flatten)]
        job: JobName,
        /// The run [default: the latest]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        /// The form of the report
        #[arg(long, value_enum, default_value_t = ReportFormat::Text, conflicts_with = "json")]
        format: ReportFormat,
    },
    /// Tell one key's story: its records, what happened to each, and its rows
    Explain {
        #[command(flatten)]
        job: JobArgs,
        /// As reports show it; the parts of a composite key joined by " / "
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
    /// Show, reset or restore a stopped group's offsets, as kafka-consumer-groups does
    Offsets {
        #[command(subcommand)]
        action: super::offsets::Action,
    },
    /// Print the JSON Schema of job files
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// List runs, newest first
    Runs {
        /// A job's file or name
        job: Option<PathBuf>,
    },
    /// Show the window's first records, their keys, and what the sink would get
    Peek {
        #[command(flatten)]
        job: JobArgs,
        /// How many
        #[arg(short = 'n', default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=10_000), value_name = "N")]
        count: u16,
    },
    /// Create kreplay_idempotency in the job's database
    Migrate {
        #[command(flatten)]
        job: JobArgs,
        /// Print the DDL instead
        #[arg(long)]
        print: bool,
    },
}

#[derive(Args)]
pub struct JobName {
    /// The job's file or name
    job: PathBuf,
}

/// A file is read only for its name, so that no variable need be set.
pub fn job_name(job: &Path) -> Result<String> {
    let is_file =
        job.is_file() || job.extension().is_some_and(|extension| extension == "toml") || job.components().count() > 1;
    if is_file { Job::name_in(job) } else { Ok(job.to_string_lossy().into_owned()) }
}

impl JobName {
    pub fn get(&self) -> Result<String> {
        job_name(&self.job)
    }
}

#[derive(Args)]
pub struct JobArgs {
    /// The job file
    job: PathBuf,
    /// In place of window.from: a time such as 2023-05-12T14:00:00+08:00 or -2h, or earliest
    #[arg(long, allow_hyphen_values = true, value_name = "BOUND")]
    from: Option<String>,
    /// In place of window.to, which is exclusive: a time, now or latest
    #[arg(long, allow_hyphen_values = true, value_name = "BOUND")]
    to: Option<String>,
    /// In place of limit.rate: records a second, or unlimited
    #[arg(long)]
    rate: Option<String>,
    /// In place of the window; may be repeated
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET[-LAST]")]
    only: Vec<String>,
}

#[derive(Args)]
pub struct DeliverArgs {
    /// Do not ask; required without a terminal
    #[arg(short, long)]
    pub yes: bool,
    /// Keep the replay group after a success
    #[arg(long)]
    keep_group: bool,
    /// Serve Prometheus metrics here, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    pub metrics: Option<std::net::SocketAddr>,
    #[command(flatten)]
    record: RecordArgs,
}

#[derive(Args)]
pub struct RecordArgs {
    /// Text for the report, such as the incident's number
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Write report.json, report.html, findings.csv and applied.csv here
    #[arg(long, value_name = "DIR")]
    report_dir: Option<PathBuf>,
}

impl Cli {
    pub fn options(&self) -> Result<Options> {
        let state =
            self.state.as_deref().filter(|url| !url.is_empty()).map(|url| DatabaseUrl::parse(url, Path::new("")));
        let blame = |error: crate::Error| crate::Error { cause: format!("--state: {error}"), ..error };
        Ok(Options { state: state.transpose().map_err(blame)?, ..Options::default() })
    }
}

impl JobArgs {
    pub fn load(&self, sinks: &Sinks) -> Result<Job> {
        Job::load_with(
            &self.job,
            &Overrides {
                from: self.from.clone(),
                to: self.to.clone(),
                rate: self.rate.clone(),
                only: self.only.clone(),
            },
            sinks,
        )
    }
}

impl DeliverArgs {
    pub fn options(&self, options: Options) -> Options {
        Options { keep_group: self.keep_group, ..self.record.options(options) }
    }
}

impl RecordArgs {
    pub fn options(&self, options: Options) -> Options {
        Options { note: self.note.clone(), report_dir: self.report_dir.clone(), ..options }
    }
}
