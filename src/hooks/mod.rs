//! Hooks, the formatter, the status line and their set-up.
