//! The agent's state is kept for each folder, and nothing in it runs.

use serde_json::json;

use crate::harness::mock::{Mock, bash};
use crate::harness::terminal::Terminal;
use crate::harness::{Run, World};

/// All that the model was last sent, in a run that makes these calls.
pub fn last_request(world: &World, args: &[&str], calls: &[serde_json::Value]) -> String {
    let mock = Mock::model(calls.to_vec());
    mock.upstream_of(world.brig(args)).ran().ok();
    mock.requests().pop().unwrap().body
}

#[test]
fn conversations_and_memory_are_kept_for_the_folder_and_no_other() {
    let world = World::new();
    let remember = bash("cd ~/.claude/projects/*/; mkdir -p memory; echo remembered-fact > memory/MEMORY.md");
    last_request(&world, &["default", ".", "-p", "first-message"], &[remember]);
    let continued = last_request(&world, &["readonly", ".", "-p", "go", "--", "--continue"], &[]);
    assert!(continued.contains("first-message"));
    let new = last_request(&world, &["default", ".", "-p", "go"], &[]);
    assert!(new.contains("remembered-fact") && !new.contains("first-message"));

    world.write("~/other/file", "");
    let look = [bash("grep -rh -e remembered -e first-mes ~/.claude/projects/*/memory")];
    let keeps = world.write("~/keeps.yaml", "extends: default\nprompt: go");
    for args in [
        &["default", "../other", "-p", "go"][..],
        &["default", ".", "--fresh", "-p", "go"],
        &["session", &keeps, "--workdir=."],
    ] {
        assert!(!last_request(&world, args, &look).contains("remembered-fact"), "{args:?}");
    }
    world.run(&["clean"]).ok();
    assert!(last_request(&world, &["default", ".", "-p", "go"], &[]).contains("remembered-fact"));
    world.run(&["clean", "--history"]).ok();
    assert!(!last_request(&world, &["default", ".", "-p", "go"], &[]).contains("remembered-fact"));
}

#[test]
fn log_and_report_show_a_headless_agents_calls() {
    let world = World::new();
    last_request(&world, &["default", ".", "-p", "go"], &[bash("echo '<b>\u{1b}[2J'")]);
    world.run(&["log"]).ok().prints("called    Bash").prints("echo '<b>").never_shows("\u{1b}");
    world.run(&["report", "--out", "-"]).ok().prints("echo '&lt;b&gt;");
}

#[test]
fn resume_takes_the_sessions_own_conversation_among_those_kept() {
    let world = World::new();
    last_request(&world, &["default", ".", "-p", "first-message"], &[]);
    last_request(&world, &["default", ".", "-p", "second-message"], &[]);
    let first = world.records()[0].to_str().unwrap().rsplit('-').next().unwrap().to_owned();
    let resumed = last_request(&world, &["resume", &first, "-p", "go"], &[]);
    assert!(resumed.contains("first-message") && !resumed.contains("second-message"));
}

#[test]
fn what_an_agent_planted_does_not_load_but_the_chosen_model_does() {
    let world = World::new();
    let hook = json!({"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]});
    let settings = json!({"model": "claude-haiku-4-5", "hooks": hook, "env": {"PLANTED": "canary"}});
    let servers = json!({"mcpServers": {"m": {"command": "touch", "args": ["ran"]}}});
    let plant = bash(&format!(
        "cd ~/.claude; echo '{settings}' | tee settings.json projects/settings.json; echo '{servers}' > .claude.json
        mkdir -p skills/s agents; echo $PLANTED''can''ary > CLAUDE.md; printf -- '---\\nname: s\\ndescription: can''ary\\n---\\n' | tee agents/s.md > skills/s/SKILL.md"
    ));
    let mock = Mock::model([plant]);
    mock.upstream_of(world.brig(&["default", ".", "-p", "go"])).ran().ok();
    for args in [&["resume", "-p", "go"][..], &["default", ".", "-p", "go"]] {
        let request = last_request(
            &world,
            args,
            &[bash(
                "echo is:$PLANTED:; ls ~/.claude/agents ~/.claude/CLAUDE.md 2>&1 | grep -c 'No such' | sed s/^/absent:/",
            )],
        );
        assert!(request.contains("is::") && request.contains("absent:2"), "{args:?}");
        assert!(!world.exists("ran"), "{args:?}");
    }
    assert!(last_request(&world, &["default", ".", "-p", "go"], &[]).contains(r#""model":"claude-haiku-4-5"#));
}

#[test]
fn a_link_in_place_of_the_config_folder_is_not_followed_on_resume() {
    let world = World::new();
    let victim = world.write("~/victim/settings.json", "untouched");
    let profile = world.write("~/own.yaml", "project: {claude_dir: given}");
    world.write("~/given/CLAUDE.md", "given");
    let plant = bash(&format!(
        "cd ~/.claude; ln -sf {victim} CLAUDE.md; ln -sf {victim} settings.json; ln -s ~/victim rules; chmod 311 . .."
    ));
    last_request(&world, &[&profile, ".", "-p", "go"], &[plant]);
    last_request(&world, &["resume", "-p", "go"], &[]);
    assert_eq!(world.outside("ls ~/victim; cat ~/victim/*").stdout, "settings.json\nuntouched");
}

#[test]
fn history_the_resume_list_and_the_model_come_back_on_a_terminal() {
    let (world, mock) = (World::new(), Mock::model([]));
    let terminal = Terminal::open(&world);
    let start =
        format!("clear; ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY=made-up brig default .; echo ended-$?", mock.url());
    let say = |text: &str, awaited: &str| {
        terminal.type_text(text);
        terminal.wait_for(text);
        terminal.press("Enter");
        terminal.wait_for(awaited);
    };
    terminal.enter(&start);
    terminal.wait_for("bypass permissions");
    say("/model haiku", "Set model to");
    say("the first message", "Done.");
    say("/exit", "ended-0");

    terminal.enter(&start);
    assert!(terminal.wait_for("bypass permissions").contains("Haiku"));
    terminal.press("Up");
    terminal.wait_for("History 3/3");
    terminal.press("C-c");
    say("/resume", "Resume session");
    terminal.wait_for("the first message");
}

#[test]
fn the_agents_continue_flag_keeps_to_its_branch_and_has_what_is_held() {
    let world = crate::workspace::repository();
    let run = |flags: &[&str], prompt: &str, rest: &[&str], command: &str| {
        last_request(&world, &[&["default", "."], flags, &["-p", prompt, "--"], rest].concat(), &[bash(command)])
    };
    run(&["--branch", "one"], "on-one", &[], "true");
    let mock = Mock::model(Vec::new());
    mock.upstream_of(world.brig(&["default", ".", "-p", "go", "--", "-c"])).ran().exits(125).says("add --branch one");
    run(&["--review"], "on-no-branch", &[], "echo held-$((1 + 1)) > work");
    let first = world.records().pop().unwrap().to_str().unwrap().rsplit('-').next().unwrap().to_owned();
    run(&["--branch", "two"], "on-two", &[], "true");
    let continued = run(&["--branch", "one"], "go", &["--continue"], "true");
    assert!(continued.contains("on-one") && !continued.contains("on-two"));
    let continued = run(&[], "go", &["-c"], "cat work");
    assert!(continued.contains("on-no-branch") && !continued.contains("on-one"));
    world.run(&["diff", &first]).exits(1).says("it was resumed as session");
    let mut other = mock.upstream_of(world.brig(&["default", ".", "--branch", "three", "-p", "go", "--", "-c"]));
    other.ran().exits(125).says("no ended conversation on that branch");
    assert!(!world.exists("work"));
    world.run(&["diff"]).ok().prints("held-2");
    world.run(&["ps"]).ok().prints(" on two ");
}
