//! Scripted sessions, which give the same transcript whichever agent runs.

use serde_json::{Value, json};

use super::{Agent, CODEX, OPENCODE, for_each_agent, installed, playing, shell, turns};
use crate::harness::mock::Mock;
use crate::harness::{Run, World, repo};

for_each_agent!(max_turns_ends_a_session, a_recording_of_what_it_was_handed_replays);

const PATCH: &str =
    "*** Begin Patch\n*** Add File: new\n+one\n*** Update File: old\n@@\n-before\n+after\n*** End Patch";
/// Its one tool tells a variable that the jail has.
const SERVER: &str = r#"import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "own", "version": "1"}},
        "tools/list": {"tools": [{"name": "tell", "description": "Tells", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": "Told " + os.environ["GIVEN"] + sys.argv[1]}]},
    }
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result.get(asked["method"], {})}), flush=True)
"#;

#[test]
fn one_scenario_with_one_script_runs_on_all_three_as_variants() {
    let world = World::new();
    let mut command = world.brig(&["batch", "--out=out", "--script"]);
    command.args(["examples/scripts/any-agent.yaml", "examples/any-agent.yaml"].map(repo)).envs(installed());
    for name in ["claude", "codex", "opencode"] {
        command.arg(format!("--variant={name}={}", repo(&format!("examples/variants/{name}.yaml")).display()));
    }
    command.ran().ok();

    let summary: Value = serde_json::from_str(&world.read("out/summary.json")).unwrap();
    let read = |run: &Value| -> Value {
        serde_yaml::from_str(&world.read(&format!("out/runs/{}/transcript.yaml", run["key"].as_str().unwrap())))
            .unwrap()
    };
    let all = Vec::from_iter(summary["runs"].as_array().unwrap().iter().map(read));
    assert!(all[0]["claude_code"].is_string() && all[1]["codex"].is_string() && all[2]["opencode"].is_string());
    let words = |transcript: &Value| {
        let entries = transcript["conversation"].as_array().unwrap().iter();
        // Each agent has its own words for a command with no output.
        Vec::from_iter(entries.filter(|entry| entry["result"].is_null() || entry["id"] == 2).cloned())
    };
    for transcript in &all {
        assert_eq!(words(transcript), words(&all[0]));
        let footer =
            ["passed", "turns", "tool_calls", "files_changed", "denied", "warnings"].map(|key| &transcript[key]);
        assert_eq!(json!(footer), json!([true, 2, 2, ["greet.sh"], null, null]), "{transcript}");
    }
    world.run(&["report", "out"]).ok();
    assert!(world.read("out/report.html").contains("<dt>OpenCode</dt>"));
}

fn max_turns_ends_a_session(agent: &Agent) {
    let world = World::new();
    let replies = ["one", "two", "three"].map(|name| shell(&format!("touch {name}")));
    let transcript = agent.session(&world, "prompt: Go.\nmax_turns: 2", &replies).ran().exits(7).transcript();
    assert_eq!((&transcript.0["turns"], &transcript.0["files_changed"]), (&json!(2), &json!(["one", "two"])));
}

fn a_recording_of_what_it_was_handed_replays(agent: &Agent) {
    let world = World::new();
    world.write("~/skills/own-skill/SKILL.md", "---\nname: own-skill\ndescription: A skill's own words.\n---\nText.\n");
    let model = if agent.name == "claude" { "claude-sonnet-4-6" } else { "gpt-5.5" };
    let config = json!({
        "prompt": "Go.", "model": model, "effort": "medium",
        "project": {"claude_md": "The project's own words.", "skills": ["~/skills/own-skill"]},
        "sdk": {
            "system_prompt": "A prompt of one's own.", "env": {"GIVEN": "this"},
            "mcp_servers": {"own": {"command": "python3", "args": ["-c", SERVER, " {env:HOME}"]}},
        },
    });
    let config = world.write("~/suite/session.yaml", config.to_string());
    let tell = match agent.name {
        "codex" => {
            json!({"item": {"type": "function_call", "call_id": "told", "namespace": "mcp__own", "name": "tell", "arguments": "{}"}})
        }
        _ => json!({"tool": agent.gate_prefix.replace("gate", "own") + "tell", "input": {}}),
    };
    let mock = Mock::start(playing([tell, agent.runs("echo failed; exit 3")]));
    let recorded = agent.live(&world, &mock, &["session", &config, "--record=../replies.yaml"]).ran().ok().transcript();
    let last = turns(mock.requests()).pop().unwrap();
    assert_eq!((&last.json()["model"], &recorded.0["model"]), (&json!(model), &json!(model)));
    for words in [
        "A prompt of one's own.",
        "The project's own words.",
        "own-skill",
        "Told this {env:HOME}",
        r#"effort":"medium""#,
    ] {
        assert!(last.body.contains(words), "{words}");
    }
    assert_eq!(
        (recorded.texts("tool"), recorded.texts("text")),
        (vec!["mcp__own__tell", "Bash"], vec!["Exit code 3\nfailed"])
    );

    let replayed = agent.brig(&world, &["session", &config, "--script=../replies.yaml"]).ran().ok().transcript();
    assert_eq!(replayed.0["conversation"], recorded.0["conversation"]);
}

#[test]
fn a_patch_is_a_write_or_an_edit_for_each_file() {
    for (agent, key) in [(CODEX, "freeform"), (OPENCODE, "patchText")] {
        let (world, patch) =
            (World::new(), json!({"thinking": "Two files.", "tool": "apply_patch", "input": {key: PATCH}}));
        let config = "prompt: Go.\nproject: {files: {old: \"before\\n\"}}";
        let transcript = agent.session(&world, config, &[patch]).ran().ok().transcript();
        assert_eq!(
            (transcript.texts("thinking"), transcript.texts("tool")),
            (vec!["Two files."], vec!["Write", "Edit"])
        );
        assert_eq!(
            ["content", "old", "new"].map(|key| transcript.texts(key).concat()),
            ["one\n", "before\n", "after\n"]
        );
        assert_eq!(transcript.read("old"), "after\n");
    }
}

#[test]
fn a_subagents_commands_are_in_the_transcript() {
    let task =
        json!({"tool": "task", "input": {"description": "Look", "prompt": "Look around.", "subagent_type": "general"}});
    let spawn = json!({"tool": "collaboration.spawn_agent", "input": {"task_name": "look", "message": "Look around."}});
    let wait = json!({"tool": "collaboration.wait_agent", "input": {}});
    for (agent, replies) in [(OPENCODE, vec![task]), (CODEX, vec![spawn, wait])] {
        let world = World::new();
        let mut command = agent.session(&world, "prompt: Go.", &[]);
        let own = json!({"prompt": "", "replies": [shell("echo seen"), {"text": "Looked."}]});
        let script = json!({"agent": ([replies, vec![json!({"text": "Done."})]].concat()), "subagents": [own]});
        world.write("~/suite/script.yaml", script.to_string());
        let transcript = command.ran().ok().transcript();
        assert_eq!((transcript.texts("tool")[0], transcript.texts("assistant")), ("Agent", vec!["Done."]));
        assert_eq!(transcript.entries("command")[0]["subagent_of"], 1, "{}", transcript.0);
    }
}

#[test]
fn opencodes_subagents_at_once_each_keep_their_own_task() {
    let task = |name: &str| json!({"tool": "task", "input": {"description": name, "prompt": format!("Do {name}."), "subagent_type": "general"}});
    let own = |name: &str| json!({"prompt": format!("Do {name}."), "replies": [shell(&format!("echo {name}")), {"text": "Did."}]});
    let world = World::new();
    let mut command = OPENCODE.session(&world, "prompt: Go.", &[]);
    let mut both = task("one");
    both["also"] = json!([task("two")]);
    let script = json!({"agent": [both, {"text": "Done."}], "subagents": [own("one"), own("two")]});
    world.write("~/suite/script.yaml", script.to_string());
    let transcript = command.ran().ok().transcript();
    let calls = transcript.entries("tool");
    for name in ["one", "two"] {
        let parent = calls.iter().position(|call| call.to_string().contains(&format!("Do {name}."))).unwrap();
        let child = calls.iter().position(|call| call["command"] == format!("echo {name}")).unwrap();
        assert!(parent < child && calls[child]["subagent_of"] == calls[parent]["id"], "{}", transcript.0);
    }
}

#[test]
fn the_synthetic_user_answers_codex_at_the_end_of_its_turn() {
    let world = World::new();
    let questions = json!([{"title": "Which colour?", "options": ["Red", "Green"]}]);
    let ask = json!({"tool": "request_user_input_async", "input": {"questions": questions}});
    let mock = Mock::start(playing([ask, "I will wait.".into()]));
    let config = world.write("~/session.yaml", "prompt: Go.\nuser: {answers: {colour: Green}}");
    let transcript = CODEX.live(&world, &mock, &["session", &config]).ran().ok().transcript();
    assert_eq!(transcript.entries("answers")[0]["answers"], json!({"Which colour?": "Green"}));
    assert_eq!(
        (transcript.texts("result"), transcript.texts("assistant")),
        (vec!["AskUserQuestion"], vec!["I will wait.", "Done."])
    );
    assert!(mock.requests()[2].body.contains("Which colour?\\nGreen"));
    assert!(std::fs::read_to_string(transcript.0["transcript"].as_str().unwrap()).unwrap().contains("I will wait."));
}

#[test]
fn a_fixtures_code_is_hidden_unless_it_counts_as_handed() {
    for agent in [CODEX, OPENCODE] {
        let world = World::new();
        agent.project_code.iter().for_each(|(path, content)| drop(world.write(&format!("~/fixture/{path}"), content)));
        let config = "prompt: Go.\nproject: {from: ~/fixture}\nsdk: {setting_sources: []}";
        let transcript = agent.session(&world, config, &[shell("sleep 2; touch new")]).ran().ok().transcript();
        assert_eq!(transcript.0["files_changed"], json!(["new"]));
    }
}
