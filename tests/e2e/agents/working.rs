//! Each agent at work: on a terminal, headless, resumed, and under the built-in profiles.

use serde_json::json;

use super::{Agent, for_each_agent, installed, playing, shell, turns};
use crate::harness::mock::Mock;
use crate::harness::terminal::Terminal;
use crate::harness::{Run, World, eventually};
use crate::session::script;

for_each_agent!(
    it_opens_at_its_prompt_with_no_dialog,
    it_has_its_branchs_instructions_and_leaves_nothing_held,
    readonly_changes_nothing,
    under_the_gate_it_has_no_other_way_to_act,
);

fn it_opens_at_its_prompt_with_no_dialog(agent: &Agent) {
    let world = World::new();
    agent.project_code.iter().for_each(|(path, content)| drop(world.write(path, content)));
    world.outside("git init -q").ok();
    script(&world, &[shell("touch made")]);
    // Codex would offer a newer model than this one.
    world.write(
        "~/own.yaml",
        if agent.name == "codex" { "extends: default\nmodel: gpt-5.5" } else { "extends: default" },
    );
    let terminal = Terminal::open(&world);
    let variables = installed().map(|(name, path)| format!("{name}={path}")).join(" ");
    terminal.enter(&format!(
        "export {variables}; clear; brig ~/own.yaml . --agent {} --script ~/suite/script.yaml; echo code $?",
        agent.name
    ));
    terminal.wait_for(agent.ready);
    terminal.type_text("first message");
    terminal.wait_for("first message");
    // Codex takes an Enter that follows other keys at once for a part of a paste.
    eventually("the message is sent", || {
        terminal.press("Enter");
        world.exists("made")
    });
    terminal.wait_for("Done.");
    eventually("it leaves", || {
        terminal.press("C-c");
        std::thread::sleep(std::time::Duration::from_millis(300));
        terminal.screen().contains("host$")
    });
    let screen = terminal.wait_for("brig resume");
    // No setting keeps Codex from asking for its makers' announcements.
    let mut blocked = screen.lines().filter(|line| line.contains("blocked"));
    assert!(!world.exists("ran") && blocked.all(|line| line.contains("raw.githubusercontent.com")), "{screen}");
}

pub fn it_is_briefed_and_a_resumed_conversation_goes_on_without_what_it_left(agent: &Agent) {
    let world = World::new();
    world.write("CLAUDE.md", "The project's own words.");
    world.write(
        ".claude/skills/own-skill/SKILL.md",
        "---\nname: own-skill\ndescription: A skill's own words.\n---\nText.\n",
    );
    let (path, code) = agent.project_code[0];
    let (own, code) = (agent.own_instructions, shlex::try_quote(code).unwrap());
    let leave = format!("echo Left > ~/{own}; mkdir -p $(dirname {path}); echo {code} > {path}");
    let look = format!("sleep 2; test -e ~/{own} || echo gone-$((1 + 1))");
    let mock = Mock::start(playing([agent.runs(&leave), "First answer.".into(), agent.runs(&look)]));
    agent.live(&world, &mock, &["default", ".", "-p", "42"]).ran().ok().prints("First answer.").never_shows("blocked");
    let first = turns(mock.requests()).remove(0).body;
    for words in ["jail made by brig", "The project's own words.", "own-skill"] {
        assert!(first.contains(words), "{words}");
    }

    let mut resume = world.brig(&["resume", "-p", "And now?"]);
    resume.envs(installed());
    mock.openai_upstream_of(mock.upstream_of(resume)).ran().ok().prints("Done.");
    let last = turns(mock.requests()).pop().unwrap().body;
    assert!(last.contains("First answer.") && last.contains("And now?") && last.contains("gone-2"));
    assert!(!world.exists("ran"));
    world.run(&["diff"]).ok().prints(path);

    let id = world.records()[0].to_str().unwrap().rsplit('-').next().unwrap().to_owned();
    let other = if agent.name == "codex" { "opencode" } else { "codex" };
    world.run(&["resume", &id, "--agent", other]).exits(125).says("no other agent can continue it");
}

fn readonly_changes_nothing(agent: &Agent) {
    let world = World::new();
    let mock = Mock::start(playing([agent.runs("touch made")]));
    agent.live(&world, &mock, &["readonly", ".", "-p", "Go."]).ran().ok().prints("Done.");
    let refusal = if world.has_namespaces() { "Read-only file system" } else { "Permission denied" };
    assert!(turns(mock.requests())[1].body.contains(refusal) && !world.exists("made"));
}

fn under_the_gate_it_has_no_other_way_to_act(agent: &Agent) {
    let world = World::new();
    let write = |path: &str| {
        let input = json!({"intent": "Note it", "path": path, "content": "text"});
        json!({"tool": format!("{}write_file", agent.gate_prefix), "input": input})
    };
    let patch = "*** Begin Patch\n*** Add File: patched\n+text\n*** End Patch";
    let own_patch = if agent.name == "codex" { json!({"freeform": patch}) } else { json!({"patchText": patch}) };
    let replies =
        [shell("touch escaped"), json!({"tool": "apply_patch", "input": own_patch}), write(".git/x"), write("notes")];
    let mut command = agent.session(&world, "prompt: Go.\ngate: {trail_url: }", &replies);
    let transcript = command.args(["--profile=suite", "--workdir=."]).ran().ok().transcript();
    assert_eq!(transcript.0["files_changed"], json!(["notes"]));
    assert!(transcript.texts("tool").ends_with(&["mcp__gate__write_file"; 2]), "{}", transcript.0);
    world.run(&["log"]).ok().prints("Note it").prints("git's own files");
}

fn it_has_its_branchs_instructions_and_leaves_nothing_held(agent: &Agent) {
    let world = crate::workspace::repository();
    let branch =
        "git switch -qc topic; echo Branch-words > AGENTS.md; git add -A; git commit -qm words; git switch -q -";
    world.outside(branch).ok();
    let mock = Mock::start(playing([]));
    agent.live(&world, &mock, &["default", ".", "--branch", "topic", "-p", "go"]).ran().ok().never_shows("held");
    assert!(turns(mock.requests())[0].body.contains("Branch-words"));
    agent.live(&world, &mock, &["default", ".", "-p", "go"]).ran().ok().never_shows("held");
}
