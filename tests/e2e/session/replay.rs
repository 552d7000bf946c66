//! `--record` and `--script`.

use serde_json::{Value, json};

use super::{Transcript, ask, live, playing, question};
use crate::harness::mock::{Mock, REAL_KEY, Request, bash};
use crate::harness::{Ran, Run, World};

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

/// Records a session against `mock`, and returns its transcript with a way to replay it.
fn record<'a>(world: &'a World, mock: &Mock, config: &str) -> (Transcript, impl Fn(&str) -> Ran + use<'a>) {
    let file = world.path("~/recording.yaml");
    let first = mock.upstream_of(live(world, config)).arg("--record").arg(&file).ran().ok().transcript();
    (first, move |config: &str| live(world, config).arg("--script").arg(&file).ran())
}

fn replies_so_far(request: &Request) -> usize {
    request.json()["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "assistant").count()
}

#[test]
fn a_replay_fails_at_the_step_whose_success_differs() {
    let world = World::new();
    let config = |files: &str| format!("prompt: go\nproject: {{files: {{{files}}}}}");
    let (_, replay) =
        record(&world, &Mock::model([bash("cat a"), bash("grep right a"), bash("cat b")]), &config("a: right"));
    replay(&config("a: right")).ok();
    replay(&config("c: x")).exits(2).says("step `agent.0`").says("succeeded in the recording, but failed now");
    replay(&config("a: wrong")).exits(2).says("step `agent.1`").says("exited with 1 now");
    replay(&config("a: right, b: x"))
        .exits(2)
        .says("step `agent.2`")
        .says("failed in the recording, but succeeded now");
}

#[test]
fn a_replay_fails_when_replies_are_left_over() {
    let world = World::new();
    let done = json!({"text": "Done."});
    for (script, step) in [
        (json!({"agent": [done, bash("true")]}), "`agent.1`"),
        (json!({"agent": [done], "subagents": [{"prompt": "Help", "replies": [done]}]}), "`subagents.0.replies.0`"),
        (json!({"agent": [done], "oracle": [{"decision": "end"}]}), "`oracle.0`"),
    ] {
        playing(&world, "prompt: go", script).ran().exits(2).says("left over").says(step);
    }
}

#[test]
fn names_that_change_on_each_run_are_followed() {
    let world = World::new();
    let mock = Mock::start(|request| {
        let seen = |pattern: &str| {
            regex_lite::Regex::new(pattern).unwrap().captures(&request.json()["messages"].to_string()).unwrap()[1]
                .to_owned()
        };
        request.answer(match replies_so_far(request) {
            0 => json!({"tool": "Write", "input": {"file_path": seen(r"(/[\w./-]+/plans/[\w-]+\.md)"), "content": "1. The plan"}}),
            1 => json!({"tool": "ExitPlanMode", "input": {}}),
            2 => json!({"tool": "Bash", "input": {"command": "sleep 60", "run_in_background": true}}),
            3 => json!({"tool": "TaskStop", "input": {"task_id": seen(r"with ID: (\w+)")}}),
            4 => bash("seq 30000"),
            5 => json!({"tool": "Read", "input": {"file_path": seen(r"saved to: (/[\w./-]+\.txt)"), "limit": 3}}),
            6 => bash("mktemp -d; git init -q; git commit -q --allow-empty -m $RANDOM; echo at $(git rev-parse HEAD)"),
            7 => bash(&format!("ls {} && git show -s {}", seen(r"(/tmp/tmp\.\w{10})\\nat"), seen(r"\\nat (\w{7})"))),
            _ => "Done.".into(),
        })
    });
    let config = "prompt: go\npermission_mode: plan\nadditional_tools: [ExitPlanMode, TaskStop]";
    let (first, replay) = record(&world, &mock, config);
    let second = replay(config).ok().transcript();
    for transcript in [first, second] {
        let failed = Vec::from_iter(
            transcript.entries("result").into_iter().filter(|it| it["is_error"] == true && it["id"] != 3),
        );
        assert_eq!(failed, [&Value::Null; 0]);
        assert!(transcript.texts("text").iter().any(|text| text.contains("1. The plan")), "{}", transcript.0);
    }
}

/// The model is slow where the replay is not: once for the main agent, and once for the subagent.
#[test]
fn background_work_replays_in_its_recorded_order() {
    for (main_delay, subagent_delay) in [(4, 0), (0, 4)] {
        let world = World::new();
        let mock = Mock::start(move |request| {
            let think = |seconds: u64| std::thread::sleep(std::time::Duration::from_secs(seconds));
            let is_subagent = request.headers.contains_key("x-claude-code-agent-id");
            request.answer(match (is_subagent, replies_so_far(request)) {
                (true, 0) => bash(if subagent_delay == 0 { "sleep 2; echo made > file" } else { "echo made > file" }),
                (true, _) => (think(subagent_delay), "Made.".into()).1,
                (_, 0) => json!({"tool": "Agent", "input": {"description": "d", "prompt": "Make it", "run_in_background": true}}),
                (_, 1) => (think(main_delay), bash(if main_delay == 0 { "sleep 2" } else { "cat file" })).1,
                (_, turn) => format!("Reply {turn}.").into(),
            })
        });
        let (first, replay) = record(&world, &mock, "prompt: go");
        let second = replay("prompt: go").ok().transcript();
        assert_eq!(conversation(&first), conversation(&second));
        assert_eq!(first.0["turns"], second.0["turns"]);
    }
}

#[test]
fn a_replay_gives_a_background_server_the_time_that_it_had() {
    let world = World::new();
    let mock = Mock::start(|request| {
        request.answer(match replies_so_far(request) {
            0 => json!({"tool": "Bash", "input": {"command": "sleep 1; touch ready; sleep 600", "run_in_background": true}}),
            1 => (std::thread::sleep(std::time::Duration::from_secs(4)), bash("ls ready")).1,
            _ => "Done.".into(),
        })
    });
    let config = "prompt: go\nbackground_timeout: 1";
    let (_, replay) = record(&world, &mock, config);
    assert_eq!(replay(config).ok().transcript().texts("text")[1], "ready");
}

#[test]
fn compaction_is_marked_and_replays() {
    let world = World::new();
    let mut full = bash("true");
    full["usage"] = json!({"input_tokens": 199_000, "output_tokens": 5});
    let script = json!({"agent": [bash("true"), bash("true"), full, bash("echo after"), {"text": "Done."}]});
    let config = "prompt: go\nsdk: {env: {CLAUDE_CODE_AUTO_COMPACT_WINDOW: 100000}}";
    let recording = world.path("~/recording.yaml");
    let first = playing(&world, config, script).arg("--record").arg(&recording).ran().ok().transcript();
    assert_eq!((first.texts("compaction"), first.0["tool_calls"].as_u64()), (vec!["auto"], Some(4)));
    assert!(world.read("~/recording.yaml").contains("compactions:"));
    let second = live(&world, config).arg("--script").arg(&recording).ran().ok().transcript();
    assert_eq!((second.texts("compaction"), second.texts("command")), (vec!["auto"], first.texts("command")));
}
