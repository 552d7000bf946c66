//! Both sides move HEAD, and the checkouts diverge.

use super::{REVIEW, Shell, repository};
use crate::harness::{World, eventually};

/// The branch `f` has the file `wip`, and lacks `b`. Git ignores `*.log`.
fn with_branch() -> World {
    let world = repository();
    world.outside("echo '*.log' > .gitignore && echo b > b && git add . && git commit -qm second").ok();
    world.outside("git switch -qc f && git mv b wip && git commit -qm f && git switch -q main").ok();
    world
}

/// Waits for a few rounds in each direction. Ignored files always cross.
fn rounds(world: &World, shell: &mut Shell, lands: bool) {
    for _ in 0..2 {
        let mark = world.outside("date +%N | tee host.log").stdout;
        shell.sees(&format!("grep {} host.log && cp host.log jail.log", mark.trim()));
        eventually("a landing", || !lands || world.outside("cmp host.log jail.log").code == 0);
    }
}

/// Runs `mine` on the host before what the agent does with git can land.
fn race(world: &World, shell: &mut Shell, agents: &str, mine: &str) {
    // Only then is brig sure to hear of the lock.
    rounds(world, shell, false);
    // brig takes no step while git holds the index, and these commands use another.
    world.outside("cp .git/index ~/index && touch .git/index.lock").ok();
    shell.run(agents).ok();
    world.outside(&format!("export GIT_INDEX_FILE=~/index; {mine} && cp ~/index .git/index.lock")).ok();
    world.outside("mv .git/index.lock .git/index").ok();
}

#[test]
fn no_file_crosses_between_two_branches() {
    for agents in ["echo agent >> a.txt && git commit -qam agent", "echo agent >> b && git add b && git restore -s @ b"]
    {
        let world = with_branch();
        let mut shell = Shell::start(&world, &[]);
        race(&world, &mut shell, agents, "git switch -q f && echo mine > mine");
        rounds(&world, &mut shell, true);
        assert_eq!(shell.run("git branch --show-current; ls b wip mine 2>/dev/null").stdout, "main\nb\n");
        shell.run("git clean -fdq; echo later >> a.txt; touch theirs").ok();
        rounds(&world, &mut shell, true);
        shell.finish().ok().says(".git/HEAD");
        assert_eq!(world.outside("git status -sb").stdout, "## f\n?? mine\n");
        world.outside("git switch -q main").ok();
        world.run(&["apply"]).ok();
        world.outside("grep later a.txt && test -e theirs").ok();
    }
}

#[test]
fn a_switch_during_a_review_stays_out_of_the_agents_commits() {
    let world = with_branch();
    let mut shell = Shell::start(&world, &REVIEW);
    shell.run("echo 1 >> a.txt && git commit -qam agent1").ok();
    world.outside("git switch -q f").ok();
    rounds(&world, &mut shell, false);
    shell.run("echo 2 >> a.txt && git add -A && git commit -qm agent2").ok();
    shell.finish().ok();
    world.outside("git switch -q main").ok();
    world.run(&["apply"]).ok();
    assert_eq!(world.outside("git status -s; git diff --name-only HEAD~2").stdout, "a.txt\n");
}

#[test]
fn the_jail_moves_forward_to_the_users_merge() {
    const MERGE: &str = "git merge -q --no-edit $(git for-each-ref --format='%(refname)' refs/brig | grep .)";
    for flags in [&[][..], &REVIEW] {
        let world = with_branch();
        let mut shell = Shell::start(&world, flags);
        let agents = "echo agent | tee new >> a.txt && git add . && git commit -qm agent && echo more >> a.txt";
        race(&world, &mut shell, agents, "echo mine >> b && git commit -qam mine");
        if !flags.is_empty() {
            world.run(&["apply"]).exits(1).says("git merge refs/brig/");
        }
        eventually("the rescue", || world.outside("git for-each-ref refs/brig | grep .").code == 0);
        let merge = world.outside(&format!("{MERGE} && git rev-parse HEAD")).ok().stdout;
        shell.sees(&format!("git rev-parse HEAD | grep {} && test \"$(git status -s)\" = ' M a.txt'", merge.trim()));
        shell.run("git commit -qam next").ok();
        shell.finish().ok();
        if !flags.is_empty() {
            world.run(&["apply"]).ok();
        }
        let look = "git status -s; git show --name-only --format=%s; cat a.txt b";
        assert_eq!(world.outside(look).stdout, "next\n\na.txt\none\nagent\nmore\nb\nmine\n");
    }
}

#[test]
fn what_is_not_committed_lands_after_the_merge() {
    let world = with_branch();
    world.inside(&REVIEW, "echo agent >> a.txt && git commit -qam agent && echo more | tee new >> a.txt").ok();
    world.outside("echo mine >> b && git commit -qam mine").ok();
    world.run(&["apply"]).exits(1).says("git merge refs/brig/");
    assert!(!world.exists("new"));
    world.outside("git merge -q --no-edit $(git for-each-ref --format='%(refname)' refs/brig)").ok();
    world.run(&["apply"]).ok().never_shows("holds");
    assert_eq!(world.outside("git status -s; cat a.txt").stdout, " M a.txt\n?? new\none\nagent\nmore\n");
}
