//! The user's and the project's own set-up, as far as a config names it.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::state::last_request;
use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World};

/// Notes that it has started, and with what. That is all that these tests ask of a server.
fn server(mark: &str, variables: serde_json::Value) -> serde_json::Value {
    json!({"command": "sh", "args": ["-c", format!("env > {mark}")], "env": variables})
}

fn described(world: &World, path: &str, name: &str) {
    world.write(path, format!("---\nname: {name}\ndescription: {name}-text\n---\n{name}-body"));
}

fn users_set_up(world: &World) {
    let home = world.home.display();
    world.write("~/.claude/CLAUDE.md", "user-md @style.md");
    world.write("~/.claude/style.md", "user-import");
    described(world, "~/skills/linked/SKILL.md", "user-skill");
    world.write("~/.claude/skills/.keep", "");
    symlink("../../skills/linked", world.path("~/.claude/skills/linked")).unwrap();
    described(world, "~/.claude/agents/a.md", "user-agent");
    described(world, "~/.claude/commands/c.md", "user-command");
    let plugin = format!("{home}/.claude/plugins/cache/shop/tools/1.0");
    described(world, &format!("{plugin}/skills/p/SKILL.md"), "user-plugin");
    world.write(&format!("{plugin}/.claude-plugin/plugin.json"), r#"{"name": "tools"}"#);
    let installed = json!({"version": 2, "plugins": {"tools@shop": [{"scope": "user", "installPath": plugin}]}});
    world.write("~/.claude/plugins/installed_plugins.json", installed.to_string());
    world.write_program("~/.claude/scripts/start.sh", "#!/bin/sh\necho user-hook-$1");
    let hooks = ["~/.claude/scripts/start.sh tilde".to_owned(), format!("{home}/.claude/scripts/start.sh whole")];
    let settings = json!({
        "hooks": {"SessionStart": [{"hooks": hooks.map(|command| json!({"type": "command", "command": command}))}]},
        "env": {"EDITION": "user-variable", "SHOP_TOKEN": "canary-token", "ANTHROPIC_BASE_URL": "http://example.test"},
        "permissions": {"deny": ["Read(~/.claude/private.txt)"], "allow": ["Bash(curl -H \"Authorization: Bearer canary-header\")"]},
    "statusLine": {"type": "command", "command": "~/.claude/scripts/start.sh --token canary-argument"},
    "apiKeyHelper": "echo canary-key",
        "enabledPlugins": {"tools@shop": true},
    });
    world.write("~/.claude/settings.json", settings.to_string());
    world.write("~/skills/linked/.env", "KEY=canary-beside");
    let with_keys = json!({"command": "true", "args": ["--config", r#"{"apiKey":"canary-json"}"#, "--header", "X-Team: canary-team"]});
    let servers = json!({"other": with_keys, "m": server("user-server", json!({"MODE": "plain", "API_KEY": "canary-server-key"}))});
    world.write("~/.claude.json", json!({"mcpServers": servers, "oauthAccount": "canary-account"}).to_string());
    for private in [
        "projects/other/1.jsonl",
        "history.jsonl",
        ".credentials.json",
        "file-history/a",
        "unheard-of/log",
        "private.txt",
    ] {
        world.write(&format!("~/.claude/{private}"), "canary-private");
    }
}

fn found(request: &str, marks: &str) -> String {
    Vec::from_iter(marks.split(' ').filter(|mark| request.contains(mark))).join(" ")
}

const USERS: &str = "user-md user-import user-skill-text user-agent-text user-command-text user-plugin-text user-hook-tilde user-hook-whole user-variable";

#[test]
fn from_user_brings_the_named_parts_and_no_conversation_or_login() {
    let world = World::new();
    users_set_up(&world);
    let look = [bash(
        "echo $EDITION; grep -rhs can''ary- ~/.claude ~/.claude.json /run/brig --exclude='*-*-*.jsonl'; env | grep can''ary-",
    )];
    let request = |parts: &str| last_request(&world, &["default", ".", "--from-user", parts, "-p", "go"], &look);
    assert_eq!(found(&request("skills,claude_md"), USERS), "user-md user-import user-skill-text");
    assert!(!world.exists("user-server"));
    let all = request("all");
    assert_eq!(found(&all, USERS), USERS);
    assert!(!all.contains("canary-"));
    assert!(world.read("user-server").contains("MODE=plain") && !world.read("user-server").contains("canary"));
    assert!(
        last_request(&world, &["resume", "-p", "go"], &[bash("echo again:$EDITION")]).contains("again:user-variable")
    );
    world.run(&["default", ".", "--from-user", "all", "--print"]).ok().prints("SHOP_TOKEN").never_shows("canary");
    world.run(&["default", ".", "--from-user", "skils"]).exits(125).says("did you mean `skills`?");
}

#[test]
fn claude_dir_leaves_conversations_and_logins_out() {
    let world = World::new();
    users_set_up(&world);
    let look = [bash("echo $EDITION; grep -rhs can''ary-private ~/.claude --exclude='*-*-*.jsonl'")];
    let own = world.write("~/own.yaml", "extends: default\nproject: {claude_dir: ~/.claude}");
    let request = last_request(&world, &[&own, ".", "-p", "go"], &look);
    assert_eq!((found(&request, USERS), request.contains("canary-")), (USERS.into(), false));

    world.outside("cp -r ~/.claude ~/copy; rm -r ~/copy/unheard-of ~/copy/private.txt ~/copy/settings.json").ok();
    let copied = world.write("~/copied.yaml", "project: {claude_dir: copy}");
    let request = last_request(&world, &[&copied, ".", "-p", "go"], &look);
    assert!(request.contains("user-md") && !request.contains("canary-"));
}

#[test]
fn from_project_can_name_commands_agents_and_servers() {
    let world = World::new();
    described(&world, ".claude/agents/a.md", "project-agent");
    described(&world, ".claude/commands/team/c.md", "project-command");
    world.write(".mcp.json", json!({"mcpServers": {"m": server("project-server", json!({}))}}).to_string());
    let marks = "project-agent-text project-command-text";
    assert_eq!(found(&last_request(&world, &["default", ".", "-p", "go"], &[]), marks), "");
    assert!(!world.exists("project-server"));
    let profile = world.write("~/more.yaml", "from_project: [commands, agents, mcp]");
    assert_eq!(found(&last_request(&world, &[&profile, ".", "-p", "go"], &[]), marks), marks);
    assert!(world.exists("project-server"));
}

#[test]
fn a_nested_claude_md_comes_with_the_files_beside_it() {
    let world = World::new();
    world.outside("git init -q").ok();
    world.write("CLAUDE.md", "top-rules");
    world.write("api/CLAUDE.md", "api-rules");
    world.write("web/CLAUDE.md", "web-rules");
    world.outside("git remote add origin https://me:canary-secret@example.test/x").ok();
    world.write("api/deep/.keep", "");
    symlink("../../.git/config", world.path("api/deep/CLAUDE.md")).unwrap();
    let read = [json!({"tool": "Read", "input": {"file_path": world.write("api/deep/code.py", "pass")}})];
    let marks = "top-rules api-rules web-rules canary-secret";
    assert_eq!(found(&last_request(&world, &["default", ".", "-p", "go"], &[]), marks), "top-rules");
    assert_eq!(found(&last_request(&world, &["default", ".", "-p", "go"], &read), marks), "top-rules api-rules");
    assert_eq!(
        found(&last_request(&world, &["default", "web", "--repo", "-p", "go"], &[]), marks),
        "top-rules web-rules"
    );
}

#[test]
fn the_projects_and_the_users_denials_hold() {
    let world = World::new();
    let read = |path: &str| json!({"tool": "Read", "input": {"file_path": world.write(path, "canary-text")}});
    let calls = [read("private/notes"), read("drafts/plan"), bash("touch made"), bash("mkdir other")];
    assert!(last_request(&world, &["default", ".", "-p", "go"], &calls).contains("canary-text"));
    world.outside("rm made; rmdir other").ok();

    let denies = |rules: &[&str]| json!({"permissions": {"deny": rules}}).to_string();
    world.write(".claude/settings.json", format!("\u{feff}{}", denies(&["Read(./private/**)", "Read(/drafts/**)"])));
    world.write(".claude/settings.local.json", denies(&["Bash(touch *)"]));
    world.write("~/.claude/settings.json", denies(&["Bash(mkdir:*)"]));
    assert!(!last_request(&world, &["default", ".", "-p", "go"], &calls).contains("canary-text"));
    assert!(!world.exists("made") && !world.exists("other"));
}

#[test]
fn a_gateways_models_come_along() {
    let (world, mock) = (World::new(), Mock::model([]));
    mock.upstream_of(world.brig(&["default", ".", "-p", "go"])).env("ANTHROPIC_MODEL", "house-large").ran().ok();
    assert_eq!(mock.requests()[0].json()["model"], "house-large");
}

#[test]
fn subagents_of_any_size_reach_the_agent() {
    let (world, mock) = (World::new(), Mock::model([]));
    let agent =
        json!({"description": "helper-text", "prompt": "Keep the tests green. ".repeat(10_000), "tools": ["Read"]});
    let profile = world.write("~/big.yaml", json!({"prompt": "go", "sdk": {"agents": {"helper": agent}}}).to_string());
    assert!(last_request(&world, &["session", &profile], &[]).contains("helper-text"));
    let terminal = crate::harness::terminal::Terminal::open(&world);
    terminal.enter(&format!("ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY=made-up brig {profile} .", mock.url()));
    terminal.wait_for("Done.");
    assert!(mock.requests().iter().any(|request| request.body.contains("helper-text")));
}

#[test]
fn under_a_branch_the_instructions_skills_and_denials_are_the_branchs() {
    let world = World::new();
    let commit = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm x";
    world.write(".gitignore", "CLAUDE.local.md");
    world.write("api/CLAUDE.md", "old-rules");
    world.write("api/code.py", "pass");
    world.outside(&format!("git init -q && {commit} && git switch -qc topic")).ok();
    world.write("CLAUDE.md", "top-rules");
    world.write("api/CLAUDE.md", "new-rules");
    world.write("api/deep/CLAUDE.md", "deep-rules");
    world.write("api/deep/code.py", "pass");
    world.write("private/notes", "canary-text");
    described(&world, ".claude/skills/s/SKILL.md", "branch-skill");
    world.write(".claude/settings.json", json!({"permissions": {"deny": ["Read(./private/**)"]}}).to_string());
    world
        .outside(&format!("{commit} && git branch open && git switch -q open && git rm -q .claude/settings.json"))
        .ok();
    world.outside(&format!("{commit} && git switch -q --detach topic~")).ok();
    world.write("api/CLAUDE.local.md", "local-rules");

    let calls = ["api/deep/code.py", "private/notes"]
        .map(|path| json!({"tool": "Read", "input": {"file_path": world.path(path)}}));
    let marks = "old-rules top-rules new-rules deep-rules local-rules branch-skill-text canary-text";
    let seen =
        |flags: &[&str]| found(&last_request(&world, &[&["default", ".", "-p", "go"], flags].concat(), &calls), marks);
    assert_eq!(seen(&["--branch", "topic"]), "top-rules new-rules deep-rules local-rules branch-skill-text");
    assert_eq!(
        seen(&["--branch", "open", "--deny-read", "api/deep/CLAUDE.md"]),
        "top-rules new-rules local-rules branch-skill-text canary-text"
    );
}
