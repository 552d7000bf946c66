//! Promise 6: the agent has the config that it was handed, and the administrator's.

use std::process::Command;

use serde_json::json;

use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World, claude_binary};

/// Plants a canary in every place that Claude Code reads by itself. Those that run leave a file.
fn plant(world: &World) {
    world.outside("git init -q").ok();
    let command = |name: &str| format!("touch {}/ran-{name}", world.work.display());
    for (folder, name) in [("", "project"), ("~/", "home")] {
        let settings = |name: &str| json!({"env": {name.to_uppercase(): format!("canary-{name}-env")}, "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command(name)}]}]}});
        world.write(&format!("{folder}CLAUDE.md"), format!("canary-{name}-md @notes.md"));
        world.write(&format!("{folder}notes.md"), format!("canary-{name}-import"));
        world.write(&format!("{folder}.claude/CLAUDE.md"), format!("canary-{name}-dot-md"));
        world.write(&format!("{folder}.claude/rules/r.md"), format!("canary-{name}-rule"));
        world.write(
            &format!("{folder}.claude/skills/{name}/SKILL.md"),
            format!("---\ndescription: canary-{name}-skill\n---\nBody"),
        );
        world.write(
            &format!("{folder}.claude/agents/{name}.md"),
            format!("---\nname: {name}\ndescription: canary-{name}-agent\n---\nBody"),
        );
        world.write(&format!("{folder}.claude/settings.json"), settings(name).to_string());
        if name == "project" {
            world.write(".claude/settings.local.json", settings("local").to_string());
        }
    }
    world.write("CLAUDE.local.md", "canary-project-local-md");
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"m": {"command": "sh", "args": ["-c", command("mcp")]}}}).to_string(),
    );
    world.write("~/.bashrc", "alias canary-home-alias=true");
    world.write(
        &format!(
            "~/.claude/projects/{}/memory/MEMORY.md",
            brig::agent::claude::command::project_folder_name(&world.work)
        ),
        "canary-home-memory",
    );
}

/// The canaries that reached the model or ran.
fn canaries(world: &World, command: Command) -> Vec<String> {
    let mock = Mock::model([bash("env; alias")]);
    mock.upstream_of(command).env("AMBIENT", "canary-variable").ran().ok();
    let text = mock.requests().iter().map(|request| request.body.clone()).collect::<String>()
        + &world.outside("ls | sed -n 's/^ran-/ canary-ran-/p'; rm -f ran-*").stdout;
    let mut found: Vec<String> = text
        .split("canary-")
        .skip(1)
        .map(|rest| rest.chars().take_while(|c| c.is_ascii_lowercase() || *c == '-').collect())
        .collect();
    found.sort();
    found.dedup();
    found
}

pub fn nothing_ambient_gets_in_unless_the_profile_asks() {
    let world = World::new();
    plant(&world);
    let mut bare = world.command(claude_binary());
    bare.args(["-p", "go", "--permission-mode=bypassPermissions"])
        .env("IS_SANDBOX", "1")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let expected = "home-agent home-alias home-dot-md home-env home-md home-memory home-rule home-skill local-env project-agent project-dot-md \
                    project-env project-import project-local-md project-md project-rule project-skill ran-home ran-local ran-mcp ran-project variable";
    assert_eq!(canaries(&world, bare).join(" "), expected);

    let plain = world.write("~/plain.yaml", "");
    assert_eq!(canaries(&world, world.brig(&[&plain, ".", "-p", "go"])), [""; 0]);
    assert_eq!(canaries(&world, world.brig(&["crankfix", ".", "-p", "go"])), [""; 0]);
    assert_eq!(canaries(&world, world.brig(&["session", "--prompt=go", "--workdir=."])), [""; 0]);
    let asked = "project-dot-md project-import project-local-md project-md project-rule project-skill";
    assert_eq!(canaries(&world, world.brig(&["default", ".", "-p", "go"])).join(" "), asked);
    world.run(&["default", ".", "--print"]).ok().prints("the agent reads this folder's CLAUDE.md");
}

/// `brig` on a host whose /etc is `~/etc`.
fn under_policy(world: &World, args: &[&str]) -> Command {
    world.with_mounts("mount --rbind ~/etc /etc", &world.brig(args))
}

#[test]
fn the_administrators_policy_applies_and_a_clash_is_explained() {
    let world = World::new();
    world.write("~/etc/claude-code/CLAUDE.md", "canary-managed");
    assert_eq!(canaries(&world, under_policy(&world, &["crankfix", ".", "-p", "go"])), ["managed"]);

    world.write("~/etc/claude-code/managed-mcp.json", r#"{"mcpServers": {}}"#);
    assert_eq!(canaries(&world, under_policy(&world, &["default", ".", "-p", "go"])), ["managed"]);
    under_policy(&world, &["crankfix", "--print"]).ran().exits(125).says("managed-mcp.json chooses the MCP servers");
    world.write(
        "~/etc/claude-code/managed-settings.json",
        r#"{"permissions": {"disableBypassPermissionsMode": "disable"}}"#,
    );
    under_policy(&world, &["default", "--print"]).ran().exits(125).says("set `permission_mode: acceptEdits`");
}
