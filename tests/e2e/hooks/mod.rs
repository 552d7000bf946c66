//! Hooks, the formatter, the status line, their set-up and their logs.

mod agent;
mod doctor;
mod events;
mod format;
mod outside;
mod settings;
mod status_line;

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

const UNTIDY: &str = "Title\n=====\n*  one\n*  two";
const TIDY: &str = "# Title\n\n- one\n- two\n";

/// A command line, run by `name`, with both `brig` and `scut` on PATH.
fn installed(world: &World, name: &str, args: &[&str]) -> Command {
    let bin = world.path("~/bin");
    if std::fs::create_dir(&bin).is_ok() {
        for name in ["brig", "scut"] {
            std::os::unix::fs::symlink(brig_binary(), bin.join(name)).unwrap();
        }
    }
    let mut command = world.command(name);
    command.args(args).env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", bin.display()));
    command
}

#[track_caller]
fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}
