//! Work that goes on beside the main agent.

use serde_json::{Value, json};

use super::{completed, playing};
use crate::harness::mock::bash;
use crate::harness::{Run, World, marked_processes};

fn in_background(command: &str) -> Value {
    json!({"tool": "Bash", "input": {"command": command, "run_in_background": true}})
}

#[test]
fn a_session_waits_for_a_background_command_before_the_user_goes_on() {
    let replies = [
        in_background("sleep 3; touch late"),
        json!({"text": "Waiting."}),
        json!({"text": "It ended."}),
        json!({"text": "Bye."}),
    ];
    let transcript =
        completed(playing(&World::new(), "prompt: go\nuser: {messages: [Thanks.]}", json!({"agent": replies})));
    let said = transcript.0["conversation"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["assistant"].as_str().or(it["user"].as_str()));
    assert_eq!(Vec::from_iter(said), ["go", "Waiting.", "It ended.", "Thanks.", "Bye."]);
    assert_eq!(transcript.0["files_changed"], json!(["late"]));
}

#[test]
fn a_script_with_no_reply_to_the_notice_still_gets_the_work() {
    let script = json!({"agent": [in_background("sleep 2; touch late"), {"text": "Done."}]});
    let transcript = completed(playing(&World::new(), "prompt: go", script));
    assert_eq!((transcript.texts("assistant"), &transcript.0["files_changed"]), (vec!["Done."], &json!(["late"])));
}

#[test]
fn a_command_that_never_ends_is_a_warning_and_no_timeout() {
    let world = World::new();
    let mark = world.mark();
    let script = json!({"agent": [in_background(&format!("sleep {mark}")), {"text": "It runs."}, {"text": "Bye."}]});
    let config = "prompt: go\nbackground_timeout: 1s\nuser: {messages: [Thanks.]}";
    let transcript = playing(&world, config, script).ran().ok().says("still ran in the background").transcript();
    assert_eq!((transcript.texts("assistant").len(), transcript.0["warnings"].as_array().unwrap().len()), (2, 1));
    assert_eq!(marked_processes(&mark), [""; 0]);
}

#[test]
fn the_calls_of_nested_and_workflow_agents_are_in_the_transcript() {
    let agent = |prompt: &str| json!({"tool": "Agent", "input": {"description": "d", "prompt": prompt, "run_in_background": false}});
    let workflow = "export const meta = { name: 'v', description: 'v' }\nreturn await agent('IN-WORKFLOW')";
    let script = json!({
        "agent": [agent("OUTER"), {"tool": "Workflow", "input": {"script": workflow}}, {"text": "Waiting."}],
        "subagents": [
            {"prompt": "OUTER", "replies": [agent("INNER"), {"text": "private"}]},
            {"prompt": "INNER", "replies": [bash("echo inner"), {"text": "private"}]},
            {"prompt": "IN-WORKFLOW", "replies": [bash("echo flowing"), {"text": "private"}]},
        ],
    });
    let transcript = completed(playing(&World::new(), "prompt: go\nadditional_tools: [Workflow]", script));
    let results = transcript.entries("result").into_iter().map(|it| json!([it["text"], it["subagent_of"]]));
    assert_eq!(Value::from_iter(results), json!([["inner", 2], ["flowing", 4]]));
    assert_eq!((transcript.texts("assistant"), &transcript.0["tool_calls"]), (vec!["Waiting."], &json!(5)));
}
