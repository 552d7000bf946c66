//! The live line on a terminal's stderr.

use std::io::IsTerminal;

use indicatif::{ProgressBar, ProgressStyle};

/// Shows nothing unless stderr is a terminal.
#[derive(Clone)]
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn new() -> Progress {
        let style = ProgressStyle::with_template("{spinner} {msg} · {elapsed}")
            .ok()
            .filter(|_| std::io::stderr().is_terminal());
        Progress(style.map(|style| ProgressBar::new_spinner().with_style(style)))
    }

    pub fn is_shown(&self) -> bool {
        self.0.is_some()
    }

    pub fn show(&self, turn: usize, activity: &str, cost_usd: f64) {
        if let Some(bar) = &self.0 {
            bar.set_message(format!(
                "turn {turn} · {} · ${cost_usd:.4}",
                crate::text::inert_line(&crate::text::clip(activity, 30))
            ));
            bar.tick();
        }
    }

    /// Takes the line away while something else is printed.
    pub fn around<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    pub fn clear(&mut self) {
        self.0.take().iter().for_each(ProgressBar::finish_and_clear);
    }
}
