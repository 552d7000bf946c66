//! The live line on a terminal's stderr.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::Term;

use crate::host::text::inert_line;

const REDRAW: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_millis(400);
const CLEAR: &str = "\r\x1b[K";

/// Shows nothing unless stderr is a terminal.
#[derive(Clone)]
pub struct Progress {
    terminal: Option<Term>,
    started: Instant,
    /// When the line was drawn, while it is on the screen.
    drawn: Arc<Mutex<Option<Instant>>>,
}

impl Progress {
    pub fn new() -> Progress {
        let is_able =
            |terminal: &Term| terminal.is_term() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Progress { terminal: Some(Term::stderr()).filter(is_able), started: Instant::now(), drawn: Arc::default() }
    }

    pub fn is_shown(&self) -> bool {
        self.terminal.is_some()
    }

    /// Shows `text` and the time so far. It never waits for [`Progress::around`], whose reader may have stalled.
    pub fn show(&self, text: &str) {
        let (Some(terminal), Ok(mut drawn)) = (&self.terminal, self.drawn.try_lock()) else { return };
        if drawn.is_none_or(|at| at.elapsed() > REDRAW) {
            let seconds = self.started.elapsed().as_secs();
            let line = format!("{} · {}:{:02}", inert_line(text), seconds / 60, seconds % 60);
            let width = usize::from(terminal.size().1).saturating_sub(1).max(1);
            let _ = terminal.write_str(&format!("{CLEAR}{}", console::truncate_str(&line, width, "…")));
            *drawn = Some(Instant::now());
        }
    }

    /// Takes the line away, and keeps it away while something else is printed.
    pub fn around<T>(&self, print: impl FnOnce() -> T) -> T {
        let Some(terminal) = &self.terminal else { return print() };
        let mut drawn = crate::host::threads::locked(&self.drawn);
        drawn.take().map(|_| terminal.write_str(CLEAR));
        print()
    }

    pub fn clear(&self) {
        if let (Some(terminal), Ok(mut drawn)) = (&self.terminal, self.drawn.try_lock()) {
            drawn.take().map(|_| terminal.write_str(CLEAR));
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
pub struct Bar(indicatif::ProgressBar);

impl Bar {
    pub fn of_bytes(label: &'static str, total: u64) -> Bar {
        let bar = indicatif::ProgressBar::hidden().with_message(label);
        bar.set_length(total);
        let style = indicatif::ProgressStyle::with_template("brig: {msg} {wide_bar} {bytes}/{total_bytes}");
        style.into_iter().for_each(|style| bar.set_style(style));
        Bar(bar)
    }

    pub fn advance(&self, bytes: u64) {
        if self.0.is_hidden() && self.0.elapsed() > PATIENCE && Progress::new().is_shown() {
            self.0.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        self.0.inc(bytes);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
