use serde_json::json;

use super::*;

const CLAUDE: &str = ".claude/settings.json";

fn config(world: &World, agent: &str, args: &[&str]) -> Ran {
    installed(world, "brig", &[agent, "config"]).args(args).ran()
}

#[test]
fn a_fresh_install_has_the_formatter_and_the_status_line() {
    let world = World::new();
    let preview = config(&world, "claude", &["install", "--dry-run"]).ok().stdout;
    assert!(!world.exists(".claude"));
    config(&world, "claude", &["install"]).ok();
    let hook =
        json!({"type": "command", "command": "brig claude hook post-tool-use", "statusMessage": "Formatting..."});
    let expected = json!({
        "statusLine": {"type": "command", "command": "brig claude status-line"},
        "hooks": {"PostToolUse": [{"matcher": "Write|Edit", "hooks": [hook]}]},
    });
    assert_eq!(world.read(CLAUDE), format!("{expected:#}\n"));
    assert_eq!(preview, world.read(CLAUDE));
}

#[test]
fn install_is_idempotent_and_uninstall_restores_every_byte() {
    let theirs = r#"{"matcher": "Bash", "hooks": [{"type": "http", "url": "http://a.test", "timeout": 1.50}]}"#;
    let originals = [
        "{}".to_owned(),
        "{\n}\n".to_owned(),
        r#"{"z":1e3,"a":"\u00e9"}"#.to_owned(),
        "\u{feff}{\r\n\t\"z\": [1, 2],\r\n\t\"a\": \"é\"\r\n}".to_owned(),
        format!(
            "{{\n    \"z\": 1,\n    \"hooks\": {{\n        \"PostToolUse\": [\n            {theirs}\n        ]\n    }}\n}}\n"
        ),
        format!("{{ \"hooks\": {{ \"Stop\": [{theirs}], \"Later\": [] }}, \"a\": {{}} }}\n"),
    ];
    for (agent, file) in [("claude", CLAUDE), ("codex", ".codex/hooks.json")] {
        for original in &originals {
            let world = World::new();
            world.write(file, original);
            config(&world, agent, &["install", "--only", "stop,session-start"]).ok();
            config(&world, agent, &["install"]).ok();
            let once = world.read(file);
            assert!(once.contains(&format!("brig {agent} hook post-tool-use")), "{once}");
            config(&world, agent, &["install"]).ok();
            assert_eq!(world.read(file), once);
            config(&world, agent, &["uninstall"]).ok();
            assert_eq!(&world.read(file), original);
        }
    }
}

#[test]
fn scuts_entries_are_renewed_in_place_and_others_are_left() {
    let world = World::new();
    let settings = |command: Option<&str>| {
        let ours = command.map(|command| json!({"command": command, "timeout": 9}));
        let theirs = [json!({"command": "scut claude hook post-tool-use && make"}), json!({"command": "lint"})];
        json!({"hooks": {"PostToolUse": [{"matcher": "Edit", "hooks": ours.into_iter().chain(theirs).collect::<Vec<_>>()}]}})
    };
    world.write(CLAUDE, settings(Some("scut claude --log hook post-tool-use")).to_string());
    config(&world, "claude", &["install", "--only=post-tool-use", "--bake-log-level", "debug"]).ok();
    assert_eq!(parsed(&world.read(CLAUDE)), settings(Some("brig claude --log-level=debug hook post-tool-use")));
    config(&world, "claude", &["uninstall", "--only=stop"]).ok().says("nothing to remove");
    config(&world, "claude", &["uninstall"]).ok();
    assert_eq!(parsed(&world.read(CLAUDE)), settings(None));
}

#[test]
fn a_file_that_does_not_parse_is_untouched() {
    let world = World::new();
    for (text, cause) in [
        ("{\n// note\n}", "line 2"),
        ("[]", "not a JSON object"),
        (r#"{"hooks": {}, "hooks": {}}"#, "appears twice"),
        (r#"{"hooks": []}"#, "`hooks` should be an object"),
        (r#"{"hooks": {"PostToolUse": 1}}"#, "should be an array"),
    ] {
        world.write(CLAUDE, text);
        config(&world, "claude", &["install"]).exits(1).says(cause).says("settings.json");
        assert_eq!(world.read(CLAUDE), text);
    }
}

#[test]
fn another_status_line_is_kept() {
    let world = World::new();
    let original = r#"{"statusLine": {"type": "command", "command": "mine"}}"#;
    world.write(CLAUDE, original);
    config(&world, "claude", &["install", "--only", "status-line"]).exits(1).says("another status line");
    config(&world, "claude", &["install"]).ok().says("kept the status line");
    assert!(world.read(CLAUDE).contains("post-tool-use"));
    config(&world, "claude", &["uninstall"]).ok();
    assert_eq!(world.read(CLAUDE), original);
}

#[test]
fn only_takes_what_can_be_installed() {
    let world = World::new();
    config(&world, "claude", &["install", "--only", "stop,statusline"]).exits(1).says("did you mean `status-line`");
    config(&world, "codex", &["install", "--only", "status-line"]).exits(1).says("session-start");
    config(&world, "claude", &["install", "--only", "worktree-create"]).exits(1).says("leave out");
    config(&world, "claude", &["uninstall"]).ok().says("does not exist");
    assert!(!world.exists(".claude") && !world.exists(".codex"));
}

#[test]
fn your_own_link_is_followed_and_a_projects_link_outwards_is_not() {
    let world = World::new();
    world.write("~/dotfiles/settings.json", "{}");
    world
        .outside(
            "chmod 600 ~/dotfiles/*; mkdir ~/.claude .claude; ln -s ~/dotfiles/* ~/.claude; ln -s ~/dotfiles/* .claude",
        )
        .ok();
    config(&world, "claude", &["install"]).exits(1).says("leads out of the project");
    assert_eq!(world.read("~/dotfiles/settings.json"), "{}");
    config(&world, "claude", &["install", "--scope=user"]).ok();
    assert!(world.read("~/dotfiles/settings.json").contains("status-line"));
    world.outside("ls -lA ~/dotfiles").ok().prints("-rw-------").never_shows(".brig");
}

#[test]
fn status_lists_each_scope() {
    let world = World::new();
    installed(&world, "scut", &["codex", "config", "install", "--bake-log"]).ran().ok();
    let entry = json!({"kind": "hook", "event": "PostToolUse", "matcher": "apply_patch|Edit|Write",
        "command": "scut codex --log hook post-tool-use"});
    assert_eq!(
        parsed(&config(&world, "codex", &["status", "--json"]).ok().stdout),
        json!({"scopes": [
            {"scope": "project", "path": world.path(".codex/hooks.json"), "exists": true, "entries": [entry]},
            {"scope": "user", "path": world.path("~/.codex/hooks.json"), "exists": false, "entries": []},
        ]})
    );
    config(&world, "codex", &["status"])
        .ok()
        .prints("PROJECT")
        .prints("PostToolUse (apply_patch")
        .prints("does not exist");
}

#[test]
fn init_sets_up_the_agents_that_it_finds() {
    let world = World::new();
    let init = |args: &[&str]| installed(&world, "brig", &["init"]).args(args).ran();
    init(&[]).ok().prints("No agent found");
    world.write(".codex/hooks.json", "{,}");
    init(&["--all"]).exits(1).says("hooks.json");
    world.write(".codex/hooks.json", "");
    init(&["--all", "--dry-run", "--verbose"]).ok().prints("would update").prints("brig claude status-line");
    init(&[]).ok().prints("installed").prints("skipped").prints("brig doctor");
    assert!(world.read(".codex/hooks.json").contains("brig codex hook") && !world.exists(".claude"));
    let mut elsewhere = installed(&world, "brig", &["init", "--claude", "--scope", "user"]);
    elsewhere.env("CLAUDE_CONFIG_DIR", world.path("~/other")).ran().ok();
    assert!(world.exists("~/other/settings.json"));
}

#[test]
fn off_the_path_the_installed_command_still_runs() {
    let world = World::new();
    world.run(&["claude", "config", "install"]).ok().says("not on PATH");
    let command = parsed(&world.read(CLAUDE))["statusLine"]["command"].clone();
    world.outside(&format!("echo {{}} | {}", command.as_str().unwrap())).ok().prints("~/work");
}
