//! The form of the transcript.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use super::{completed, scripted};
use crate::harness::mock::bash;
use crate::harness::terminal::Terminal;
use crate::harness::{Run, World};

#[test]
fn every_string_reads_back_exactly() {
    let piece = prop_oneof![
        "[ \t\n\r:#'\"\\\\|>&*!%@`{}\\[\\],?-]",
        "[a-z0-9.]{1,3}",
        "(null|yes|~|1e3|0x1f|---|\\.\\.\\.)",
        any::<char>().prop_map(String::from),
        "[\u{85}\u{2028}\u{feff}\u{1b}\u{a0}]"
    ];
    let text = prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat());
    let config = Config { cases: 5000, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let checked = runner.run(&text, |text| {
        let entry = json!({"assistant": text, "input": {&text: [text, {"deep": text}]}, text.repeat(300): 1e-7});
        let yaml = format!("conversation:\n{0}\n{0}\nturns: 1\n", brig::host::yaml_out::item(&entry, 2));
        prop_assert_eq!(serde_yaml::from_str::<Value>(&yaml)?, json!({"conversation": [entry, entry], "turns": 1}));
        prop_assert_eq!(&*brig::host::text::inert(&yaml), &yaml);
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn entries_have_scuttleruns_keys_in_its_order() {
    let world = World::new();
    let hook = json!([{"matcher": "Grep", "hooks": [{"type": "command", "command": "echo checked"}]}]);
    let config = json!({"prompt": "go", "additional_tools": ["TaskCreate"], "project": {"settings": {"hooks": {"PreToolUse": hook}}}});
    let long = format!("echo {} && rm -rf build/cache/tmp\nseq 3000", "word ".repeat(20));
    let replies = [
        json!({"thinking": "Hmm.", "text": "First.", "tool": "Read", "input": {"file_path": "absent"}}),
        json!({"tool": "Grep", "input": {"pattern": "x"}}),
        json!({"tool": "TaskCreate", "input": {"subject": "S", "description": "D"}}),
        bash(&long),
    ];
    let transcript = completed(scripted(&world, &config.to_string(), &replies));
    let keys = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().map(String::as_str)).join(" ");
    let entries: Vec<String> = transcript.0["conversation"].as_array().unwrap().iter().map(keys).collect();
    let result = "result id is_error text";
    let expected = [
        "user",
        "thinking",
        "assistant",
        "tool id path",
        result,
        "tool id pattern",
        "hook outcome exit_code stdout",
        "tool id subject description",
        "tool id command",
        result,
        "assistant",
    ];
    assert_eq!(entries, expected);
    assert_eq!(
        keys(&transcript.0),
        "session claude_code model oracle_model config project transcript record version legend conversation turns tool_calls duration_s cost_usd files_read status exit_code"
    );
    let output = transcript.texts("text")[1];
    assert!(
        transcript.texts("command") == [&long]
            && output.contains("characters omitted")
            && output.ends_with("3000")
            && output.len() < 4100
    );
    assert!(std::fs::read_to_string(transcript.0["transcript"].as_str().unwrap()).unwrap().contains("First."));
    assert!(!transcript.0["transcript"].as_str().unwrap().starts_with(transcript.project().to_str().unwrap()));
}

#[test]
fn a_background_command_gets_a_second_result() {
    let world = World::new();
    let replies = [json!({"tool": "Bash", "input": {"command": "exit 3", "run_in_background": true}}), bash("sleep 2")];
    let transcript = completed(scripted(&world, "prompt: go", &replies));
    let of_first: Vec<&Value> = transcript
        .entries("result")
        .into_iter()
        .filter(|result| result["id"] == 1)
        .map(|result| &result["is_error"])
        .collect();
    assert_eq!(of_first, [false, true]);
}

#[test]
fn jsonl_has_the_same_events() {
    let world = World::new();
    let mut command = scripted(&world, "prompt: go", &[bash("echo hi > made")]);
    let yaml = command.ran().ok().transcript();
    let mut events: Vec<Value> = command
        .args(["--format", "jsonl"])
        .ran()
        .ok()
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let kinds: Vec<Value> =
        events.iter_mut().map(|event| event.as_object_mut().unwrap().shift_remove("event").unwrap()).collect();
    assert_eq!(kinds, ["header", "entry", "entry", "entry", "entry", "footer"]);
    assert_eq!((json!(events[1..5]), &events[5]["files_changed"]), (yaml.0["conversation"].clone(), &json!(["made"])));
}

#[test]
fn a_terminal_shows_a_live_line() {
    let world = World::new();
    super::script(&world, &[bash("until [ -e go-on ]; do sleep 0.05; done")]);
    let terminal = Terminal::open(&world);
    terminal.enter("brig session --prompt go --script ~/suite/script.yaml --workdir . > ~/out; echo code $?");
    terminal.wait_for("turn 1 · Bash · $0.000");
    world.write("go-on", "");
    assert!(!terminal.wait_for("code 0").contains("turn 1"));
}
