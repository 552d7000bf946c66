//! The egress: allowed hosts just work, and nothing else leaves.

pub mod allow;
mod bad_input;
pub mod beside;
mod clients;
mod company;
mod log;
mod menu;
pub mod paths;
pub mod ports;
mod requests;
mod running;
pub mod servers;

use std::process::Command;

use serde_json::Value;

use crate::harness::World;

/// A jail that may reach `allowed.test` on this port of the host, which its script has as `$PORT`.
fn allowing(world: &World, port: u16, flags: &[&str], script: &str) -> Command {
    let own =
        [format!("--allow-domain=allowed.test:{port}"), format!("--host-port={port}"), format!("--env=PORT={port}")];
    servers::trusting(world, world.jail(&[&own.each_ref().map(String::as_str), flags].concat(), script))
}

/// A shell script that runs this Python, where `proxy()` and `direct()` open a socket and `drain` reads one to its end.
fn python(code: &str) -> String {
    let prelude = r#"
import os, socket, struct, threading, time
socket.setdefaulttimeout(50)
PORT = int(os.environ.get("PORT", 0))
def proxy(): return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rsplit(":", 1)[1])))
def direct(host="allowed.test"): return socket.create_connection((host, PORT))
def drain(s): return b"".join(iter(lambda: s.recv(1 << 20), b""))
"#;
    format!("python3 - <<'END'{prelude}{code}\nEND")
}

/// The latest session's audit log.
pub fn audit(world: &World) -> Vec<Value> {
    world.run(&["log", "--json"]).ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
