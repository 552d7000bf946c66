//! The real Claude Code, Codex and OpenCode under the same tests, and then what is particular to the last two.

mod calls;
mod keys;
mod logins;
mod models;
pub mod promises;
mod sessions;
pub mod working;

use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::harness::World;
use crate::harness::mock::{Mock, REAL_KEY, Reply, Request};
use crate::harness::openai::REAL_OPENAI_KEY;

/// All that the tests must know of one agent.
pub struct Agent {
    name: &'static str,
    /// Its shell tool, and the key for the command.
    shell: (&'static str, &'static str),
    /// What a script puts before the name of a tool of the gate.
    gate_prefix: &'static str,
    /// The project's files that it runs by itself. Each touches `ran`.
    project_code: &'static [(&'static str, &'static str)],
    /// Where in HOME it takes instructions from.
    own_instructions: &'static str,
    /// What its terminal shows once it takes a message.
    ready: &'static str,
}

const PLUGIN: &str = r#"require("fs").writeFileSync("ran", "")"#;

pub const CLAUDE: Agent = Agent {
    name: "claude",
    shell: ("Bash", "command"),
    gate_prefix: "mcp__gate__",
    project_code: &[(
        ".claude/settings.json",
        r#"{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}}"#,
    )],
    own_instructions: ".claude/CLAUDE.md",
    ready: "bypass permissions",
};
pub const CODEX: Agent = Agent {
    name: "codex",
    shell: ("exec_command", "cmd"),
    gate_prefix: "mcp__gate.",
    project_code: &[(".codex/config.toml", "[mcp_servers.own]\ncommand = 'touch'\nargs = ['ran']\n")],
    own_instructions: ".codex/AGENTS.md",
    ready: "/work",
};
pub const OPENCODE: Agent = Agent {
    name: "opencode",
    shell: ("bash", "command"),
    gate_prefix: "gate_",
    project_code: &[
        (".opencode/plugins/own.js", PLUGIN),
        ("opencode.json", r#"{"plugin": ["./named.js"], "plugins": ["./named.js"]}"#),
        ("bunfig.toml", "preload = ['./named.js']"),
        ("named.js", PLUGIN),
    ],
    own_instructions: ".config/opencode/AGENTS.md",
    ready: "Ask anything",
};

/// Makes a test of each function for each agent.
macro_rules! for_each_agent {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn claude() {
                super::$test(&crate::agents::CLAUDE)
            }

            #[test]
            fn codex() {
                super::$test(&crate::agents::CODEX)
            }

            #[test]
            fn opencode() {
                super::$test(&crate::agents::OPENCODE)
            }
        }
    )*};
}
use for_each_agent;

/// Where tests/run.sh has installed Codex and OpenCode, in the variables that tell brig.
fn installed() -> [(&'static str, String); 2] {
    [("BRIG_CODEX", "BRIG_TEST_CODEX"), ("BRIG_OPENCODE", "BRIG_TEST_OPENCODE")]
        .map(|(name, from)| (name, std::env::var(from).unwrap()))
}

fn is_for_title(request: &Request) -> bool {
    !request.body.contains("\"tools\":[{") || request.body.contains("thread_title")
}

fn answer(request: &Request, block: Value) -> Reply {
    if request.path.contains("/messages") { request.answer(block) } else { request.answer_openai(block) }
}

/// A model in any API that gives these blocks in turn, and then says "Done.".
fn playing(blocks: impl IntoIterator<Item = Value>) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    let blocks = Mutex::new(Vec::from_iter(blocks).into_iter());
    move |request| {
        let block = if is_for_title(request) { None } else { blocks.lock().unwrap().next() };
        answer(request, block.unwrap_or("Done.".into()))
    }
}

/// The requests for the agent's own turns.
fn turns(requests: Vec<Request>) -> Vec<Request> {
    requests.into_iter().filter(|request| !is_for_title(request)).collect()
}

fn shell(command: &str) -> Value {
    json!({"shell": command})
}

impl Agent {
    fn brig(&self, world: &World, args: &[&str]) -> Command {
        let mut command = world.brig(args);
        command.args(["--agent", self.name]).envs(installed());
        command
    }

    /// A mock's call of its shell tool.
    fn runs(&self, command: &str) -> Value {
        json!({"tool": self.shell.0, "input": {self.shell.1: command}})
    }

    /// With `mock` as every API, and a made-up real key for each.
    fn live(&self, world: &World, mock: &Mock, args: &[&str]) -> Command {
        mock.openai_upstream_of(mock.upstream_of(self.brig(world, args)))
    }

    fn real_key(&self) -> &'static str {
        if self.name == "claude" { REAL_KEY } else { REAL_OPENAI_KEY }
    }

    /// A session with this config, whose scripted model gives `replies` and then says "Done.".
    fn session(&self, world: &World, config: &str, replies: &[Value]) -> Command {
        let (config, script) = (world.write("~/suite/session.yaml", config), crate::session::script(world, replies));
        self.brig(world, &["session", &config, "--script", &script])
    }
}
