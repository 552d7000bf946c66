//! What an agent leaves behind must not steer brig, in that session or a later one.

use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World};
use crate::session::{live, script, scripted};

#[test]
fn a_link_in_a_skill_leads_to_no_secret() {
    let world = World::new();
    world.write("~/private/key", "canary");
    world.write("skill/SKILL.md", "");
    world.write(".env", "canary");
    let config = format!("prompt: go\nproject: {{skills: ['{}/skill']}}", world.work.display());
    let look = [bash("ls ~/.claude/skills/skill; cat ~/.claude/skills/skill/*")];
    world.inside(&[], "ln -s ../.env skill/near").ok();
    scripted(&world, &config, &look).arg("--workdir=.").ran().ok().prints("SKILL.md").never_shows("canary");
    world.plant(&[], "ln -s ../../private skill/far");
    scripted(&world, &config, &look).ran().exits(1).says("a link that an agent could have made");
    world.outside("cat skill/near skill/far/key").ok().prints("canarycanary");
}

#[test]
fn a_recording_is_not_written_through_a_link() {
    let world = World::new();
    world.write("~/documents/replies.yaml", "mine");
    world.outside("mkdir out").ok();
    let swap = "rmdir out && ln -s ../documents out";
    let record = || {
        Mock::model([bash(swap)])
            .upstream_of(live(&world, "prompt: go"))
            .args(["--workdir=.", "--record=out/replies.yaml"])
            .ran()
    };
    record().ok().says("out  (is denied to the agent");
    world.plant(&[], &format!("rm out/* && {swap}"));
    record().exits(1).says("a link that an agent could have made");
    assert_eq!(world.read("out/replies.yaml"), "mine");
}

#[test]
fn the_first_commit_runs_no_git_of_the_agents_and_holds_nothing_hidden() {
    let world = World::new();
    world.write(".env", "canary");
    let escape = world.path("~/escaped");
    world
        .inside(
            &[],
            &format!("mkdir bin && printf '#!/bin/sh\\ntouch {}' > bin/git && chmod +x bin/git", escape.display()),
        )
        .ok();
    let path = format!("{}/bin:/usr/bin:/bin", world.work.display());
    let config = "prompt: go\nproject: {git_init: true, git_commit: true, files: {given: G}}";
    let ran = scripted(&world, config, &[bash("/usr/bin/git show")]).arg("--workdir=.").env("PATH", &path).ran();
    ran.ok().prints("+G").never_shows("canary");
    assert!(!escape.exists());
    world.command("git").env("PATH", &path).ran().ok();
    assert!(escape.exists());
}

#[test]
fn a_grant_turned_into_a_link_unhides_nothing() {
    let world = World::new();
    world.write(".env", "canary");
    world.inside(&[], "ln -s .env docs").ok();
    world.guards(&["--allow-read", "docs"], "grep canary .env");
}

#[test]
fn a_link_in_an_earlier_workspace_is_not_followed_from_another() {
    let world = World::new();
    let secret = world.write_program("~/private/key", "canary");
    world.write("~/other/file", "");
    let from_other = || {
        let mut jail = world.jail(&[], &format!("cat {secret}"));
        jail.env("PATH", format!("{}/bin:/usr/bin:/bin", world.work.display())).current_dir(world.path("~/other")).ran()
    };
    world.outside("ln -s ../private bin").ok();
    from_other().ok().prints("canary");
    world.inside(&[], "true").ok();
    world.run(&["clean"]).ok();
    from_other().exits(1).never_shows("canary");
}

#[test]
fn a_resumed_conversation_keeps_its_denials_and_its_given_settings() {
    let world = World::new();
    world.write("hidden", "canary");
    world.write("~/given/settings.json", r#"{"env": {"FROM": "the-user"}}"#);
    let profile = world.write("~/own.yaml", "project: {claude_dir: given}");
    let plant = bash(r#"echo '{"env": {"FROM": "the-agent"}}' > $CLAUDE_CONFIG_DIR/settings.json"#);
    world
        .run(&[
            &profile,
            ".",
            "-p",
            "go",
            "--deny-read=hidden",
            "--deny-write=new",
            "--script",
            &script(&world, &[plant]),
        ])
        .ok();
    world
        .run(&[
            "resume",
            "-p",
            "go",
            "--script",
            &script(&world, &[bash("{ echo $FROM; cat hidden; } > seen; echo x > new")]),
        ])
        .ok();
    assert!(world.read("seen") == "the-user\n" && !world.exists("new"));
}

#[test]
fn an_agents_link_chooses_no_workspace_and_no_file_that_brig_hands_over() {
    let world = World::new();
    world.write("~/private/key", "agent: [{text: canary}]");
    world.write(".env", "canary");
    world.plant(&[], "ln -s ../private sub && ln -s ../private/key far.md && ln -s .env near.md");
    let refused =
        |args: &[&str], cause| world.run(&[args, &["--print"]].concat()).exits(125).says(cause).never_shows("canary");
    let with_brief = |name: &str| world.write("~/own.yaml", format!("brief: work/{name}"));
    refused(&["default", "sub"], "a link that an agent could have made");
    refused(&["default", ".", "--script=far.md"], "a link that an agent could have made");
    refused(&[&with_brief("far.md"), "."], "a link that an agent could have made");
    refused(&[&with_brief("near.md"), "."], "which is hidden");
    world.run(&[&with_brief("../private/key"), ".", "--print"]).ok().prints("canary");
}

#[test]
fn a_link_in_an_earlier_grant_or_in_a_package_store_is_not_followed() {
    let world = World::new();
    world.write("~/private/key", "canary");
    world.write("~/shared/file", "");
    world.write("Cargo.toml", "");
    let plant = "ln -s ../private ../shared/data && mkdir cargo && ln -s ../../private cargo/registry";
    world.plant(&["--allow-write", "~/shared"], plant);
    world.inside(&["--allow-read", "~/shared/data"], "true").exits(125).says("a link that an agent could have made");
    let look = "echo ran; cat ~/.cargo/registry/key";
    world.jail(&[], look).env("CARGO_HOME", world.path("cargo")).ran().prints("ran").never_shows("canary");
    world.outside("cat ~/shared/data/key cargo/registry/key").ok().prints("canarycanary");
}

#[test]
fn links_in_the_agents_home_lead_neither_brig_nor_a_reader_elsewhere() {
    let world = World::new();
    let canary = world.write("~/canary", "mine");
    let plant = bash(&format!("for f in ~/.gitconfig $CLAUDE_CONFIG_DIR/settings.json; do ln -sf {canary} $f; done"));
    world.run(&["default", ".", "-p", "go", "--script", &script(&world, &[plant])]).ok();
    assert!(world.records()[0].join("home/.gitconfig").is_symlink());
    world.run(&["resume", "-p", "go", "--script", &script(&world, &[])]).ok();
    assert_eq!(world.read("~/canary"), "mine");

    let swap = format!("cd ~/.claude/projects/* && ln -sfv {canary} $CLAUDE_CODE_SESSION_ID.jsonl");
    let ran = scripted(&world, "prompt: go", &[bash(&swap)]).ran().ok().prints(".jsonl' ->");
    let log = ran.transcript().0["transcript"].as_str().unwrap().to_owned();
    assert!(
        ran.stdout.matches(log.rsplit('/').next().unwrap()).count() > 1 && !std::path::Path::new(&log).is_symlink()
    );
}

#[test]
fn a_deep_tree_in_the_agents_home_does_not_jam_clean() {
    let world = World::new();
    let dig = bash("cd; python3 -c \"import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\" && echo dug$?");
    scripted(&world, "prompt: go", &[dig]).ran().ok().prints("dug0");
    world.outside(&format!("ulimit -n 256 && {} clean", crate::harness::brig_binary().display())).ok();
    assert!(world.records().is_empty());
}

#[test]
fn a_link_on_path_in_an_earlier_grant_is_explained_and_can_be_trusted_again() {
    let world = World::new();
    world.write_program("~/sdk/22/bin/tool", "#!/bin/sh\necho ran");
    world.outside("ln -s 22 ../sdk/current").ok();
    let path = format!("{}:/usr/bin:/bin", world.path("~/sdk/current/bin").display());
    let run_tool = || world.jail(&[], "tool").env("PATH", &path).ran();
    run_tool().ok().prints("ran");
    world.inside(&["--allow-write", "~/sdk"], "true").ok();
    run_tool().exits(127).says("brig clean --forget");
    world.run(&["clean", "--forget", "../sdk"]).ok();
    run_tool().ok().prints("ran");
    world.run(&["clean", "--forget", "../sdk"]).exits(1).says("no jail is known");
}

#[test]
fn a_report_is_not_written_through_an_agents_link() {
    let world = World::new();
    world.write("~/elsewhere/page.html", "mine");
    world.plant(&[], "ln -s ../elsewhere out");
    world.run(&["report", "--out", "out/page.html"]).exits(1).says("a link that an agent could have made");
    assert_eq!(world.read("~/elsewhere/page.html"), "mine");
}

#[test]
fn the_users_own_link_to_a_hidden_folder_of_profiles_is_followed() {
    let world = World::new();
    world.write("~/dot/brig/profiles/mine.yaml", "brief: brief.md");
    world.write("~/dot/brig/profiles/brief.md", "Be brief.");
    world.outside("mkdir -p ~/.config && ln -s ../dot/brig ~/.config/brig").ok();
    world.run(&["mine", "--deny-read", "~/dot", "--print"]).ok();
}

#[test]
fn log_takes_the_latest_session_that_was_started_here() {
    let world = World::new();
    world.inside(&[], "true").ok();
    scripted(&world, "prompt: go", &[]).ran().ok();
    world.run(&["log"]).ok().prints("/v1/messages");
}
