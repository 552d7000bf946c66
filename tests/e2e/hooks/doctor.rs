use super::*;

/// The exit code, and each finding about an agent as `severity agent scope check`.
fn findings(world: &World, args: &[&str]) -> (i32, Vec<String>) {
    let ran = installed(world, "brig", &["doctor", "--json"]).args(args).ran();
    let report = parsed(&ran.stdout);
    let words =
        |finding: &Value| ["severity", "agent", "scope", "check"].map(|key| finding[key].as_str().unwrap()).join(" ");
    let about_agents = report["findings"].as_array().unwrap().iter().filter(|finding| finding["agent"].is_string());
    (ran.code, about_agents.map(words).collect())
}

#[test]
fn a_sound_set_up_has_no_error() {
    let world = World::new();
    installed(&world, "brig", &["init", "--all"]).ran().ok();
    let expected = [
        "ok claude project config-parse",
        "ok claude project scut-hooks",
        "info claude user config-exists",
        "ok codex project hooks-parse",
        "ok codex project scut-hooks",
        "info codex project project-trust",
        "info codex user config-exists",
    ];
    assert_eq!(findings(&world, &[]), (0, expected.map(String::from).into()));
    installed(&world, "brig", &["doctor"]).ran().ok().prints("OK    claude/scut-hooks [project]        1 hook and the");
    world.run(&["doctor"]).exits(1).prints("INFO  scut-path").prints("ERROR claude/hook-command");
}

#[test]
fn each_fault_has_its_finding() {
    let hook = |command| format!(r#"{{"hooks": {{"Stop": [{{"hooks": [{{"command": "{command}"}}]}}]}}}}"#);
    for (file, text, code, finding) in [
        (".claude/settings.json", "{", 1, "error claude project config-parse"),
        (".claude/settings.json", "{}", 0, "warn claude project scut-hooks"),
        (".claude/settings.json", r#"{"disableAllHooks": true}"#, 0, "warn claude project hooks-feature"),
        (".claude/settings.json", &hook("/gone/scut claude hook stop"), 1, "error claude project hook-command"),
        (".claude/settings.json", &hook("scut claude hook worktree-create"), 0, "warn claude project hook-command"),
        (".codex/hooks.json", "[", 1, "error codex project hooks-parse"),
        (".codex/config.toml", "[[hooks.Stop]]\n", 0, "warn codex project inline-hooks"),
        (".codex/config.toml", "\u{feff}[features]\r\ncodex_hooks=false\r\n", 1, "error codex project hooks-feature"),
        (".codex/config.toml", "[features", 1, "error codex project config-toml"),
    ] {
        let world = World::new();
        world.write(".codex/hooks.json", "{}");
        world.write(file, text);
        let found = findings(&world, &["--scope", "project"]);
        assert!(found.0 == code && found.1.contains(&finding.into()), "{text}: {found:?}");
    }
}
