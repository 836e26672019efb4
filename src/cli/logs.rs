//! Logs on standard error, which share it with the progress bar.

use std::io::{self, IsTerminal, Write};

use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing_subscriber::EnvFilter;

use crate::words::printable;

/// Takes one event at a time.
struct Stderr {
    bars: MultiProgress,
    json: bool,
}

impl Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // A message may quote a record, which must not forge a line or move the cursor.
        let text = String::from_utf8_lossy(event);
        let line = if self.json { text.into_owned() } else { printable(text.trim_end()) + "\n" };
        // A closed terminal is no reason to stop a replay.
        _ = self.bars.suspend(|| io::stderr().write_all(line.as_bytes()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns where progress bars go; it is hidden unless a person is watching.
pub fn start(json: bool) -> MultiProgress {
    let is_watched = !json && io::stderr().is_terminal();
    let bars = MultiProgress::with_draw_target(if is_watched {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    });
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,kreplay=info"));
    // sqlx would log the values of a URL's options that it does not know, and every statement of a migration.
    let filter = ["sqlx_postgres::options=off", "sqlx::postgres::notice=warn"]
        .into_iter()
        .flat_map(str::parse)
        .fold(filter, EnvFilter::add_directive);
    let shared = bars.clone();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(move || Stderr { bars: shared.clone(), json });
    _ = match (json, is_watched) {
        (true, _) => logs.json().flatten_event(true).try_init(),
        (false, true) => logs.with_target(false).without_time().try_init(),
        (false, false) => logs.with_target(false).try_init(),
    };
    bars
}
