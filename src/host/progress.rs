//! The live line on a terminal's stderr.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::host::text::inert_line;

const PATIENCE: Duration = Duration::from_millis(400);

/// Shows nothing unless stderr is a terminal.
#[derive(Clone)]
pub struct Progress {
    /// Locked while something else is printed.
    line: Arc<Mutex<ProgressBar>>,
    is_shown: bool,
    started: Instant,
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

impl Progress {
    pub fn new() -> Progress {
        let line = styled(ProgressBar::no_length(), "{wide_msg}");
        Progress { is_shown: !line.is_hidden(), line: Arc::new(line.into()), started: Instant::now() }
    }

    pub fn is_shown(&self) -> bool {
        self.is_shown
    }

    /// Shows `text` and the time so far. It never waits for [`Progress::around`], whose reader may have stalled.
    pub fn show(&self, text: &str) {
        let Ok(line) = self.line.try_lock() else { return };
        let seconds = self.started.elapsed().as_secs();
        line.set_message(format!("{} · {}:{:02}", inert_line(text), seconds / 60, seconds % 60));
        if line.is_finished() {
            line.reset();
        }
    }

    /// Takes the line away, and keeps it away while something else is printed.
    pub fn around<T>(&self, print: impl FnOnce() -> T) -> T {
        if !self.is_shown {
            return print();
        }
        let line = crate::host::threads::locked(&self.line);
        line.finish_and_clear();
        print()
    }

    pub fn clear(&self) {
        if let Ok(line) = self.line.try_lock() {
            line.finish_and_clear();
        }
    }
}

/// A bar that is `done` parts in `all` full, with the two numbers.
pub fn bar(done: usize, all: usize) -> String {
    const CELLS: usize = 24;
    let full = (done * CELLS / all.max(1)).min(CELLS);
    format!("{}{} {done}/{all}", "█".repeat(full), "░".repeat(CELLS - full))
}

/// A bar on a terminal's stderr, which appears only once the work has taken a while and goes when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn of_bytes(label: &'static str, total: u64) -> Bar {
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden()).with_message(label);
        Bar(styled(bar, "brig: {msg} {wide_bar} {bytes}/{total_bytes}"))
    }

    pub fn advance(&self, bytes: u64) {
        if self.0.is_hidden() && self.0.elapsed() > PATIENCE {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(bytes);
    }
}
