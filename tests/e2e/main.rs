//! End-to-end tests of the real binary in real jails. Start them with `tests/run.sh`.

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod harness;

mod manual;

mod macos;
mod packaging;
mod portable;
mod rooms;

#[cfg(target_os = "linux")]
mod agents;
#[cfg(target_os = "linux")]
mod batch;
#[cfg(target_os = "linux")]
mod broker;
#[cfg(target_os = "linux")]
mod containers;
#[cfg(target_os = "linux")]
mod dialects;
#[cfg(target_os = "linux")]
mod guards;
#[cfg(target_os = "linux")]
mod hooks;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
mod invariants;
#[cfg(target_os = "linux")]
mod jail;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod profiles;
#[cfg(target_os = "linux")]
mod properties;
#[cfg(target_os = "linux")]
mod session;
#[cfg(target_os = "linux")]
mod tools;
#[cfg(target_os = "linux")]
mod workspace;
