//! A key that an agent cannot honour is an error that names it.

use super::{Agent, CODEX, OPENCODE};
use crate::harness::{Run, World};

#[track_caller]
fn refuses(agent: &Agent, config: &str, key: &str) {
    let world = World::new();
    let mut command = agent.session(&world, &format!("prompt: Go.\n{config}"), &[]);
    command.arg("--dry-run").ran().exits(1).says(&format!("cannot honour `{key}"));
}

#[test]
fn the_keys_of_claude_code_are_refused() {
    let cases = [
        ("permission_mode: plan", "permission_mode"),
        ("from_user: all", "from_user"),
        ("from_project: [mcp]", "from_project"),
        ("extends: default\nhooks: {status_line: true}", "hooks.status_line"),
        ("hooks: {format: true}", "hooks.format"),
        ("project: {settings: {}}", "project.settings"),
        ("sdk: {thinking: {type: disabled}}", "sdk.thinking"),
        ("sdk: {agents: {a: {description: d, prompt: p}}}", "sdk.agents"),
        ("sdk: {mcp_servers: {a: {command: c, alwaysLoad: true}}}", "sdk.mcp_servers.a.alwaysLoad"),
        ("additional_tools: [WebSearch]", "additional_tools"),
        ("tools: [Bash, NotebookEdit]", "tools"),
        ("disallowed_tools: ['Bash(rm:*)']", "disallowed_tools"),
        ("disallowed_tools: [mcp__own__delete]", "disallowed_tools"),
        ("disallowed_tools: [Bsh]", "disallowed_tools"),
        ("disallowed_tools: [Edit]", "disallowed_tools"),
    ];
    for (config, key) in cases {
        [CODEX, OPENCODE].iter().for_each(|agent| refuses(agent, config, key));
    }
}

#[test]
fn each_refuses_what_only_it_lacks() {
    refuses(&CODEX, "tools: [Read]", "tools");
    refuses(&CODEX, "disallowed_tools: [Write, Edit]", "disallowed_tools");
    refuses(&CODEX, "sdk: {mcp_servers: {a: {type: sse, url: 'https://example.com'}}}", "sdk.mcp_servers.a.type");
    refuses(&CODEX, "disallowed_tools: [Read, Glob, Grep]", "disallowed_tools");
    refuses(&OPENCODE, "auth: subscription", "auth");
    refuses(&OPENCODE, "effort: high", "effort");
    refuses(&OPENCODE, "user: {answers: {colour: Green}}", "user.answers");
    refuses(&OPENCODE, "sandbox: {network: {allow_local_binding: false}}", "sandbox.network.allow_local_binding");
}

#[test]
fn a_login_cannot_be_passed_in() {
    let world = World::new();
    for (agent, variable) in [(CODEX, "CODEX_API_KEY"), (CODEX, "OPENAI_BASE_URL"), (OPENCODE, "ANTHROPIC_API_KEY")] {
        let mut command = agent.session(&world, "prompt: Go.", &[]);
        command.args(["--env", variable]).env(variable, "made-up").ran().exits(1).says("cannot be given to the agent");
    }
}

#[test]
fn an_unknown_agent_and_a_shell_beside_a_tool_are_errors() {
    let world = World::new();
    crate::session::live(&world, "prompt: Go.\nagent: codx").ran().exits(1).says("session.yaml:2").says("codex");
    let both = serde_json::json!({"shell": "true", "tool": "Bash"});
    CODEX.session(&world, "prompt: Go.", &[both]).ran().exits(1).says("a `shell`");
}

#[test]
fn a_dry_run_with_no_login_refuses_what_the_real_run_does() {
    let world = World::new();
    let cases = [
        ("auth: subscription", "namespaces", "cannot honour `auth`"),
        ("sandbox: {limits: {tmp_size: 1GiB}}", "landlock", "landlock"),
    ];
    for (config, backend, cause) in cases {
        world.write("a.yaml", format!("prompt: Go.\n{config}"));
        let run = |args: &[&str]| OPENCODE.brig(&world, args).args(["a.yaml", "--backend", backend]).ran();
        run(&["session", "-n"]).exits(1).says(cause);
        run(&["batch", "-n", "--out=out"]).exits(1).says(cause).prints("invalid");
    }
}
