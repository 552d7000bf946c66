use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use brig::hooks::events::Agent;

use super::*;

const PAYLOAD: &str = r#"{"session_id":"s1","tool_name":"Bash","tool_input":{"command":"echo private"},"new":[1]}"#;

fn logs(world: &World) -> Vec<PathBuf> {
    let folder = fs::read_dir(world.path("~/.local/state/brig/logging")).into_iter().flatten();
    let mut logs: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    logs.sort();
    logs
}

#[test]
fn no_event_decides_anything() {
    let world = World::new();
    for (agent, total) in [(Agent::Claude, 35), (Agent::Codex, 12)] {
        assert_eq!(agent.events().count(), total);
        for slug in agent.events().map(|event| event.slug()) {
            let reply = world.brig(&[agent.word(), "hook", &slug]).fed(PAYLOAD).ok().stdout;
            assert_eq!(reply, if slug == "worktree-create" { "" } else { "{}\n" }, "{slug}");
        }
    }
    assert!(logs(&world).is_empty());
}

#[test]
fn codex_gets_hooks_for_its_end_an_interrupt_and_a_cleared_start() {
    let world = World::new();
    installed(&world, "brig", &["codex", "config", "install", "--only=session-start,session-end,interrupt"]).ran().ok();
    let hooks = serde_json::from_str::<serde_json::Value>(&world.read(".codex/hooks.json")).unwrap()["hooks"].take();
    assert_eq!(hooks["SessionStart"][0]["matcher"], "startup|resume|clear");
    assert!(hooks["SessionEnd"].is_array() && hooks["Interrupt"].is_array(), "{hooks}");
}

#[test]
fn bad_input_and_bad_usage_exit_1_and_never_2() {
    let world = World::new();
    for payload in ["", "nonsense", "[]", "{", r#"{"session_id": 3}"#] {
        world.brig(&["claude", "hook", "pre-tool-use"]).fed(payload).exits(1).says("JSON object");
    }
    for name in ["brig", "scut"] {
        let run = |args: &[&str]| installed(&world, name, args).fed(PAYLOAD);
        run(&["claude", "hook", "pre-tool-us"]).exits(1).says("pre-tool-use");
        run(&["codex", "hook", "setup"]).exits(1).says("session-start");
        run(&["claude", "hook"]).exits(1);
        run(&["claude", "hook", "stop", "--bogus"]).exits(1).says("--bogus");
        run(&["claude", "hook", "stop", "extra", "words"]).ok().prints("{}");
        run(&["claude", "hook", "--help"]).ok().prints("pre-skill-shell-command");
    }
    installed(&world, "scut", &["bogus"]).ran().exits(1);
    assert!(logs(&world)[0].to_str().unwrap().ends_with("_parse-errors.jsonl"));
}

#[test]
fn a_bare_brig_claude_points_to_the_default_profile() {
    World::new().run(&["claude"]).exits(1).says("brig default");
}

#[test]
fn a_log_has_the_event_and_not_the_tool_input() {
    let world = World::new();
    installed(&world, "scut", &["claude", "--log", "hook", "pre-tool-use"]).fed(PAYLOAD).ok();
    world.brig(&["codex", "hook", "pre-tool-use", "--log-level=debug"]).fed(PAYLOAD).ok();
    world.brig(&["claude", "--log-level", "warn", "hook", "pre-tool-use"]).fed(PAYLOAD).ok();
    let text: String = logs(&world).iter().map(|log| fs::read_to_string(log).unwrap()).collect();
    let lines: Vec<Value> = text.lines().map(parsed).collect();
    assert_eq!(lines.iter().map(|line| &line["msg"]).collect::<Vec<_>>(), ["handled", "invoked", "handled"]);
    for (key, value) in [("level", "INFO"), ("hook", "pre-tool-use"), ("session_id", "s1"), ("tool_name", "Bash")] {
        assert_eq!(lines[0][key], value);
    }
    lines[0]["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(!text.contains("private"));
}

#[test]
fn large_logs_rotate_and_old_ones_are_cleaned() {
    let world = World::new();
    world.run(&["logging", "clean"]).ok().prints("removed 0");
    let log_one = || world.brig(&["claude", "--log", "hook", "stop"]).fed(PAYLOAD).ok();
    log_one();
    let file = fs::File::options().write(true).open(&logs(&world)[0]).unwrap();
    file.set_len(11 << 20).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_hours(24 * 8)).unwrap();
    log_one();
    assert_eq!(logs(&world).iter().map(|log| log.metadata().unwrap().len() >> 20).collect::<Vec<_>>(), [0, 11]);
    let notes = world.write("~/.local/state/brig/logging/notes.txt", "mine");
    world.run(&["logging", "clean", "--days", "9"]).ok().prints("removed 0");
    world.run(&["logging", "clean"]).ok().prints("removed 1 log file ");
    world.run(&["logging", "clean", "--all"]).ok().prints("removed 1 log file ");
    assert_eq!(logs(&world), [PathBuf::from(notes)]);
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let world = World::new();
    world.write("~/.local/state", "a file");
    world.brig(&["claude", "--log", "hook", "stop"]).fed(PAYLOAD).ok().prints("{}").says("cannot write the log");
}

#[test]
fn half_a_surrogate_pair_in_a_payload_is_logged_without_it() {
    World::new().brig(&["claude", "--log", "hook", "stop-failure"]).fed(r#"{"error":"\ud800"}"#).ok().prints("{}");
}
