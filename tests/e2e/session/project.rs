//! The `project` and `sdk` sections, and the folders that sessions work in.

use serde_json::json;

use super::{completed, live, scripted};
use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World};

const SKILL: &str = "---\nname: s\ndescription: skill-canary\n---\nBody";

#[test]
fn the_project_is_scaffolded_and_committed() {
    let world = World::new();
    world.write("~/suite/s/SKILL.md", SKILL);
    world.write("~/suite/dir/agents/a.md", "from claude_dir");
    world.write("~/suite/dir/.credentials.json", "a real login");
    world.write("~/.gitconfig", "[commit]\ngpgsign = true");
    let config = "prompt: go\nproject:\n  claude_md: md-canary\n  skills: [s]\n  settings: {env: {FROM: settings}}\n  claude_dir: dir\n  \
                  files: {src/a.txt: A, .env: FIXTURE=1}\n  git_init: true\n  git_commit: true";
    let look = "echo $FROM; git status --short; git ls-files | xargs; cat .env; echo x > .env; ls -A $CLAUDE_CONFIG_DIR/agents; cat $CLAUDE_CONFIG_DIR/.credentials.json";
    let mock = Mock::model([bash(look)]);
    let transcript = completed(mock.upstream_of(live(&world, config)));
    let seen = transcript.texts("text")[0];
    assert!(
        seen.contains("settings\n.claude/settings.json .claude/skills/s/SKILL.md .env CLAUDE.md src/a.txt\nFIXTURE=1"),
        "{seen}"
    );
    assert!(seen.contains("Read-only") && seen.contains("a.md") && !seen.contains("a real login"), "{seen}");
    assert!(["md-canary", "skill-canary"].iter().all(|canary| mock.requests()[0].body.contains(canary)));
    assert_eq!(
        world.outside(&format!("ls -A {} | xargs", transcript.project().display())).stdout,
        ".claude .env .git CLAUDE.md src\n"
    );
}

#[test]
fn sdk_keys_reach_the_agent() {
    let world = World::new();
    world.write("~/suite/plug/.claude-plugin/plugin.json", r#"{"name": "plug"}"#);
    let source = world.write("~/suite/plug/skills/s/SKILL.md", SKILL);
    let server = r#"import json, sys
for line in sys.stdin:
    m = json.loads(line)
    tools = [{"name": "ping", "description": "mcp-canary", "inputSchema": {"type": "object"}}]
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}, "tools": tools}
    if "id" in m: print(json.dumps({"jsonrpc": "2.0", "id": m["id"], "result": result}), flush=True)"#;
    let config = json!({
        "prompt": "go", "model": "claude-sonnet-4-6", "effort": "low", "disallowed_tools": ["Grep"],
        "sdk": {
            "system_prompt": {"preset": "claude_code", "append": "append-canary"}, "thinking": {"type": "disabled"}, "env": {"GIVEN": "given"},
            "agents": {"reviewer": {"description": "agent-canary", "prompt": "Review."}}, "plugins": [{"type": "local", "path": "plug"}],
            "mcp_servers": {"m": {"command": "python3", "args": ["-c", server]}},
        },
    });
    let mock = Mock::model([bash("echo $GIVEN; find /run/brig/plugins -name SKILL.md -exec sh -c 'echo x >> {}' ';'")]);
    let transcript = completed(mock.upstream_of(live(&world, &config.to_string())));
    let request = &mock.requests()[0];
    for canary in ["append-canary", "agent-canary", "plug:s", "mcp-canary"] {
        assert!(request.body.contains(canary), "{canary}");
    }
    let body = request.json();
    assert_eq!(
        [&body["model"], &body["output_config"]["effort"], &body["thinking"]["type"]],
        ["claude-sonnet-4-6", "low", "disabled"]
    );
    assert!(request.tools().contains(&"Glob".into()) && !request.tools().contains(&"Grep".into()));
    assert!(transcript.texts("text")[0].starts_with("given") && transcript.texts("text")[0].contains("Read-only"));
    assert_eq!(std::fs::read_to_string(source).unwrap(), SKILL);
}

#[test]
fn a_custom_system_prompt_replaces_the_preset() {
    let world = World::new();
    let mock = Mock::model([]);
    completed(mock.upstream_of(live(&world, "prompt: go\ntools: []\nsdk: {system_prompt: '--custom prompt', thinking: {type: enabled, budget_tokens: 2000}}")));
    let (body, tools) = (mock.requests()[0].json(), mock.requests()[0].tools());
    assert!(body["system"].to_string().contains("--custom prompt") && body["system"].to_string().len() < 1000);
    assert_eq!((&body["thinking"]["budget_tokens"], tools.len()), (&json!(2000), 0));
}

#[test]
fn every_permission_mode_starts() {
    for (mode, writes) in [("default", true), ("acceptEdits", true), ("dontAsk", false), ("plan", true)] {
        let world = World::new();
        let transcript = completed(scripted(
            &world,
            &format!("prompt: go\npermission_mode: {mode}"),
            &[json!({"tool": "Write", "input": {"file_path": "f", "content": ""}})],
        ));
        assert_eq!(transcript.project().join("f").exists(), writes, "{mode}");
    }
}

#[test]
fn workdir_uses_a_folder_and_replaces_nothing_in_it() {
    let world = World::new();
    world.write("CLAUDE.md", "mine");
    world.write("old", "");
    world.write("kept", "");
    let mock = Mock::model([bash("rm old; echo x >> given")]);
    let mut command = mock.upstream_of(live(&world, "prompt: go\nproject: {claude_md: md-canary, files: {given: G}}"));
    let transcript = command.args(["--workdir", "."]).ran().ok().transcript();
    assert_eq!(
        (transcript.project(), &transcript.0["files_changed"]),
        (world.work.as_path(), &json!(["given", "old"]))
    );
    assert!(mock.requests()[0].body.contains("md-canary") && world.read("CLAUDE.md") == "mine");
    command.ran().exits(1).says("would replace");
    assert_eq!(world.read("given"), "Gx\n");

    let held = scripted(&world, "prompt: go", &[bash("echo x > new")])
        .args(["--workdir", ".", "--review"])
        .ran()
        .ok()
        .transcript();
    assert!(held.0["files_changed"] == json!(["new"]) && !world.exists("new"));
}

#[test]
fn only_brigs_own_old_projects_are_removed() {
    let world = World::new();
    let run = || {
        completed(scripted(&world, "prompt: go", &[bash("mkdir -p closed/in && chmod 0 closed")])).project().to_owned()
    };
    let (old, recent, edited) = (run(), run(), run());
    let (folder, target) = (old.parent().unwrap().display(), world.write("~/target/file", ""));
    let others = format!("{folder}/notes $TMPDIR/scuttlerun-project-abc $TMPDIR/project-abc");
    let age = format!(
        "mkdir {others} && ln -s ~/target {folder}/project-abc && touch -h -d '8 days ago' {others} {folder}/project-abc ~/target {} {}",
        old.display(),
        edited.display()
    );
    world
        .outside(&format!(
            "chmod 700 {0}/closed && find {0} -exec touch -d '8 days ago' {{}} + && chmod 0 {0}/closed",
            old.display()
        ))
        .ok();
    world.outside(&format!("{age} && touch -d '6 days ago' {}", recent.display())).ok();
    run();
    assert!(!old.exists() && recent.exists() && edited.exists());
    world.outside(&format!("ls -d {others} {target}")).ok();
}

#[test]
fn claude_codes_own_sandbox_stays_off_and_the_projects_folder_is_private() {
    let world = World::new();
    let config = "prompt: go\nproject: {settings: {sandbox: {enabled: true}}}";
    let look = bash("echo ran-$((1 + 1)); grep -c 'sandbox.:{.enabled.:false' /run/brig/settings.json | sed s/^/off-/");
    scripted(&world, config, &[look]).ran().ok().prints("ran-2").prints("off-1");
    world.outside("stat -c %a $TMPDIR/brig-*").ok().prints("700");
}

#[test]
fn the_agent_can_lock_and_replace_its_own_config() {
    let chores = "cd $CLAUDE_CONFIG_DIR && mkdir own.lock && cp .claude.json t && mv t .claude.json && touch ~/x.lock";
    scripted(&World::new(), "prompt: go", &[bash(&format!("{chores} && echo done-$?"))]).ran().ok().prints("done-0");
}
