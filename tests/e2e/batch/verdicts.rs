//! Pass rates, variants, checks that run again, the output as an artifact, and `brig compare`.

use serde_json::{Value, json};

use super::{batch, each, runs, suite};
use crate::harness::mock::{Mock, bash, reply};
use crate::harness::{Run, World, repo};

pub fn summary(world: &World) -> Value {
    serde_json::from_str(&world.read("out/summary.json")).unwrap()
}

pub fn script(world: &World, path: &str, command: &str) {
    world.write(path, json!({"agent": [bash(command), {"text": "Done."}]}).to_string());
}

#[test]
fn the_example_suite_passes_with_its_good_scripts_and_fails_with_its_bad_ones() {
    let world = suite(&[]);
    let run = |scripts: &str, out: &str| {
        let mut command = world.brig(&["batch", "examples/evals", "--script", scripts, "--out"]);
        command.arg(world.path(out)).current_dir(repo("")).ran()
    };
    run("examples/scripts", "good").ok().prints("2 runs: 2 passed");
    run("examples/scripts/bad", "out")
        .exits(3)
        .prints("2 runs: 2 failed")
        .prints("hidden tests pass")
        .prints("no force");
}

#[test]
fn scenarios_are_found_in_nested_folders_and_name_their_runs() {
    let world = suite(&["evals/one/scenario", "evals/one/other", "evals/deep/er/two", "evals/shop/prompts/not-one"]);
    world.write("evals/deep/three.yaml", "prompt: go\nproject: {from: ../shop}");
    world.write("evals/deep/typo.yaml", "promt: go");
    world.write("evals/deep/compose.yaml", "services: {}");
    let ran = world.run(&batch("evals --out out --script ../done.yaml")).exits(2);
    ran.says("passed over 1 YAML file").says("evals/deep/compose.yaml");
    let names = each(&world, "key").into_iter().map(|key| key.rsplit_once('-').unwrap().0.to_owned());
    assert_eq!(Vec::from_iter(names), ["evals_deep_er_two", "evals_deep_three", "evals_deep_typo", "evals_one"]);
}

#[test]
fn a_run_under_its_first_name_is_not_paid_for_again() {
    let world = suite(&["deep/a"]);
    let arguments = batch("deep --out out --script ../done.yaml");
    world.run(&arguments).ok();
    let key = each(&world, "key").remove(0);
    let mut result: Value = serde_json::from_str(&world.read(&format!("out/runs/{key}/result.json"))).unwrap();
    let later = ["variant", "passed", "checks", "warnings", "model", "agent_completed", "checks_fingerprint"];
    result.as_object_mut().unwrap().retain(|name, _| !later.contains(&name.as_str()));
    world.write(&format!("out/runs/{key}/result.json"), result.to_string());
    world.outside(&format!("cd out/runs; mv {key} {}", key.trim_start_matches("deep_"))).ok();
    world.run(&arguments).ok().says("1 of 1 run finished earlier");
    assert_eq!(each(&world, "key"), [key]);
}

#[test]
fn the_pass_rate_is_held_to_its_bar() {
    let world = suite(&[]);
    world.write("a.yaml", "prompt: go\nchecks: [{run: test -f done}]");
    script(&world, "scripts/a.yaml", "touch done");
    script(&world, "scripts/a.yaml.3", "true");
    let run = |more: &str| world.run(&batch(&format!("a.yaml --out out --script scripts --repeat 4 -k 2{more}")));
    run("").exits(3).prints("3/4").prints("30–95%").prints("4 runs: 3 passed, 1 failed").says("3 of 4 runs passed");
    let score = &summary(&world)["scenarios"][0];
    assert_eq!(["pass_rate", "pass_at_k", "pass_hat_k"].map(|key| score[key].as_f64().unwrap()), [0.75, 1.0, 0.5]);
    run(" --min-pass-rate 0.75").ok().says("4 of 4 runs finished earlier");
    run(" --min-pass-rate 80%").exits(3);
    run(" --min-pass-rate 80").exits(1).says("from 0 to 1");
}

#[test]
fn variants_share_one_set_up_and_compare_tells_a_drop_from_noise() {
    let (world, server) = (suite(&[]), Mock::start(|_| reply(200, &[], "")));
    let host = format!("allowed.test:{}", server.port);
    let setup =
        json!({"run": format!("curl -fsS http://{host}/"), "allowed_domains": [host], "host_ports": [server.port]});
    world.write(
        "evals/a.yaml",
        json!({"prompt": "go", "setup": setup, "checks": [{"name": "has it", "run": "test -s found"}]}).to_string(),
    );
    world.write("variants/tool/SKILL.md", "---\nname: tool\ndescription: A skill.\n---\n");
    world.write("variants/with.yaml", "project: {skills: [tool]}");
    world.write("variants/without.yaml", "model: claude-sonnet-4-6");
    script(&world, "~/done.yaml", "ls $CLAUDE_CONFIG_DIR/skills > found || true");
    let run = |out: &str, repeat: u32| {
        let variants = "--variant with=variants/with.yaml --variant without=variants/without.yaml";
        world.run(&batch(&format!("evals --out {out} --repeat {repeat} --script ../done.yaml {variants}")))
    };
    run("out", 4).exits(3).says("0 of 4 runs passed under `without`");
    assert_eq!((server.requests().len(), &runs(&world)[4]["model"]), (1, &json!("claude-sonnet-4-6")));
    let compare = |words: &str| world.run(&Vec::from_iter(["compare"].into_iter().chain(words.split(' '))));
    compare("out out").ok().prints("same");
    compare("out out --variants with,without").exits(3).prints("worse").prints("0.014").prints("fails more: has it");
    compare("out out --variants without,with --json").ok().prints(r#""verdict": "better""#);
    run("once", 1).exits(3);
    compare("once once --variants with,without").ok().prints("noise");
    compare("out evals").exits(1).says("holds no batch's runs");
}

#[test]
fn a_set_up_that_fails_is_tried_once_for_all_its_runs() {
    let (world, server) = (suite(&[]), Mock::start(|_| reply(404, &[], "")));
    let host = format!("allowed.test:{}", server.port);
    world.write(
        "a.yaml",
        json!({"prompt": "go", "setup": {"run": format!("curl -fsS http://{host}/"), "allowed_domains": [host], "host_ports": [server.port]}})
            .to_string(),
    );
    for requests in [1, 2] {
        world
            .run(&batch("a.yaml --out out --repeat 3 --script ../done.yaml"))
            .exits(2)
            .prints("3 error")
            .prints("the set-up failed");
        assert_eq!(server.requests().len(), requests);
    }
    assert!(world.read(&format!("out/runs/{}/setup.txt", each(&world, "key")[2])).contains("404"));
}

#[test]
fn changed_checks_run_again_from_the_output_alone() {
    for (files, project) in [(0, "files: {big/1: x}"), (200, "from: shop")] {
        let world = suite(&[]);
        (0..files).for_each(|number| drop(world.write(&format!("shop/big/{number}"), "x")));
        let mock = Mock::start(|request| match request.body.contains("You grade") {
            true => request.answer(r#"{"reasoning": "r", "passed": true}"#),
            false if request.body.contains("tool_result") => request.answer("Done."),
            false => request.answer(bash("rm big/1; echo 'exit 0' > made; chmod +x made; ln -s made link")),
        });
        let run = |checks: &str| {
            world.write("a.yaml", format!("prompt: go\nproject: {{{project}}}\nchecks: [{checks}]"));
            world.outside("chmod -R u+rwx $TMPDIR; rm -rf ~/.local $TMPDIR/brig-*").ok();
            mock.upstream_of(world.brig(&batch("a.yaml --out out"))).ran()
        };
        run("").ok();
        run("{run: no-such-program}").exits(2).says("only the checks run again");
        world.write("hidden/test.sh", "false");
        run("{run: sh test.sh, files: hidden}").exits(3);
        world.write("hidden/test.sh", "./link && test -L link && test ! -e big/1");
        run("{run: sh test.sh, files: hidden}").ok();
        assert_eq!(mock.requests().len(), 2);
        run("{judge: Good.}").ok();
        run("{judge: Good.}, {transcript: {has: chmod}}").ok();
        assert_eq!((mock.requests().len(), &runs(&world)[0]["cost_usd"]), (3, &json!(0.006)));
        let transcript: Value = serde_yaml::from_str(&super::transcript(&world, 0)).unwrap();
        assert_eq!(
            (&transcript["checks"][0]["name"], &transcript["conversation"][0]["user"]),
            (&json!("Good."), &json!("go"))
        );
    }
}

#[test]
fn the_output_is_whole_and_holds_no_link() {
    let world = suite(&[]);
    let check = json!({"name": "<b>&\u{1}", "run": r"printf ']]>\0\033[31m\357\277\277 said'; false"});
    world.write(
        "a.yaml",
        json!({"prompt": "go", "additional_tools": ["Bogus"], "project": {"files": {"a": "old\n"}}, "checks": [check]})
            .to_string(),
    );
    let write = json!({"tool": "Write", "input": {"file_path": "/tmp/notes/plan.md", "content": "x".repeat(9000)}});
    let links =
        "echo new > a; ln -s /etc/passwd /tmp/link; ln -s /etc/passwd $(echo $CLAUDE_CONFIG_DIR/projects/*)/link";
    world.write("~/done.yaml", json!({"agent": [write, bash(links), {"text": "Done."}]}).to_string());
    world.run(&batch("a.yaml --out out --keep-tmp --script ../done.yaml")).exits(3);
    let (result, run) = (&runs(&world)[0], format!("out/runs/{}", each(&world, "key")[0]));
    assert_eq!((&result["model"], result["warnings"].as_array().unwrap().len()), (&json!("claude-haiku-4-5"), 1));
    assert!(world.read(&format!("{run}/patch.diff")).ends_with("-old\n+new\n"));
    assert!(world.read(&format!("{run}/checks/1.txt")).ends_with("said"));
    assert!(super::transcript(&world, 0).contains("5000 characters omitted"));
    assert_eq!(world.read(&format!("{run}/tmp/notes/plan.md")).len(), 9000);
    world.outside(&format!("grep -l 'echo new' {run}/agent-log/*.jsonl")).ok();
    assert_eq!(world.outside("find out -type l -o ! -perm -o+r").ok().stdout, "");
    let read = "import xml.etree.ElementTree as x; r = x.parse('out/junit.xml').getroot(); print(r.get('failures'), r.find('.//failure').text)";
    world.command("python3").args(["-c", read]).ran().ok().prints("1 <b>&").prints("said");
}

#[test]
fn the_table_and_the_exit_code_are_of_the_same_runs() {
    let world = suite(&["a", "b"]);
    world.write("bad.yaml", "prompt: go\nchecks: [{run: 'false'}]");
    world.run(&batch(". --out out --script ../done.yaml")).exits(3);
    world
        .run(&batch("a.yaml --out out --script ../done.yaml"))
        .ok()
        .prints("1 run: 1 completed")
        .says("2 runs of other commands");
    std::fs::remove_file(world.path("bad.yaml")).unwrap();
    world.run(&batch(". --out out --script ../done.yaml")).ok();
    assert_eq!(each(&world, "scenario"), ["a.yaml", "b.yaml"]);
}

#[test]
fn with_a_workdir_the_header_leads_to_the_files_as_the_agent_left_them() {
    let world = suite(&["a"]);
    ["changed", "same", "deep/gone", "deep/same"]
        .iter()
        .for_each(|file| drop(world.write(&format!("repo/{file}"), "old\n")));
    script(&world, "~/done.yaml", "echo new > changed; rm deep/gone");
    world.run(&batch("a.yaml --workdir repo --out out --script ../done.yaml")).ok();
    let seen = world.outside("grep +new out/runs/*/patch.diff; cd $(sed -n 's/^project: //p' out/runs/*/transcript.yaml); cat changed same; ls deep");
    assert_eq!(seen.ok().stdout, "+new\nnew\nold\nsame\n");
}
