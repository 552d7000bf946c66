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
    world.inside(&[], "ln -s ../../private skill/far").ok();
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
    record().ok().prints("busy");
    world.inside(&[], &format!("rm out/* && {swap}")).ok();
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
    world.guards(&["--allow-read", "docs"], "cat .env");
}

#[test]
fn a_link_in_an_earlier_workspace_is_not_followed_from_another() {
    let world = World::new();
    let secret = world.write("~/private/key", "canary");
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
