//! End-to-end tests of the real binary in real jails. Start them with `tests/run.sh`.

mod harness;

mod hooks;

mod repository;
mod review;
