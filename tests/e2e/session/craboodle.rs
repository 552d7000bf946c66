//! What craboodle, which runs suites, needs of a program called `scuttlerun`.

use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use serde_json::json;

use crate::harness::mock::{Mock, api_error, bash};
use crate::harness::{Ran, Run, World, brig_binary, eventually, marked_processes};

/// As craboodle starts it: by name, with a base that has no prompt, and a skill staged as links.
fn scuttlerun(world: &World, mock: &Mock, flags_first: &[&str]) -> Command {
    if !world.exists("~/bin") {
        world.write("~/source/SKILL.md", "---\nname: staged\ndescription: staged-canary\n---\nBody");
        world.write("~/source/evals/checks.yaml", "hidden");
        world.write("~/source/scripts/run.sh", "original");
        world.outside("mkdir -p ~/bin ~/stage/staged && ln -s ~/source/SKILL.md ~/source/scripts ~/stage/staged").ok();
        symlink(brig_binary(), world.path("~/bin/scuttlerun")).unwrap();
        world.write(
            ".craboodle-base.yaml",
            json!({"timeout": 600, "project": {"skills": [world.path("~/stage/staged")], "plugins": []}}).to_string(),
        );
        world.write("scenario.yaml", "prompt: |\n  Use the\n  skill.\n");
    }
    let mut command = mock.upstream_of(world.command("scuttlerun"));
    command
        .env("PATH", format!("{}:/usr/bin:/bin", world.path("~/bin").display()))
        .args(flags_first)
        .args([".craboodle-base.yaml", "scenario.yaml"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    command
}

/// Keeps stdin open and silent throughout.
fn finish(mut child: std::process::Child) -> Ran {
    let _stdin = child.stdin.take();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_dry_run_gives_the_prompt_and_tools_that_a_run_then_has() {
    let (world, mock) = (World::new(), Mock::model([]));
    let dry = finish(scuttlerun(&world, &mock, &["--dry-run"]).env_remove("ANTHROPIC_API_KEY").spawn().unwrap())
        .ok()
        .transcript()
        .0;
    assert!(
        dry["tools"].as_array().unwrap().contains(&json!("Skill"))
            && dry["legend"].is_object()
            && dry["timeout"] == 600
    );

    let run =
        finish(scuttlerun(&world, &mock, &[]).args(["--model", "claude-haiku-4-5-20251001"]).spawn().unwrap()).ok();
    let transcript = run.transcript().0;
    assert_eq!(
        (&transcript["conversation"][0]["user"], transcript["cost_usd"].as_f64()),
        (&dry["prompt"], Some(0.002))
    );
    assert_eq!(
        (transcript["config"].as_array().unwrap().len(), &mock.requests()[0].json()["model"]),
        (2, &json!("claude-haiku-4-5-20251001"))
    );
    assert_eq!(run.stderr, "");
    world.command(world.path("~/bin/scuttlerun")).arg("--version").ran().ok();
    world.command(world.path("~/bin/scuttlerun")).arg("--bogus").ran().exits(1);
}

#[test]
fn a_staged_skill_is_whole_and_its_source_is_safe() {
    let world = World::new();
    let mock = Mock::model([bash("cd .claude/skills/staged && ls . && cat scripts/run.sh && echo x > scripts/run.sh")]);
    let transcript = finish(scuttlerun(&world, &mock, &[]).spawn().unwrap()).ok().never_shows("evals").transcript();
    assert!(transcript.texts("text")[0].ends_with("original") && mock.requests()[0].body.contains("staged-canary"));
    assert_eq!(world.read("~/source/scripts/run.sh"), "original");
}

#[test]
fn a_failure_has_a_message_and_a_partial_transcript() {
    let (world, mock) = (World::new(), Mock::start(|_| api_error(403, &[], "no access")));
    let ran = finish(scuttlerun(&world, &mock, &[]).spawn().unwrap()).exits(2).says("no access");
    assert_eq!(ran.transcript().entries("user").len(), 1);
}

#[test]
fn a_flood_of_tool_output_keeps_stdout_small() {
    let (world, mock) = (World::new(), Mock::model(vec![bash("head -c 6000000 /dev/zero | tr '\\0' x"); 3]));
    assert!(finish(scuttlerun(&world, &mock, &[]).spawn().unwrap()).ok().stdout.len() < 50_000);
}

#[test]
fn a_signal_to_the_group_gives_the_footer_and_closes_both_streams() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let world = World::new();
        let mark = world.mark();
        let mock = Mock::model([bash(&format!("trap '' TERM INT; setsid sleep {mark} & wait"))]);
        let child = scuttlerun(&world, &mock, &[]).spawn().unwrap();
        eventually("the command", || marked_processes(&format!(" sleep {mark}")).len() > 1);
        killpg(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
        let transcript = finish(child).exits(130).transcript().0;
        assert_eq!(
            (&transcript["status"], &transcript["cost_usd"], marked_processes(&mark).len()),
            (&json!("interrupted"), &json!(0.002), 0)
        );
    }
}

#[test]
fn many_copies_run_at_once() {
    let (world, mock) = (World::new(), Mock::model([]));
    let children: Vec<_> = (0..8).map(|_| scuttlerun(&world, &mock, &[]).spawn().unwrap()).collect();
    let projects: std::collections::HashSet<_> =
        children.into_iter().map(|child| finish(child).ok().transcript().project().to_owned()).collect();
    assert_eq!(projects.len(), 8);
}
