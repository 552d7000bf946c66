//! Which of the two Linux backends a test's jails have.

use std::cell::Cell;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Namespaces,
    Landlock,
}

thread_local! {
    static FORCED: Cell<Option<Backend>> = const { Cell::new(None) };
}

impl Backend {
    /// Each `World` that `test` makes forces this backend.
    pub fn run(self, test: fn()) {
        FORCED.set(Some(self));
        test();
        FORCED.set(None);
    }

    /// Outside the table in `guards.rs` there is none, and brig chooses.
    pub(super) fn forced() -> Option<Backend> {
        FORCED.get()
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Backend::Namespaces => "namespaces",
            Backend::Landlock => "landlock",
        }
    }
}
