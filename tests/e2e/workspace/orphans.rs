//! Undo and discard of a part leave no work of the user's out of reach.

use super::{REVIEW, repository};
use crate::harness::World;

const COMMIT_ANOTHER: &str = "touch other && git add other && git commit -qm mine";

fn undone(before: &str, agents: &str, after: &str) -> (World, String) {
    let world = repository();
    world.outside(before).ok();
    world.inside(&[], agents).ok();
    world.outside(after).ok();
    let said = world.run(&["undo"]).stderr;
    world.outside("git reflog expire --expire=now --all && git gc -q --prune=now && git fsck").ok();
    (world, said)
}

#[test]
fn work_that_only_a_commit_of_the_agents_has_keeps_a_ref() {
    let on_branch = "git switch -qc wip && echo MINE >> a.txt && git commit -qam wip && git switch -q main";
    for (before, agents, after) in [
        ("echo MINE > new", "git switch -qc feat && git add -A && git commit -qm agent", "git switch -q main"),
        ("git branch other && echo MINE >> a.txt", "git commit -qam agent", "git switch -q other"),
        ("echo MINE > new && git add new", "git stash -q", COMMIT_ANOTHER),
        (on_branch, "git merge -q wip", "git branch -d wip"),
        (on_branch, "git merge -q --squash wip && git commit -qm squashed", "git branch -D wip"),
        ("echo MINE >> a.txt && git commit -qam dropped", "git reset -q --hard HEAD~", COMMIT_ANOTHER),
    ] {
        let (world, said) = undone(before, agents, after);
        assert!(said.contains("git show refs/brig/undo/"), "{agents}: {said}");
        world.outside("git grep MINE $(git for-each-ref --format='%(refname)' refs/brig)").ok();
    }
}

#[test]
fn no_ref_is_added_where_nothing_is_at_stake() {
    for after in ["true", "git branch later"] {
        let (world, _) = undone("git branch old && echo MINE >> a.txt", "git commit -qam agent", after);
        assert_eq!(world.outside("git for-each-ref refs/brig; git status -s").stdout, " M a.txt\n");
    }
}

#[test]
fn staged_work_that_the_agent_threw_away_comes_back_after_a_commit() {
    for agents in ["git reset -q --hard", "git stash -q"] {
        let (world, _) = undone("echo MINE >> a.txt && git add a.txt", agents, COMMIT_ANOTHER);
        assert_eq!(world.read("a.txt"), "one\nMINE\n");
    }
}

#[test]
fn uncommitted_work_below_a_commit_that_stays_is_named() {
    let (world, said) = undone("echo MINE >> a.txt", "echo agent > a.txt && git commit -qam agent", COMMIT_ANOTHER);
    let earlier = said.lines().find(|line| line.contains("left a.txt")).unwrap().rsplit(' ').next().unwrap();
    assert_eq!(world.read("a.txt") + &std::fs::read_to_string(earlier).unwrap(), "agent\none\nMINE\n");
}

#[test]
fn a_move_is_taken_back_from_its_new_name_too() {
    for moving in ["mkdir docs && mv notes docs", "mkdir docs && cp -r notes docs && rm -r notes"] {
        for file in ["notes", "notes/inner"] {
            let world = repository();
            world.write(file, "MINE\n");
            world.inside(&REVIEW, &format!("{moving} && echo agent > a.txt")).ok();
            world.run(&["discard", "docs"]).ok();
            world.run(&["apply"]).ok();
            assert_eq!(world.read(file) + &world.read("a.txt"), "MINE\nagent\n", "{moving}");

            world.inside(&[], &format!("{moving} && echo again > a.txt")).ok();
            world.run(&["undo", "docs"]).ok();
            assert_eq!(world.read(file) + &world.read("a.txt"), "MINE\nagain\n", "{moving}");
        }
    }
}
