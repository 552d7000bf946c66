//! Results that are kept in `--out` and used again.

use serde_json::json;

use super::verdicts::{script, summary};
use super::{batch, each, suite};
use crate::harness::Run;
use crate::harness::mock::Mock;

const RUN: &str = "a.yaml --out out --script ../done.yaml";

/// Release feab073 gave these digests.
#[test]
fn the_digests_of_stored_results_stay_the_same() {
    let world = suite(&["a"]);
    world.write(
        "b.yaml",
        "prompt: Task b.\ntimeout: 60\ntools: []\nproject: {files: {x: y}, skills: [skill]}\nsdk: {setting_sources: []}\n\
         sandbox: {limits: {tmp_size: 1GiB}, network: {allowed_domains: [a.test], host_ports: [8123]}}",
    );
    world.write("skill/SKILL.md", "---\nname: skill\ndescription: A skill.\n---\n");
    world.run(&batch(&format!("b.yaml {RUN}"))).ok();
    assert_eq!(each(&world, "fingerprint"), ["b9f270f307c6f73f257b51f6624f2812", "1fe57fcb0204015f5ed775e60419881f"]);
}

#[test]
fn no_link_in_the_output_or_the_recordings_is_followed() {
    let world = suite(&[]);
    world.write("a.yaml", "prompt: go\nchecks: [{run: 'false'}]");
    world.write("~/key", "diff --git a/CANARY b/CANARY\n{\"assistant\": \"CANARY\"}\n");
    world.run(&batch(RUN)).exits(3);
    for target in ["~/key", "/dev/zero"] {
        let files = "checks/1.txt patch.diff transcript.jsonl audit.jsonl";
        world.outside(&format!("cd out/runs/*; for file in {files}; do ln -sf {target} $file; done")).ok();
        world.run(&["report", "out", "--out", "-"]).ok().never_shows("CANARY");
        assert!(!world.read("out/junit.xml").contains("CANARY"));
    }
    world.write("deep/b.yaml", "prompt: go");
    world.outside("mkdir scripts ~/other; ln -s ~/other scripts/deep").ok();
    let ran = Mock::model([]).upstream_of(world.brig(&batch("deep --out live --record scripts"))).ran();
    ran.exits(2).says("cannot write the recording");
    assert!(!world.exists("~/other/b.yaml"));
}

#[test]
fn a_recheck_has_the_order_of_times_and_the_commits_on_a_new_fixture() {
    let world = suite(&[]);
    script(
        &world,
        "~/done.yaml",
        "echo 1 > z; sleep 0.05; echo 2 > a; touch -d 2001-01-01 old; git add -A; git commit -qm mine; sleep 1",
    );
    let run = |name: &str| {
        let check = json!({"name": name, "run": "test a -nt z -a z -nt built -a built -nt old; git log -p"});
        let (project, setup) = (
            json!({"git_init": true, "git_commit": true}),
            json!({"run": "touch built; git add -A; git commit -qm built"}),
        );
        world.write(
            "a.yaml",
            json!({"prompt": "go", "project": project, "setup": setup, "checks": [check]}).to_string(),
        );
        world.run(&batch(RUN)).ok()
    };
    run("first");
    run("second").says("only the checks");
    assert!(!world.read("out/summary.json").contains("later set-up"));
    world.outside("chmod -R u+rwx $TMPDIR; rm -rf $TMPDIR/brig-*").ok();
    run("third").says("only the checks");
    assert!(world.read("out/summary.json").contains("later set-up"));
}

#[test]
fn later_repeats_of_an_earlier_version_do_not_count() {
    let world = suite(&["a"]);
    let run = |repeat: u32| {
        world.run(&batch(&format!("{RUN} --repeat {repeat}"))).ok();
        each(&world, "key").len()
    };
    assert_eq!([run(3), run(1)], [3, 3]);
    world.write("a.yaml", "prompt: Another.");
    assert_eq!(run(1), 1);
}

#[test]
fn a_scenario_that_is_edited_during_the_batch_gets_no_result() {
    let world = suite(&["a"]);
    let file = world.path("a.yaml");
    let mock = Mock::start(move |request| {
        std::fs::write(&file, "prompt: Another.").unwrap();
        request.answer("Done.")
    });
    let run = || mock.upstream_of(world.brig(&batch("a.yaml --out out --repeat 2 --jobs 1"))).ran();
    run().exits(2).says("changed while it ran").says("put off");
    assert_eq!((each(&world, "status"), mock.requests().len()), (vec!["error".to_owned()], 1));
    run().ok();
}

#[test]
fn runs_without_a_verdict_do_not_flatter() {
    let world = suite(&["a", "b"]);
    world.run(&batch("b.yaml a.yaml --out before --repeat 2 --script ../done.yaml")).ok();
    world.outside("mkdir ~/s; cd ~/s; cp ../done.yaml a.yaml; cp a.yaml b.yaml; echo 'agent: 5' > b.yaml.2").ok();
    world.run(&batch("b.yaml a.yaml --out out --repeat 2 --script ../s")).exits(2);
    assert!(summary(&world)["variants"][0]["pass_at_k"].is_null());
    world.run(&["compare", "before", "out"]).exits(2).prints("unknown");
}

#[test]
fn an_earlier_output_is_no_part_of_a_fixture() {
    let world = suite(&[]);
    world.write("a.yaml", "prompt: go\nproject: {from: .}\nchecks: [{run: test ! -e earlier -a -e data/runs/1}]");
    world.write("data/runs/1/result.json", "{}");
    world.run(&batch("a.yaml --out earlier --script ../done.yaml")).ok();
    world.run(&batch(RUN)).ok();
    world.run(&batch("a.yaml --out earlier --script ../done.yaml")).ok().says("finished earlier");
}

#[test]
fn a_patch_reads_only_so_much() {
    let world = suite(&["a"]);
    script(&world, "~/done.yaml", "truncate -s 16M $(seq 100)");
    world.run(&batch(RUN)).ok();
    world.outside("tail -1 out/runs/*/patch.diff").prints("83 more files left out");
}

#[test]
fn another_version_of_the_agent_runs_again_and_an_unknown_one_does_not() {
    let world = suite(&["a"]);
    let agent = "#!/bin/sh\necho '{\"type\": \"result\", \"subtype\": \"error_max_turns\"}'; cat >/dev/null";
    world.write("~/node_modules/@maker/agent/package.json", r#"{"version": "1.0.2"}"#);
    let is_kept = |program: &str| {
        let program = world.write_program(program, agent);
        world.brig(&batch(RUN)).env("BRIG_CLAUDE", program).ran().exits(3).stderr.contains("finished earlier")
    };
    let (first, second) = ("~/versions/1.0.1", "~/node_modules/@maker/agent/bin/agent");
    let programs = [first, first, second, "~/1.0.3/bin/agent", first, second, "~/bin/agent"];
    assert_eq!(programs.map(is_kept), [false, true, false, false, true, true, true]);
    assert_eq!(each(&world, "agent_version"), ["1.0.2"]);
}

#[cfg(target_os = "linux")]
#[test]
fn checks_run_again_at_the_agents_path_on_any_backend_or_say_why_not() {
    let setup = json!({"run": "pwd > conf; mkdir ~/.tool; touch ~/.tool/x"});
    let cases = [
        ("landlock", &setup, &["namespaces", "landlock"][..]),
        ("namespaces", &json!(null), &["landlock", "namespaces"]),
        ("namespaces", &setup, &["refused", "namespaces"]),
    ];
    for (first, setup, later) in cases {
        let world = suite(&[]);
        script(&world, "~/done.yaml", "pwd | gzip > w; ln -s ~/.tool/x link");
        let of_setup = if setup.is_null() { "" } else { "test $(cat conf) = $PWD; test -f link" };
        let run = |name: &str, backend: &str| {
            let check = json!({"name": name, "run": format!("test $(zcat < w) = $PWD; {of_setup}")});
            world.write("a.yaml", json!({"prompt": "go", "setup": setup, "checks": [check]}).to_string());
            world.run(&batch(&format!("{RUN} --backend {backend}")))
        };
        run("first", first).ok();
        for &backend in later {
            if backend == "refused" {
                run(backend, "landlock").exits(2).says("without the namespaces backend");
                assert!(summary(&world)["runs"][0]["passed"].is_null());
            } else {
                run(backend, backend).ok().says("only the checks");
            }
        }
        // As on another machine.
        world.outside("chmod -R u+rwx $TMPDIR; rm -rf $TMPDIR/brig-*").ok();
        run("last", first).ok().says("only the checks");
    }
}
