//! Each way that a session can end, with its exit code and its footer.

use serde_json::json;

use super::{ask, completed, live, question, scripted, with_agent};
use crate::harness::mock::{Mock, api_error, bash};
use crate::harness::{Run, World};

#[test]
fn an_api_error_exits_2_after_one_request_and_on_the_same_model() {
    for (status, message) in [(401, "invalid x-api-key"), (403, "not for this account")] {
        let world = World::new();
        let mock = Mock::start(move |_| api_error(status, &[], message));
        let ran = mock
            .upstream_of(live(&world, "prompt: go\nmodel: opus\ntimeout: 60"))
            .ran()
            .exits(2)
            .says("the agent failed");
        assert_eq!((ran.transcript().0["status"].as_str(), mock.requests().len()), (Some("error"), 1));
    }
}

#[test]
fn the_budget_exits_5_and_keeps_the_cost() {
    let world = World::new();
    let mock = Mock::model(vec![bash("true"); 10]);
    let transcript = mock
        .upstream_of(live(&world, "prompt: go\nmax_budget_usd: 0.005"))
        .ran()
        .exits(5)
        .says("max_budget_usd")
        .transcript();
    assert_eq!(
        (mock.requests().len(), &transcript.0["cost_usd"], &transcript.0["status"]),
        (3, &json!(0.006), &json!("budget_exceeded"))
    );
    assert_eq!(transcript.entries("result").len(), 3);
}

#[test]
fn the_budget_covers_the_oracle() {
    let world = World::new();
    let mock = Mock::start(|request| {
        request.answer(if request.is_from_oracle() {
            r#"{"decision": "continue", "message": "More."}"#
        } else {
            "Done."
        })
    });
    let ran = mock.upstream_of(live(&world, "prompt: go\nmax_budget_usd: 0.003\nuser: {max_turns: 9}")).ran().exits(5);
    assert_eq!((mock.requests().len(), &ran.transcript().0["oracle_cost_usd"]), (2, &json!(0.002)));
}

#[test]
fn a_timeout_exits_6_and_keeps_the_cost() {
    let world = World::new();
    let mock = Mock::model([bash("sleep 100 & wait")]);
    let transcript = mock
        .upstream_of(live(&world, "prompt: go\ntimeout: 999"))
        .args(["--timeout", "12"])
        .ran()
        .exits(6)
        .says("timed out")
        .transcript();
    assert_eq!(
        (&transcript.0["timed_out"], &transcript.0["cost_usd"], transcript.texts("tool")),
        (&json!(true), &json!(0.002), vec!["Bash"])
    );
}

#[test]
fn too_many_turns_exit_7() {
    let world = World::new();
    let ran = scripted(&world, "prompt: go\nmax_turns: 2", &vec![bash("true"); 5]).ran().exits(7);
    assert_eq!((&ran.transcript().0["status"], &ran.transcript().0["tool_calls"]), (&json!("max_turns"), &json!(2)));
}

#[test]
fn a_script_that_runs_out_says_where() {
    let world = World::new();
    scripted(&world, "prompt: go\nuser: {messages: [More.]}", &[])
        .ran()
        .exits(2)
        .says("the model script ran out after 1 item under `agent`");
    scripted(&world, "prompt: go", &[ask(&[question("Which?", false)])])
        .ran()
        .exits(2)
        .says("ran out after 0 items under `oracle`");
}

#[test]
fn a_session_waits_for_a_background_subagent() {
    let world = World::new();
    let script = json!({
        "agent": [{"tool": "Agent", "input": {"description": "d", "prompt": "Help me", "run_in_background": true}}, {"text": "Waiting."}, {"text": "It is done."}],
        "subagents": [{"prompt": "Help me", "replies": [bash("sleep 2; touch late"), {"text": "private words"}]}],
    });
    let mut command = live(&world, "prompt: go");
    command.args(["--script", &world.write("~/script.yaml", script.to_string())]);
    let transcript = completed(command);
    assert_eq!(
        (transcript.texts("assistant"), &transcript.0["files_changed"]),
        (vec!["Waiting.", "It is done."], &json!(["late"]))
    );
    assert_eq!(transcript.entries("command")[0]["subagent_of"], 1);
}

#[test]
fn turns_are_the_replies_however_the_session_ends() {
    let world = World::new();
    let turns = |config: &str, replies: &[serde_json::Value], code: i32| {
        scripted(&world, config, replies).ran().exits(code).transcript().0["turns"].clone()
    };
    let mut both = bash("true");
    both["also"] = json!([bash("true")]);
    assert_eq!(turns("prompt: go", &[both], 0), 2);
    assert_eq!(turns("prompt: go\nmax_turns: 2", &vec![bash("true"); 5], 7), 2);
    assert_eq!(turns("prompt: go\ntimeout: 12", &[bash("true"), bash("sleep 100 & wait")], 6), 2);
    assert_eq!(turns("prompt: go\nmax_budget_usd: 0.0001", &[bash("true")], 5), 1);
}

#[test]
fn a_plugin_or_settings_that_the_agent_rejects_fail_the_session() {
    let world = World::new();
    world.write("~/suite/broken/.claude-plugin/plugin.json", r#"{"name": "broken", }"#);
    for (project, cause) in [
        ("plugins: [broken]", "rejected a plugin"),
        ("settings: {includeCoAuthoredBy: maybe}", "`includeCoAuthoredBy`"),
        ("settings: {permissions: {deny: ['Bash(echo']}}", "under `permissions.deny`"),
        ("settings: {hooks: {Stopp: [{hooks: [{type: command, command: 'true'}]}]}}", "`hooks.Stopp`"),
    ] {
        scripted(&world, &format!("prompt: go\nproject: {{{project}}}"), &[]).ran().exits(2).says(cause);
    }
    let rules = [
        "Bash",
        "Bash(*)",
        "Bash(git push:*)",
        "Bash(npm run *)",
        "Task(Explore)",
        "Write(./a)",
        "Read(~/b/**)",
        "mcp__x__*",
        "WebFetch(domain:a.test)",
        "KillShell",
    ];
    let hooks = json!({"PreToolUse": [{"matcher": "Edit|Write", "hooks": [{"type": "command", "command": "true"}, {"type": "prompt", "prompt": "Fine?"}]}], "Stop": []});
    let sound = json!({"permissions": {"allow": rules, "ask": rules, "deny": rules, "defaultMode": "acceptEdits"}, "hooks": hooks, "unknown": 1});
    completed(scripted(&world, &json!({"prompt": "go", "project": {"settings": sound}}).to_string(), &[]));
}

#[test]
fn what_was_asked_for_and_not_provided_is_reported() {
    let world = World::new();
    let config =
        "prompt: /nonesuch please\nadditional_tools: [Bogus]\nsdk: {mcp_servers: {broken: {command: no-such-server}}}";
    let ran = scripted(&world, config, &[])
        .ran()
        .says("the tool `Bogus` was asked for")
        .says("the MCP server `broken` did not start")
        .says("/nonesuch, which is no command");
    assert_eq!(ran.transcript().0["warnings"].as_array().unwrap().len(), 3);
}

#[test]
fn a_change_of_model_ends_the_session() {
    let world = World::new();
    let event =
        json!({"type": "system", "subtype": "model_fallback", "original_model": "new", "fallback_model": "old"});
    with_agent(&world, "prompt: go", &format!("echo '{event}'; cat >/dev/null"))
        .ran()
        .exits(2)
        .says("changed the model from new to old");
}
