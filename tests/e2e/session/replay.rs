//! `--record` and `--script`.

use serde_json::{Value, json};

use super::{Transcript, ask, live, question};
use crate::harness::mock::{Mock, REAL_KEY, bash};
use crate::harness::{Run, World};

/// Each speaker's entries, without what differs from one run to the next.
fn conversation(transcript: &Transcript) -> Vec<String> {
    let project = transcript.project().to_str().unwrap();
    let shown = |entry: &Value| {
        let mut entry = entry.clone();
        entry.as_object_mut().unwrap().retain(|key, _| key != "id" && key != "subagent_of");
        entry.to_string().replace(project, "PROJECT")
    };
    let (mut of_subagents, own): (Vec<&Value>, Vec<&Value>) =
        transcript.0["conversation"].as_array().unwrap().iter().partition(|entry| entry.get("subagent_of").is_some());
    of_subagents.sort_by_key(|entry| shown(entry));
    own.into_iter().chain(of_subagents).map(shown).collect()
}

#[test]
fn a_recording_replays_to_the_same_conversation_in_a_new_folder() {
    let world = World::new();
    let mock = Mock::start(|request| {
        let results = request.body.matches(r#""type":"tool_result""#).count();
        let project =
            request.body.split("Primary working directory: ").nth(1).map(|rest| rest.split('\\').next().unwrap());
        let helper = |name: &str| json!({"tool": "Agent", "input": {"description": name, "prompt": format!("Make {name}"), "run_in_background": false}});
        request.answer(match results {
            _ if request.is_from_oracle() => r#"{"answers": ["Green"], "reasoning": "r"}"#.into(),
            0 if request.headers.contains_key("x-claude-code-agent-id") => bash(if request.body.contains("Make one") { "touch one" } else { "touch two" }),
            _ if request.headers.contains_key("x-claude-code-agent-id") => "Made.".into(),
            0 => json!({"tool": "Write", "input": {"file_path": format!("{}/a b.txt", project.unwrap()), "content": "é\n\ttab: #\n"}}),
            1 => helper("one"),
            2 => helper("two"),
            3 => ask(&[question("Which?", false)]),
            4 => bash("cat 'a b.txt'; ls"),
            _ => "All done:\n  twice.".into(),
        })
    });
    let recording = world.path("~/recording.yaml");
    let first = mock.upstream_of(live(&world, "prompt: go")).arg("--record").arg(&recording).ran().ok().transcript();
    let text = world.read("~/recording.yaml");
    assert!(
        text.starts_with("version: 1\n") && text.contains("{{workspace}}/a b.txt") && !text.contains(REAL_KEY),
        "{text}"
    );

    let second = live(&world, "prompt: go").arg("--script").arg(&recording).ran().ok().transcript();
    assert_ne!(first.project(), second.project());
    assert_eq!(conversation(&first), conversation(&second));
    assert_eq!(second.0["files_changed"], json!(["a b.txt", "one", "two"]));
}

#[test]
fn subagents_and_side_requests_do_not_put_a_script_out_of_step() {
    let world = World::new();
    let helper = |name: &str| json!({"tool": "Agent", "input": {"description": name, "prompt": format!("Make {name}"), "run_in_background": false}});
    let side = r#"curl -s $ANTHROPIC_BASE_URL/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model": "m", "messages": []}' >/dev/null"#;
    let mut both = helper("one");
    both["also"] = json!([helper("two")]);
    let script = json!({
        "agent": [bash(side), both, {"text": "In step."}],
        "subagents": [
            {"prompt": "Make two", "replies": [bash("echo 2 > two"), {"text": "ok"}]},
            {"prompt": "Make one", "replies": [bash("echo 1 > one"), {"text": "ok"}]},
        ],
    });
    let transcript = live(&world, "prompt: go")
        .args(["--script", &world.write("~/script.yaml", script.to_string())])
        .ran()
        .ok()
        .transcript();
    let maker = |command: &str| {
        transcript.entries("command").iter().find(|entry| entry["command"] == command).unwrap()["subagent_of"].clone()
    };
    assert_eq!(
        (transcript.texts("assistant"), maker("echo 1 > one"), maker("echo 2 > two")),
        (vec!["In step."], json!(2), json!(3))
    );
}

#[test]
fn a_recording_replaces_only_a_script_and_only_with_replies() {
    let world = World::new();
    let refusing = Mock::start(|_| crate::harness::mock::api_error(401, &[], "no"));
    let record = |file: &str| refusing.upstream_of(live(&world, "prompt: go")).args(["--record", file]).ran();
    record(&world.write("good.yaml", "agent: [{text: Kept.}]")).exits(2);
    record(world.path("~/suite/session.yaml").to_str().unwrap()).exits(1).says("not a model script");
    assert_eq!(world.read("good.yaml"), "agent: [{text: Kept.}]");
}
