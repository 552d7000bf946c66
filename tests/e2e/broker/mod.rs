//! The broker: real credentials stay outside, and the model's API is no way out.

pub mod api;
mod budget;
mod claude;
mod clouds;
pub mod credentials;
mod logins;
mod upstream;

use std::process::Command;

use serde_json::Value;

use crate::harness::World;
use crate::harness::mock::{Mock, Request};

/// `api PATH [CURL ARGS]` calls the broker with the jail's key, and prints the reply and its status.
const PRELUDE: &str = r#"#!/bin/sh
api() { p=$1; shift; curl -sS -w ' =%{http_code}\n' -H "x-api-key: $ANTHROPIC_API_KEY" "$ANTHROPIC_BASE_URL$p" "$@"; }
ask() { api /v1/messages -d '{"model":"claude-haiku-4-5","stream":true}' "$@"; }
"#;

/// A headless agent in the work folder, under a profile with this text.
fn agent(world: &World, profile: &str) -> Command {
    let profile = world.write("~/own.yaml", format!("description: A test's own\n{profile}"));
    world.brig(&["run", &profile, ".", "-p", "Go on."])
}

/// The same, with a shell script in Claude Code's place and `mock` as the API.
fn scripted_agent(world: &World, mock: &Mock, profile: &str, script: &str) -> Command {
    let mut command = mock.upstream_of(agent(world, profile));
    command.env("BRIG_CLAUDE", world.write_program("~/bin/claude", &format!("{PRELUDE}{script}")));
    command
}

/// The requests for a message, of all that a server saw.
fn messages(requests: Vec<Request>) -> Vec<Request> {
    requests.into_iter().filter(|request| request.path.split('?').next() == Some("/v1/messages")).collect()
}

fn logged_costs(world: &World) -> Vec<f64> {
    crate::network::audit(world).iter().filter_map(|line: &Value| line["cost_usd"].as_f64()).collect()
}
