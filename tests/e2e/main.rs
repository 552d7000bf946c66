//! End-to-end tests of the real binary in real jails. Start them with `tests/run.sh`.

mod harness;

mod batch;
mod broker;
mod hooks;
mod hosts;
mod jail;
mod network;
mod packaging;
mod profiles;
mod repository;
mod review;
mod session;
