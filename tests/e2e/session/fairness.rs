//! What could give a wrong verdict, or show an agent what it must not see.

use serde_json::json;

use super::checks::outcomes;
use super::{completed, live, scripted, with_agent};
use crate::harness::mock::bash;
use crate::harness::{Run, World};

#[test]
fn hidden_files_are_newer_than_all_that_the_agent_built() {
    let world = World::new();
    world.write("~/suite/hidden/test.c", "");
    let config = "prompt: go\nchecks: [{run: test test.c -nt built -a test.c -nt future, files: hidden}]";
    completed(scripted(&world, config, &[bash("touch built; touch -d 2099-01-01 future")]));
}

#[test]
fn what_deny_read_names_is_not_in_the_fixture() {
    let world = World::new();
    world.write("~/suite/shop/secrets.json", "CANARY");
    let config =
        "prompt: go\nproject: {from: shop, git_init: true, git_commit: true}\nchecks: [{run: 'cat * || true'}]";
    let look = [bash("git show HEAD:secrets.json")];
    scripted(&world, config, &look).ran().ok().prints("CANARY");
    let config = format!("{config}\nsandbox: {{filesystem: {{deny_read: [secrets.json]}}}}");
    scripted(&world, &config, &look).ran().ok().never_shows("CANARY");
}

#[test]
fn a_result_that_is_hard_to_read_still_gets_its_verdict() {
    let deep = "python3 -c 'import os\nfor _ in range(30): os.mkdir(\"d\" * 200); os.chdir(\"d\" * 200)'";
    let world = World::new();
    (0..200).for_each(|number| drop(world.write(&format!("~/suite/shop/big/{number}"), "")));
    for project in ["{}", "{from: shop}"] {
        for last in ["chmod 000 .", deep] {
            let config = format!("prompt: go\nproject: {project}\nchecks: [{{run: test -f done}}]");
            scripted(&world, &config, &[bash(last)]).ran().exits(3);
        }
    }
}

#[test]
fn the_projects_of_other_runs_are_hidden_in_a_granted_folder() {
    let world = World::new();
    completed(scripted(&world, "prompt: go\nproject: {files: {other: CANARY}}", &[]));
    let tmp = world.root.join("tmp").display().to_string();
    world.outside(&format!("echo beside > {tmp}/beside")).ok();
    let probe = format!("cat {tmp}/beside {tmp}/brig-*/*/other; echo own > own; cat own");
    world.outside(&probe).prints("CANARY");
    for flag in ["--allow-read", "--allow-write"] {
        for config in ["prompt: go", "prompt: go\nsetup: {run: 'true'}\nchecks: [{run: test -f own}]"] {
            let ran = scripted(&world, config, &[bash(&probe)]).args([flag, &tmp]).ran().ok().never_shows("CANARY");
            let seen = ran.transcript().texts("text").concat();
            assert!(seen.contains("beside\n") && seen.ends_with("own"), "{seen}");
        }
    }
}

#[test]
fn what_the_links_in_a_checks_files_lead_to_is_laid_and_hidden() {
    let world = World::new();
    ["shared/one", "two"].iter().for_each(|file| drop(world.write(&format!("~/suite/{file}"), "CANARY")));
    let probe = "cat shared/one two";
    world.outside("cd ~/suite; mkdir hidden; ln -s ../shared hidden/data; ln -s ../two hidden/file").ok();
    world.outside(&format!("cd ~/suite; {probe}")).ok().prints("CANARYCANARY");
    let config = "prompt: go\nproject: {from: .}\nchecks: [{run: test -s data/one -a -s file, files: hidden}]";
    scripted(&world, config, &[bash(probe)]).ran().ok().never_shows("CANARY");
}

#[test]
fn files_that_cannot_be_hidden_are_refused() {
    let world = World::new();
    world.write("~/suite/shop/tests/t.sh", "");
    let dry = |files: &str| {
        let config = format!("prompt: go\nproject: {{from: shop}}\nchecks: [{{run: 'true', files: {files}}}]");
        live(&world, &config).arg("--dry-run").ran()
    };
    dry("shop").exits(1).says("holds the whole fixture");
    dry("shop/tests").ok();
    live(&world, "prompt: go\nproject: {from: ..}").arg("--dry-run").ran().exits(1).says("your home folder");
}

#[test]
fn no_object_of_the_fixtures_git_has_a_hidden_file() {
    let probe = "git cat-file --batch-all-objects --batch | grep -a CANARY; git log -p --all; grep -r CANARY .";
    let config = "prompt: go\nproject: {from: .}\nchecks: [{run: git commit -qam next --allow-empty, files: hidden}]\n# CANARY-TEXT";
    for steps in [
        "git stash -u; git stash apply",
        "git stash -u; git stash pop; git gc -q",
        "git add -A; git reset; echo >> hidden/a/t.sh",
        "git add -A; git commit -m all; echo >> hidden/a/t.sh; git commit -am more; git gc -q; git multi-pack-index write",
        "mv hidden old; git add -A; git commit -m a; echo >> old/a/t.sh; git commit -am b; git mv old hidden; git commit -m c",
        "git add -A; git update-index --split-index; GIT_EDITOR='sed -i 1iall' git commit -v; git worktree add .trees/x",
        "mv hidden old; git add -A; git commit -m a; echo >> old/a/t.sh; git commit -am b; mv old hidden",
        "git switch -c other; git add -A; git commit -m all; git switch -; git restore -s other .",
    ] {
        let world = World::new();
        world.write("~/suite/hidden/a/t.sh", "CANARY-TEXT\n");
        ["hidden/twin", "shown"]
            .iter()
            .for_each(|file| drop(world.write(&format!("~/suite/{file}"), "CANARY-SHOWN\n")));
        let mut session = scripted(&world, config, &[bash(probe)]);
        let start = "git init -q; git config user.name a; git config user.email a@example.com; git add shown; git commit -m one";
        world.outside(&format!("set -e; cd ~/suite; {start}; {steps}")).ok();
        session.ran().ok().prints("+CANARY-SHOWN").never_shows("CANARY-TEXT").never_shows("fatal");
        world.outside(&format!("cd ~/suite; git fsck && {{ {probe}; }}")).ok().prints("CANARY-TEXT");
    }
}

#[test]
fn git_does_not_miss_a_committed_file_that_is_hidden() {
    let world = World::new();
    ["hidden/a t.sh", "shown"].iter().for_each(|file| drop(world.write(&format!("~/suite/{file}"), file)));
    let config =
        "prompt: go\nproject: {from: .}\nchecks: [{run: git diff --exit-code HEAD~ -- ':!shown', files: hidden}]";
    let work = "set -e; test -z \"$(git status -s)\"; git switch -qd HEAD~2; git switch -qd main~; git switch -q main; \
        echo new > shown; git stash -q; git stash pop -q; git add -A; git commit -qm fix; git reset -q --hard; \
        echo is$(ls)$(git status -s).";
    let mut session = scripted(&world, config, &[bash(work)]);
    let start = "git init -qb main; git config user.name a; git config user.email a@example.com; git add shown; git commit -m a";
    world
        .outside(&format!(
            "set -e; cd ~/suite; {start}; git add -A; git commit -m b; echo | tee -a hidden/*; git commit -am c"
        ))
        .ok();
    session.ran().ok().prints("isshown.");
}

#[test]
fn a_fixture_whose_git_would_fail_is_refused() {
    let world = World::new();
    world.write("~/suite/shop/a", "");
    let start = "git -C shop init -q; git -C shop -c user.name=a -c user.email=a@example.com commit --allow-empty -m a";
    world
        .outside(&format!("set -e; cd ~/suite; {start}; git -C shop worktree add ../linked; git clone -s shop shared"))
        .ok();
    let dry = |project: &str| live(&world, &format!("prompt: go\nproject: {project}")).arg("--dry-run").ran();
    dry("{from: linked}").exits(1).says("project.git_init");
    dry("{from: linked, git_init: true}").ok();
    dry("{from: shared}").exits(1).says("git repack -a -d && rm .git/objects/info/alternates");
    world.outside("cd ~/suite/shared; git repack -a -d && rm .git/objects/info/alternates").ok();
    completed(scripted(&world, "prompt: go\nproject: {from: shared}\nchecks: [{run: git log}]", &[]));
}

#[test]
fn a_fixture_with_nothing_to_hide_keeps_its_lost_objects() {
    let world = World::new();
    world.write("~/suite/shop/lost", "LOST-WORK");
    world.outside("cd ~/suite/shop; git init -q; git add lost; git rm -qf lost").ok();
    let look = [bash("git cat-file --batch-all-objects --batch")];
    scripted(&world, "prompt: go\nproject: {from: shop}", &look).ran().ok().prints("LOST-WORK");
}

#[test]
fn a_duplicate_of_the_session_file_is_not_in_the_fixture() {
    let world = World::new();
    let mut session = scripted(&world, "prompt: go\nproject: {from: .}\n# CANARY-TEXT", &[bash("grep -r CANARY .")]);
    world.outside("cd ~/suite; cp session.yaml 'session copy.yaml'; echo CANARY-SHOWN > shown").ok();
    session.ran().ok().prints("CANARY-SHOWN").never_shows("CANARY-TEXT");
}

#[test]
fn an_earlier_runs_transcript_or_report_is_not_in_the_fixture() {
    let world = World::new();
    let config = "prompt: go\nproject: {from: .}\nchecks: [{run: 'true CANARY'}]";
    for format in ["yaml", "jsonl"] {
        let transcript = scripted(&world, config, &[]).args(["--format", format]).ran().ok().stdout;
        world.write(&format!("~/suite/earlier-{format}"), &transcript);
    }
    world.run(&["report", "-o", "../suite/earlier-report"]).ok();
    world.write("~/suite/own.yaml", "---\nrecord: 1\n");
    assert_eq!(world.outside("grep -l CANARY ~/suite/earlier-*").stdout.lines().count(), 3);
    scripted(&world, config, &[bash("ls")]).ran().ok().prints("own.yaml").never_shows("earlier-");
}

#[test]
fn a_pattern_sees_the_middle_of_a_long_text() {
    let config = "prompt: go\nchecks: [{transcript: {lacks: '^1500$'}}, {transcript: {lacks: '^1500$', in: tool}}]";
    let transcript = scripted(&World::new(), config, &[bash("seq 3000")]).ran().exits(3).transcript();
    assert_eq!(outcomes(&transcript), ["failed", "passed"]);
}

#[test]
fn a_transcript_that_lost_a_line_cannot_show_what_was_not_done() {
    let checks = json!([{"transcript": {"lacks": "sudo"}}, {"judge": "Good."}, {"run": "true"}]);
    let agent = r#"echo '{"sudo'; echo '{"type":"result","subtype":"success","num_turns":1}'"#;
    let ran = with_agent(&World::new(), &json!({"prompt": "go", "checks": checks}).to_string(), agent).ran().exits(2);
    assert_eq!(outcomes(&ran.transcript()), ["error", "error", "passed"]);
}

#[test]
fn an_agent_can_make_an_env_file_in_a_fresh_project() {
    for setup in ["", "setup: {run: 'true'}"] {
        let config = format!("prompt: go\nchecks: [{{run: test -s .env}}]\n{setup}");
        completed(scripted(&World::new(), &config, &[bash("echo A=1 > .env")]));
    }
}

#[test]
fn an_env_file_that_is_denied_outright_cannot_be_made() {
    let probe = [bash("echo A=1 > .env || echo refused")];
    let in_file = "sandbox: {filesystem: {deny_write: [.env]}}";
    for backend in ["namespaces", "landlock"] {
        for (more, flags) in
            [("", &["--deny-write=.env"][..]), (in_file, &[]), ("setup: {run: 'true'}", &["--deny-write=.env"])]
        {
            let world = World::new();
            let mut session =
                scripted(&world, &format!("prompt: go\nchecks: [{{run: test ! -e .env}}]\n{more}"), &probe);
            session.args(flags).args(["--backend", backend]);
            let transcript = completed(session);
            assert!(transcript.texts("text")[0].ends_with("Is a directory\nrefused"), "{}", transcript.0);
            assert_eq!(transcript.0.get("files_changed"), None);
        }
    }
}

#[test]
fn a_plan_lists_the_default_rule_for_an_env_file_only_where_it_holds() {
    let world = World::new();
    let is_listed = |config: &str| {
        let plan = scripted(&world, config, &[]).args(["--print", "--json"]).ran().ok().stdout;
        plan.contains("/.env\"")
    };
    assert_eq!(["prompt: go", "prompt: go\nproject: {files: {.env: A=1}}"].map(is_listed), [false, true]);
}

#[test]
fn neither_a_backup_nor_the_index_shows_the_session_file() {
    let probe = "grep -ra CANARY . ~/suite; git show :session.yaml";
    for (config, flags) in [
        ("project: {from: .}", &[][..]),
        ("", &["--workdir", "../suite"]),
        ("sandbox: {filesystem: {allow_read: ['~/suite']}}", &[]),
    ] {
        let world = World::new();
        let mut session = scripted(&world, &format!("prompt: go\n{config}\n# CANARY-TEXT"), &[bash(probe)]);
        let copies = "tee session.yaml~ .session.yaml.swp < session.yaml; echo CANARY-SHOWN > shown";
        world.outside(&format!("cd ~/suite; git init -q; git add session.yaml; {copies}")).ok();
        world.outside(&format!("cd ~/suite; {probe}")).prints("CANARY-TEXT");
        session.args(flags).ran().ok().prints("CANARY-SHOWN").never_shows("CANARY-TEXT");
    }
}
