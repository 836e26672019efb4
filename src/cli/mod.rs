//! The command line: the only place that prints.

mod args;
mod demo;
mod logs;
mod output;
mod peek;
mod progress;
mod run;
mod runs;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use self::args::{Cli, Command};
use self::output::Output;
use crate::sink::Sinks;
use crate::{Control, Error, Options, Result, Run};

/// Runs the command that the process was started with, and exits with its code. Job files may name these sinks.
pub fn main(sinks: &Sinks) -> ! {
    let cli = Cli::parse();
    let output = Output { json: cli.json, json_logs: cli.log_format == args::LogFormat::Json };
    let bar = logs::start(output.json_logs);
    let control = Control::default();
    let result = tokio::runtime::Runtime::new().map_err(Error::internal).and_then(|runtime| {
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
                &serde_json::json!({ "schema": 1, "job": job.name(), "valid": true }),
                format!("{} is a valid job\n", job.name()),
            )
        }
        Command::Plan { job, quick } => {
            output.report(&watcher.watch(crate::plan(&job.load(sinks)?, *quick, &options, control)).await?)
        }
        Command::Run { job, fresh, resume, how } => {
            let (job, options) = (job.load(sinks)?, Options { fresh: *fresh, resume: *resume, ..how.options(options) });
            run::run(&job, Run::prepare(&job, &options, control), how.yes, output, watcher).await
        }
        Command::Retry { job, in_doubt, how } => {
            let (job, options) = (job.load(sinks)?, how.options(options));
            run::run(&job, Run::prepare_retry(&job, *in_doubt, &options, control), how.yes, output, watcher).await
        }
        Command::Reconcile { job, record } => {
            output.report(&watcher.watch(crate::reconcile(&job.load(sinks)?, &record.options(options), control)).await?)
        }
        Command::Runs { job } => runs::run(job.as_deref(), &options, output).await,
        Command::Peek { job, count } => peek::run(&job.load(sinks)?, *count, output, control).await,
        Command::Migrate { job, print: true } => {
            let ddl = crate::migration(&job.load(sinks)?)?;
            output.result(&serde_json::json!({ "schema": 1, "ddl": ddl }), ddl)
        }
        Command::Migrate { job, print: false } => {
            let url = control.until_stopped(crate::migrate(&job.load(sinks)?)).await?.to_string();
            output.result(
                &serde_json::json!({ "schema": 1, "database": url }),
                format!("kreplay_idempotency is in place at {url}\n"),
            )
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
