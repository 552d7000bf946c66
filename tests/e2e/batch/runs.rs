//! What is run, what is kept, and what is run again.

use serde_json::{Value, json};

use super::{batch, each, runs, suite, transcript};
use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, repo};

const SCRIPTED: &str = "--out out --script ../done.yaml";

#[test]
fn one_bad_scenario_does_not_stop_the_others() {
    let world = suite(&["a/same", "b/same"]);
    world.write("a/typo.yaml", "promt: x\n");
    world.write("a/base.yaml", "\u{feff}model: claude-sonnet-4-6\r\n");
    let ran = world.run(&batch(&format!("--base a/base.yaml a b ./b/same.yaml gone.yaml --repeat 2 {SCRIPTED}")));
    ran.exits(2).prints("8 runs: 4 completed, 4 error").prints("did you mean `prompt`?").says("4 of 8 runs unfinished");
    assert_eq!(
        each(&world, "scenario")[..5],
        ["a/same.yaml", "a/same.yaml", "a/typo.yaml", "a/typo.yaml", "b/same.yaml"]
    );
    assert!(transcript(&world, 1).contains("Task a/same.") && transcript(&world, 4).contains("Task b/same."));
    assert!(transcript(&world, 0).contains("model: claude-sonnet-4-6"));
}

#[test]
fn only_runs_whose_inputs_changed_are_redone() {
    let world = suite(&["one"]);
    world.write("base.yaml", "effort: low\n");
    world.write("two.yaml", "prompt: Two.\nproject: {skills: [skill]}\n");
    world.write("skill/SKILL.md", "---\nname: skill\ndescription: Old.\n---\n");
    let mut seen = Vec::new();
    let mut redone = || {
        world.run(&batch(&format!("--base base.yaml . {SCRIPTED}"))).ok();
        let sessions = each(&world, "session");
        let is_new = Vec::from_iter(sessions.iter().map(|session| !seen.contains(session)));
        seen.extend(sessions);
        is_new
    };
    assert_eq!(redone(), [true, true]);
    world.write("one.yaml", "# A comment changes nothing.\nprompt: Task one.\n");
    assert_eq!(redone(), [false, false]);
    world.write("one.yaml", "prompt: Another task.\n");
    assert_eq!(redone(), [true, false]);
    world.write("one.yaml", "prompt: Task one.\n");
    assert_eq!(redone(), [false, false]);
    assert!(transcript(&world, 0).contains("Task one."));
    world.write("skill/SKILL.md", "---\nname: skill\ndescription: New.\n---\n");
    assert_eq!(redone(), [false, true]);
    world.write("base.yaml", "effort: high\n");
    assert_eq!(redone(), [true, true]);
}

#[test]
fn shards_merge_by_copying() {
    let world = suite(&["a", "b é", "c"]);
    for (shard, runs) in [(1, "2 runs"), (2, "1 run")] {
        world.run(&batch(&format!(". --shard {shard}/2 --out part{shard} --script ../done.yaml"))).ok().prints(runs);
    }
    world.outside("mkdir out && cp -R part1/. part2/. out").ok();
    world.run(&["report", "out", "--json"]).ok().prints("\"completed\": 3");
    assert_eq!(each(&world, "scenario"), ["a.yaml", "b é.yaml", "c.yaml"]);
    world.run(&batch(&format!(". {SCRIPTED}"))).ok().says("3 of 3 runs finished earlier");
    world.run(&batch(". --shard 5/5 --out empty")).ok().prints("0 runs");
}

#[test]
fn each_scenario_records_and_replays_its_own_script() {
    let world = suite(&["a/same", "b/same"]);
    let mock =
        Mock::start(|request| request.answer(if request.body.contains("Task a/") { "From a." } else { "From b." }));
    mock.upstream_of(world.brig(&batch("a b --out live --record scripts"))).ran().ok();
    let ran = world.run(&batch("a b --out out --script scripts --json")).ok();
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["totals"]["cost_usd"], 0.004);
    assert!(transcript(&world, 0).contains("From a.") && transcript(&world, 1).contains("From b."));
}

#[test]
fn the_examples_run_as_a_batch() {
    let (world, examples) = (suite(&[]), repo("examples").display().to_string());
    world.run(&["batch", &examples, "--script", &format!("{examples}/scripts"), "--out", "out"]).ok();
    assert!(runs(&world).iter().any(|run| run["files_changed"] == 2 && run["denials"] == 1));
}

#[test]
fn session_flags_and_rules_reach_each_run() {
    let world = suite(&["a"]);
    let script = json!({"agent": [bash("echo $ONE$TWO"), bash("true"), {"text": "Done."}]});
    world.write("~/done.yaml", script.to_string());
    world.run(&batch(&format!("a.yaml --env ONE=-x --env TWO=y --max-turns 2 --prompt -p {SCRIPTED}"))).exits(3);
    assert_eq!(each(&world, "status"), ["max_turns"]);
    assert!(transcript(&world, 0).contains("-xy"));
}

#[test]
fn an_agent_sees_no_other_scenario_result_or_run() {
    let world = suite(&[]);
    let probe = "cat b.yaml scripts/b.yaml out/earlier.txt left.txt open.txt; echo SECRET-left > left.txt";
    world.write("b.yaml", "prompt: SECRET-scenario\n");
    world.write("scripts/b.yaml", "agent: [{text: SECRET-script}]\n");
    world.write("out/earlier.txt", "SECRET-output\n");
    world.write("open.txt", "anyone may read this\n");
    world.write("a.yaml", "prompt: Look around.\n");
    world.write("scripts/a.yaml", json!({"agent": [bash(probe), {"text": "Done."}]}).to_string());
    world.run(&batch("a.yaml b.yaml --workdir . --script scripts --out out --repeat 2 --jobs 1")).ok();
    for index in 0..2 {
        let seen = transcript(&world, index).replace("echo SECRET-left", "");
        assert!(seen.contains("anyone may read this") && !seen.contains("SECRET"), "{seen}");
        assert_eq!(runs(&world)[index]["files_changed"], 1, "{seen}");
    }
    assert!(!world.exists("left.txt"));
    world.run(&["diff", &each(&world, "session")[0]]).ok().prints("+SECRET-left");
    world.outside(probe).prints("SECRET-scenario").prints("SECRET-script").prints("SECRET-output");
}

#[test]
fn scenarios_inside_a_skill_are_not_copied_with_it() {
    let world = suite(&[]);
    world.write("skill/SKILL.md", "---\nname: skill\ndescription: A skill.\n---\n");
    world.write("skill/evals/a.yaml", "prompt: Look.\nproject: {skills: [..]}\n");
    world.write("skill/evals/b.yaml", "prompt: Other.\n");
    world.write("~/done.yaml", json!({"agent": [bash("find .claude/skills"), {"text": "Done."}]}).to_string());
    let arguments = batch("skill/evals --out skill/results --script ../done.yaml");
    world.run(&arguments).ok();
    let seen = world.outside("cat skill/results/runs/skill_evals_a-*/transcript.yaml").prints("skills/skill/SKILL.md");
    seen.never_shows("b.yaml").never_shows("skill/results");
    world.run(&arguments).ok().says("2 of 2 runs finished earlier");
}

#[test]
fn dry_run_and_print_change_nothing() {
    let world = suite(&["a"]);
    world.write("typo.yaml", "promt: x\n");
    let ran = world.run(&batch(". --out out --dry-run")).exits(1);
    ran.prints("to do     a.yaml, run 1").prints("invalid   typo.yaml").says("typo.yaml:1");
    world.run(&batch("a.yaml --out out --print --allow-domain example.com")).ok().prints("example.com");
    assert!(!world.exists("out") && !world.exists("~/.local"));
}

#[test]
fn bad_usage_names_the_cause() {
    let world = suite(&["a", "other/a"]);
    for (words, cause) in [
        ("a.yaml --out out --shard 0/2", "count from 1"),
        ("a.yaml --out out --total-budget-usd nan", "above 0"),
        ("a.yaml --out .", "a folder of its own"),
        ("a.yaml --out out --base gone.yaml", "cannot read gone.yaml"),
        ("a.yaml --out out --effort most", "--effort"),
        ("a.yaml --out out --script gone", "--script: cannot find"),
        ("a.yaml --out out --repeat 2000000", "over the limit"),
    ] {
        world.run(&batch(words)).exits(1).says(cause);
    }
    assert!(!world.exists("out"));
    world.run(&batch(&format!("a.yaml {SCRIPTED}"))).ok();
    let elsewhere = world.brig(&batch("a.yaml --out ../out")).current_dir(world.path("other")).ran();
    elsewhere.exits(1).says("another a.yaml");
    world.outside("sed -i.old 's/\"version\": 1/\"version\": 2/' out/runs/*/result.json").ok();
    world.run(&["report", "out"]).exits(1).says("a newer brig");
}

#[test]
fn links_in_the_output_folder_are_not_written_through() {
    let world = suite(&["a"]);
    world.write("~/victim/file", "mine");
    for link in ["../../victim/file out/.shard-1-of-1.lock", "../../victim out/runs", "../../../victim out/runs/a"] {
        world.outside(&format!("rm -rf out; set -- {link}; mkdir -p $(dirname $2) && ln -s $1 $2")).ok();
        world.run(&batch(&format!("a.yaml {SCRIPTED}"))).exits(1).says("--out");
        assert_eq!(world.outside("ls ~/victim; cat ~/victim/file").stdout, "file\nmine");
    }
}

#[test]
fn a_run_that_ends_before_any_reply_does_not_stop_a_recording_batch() {
    let world = suite(&["a", "b"]);
    let agent = world.write_program("~/bin/silent", "#!/bin/sh\nexec sleep 100");
    let mut command = Mock::model([])
        .upstream_of(world.brig(&batch("a.yaml b.yaml --jobs 1 --timeout 1 --out out --record scripts")));
    command.env("BRIG_CLAUDE", agent).ran().prints("2 runs: 2 timeout");
    assert_eq!(world.outside("cat scripts/*").stdout, "agent: []\n".repeat(2));
}
