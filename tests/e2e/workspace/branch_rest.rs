//! `--branch`: what the agent leaves that is not on the branch.

use super::agent::run;
use super::branch::{TOPIC, checkout, log};
use super::{Paused, Shell, repository};
use crate::harness::{World, eventually};

const WORK: &str = "seq 20 > n && touch gone && git add -A && git commit -qm n \
    && echo agent >> n && rm gone && mkdir d && echo new > d/new && chmod +x a.txt && ln -s n link && touch build.log";
const STATUS: &str = " M a.txt\n D gone\n M n\n?? d/\n?? link\n";

fn world() -> World {
    let world = repository();
    world.write("~/.config/git/ignore", "*.log\n");
    world
}

#[test]
fn uncommitted_work_is_held_and_the_next_session_starts_with_it() {
    let world = world();
    let before = checkout(&world);
    world.inside(&TOPIC, WORK).ok().says("not on the branch topic: 5 changed files");
    world.run(&["diff"]).ok().prints(" 20\n+agent\n").never_shows("+19").never_shows("build.log");
    world.run(&["apply"]).exits(1).says("once you have switched");
    world.inside(&["--branch", "other"], "ls").ok().never_shows("link");
    let ran = world.inside(&TOPIC, "git status --porcelain && git add -A && git commit -qm rest").ok();
    assert_eq!(ran.says("carrying on").never_shows("held").stdout, STATUS);
    world.outside("git show topic:n topic:d/new").ok().prints("20\nagent\nnew\n");
    world.run(&["diff"]).says("no session holds changes");
    assert_eq!(checkout(&world), before);
}

#[test]
fn it_can_be_applied_on_the_branch() {
    let world = world();
    world.inside(&TOPIC, WORK).ok();
    world.outside("git switch -q topic").ok();
    world.run(&["apply"]).ok();
    assert_eq!(world.outside("git status --porcelain").stdout, STATUS);
}

#[test]
fn it_is_merged_with_what_the_branch_has_gained() {
    let world = world();
    world.inside(&TOPIC, WORK).ok();
    let users = "git switch -q topic && sed -i '1i mine' n && mkdir d && echo clash > d/new && git add -A \
                 && git commit -qm mine && git switch -q main";
    world.outside(users).ok();
    let ran = world.inside(&TOPIC, "cat n d/new").ok().says("d/new has changed on the branch too");
    ran.prints("mine\n1\n").prints("20\nagent\n<<<<<<<").prints("clash\n=======\nnew\n>>>>>>>");
}

#[test]
fn a_kill_loses_nothing() {
    let world = world();
    // A kill while a new branch first lands would leave the commit under refs/brig.
    world.outside("git branch topic").ok();
    Paused::start(&world, &TOPIC, WORK, "").kill();
    let ran = world.inside(&TOPIC, "git status --porcelain").ok();
    assert_eq!((&*ran.stdout, &*log(&world, "topic")), (STATUS, "n\nfirst\n"), "{ran:#?}");
}

#[test]
fn it_can_be_read_while_the_agent_works_and_does_not_land() {
    let world = world();
    let mut shell = Shell::start(&world, &TOPIC);
    shell.run(WORK).ok();
    world.run(&["diff"]).ok().prints("+agent");
    shell.run("git add -A && git commit -qm rest").ok();
    shell.finish().ok().never_shows("brig:");
    assert!(log(&world, "topic").starts_with("rest\n") && !world.exists("n"));
}

#[test]
fn work_elsewhere_in_git_is_held_too() {
    for script in ["git switch -qc side", "git switch -q main", "git switch -q --detach", "rm -rf .git && git init -q"]
    {
        let world = world();
        let before = (checkout(&world), log(&world, "main"));
        world.inside(&TOPIC, &format!("{script} && echo work > b && git add b && git commit -qm b")).ok().says("held");
        world.outside("git log --all --format=%s").ok().never_shows("b\n");
        world.run(&["diff"]).ok().prints("+work");
        world.run(&["apply"]);
        assert_eq!((checkout(&world), log(&world, "main")), before, "{script}");
    }
}

#[test]
fn a_resumed_conversation_is_on_its_branch_with_its_work() {
    let world = world();
    run(&world, &["default", ".", "--branch", "topic"], &["echo work > b"]);
    world.run(&["resume", "--branch", "other", "--print"]).says("did not work on that branch");
    run(&world, &["resume"], &["git add b && git commit -qm b"]);
    assert!(world.outside("git show topic:b").stdout == "work\n" && !world.exists("b"));
}

#[test]
fn an_ignored_file_that_is_staged_is_held_for_every_later_session() {
    let world = world();
    world.inside(&TOPIC, "echo work > kept.log && git add -f kept.log").ok().says("held");
    for _ in 0..2 {
        world.inside(&TOPIC, "cat kept.log").ok().prints("work");
    }
}

#[test]
fn commits_on_a_detached_head_are_held_as_a_branch() {
    let world = world();
    world
        .inside(&TOPIC, "git commit -qm second --allow-empty && git switch -q --detach HEAD~")
        .ok()
        .never_shows("held");
    world.inside(&TOPIC, "git switch -q --detach && git commit -qm loose --allow-empty").ok().says("held");
    world.inside(&TOPIC, "git log --all --format=%s").ok().prints("loose");
    world.run(&["apply"]).ok();
    world.outside("git log --branches='topic-detached-*' --format=%s").ok().prints("loose");
}

#[test]
fn so_are_those_that_were_made_long_before_the_end() {
    let world = world();
    let mut jail = Shell::start(&world, &TOPIC);
    jail.run("git switch -q --detach && git commit -qm loose --allow-empty").ok();
    jail.run("git update-ref refs/heads/topic $(git commit-tree -p topic -m later topic^{tree})").ok();
    eventually("the branch lands", || world.outside("git log --format=%s topic").stdout.contains("later"));
    // It looks at the repository once more, and finds no edit.
    world.run(&["diff"]);
    jail.finish().ok().says("held");
    world.run(&["apply"]).ok();
    world.outside("git log --branches='topic-detached-*' --format=%s").ok().prints("loose");
}

#[test]
fn held_work_is_found_behind_any_number_of_records() {
    let world = world();
    world.inside(&TOPIC, "echo work > b").ok();
    world.inside(&[], "true").ok();
    let newest = world.records().into_iter().max().unwrap();
    for number in 0..1001 {
        let copy = std::path::PathBuf::from(format!("{}{number}", newest.display()));
        std::fs::create_dir(&copy).unwrap();
        std::fs::copy(newest.join("record.jsonl"), copy.join("record.jsonl")).unwrap();
    }
    world.inside(&TOPIC, "cat b").ok().prints("work");
}

#[test]
fn a_held_file_that_cannot_be_merged_is_named() {
    let world = world();
    let work = "head -c 20000000 /dev/zero > large && git add large && git commit -qm large && echo agent | tee -a large >> a.txt";
    world.inside(&TOPIC, work).ok();
    world.outside("git switch -q topic && echo mine >> large && git rm -q a.txt && git commit -qam mine && git switch -q main").ok();
    world
        .inside(&TOPIC, "true")
        .ok()
        .says("large has changed on the branch too")
        .says("a.txt has changed on the branch too");
}
