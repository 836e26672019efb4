//! A bar with rate and time left on a terminal; a log line every few seconds elsewhere.

use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use crate::words::{duration, printable, thousands};
use crate::{Control, Phase, Progress};

const TICK: Duration = Duration::from_millis(200);
const LOG_EVERY: Duration = Duration::from_secs(5);

pub struct Watcher {
    control: Control,
    bars: MultiProgress,
}

impl Watcher {
    pub fn new(control: &Control, bars: MultiProgress) -> Self {
        Self { control: control.clone(), bars }
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Shows the work's progress until it ends.
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> T {
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            _ = out.write_str(&thousands(state.per_sec() as u64))
        };
        let style =
            ProgressStyle::with_template("{prefix:>9} [{wide_bar}] {human_pos}/{human_len}  {rate}/s  {eta} left{msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("rate", rate).progress_chars("=> ");
        let bar = self.bars.add(ProgressBar::no_length().with_style(style));
        let result = tokio::select! {
            result = work => result,
            never = self.draw(&bar) => never,
        };
        bar.finish_and_clear();
        result
    }

    async fn draw<T>(&self, bar: &ProgressBar) -> T {
        let (mut step, mut logged_at) = (0, Instant::now());
        loop {
            tokio::time::sleep(TICK).await;
            let Progress { phase, step: current, done, total } = self.control.progress();
            if phase == Phase::Idle {
                continue;
            }
            let (name, waiting) = (phase.name(), self.control.live().waiting);
            if std::mem::replace(&mut step, current) != current {
                bar.reset();
                bar.set_prefix(name);
            }
            bar.set_length(total.max(done));
            bar.set_position(done);
            bar.set_message(
                waiting.as_deref().map(|why| format!("\n{:>9} {}", "waiting", printable(why))).unwrap_or_default(),
            );
            if self.bars.is_hidden() && logged_at.elapsed() >= LOG_EVERY {
                logged_at = Instant::now();
                let (rate, left) = (bar.per_sec() as u64, duration(bar.eta()));
                tracing::info!(done, total, rate, left, waiting, "{name}");
            }
        }
    }
}
