//! `project.from` and `setup`.

use serde_json::json;

use super::{completed, scripted};
use crate::harness::mock::{Mock, bash, reply};
use crate::harness::{Run, World};

#[test]
fn a_fixture_keeps_its_modes_links_and_bytes_and_files_go_on_top() {
    let world = World::new();
    world.write_program("~/suite/shop/run.sh", "#!/bin/sh\necho ran");
    world.write("~/suite/shop/data.bin", [0, 159, 255]);
    world.write("~/suite/shop/replaced", "old");
    world.write("~/suite/shop/key.pem", "denied");
    world.outside("cd ~/suite/shop; ln -s run.sh link; mkdir empty").ok();
    let config = "prompt: go\nproject: {from: shop, files: {replaced: new}, git_init: true, git_commit: true}\n\
                  sandbox: {filesystem: {deny_read: ['*.pem']}}";
    let look = "./link; od -An -tu1 data.bin | xargs; cat replaced; echo; ls | xargs; git status -s; echo x > run.sh; git commit -qam mine";
    let transcript = completed(scripted(&world, config, &[bash(look)]));
    assert_eq!(transcript.texts("text"), ["ran\n0 159 255\nnew\ndata.bin empty link replaced run.sh"]);
    assert_eq!((&transcript.0["files_changed"], transcript.read("run.sh")), (&json!(["run.sh"]), "x\n".into()));
    assert_eq!(world.read("~/suite/shop/run.sh"), "#!/bin/sh\necho ran");
}

#[test]
fn a_hidden_tests_bytecode_is_left_out_with_it() {
    let world = World::new();
    world.write("~/suite/shop/test_hidden.py", "ANSWER = 'canary'");
    world.write("~/suite/shop/app.py", "NAME = 'shown'");
    let look = "grep -rlaE 'c[a]nary|s[h]own' .";
    world.outside(&format!("cd ~/suite/shop; python3 -m compileall -q .; {look}")).prints("test_hidden.cpython");
    let config = "prompt: go\nproject: {from: shop}\nchecks: [{run: 'true', files: shop/test_hidden.py}]";
    let transcript = completed(scripted(&world, config, &[bash(look)]));
    let seen = transcript.texts("text")[0];
    assert!(seen.contains("app.cpython") && !seen.contains("test_hidden"), "{seen}");
}

#[test]
fn a_fixture_that_would_import_its_original_is_refused() {
    let world = World::new();
    let source = world.path("~/suite/shop/src");
    world.write("~/suite/shop/.venv/lib/python3/site-packages/shop.pth", source.to_str().unwrap());
    let config = "prompt: go\nproject: {from: shop}\n";
    scripted(&world, config, &[]).ran().says("shop.pth makes Python import").says("`setup`");
    completed(scripted(&world, &format!("{config}sandbox: {{filesystem: {{deny_read: [.venv]}}}}"), &[]));
}

#[test]
fn a_set_up_runs_once_with_its_own_hosts_and_its_files_are_no_changes() {
    let (world, server) = (World::new(), Mock::start(|_| reply(200, &[], "fetched\n")));
    let fetch = format!("curl -fsS http://allowed.test:{}/", server.port);
    let config = json!({
        "prompt": "go", "project": {"from": "shop"},
        "setup": {
            "run": [format!("{fetch} > package"), "pwd > where; mkdir ~/.tool; echo kept > ~/.tool/store"],
            "allowed_domains": [format!("allowed.test:{}", server.port)],
            "host_ports": [server.port],
        },
        "checks": [{"run": "test $(cat where) = $PWD && grep -x kept ~/.tool/store"}],
    });
    let look = bash(&format!(
        "cat package ~/.tool/store; test $(cat where) = $PWD && echo same; echo spoilt > ~/.tool/store; {fetch}"
    ));
    let run = || completed(scripted(&world, &config.to_string(), std::slice::from_ref(&look)));
    world.write("~/suite/shop/file", "one");
    for transcript in [run(), run()] {
        let seen = transcript.texts("text")[0];
        assert!(seen.contains("fetched\nkept\nsame\n") && seen.contains("403"), "{seen}");
        assert_eq!(transcript.0.get("files_changed"), None);
    }
    assert_eq!(server.requests().len(), 1);
    world.write("~/suite/shop/file", "two");
    assert_eq!((run().read("file"), server.requests().len()), ("two".into(), 2));
}

#[test]
fn a_set_up_that_fails_is_an_error_before_any_request() {
    let (world, mock) = (World::new(), Mock::model([]));
    for (setup, cause) in
        [("{run: 'echo broken >&2; exit 4'}", "broken"), ("{run: sleep 100, timeout: 1}", "`setup.timeout`")]
    {
        let ran = mock.upstream_of(super::live(&world, &format!("prompt: go\nsetup: {setup}"))).ran();
        assert_eq!(ran.exits(2).says("the set-up failed").says(cause).transcript().0["status"], "error");
    }
    assert!(mock.requests().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_fixture_is_not_copied_and_the_checks_see_all_that_changed() {
    let world = World::new();
    for (folder, files) in [("big", 300), ("gone", 200), ("remade", 200), ("src", 2)] {
        (0..files).for_each(|number| drop(world.write(&format!("~/suite/shop/{folder}/{number}"), "old\n")));
    }
    let work = "rm -r gone remade big/1; mkdir remade; echo new | tee remade/0 >> big/2; chmod +x big/3; touch big/4\n\
                python3 -c 'import os; os.rename(\"src\", \"lib\")'; ln -s big link; mkdir empty";
    let list = "find . -printf '%p %y %m\\n' -type f -exec cat {} \\; | sort | cksum";
    let config = json!({"prompt": "go", "project": {"from": "shop"}, "checks": [{"run": list}]}).to_string();
    let transcript = completed(scripted(&world, &config, &[bash(&format!("{work}; {list}"))]));
    assert_eq!(transcript.0["checks"][0]["output"], transcript.texts("text")[0]);
    let changed = transcript.0["files_changed"].as_array().unwrap();
    assert_eq!(changed.len(), 200 + 200 + 3 + 4 + 1, "{changed:?}");

    let project = transcript.project().display();
    let own = world
        .outside(&format!("cd {project}; find . -type f | sort | xargs; cat big/5; ls remade; ls -d gone src big/1"));
    assert_eq!(own.stdout, "./big/2 ./big/3 ./big/4 ./lib/0 ./lib/1 ./remade/0\nold\n0\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_folder_that_cannot_be_renamed_is_warned_of_and_a_copy_cures_it() {
    let world = World::new();
    (0..200).for_each(|number| drop(world.write(&format!("~/suite/shop/big/{number}"), "")));
    let rename = [bash("python3 -c 'import os; os.rename(\"big\", \"large\")'")];
    scripted(&world, "prompt: go\nproject: {from: shop}", &rename).ran().ok().says("set `project.copy: true`");
    let copied = completed(scripted(&world, "prompt: go\nproject: {from: shop, copy: true}", &rename));
    assert!(copied.project().join("large/0").is_file() && copied.0.get("warnings").is_none());
}

#[test]
fn a_session_never_runs_on_an_outdated_large_fixture() {
    let world = World::new();
    (0..200).for_each(|number| drop(world.write(&format!("~/suite/shop/big/{number}"), "old")));
    let seen = || {
        completed(scripted(&world, "prompt: go\nproject: {from: shop}", &[bash("cat big/7")])).texts("text").concat()
    };
    assert_eq!([seen(), seen()], ["old", "old"]);
    world.write("~/suite/shop/big/7", "new");
    assert_eq!((seen(), world.records().len()), ("new".into(), 3));
}

#[test]
fn a_copied_skill_or_plugin_has_none_of_its_evals() {
    let world = World::new();
    for skill in ["~/suite/skill", "~/suite/plugin/skills/inner"] {
        world.write(&format!("{skill}/SKILL.md"), "---\nname: skill\ndescription: A skill.\n---\n");
        world.write(&format!("{skill}/evals/case/checks.yaml"), "CANARY");
        world.write(&format!("{skill}/evals.yaml"), "CANARY");
        world.write(&format!("{skill}/references/evals/guide.md"), "WANTED");
    }
    world.write("~/suite/plugin/.claude-plugin/plugin.json", r#"{"name": "plugin"}"#);
    world.write("~/suite/plugin/evals/evals.json", "CANARY");
    let look = "grep -rhs -e 'CANAR[Y]' -e 'WANTE[D]' .claude/skills /run/brig/plugins";
    let transcript =
        completed(scripted(&world, "prompt: go\nproject: {skills: [skill], plugins: [plugin]}", &[bash(look)]));
    assert_eq!(transcript.texts("text"), ["WANTED\nWANTED"]);
}

#[test]
fn paths_that_the_set_up_and_the_agent_write_down_stay_true_on_either_backend() {
    let install = "python3 -m venv --without-pip .venv; mkdir src; echo v = 1 > src/m.py; \
                   echo $PWD/src > $(echo .venv/lib/*/site-packages)/e.pth; \
                   mkdir ~/.tool; echo kept > ~/.tool/store; ln -s ~/.tool/store stored";
    let read = ".venv/bin/python -Bc 'import m; print(m.v)'";
    let checks = [format!("test $({read}) = 22"), "grep -x kept stored".into(), "test $(cat agents) = $PWD".into()];
    let config = json!({"prompt": "go", "setup": {"run": install}, "checks": checks.map(|run| json!({"run": run}))});
    let work = bash(&format!("echo v = 22 > src/m.py; {read}; pwd > agents; cat stored; echo spoilt > ~/.tool/store"));
    for backend in ["landlock", "namespaces"] {
        let world = World::new();
        let mut session = scripted(&world, &config.to_string(), std::slice::from_ref(&work));
        session.args(["--backend", backend]);
        let transcript = completed(session);
        assert_eq!(transcript.texts("text"), ["22\nkept"], "{backend}");
        assert_eq!(transcript.0["files_changed"], json!(["agents", "src/m.py"]), "{backend}");
        assert_eq!(transcript.0["passed"], true, "{backend}");
    }
}

#[test]
fn no_byte_of_a_file_that_names_the_project_is_changed() {
    let work = bash("git status -s; pwd > log; sha256sum log > sums; gzip -k log; echo worked");
    let checks = ["sha256sum -c sums", "test $(zcat log.gz) = $PWD", "git diff --exit-code HEAD"];
    let config = json!({
        "prompt": "go", "project": {"git_init": true, "git_commit": true},
        "checks": checks.map(|run| json!({"run": run})),
    });
    let mut with_setup = config.clone();
    with_setup["setup"] = json!({"run": "pwd > conf; git add conf; git commit -qm conf"});
    for config in [config, with_setup] {
        for backend in ["landlock", "namespaces"] {
            let world = World::new();
            let mut session = scripted(&world, &config.to_string(), std::slice::from_ref(&work));
            session.args(["--backend", backend]);
            let transcript = completed(session);
            assert_eq!(transcript.texts("text"), ["worked"], "{backend}");
            // The agent's own folder is back, with its log.
            assert!(transcript.read("sums").ends_with("log\n"));
            assert!(std::path::Path::new(transcript.0["transcript"].as_str().unwrap()).is_file());
        }
    }
}

#[test]
fn a_check_at_the_agents_real_path_leaves_nothing_behind() {
    let world = World::new();
    let check = json!({"run": "test ! -e mark -a ! -e ~/.tool/mark; touch mark ~/.tool/mark"});
    let config = json!({"prompt": "go", "setup": {"run": "mkdir ~/.tool"}, "checks": [check, check]});
    let mut session = scripted(&world, &config.to_string(), &[bash("touch own")]);
    session.args(["--backend", "landlock"]);
    let project = completed(session).project().display().to_string();
    assert_eq!(world.outside(&format!("ls {project}")).stdout, "own\n");
    assert_eq!(world.outside("ls -d $TMPDIR/brig-*/*").stdout, format!("{project}\n{project}-home\n"));
}

#[test]
fn without_a_jail_the_set_up_the_agent_and_a_check_have_one_path() {
    let config = "prompt: go\nsandbox: {enabled: false}\nsetup: {run: pwd | gzip > set-ups}\n\
                  checks: [{run: test $(zcat < set-ups) = $PWD -a $(zcat < agents) = $PWD}]";
    completed(scripted(&World::new(), config, &[bash("pwd | gzip > agents")]));
}
