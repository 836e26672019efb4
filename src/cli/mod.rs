//! The command line: the only place that prints.

mod args;
mod backfill;
mod demo;
mod explain;
mod init;
mod logs;
mod metrics;
mod offsets;
mod output;
mod peek;
mod progress;
#[cfg(test)]
mod reference;
mod run;
mod runs;
mod status;

use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};

use self::args::{Cli, Command, ReportFormat};
use self::output::Output;
use crate::sink::Sinks;
use crate::{Control, Error, Hints, Job, Options, Overrides, Result, Run, Steer};

/// Runs the command that the process was started with, and exits with its code. Job files may name these sinks.
pub fn main(sinks: &Sinks) -> ! {
    let cli = Cli::parse();
    let output = Output { json: cli.json, json_logs: cli.log_format == args::LogFormat::Json };
    let bar = logs::start(output.json_logs);
    let control = Control::default();
    // Reading and sorting have threads of their own. For the rest, more threads would mostly wake each other.
    // A sink of the user's own may block one.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if sinks.names().next().is_none() { cores.div_ceil(2) } else { cores + 1 };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let result = runtime.map_err(Error::internal).and_then(|runtime| {
        let result = runtime.block_on(async {
            stop_on_signals(&control)?;
            dispatch(&cli, sinks, output, &progress::Watcher::new(&control, bar)).await
        });
        // A Kafka client can take as long to close as its broker is silent.
        runtime.shutdown_background();
        result
    });
    std::process::exit(result.unwrap_or_else(|error| output.error(&error)).into())
}

async fn dispatch(cli: &Cli, sinks: &Sinks, output: Output, watcher: &progress::Watcher) -> Result<u8> {
    let (options, control) = (cli.options()?, watcher.control());
    match &cli.command {
        Command::Demo { keep } => demo::run(*keep, output, watcher).await,
        Command::Validate { job } => {
            let job = job.load(sinks)?;
            output.result(
                &serde_json::json!({ "job": job.name(), "valid": true }),
                format!("{} is a valid job\n", job.name()),
            )
        }
        Command::Plan { job, quick } => {
            output.report(&watcher.watch(crate::plan(&job.load(sinks)?, *quick, &options, control)).await?)
        }
        Command::Run { job, fresh, resume, canary, workers, how } => {
            let (job, options) = (
                job.load(sinks)?,
                Options {
                    fresh: *fresh,
                    resume: *resume,
                    canary: *canary,
                    workers: workers.is_some(),
                    ..how.options(options)
                },
            );
            run::run(&job, Run::prepare(&job, &options, control), how.yes, how.metrics, output, watcher).await
        }
        Command::Backfill { job, rate, how } => {
            let job = Job::load_with(job, &Overrides { rate: rate.clone(), ..Overrides::default() }, sinks)?;
            backfill::run(&job, &how.options(options), how, output, watcher).await
        }
        Command::Retry { job, in_doubt, how } => {
            let (job, options) = (job.load(sinks)?, how.options(options));
            run::run(
                &job,
                Run::prepare_retry(&job, *in_doubt, &options, control),
                how.yes,
                how.metrics,
                output,
                watcher,
            )
            .await
        }
        Command::Reconcile { job, record } => {
            output.report(&watcher.watch(crate::reconcile(&job.load(sinks)?, &record.options(options), control)).await?)
        }
        Command::Runs { job } => {
            runs::run(job.as_deref().map(args::job_name).transpose()?.as_deref(), &options, output).await
        }
        Command::Init { file, brokers, topic, database, live_group, command_config } => {
            let hints = Hints {
                brokers: brokers.clone(),
                topic: topic.clone(),
                database: database.clone(),
                live_group: live_group.clone(),
                client_config: command_config.clone(),
            };
            init::run(file, &hints, output, control).await
        }
        Command::Status { job, watch } => status::show(&job.get()?, *watch, &options, output, control).await,
        Command::Pause(job) => status::steer(&job.get()?, Steer::Pause, &options, output, control).await,
        Command::Unpause(job) => status::steer(&job.get()?, Steer::Unpause, &options, output, control).await,
        Command::Stop(job) => status::steer(&job.get()?, Steer::Stop, &options, output, control).await,
        Command::Rate { job, rate } => {
            status::steer(&job.get()?, Steer::Rate(crate::job::parse_rate(rate)?), &options, output, control).await
        }
        Command::Report { job, run, format } => {
            let report = crate::stored_report(&job.get()?, run.as_deref(), &options).await?;
            let text = match format {
                ReportFormat::Text | ReportFormat::Json => report.to_string(),
                ReportFormat::Markdown => report.to_markdown(),
                ReportFormat::Html => report.to_html(),
            };
            Output { json: output.json || *format == ReportFormat::Json, ..output }.document(&report, text)
        }
        Command::Explain { job, key } => {
            explain::show(&crate::explain(&job.load(sinks)?, key, &options, control).await?, output)
        }
        Command::Offsets { action } => control.until_stopped(offsets::run(action, &options, output)).await,
        Command::Schema => Output { json: true, ..output }.document(&crate::schema(), ""),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "kreplay", &mut script);
            let script = String::from_utf8_lossy(&script);
            output.result(&serde_json::json!({ "script": script }), &script)
        }
        Command::Peek { job, count } => peek::run(&job.load(sinks)?, *count, output, control).await,
        Command::Migrate { job, print: true } => {
            let ddl = crate::migration(&job.load(sinks)?)?;
            output.result(&serde_json::json!({ "ddl": ddl }), ddl)
        }
        Command::Migrate { job, print: false } => {
            let url = control.until_stopped(crate::migrate(&job.load(sinks)?)).await?.to_string();
            output
                .result(&serde_json::json!({ "database": url }), format!("kreplay_idempotency is in place at {url}\n"))
        }
    }
}

fn stop_on_signals(control: &Control) -> Result<()> {
    let listen = |kind| signal(kind).map_err(Error::internal);
    let (mut interrupt, mut terminate, control) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?, control.clone());
    tokio::spawn(async move {
        let steps = [
            "stopping: what is in flight finishes, and is checked. Ctrl-C again skips the check",
            "skipping the check. Ctrl-C again quits at once",
        ];
        for step in steps.map(Some).into_iter().chain([None]) {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            // No worse than a kill, from which the same command carries on.
            let Some(step) = step else { std::process::exit(4) };
            if control.progress().phase == crate::Phase::Replaying || control.is_stopped() {
                tracing::warn!("{step}");
            }
            control.stop();
        }
    });
    Ok(())
}
