//! Every call that the model makes is in the transcript, whatever the agent does with it.

use serde_json::{Value, json};

use super::{Agent, CODEX, answer, for_each_agent, shell};
use crate::harness::mock::Mock;
use crate::harness::{Run, World};

for_each_agent!(a_rejected_call_is_shown_with_its_input);

fn errors(results: Vec<&Value>) -> Vec<bool> {
    results.iter().map(|result| result["is_error"] == true).collect()
}

fn a_rejected_call_is_shown_with_its_input(agent: &Agent) {
    let world = World::new();
    let replies = [
        json!({"tool": "no_such_tool", "input": {"words": "first words"}, "outcome": "error"}),
        json!({"tool": agent.shell.0, "input": {"wrong": "second words"}, "outcome": "error"}),
    ];
    let config = "prompt: Go.\nchecks: [{transcript: {has: first words}}, {transcript: {has: second words}}]";
    let transcript = agent.session(&world, config, &replies).ran().ok().transcript();
    assert_eq!(transcript.texts("tool"), ["no_such_tool", "Bash"]);
    assert_eq!(errors(transcript.entries("result")), [true; 2]);
}

#[test]
fn a_patch_that_codex_rejects_is_shown_and_spoils_a_replay() {
    let world = World::new();
    let patch = "*** Begin Patch\n*** Update File: absent\n@@\n-before\n+after\n*** End Patch";
    let reply = json!({"tool": "apply_patch", "input": {"freeform": patch}, "outcome": "ok"});
    let transcript = CODEX.session(&world, "prompt: Go.", &[reply]).ran().exits(2).says("replay differs").transcript();
    assert_eq!((transcript.texts("new"), errors(transcript.entries("result"))), (vec!["after\n"], vec![true]));
}

#[test]
fn codex_removes_files_in_a_jail_and_refuses_to_outside_one() {
    let commands = ["rm -rf a; echo gone", "for name in b; do rm -rf $name 2>/dev/null; done", "env /bin/rm -f c"];
    for (is_jailed, changed) in [(true, json!(["a", "b", "c"])), (false, Value::Null)] {
        let world = World::new();
        let config =
            format!("prompt: Go.\nproject: {{files: {{a: x, b: x, c: x}}}}\nsandbox: {{enabled: {is_jailed}}}");
        let transcript = CODEX.session(&world, &config, &commands.map(shell)).ran().ok().transcript();
        assert_eq!((transcript.texts("command"), &transcript.0["files_changed"]), (commands.to_vec(), &changed));
        assert_eq!(errors(transcript.entries("result")), [!is_jailed; 3]);
    }
}

#[test]
fn what_codex_leaves_running_has_its_output_and_a_warning() {
    let world = World::new();
    let input = json!({"cmd": "echo $((6 * 7)); sleep 50", "yield_time_ms": 2000});
    let code = "text(await tools.exec_command({cmd: 'echo $((6 * 8)); sleep 51', yield_time_ms: 2000}))";
    let replies =
        [json!({"tool": "exec_command", "input": input}), json!({"tool": "exec", "input": {"freeform": code}})];
    let ran = CODEX.session(&world, "prompt: Go.", &replies).ran().ok();
    let transcript = ran.says("sleep 50` running").says("sleep 51` running").transcript();
    assert_eq!((transcript.texts("tool"), transcript.texts("input")), (vec!["Bash", "exec", "Bash"], vec![code]));
    assert!(matches!(transcript.texts("text")[..], ["42", of_code] if of_code.contains("48\\n")), "{}", transcript.0);
}

#[test]
fn a_command_that_codex_comes_back_to_replays() {
    let world = World::new();
    let mock = Mock::start(|request| {
        let running = request.body.split_once("running with session ID ").and_then(|(_, rest)| rest.split_once('\\'));
        let block = match running.map(|(id, _)| id.parse::<u64>().unwrap()) {
            None => {
                json!({"tool": "exec_command", "input": {"cmd": "sleep 3; echo late; exit 3", "yield_time_ms": 300}})
            }
            Some(_) if request.body.contains("exited with code 3") => "Done.".into(),
            Some(id) => json!({"tool": "write_stdin", "input": {"session_id": id, "yield_time_ms": 20000}}),
        };
        answer(request, block)
    });
    let config = world.write("~/session.yaml", "prompt: Go.");
    let recording = CODEX.live(&world, &mock, &["session", &config, "--record=../replies.yaml"]);
    for mut command in [recording, CODEX.brig(&world, &["session", &config, "--script=../replies.yaml"])] {
        let transcript = command.ran().ok().never_shows("` running").transcript();
        assert_eq!(transcript.texts("tool"), ["Bash", "write_stdin"]);
        assert_eq!(transcript.texts("text"), ["Exit code 3\nlate"; 2]);
    }
}

#[test]
fn a_command_in_codexs_code_that_ends_otherwise_spoils_a_replay() {
    let world = World::new();
    let code = "const run = cmd => tools.exec_command({cmd});\n\
                await run('cat made'); await run('touch made'); await Promise.all(['cat made', 'cat f'].map(run))";
    let item = json!({"type": "custom_tool_call", "call_id": "outer", "name": "exec", "input": code});
    let mock = Mock::start(super::playing([json!({"item": item})]));
    let with_file = world.write("~/with.yaml", "prompt: Go.\nproject: {files: {f: x}}");
    CODEX.live(&world, &mock, &["session", &with_file, "--record=../replies.yaml"]).ran().ok();
    let replay = |config: &str| CODEX.brig(&world, &["session", config, "--script=../replies.yaml"]).ran();
    assert_eq!(replay(&with_file).ok().transcript().texts("command").len(), 4);
    replay(&world.write("~/without.yaml", "prompt: Go.")).exits(2).says("replay differs").says("`cat f` in step");
}
