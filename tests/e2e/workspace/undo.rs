//! `brig undo`.

use super::{REVIEW, Shell, on_terminal, repository, snapshot};
use crate::harness::{World, eventually};

pub fn a_folder_that_the_agent_emptied_comes_back() {
    let world = repository();
    world
        .outside(
            "echo data > .gitignore; mkdir -m 750 data; echo rows > data/set; echo KEY=1x > .env; ln -s a.txt link",
        )
        .ok();
    let before = snapshot(&world);
    world.inside(&[], "find . -mindepth 1 -delete").ok().says(".git  (removes git's history");
    world.outside("git fsck && test -e .env && test ! -e a.txt").ok();
    world.run(&["apply", "--protected"]).ok();
    assert_eq!(world.outside("ls -A").stdout, "");
    world.run(&["clean", "--discard"]).ok().says("brig clean --undo");
    world.run(&["undo"]).ok();
    assert_eq!(snapshot(&world), before);
    world.run(&["undo"]).exits(1).says("no session");
}

#[test]
fn what_the_user_has_changed_since_is_left_and_named() {
    let world = repository();
    world
        .inside(&[], "echo agent | tee a.txt new other && git add other && git commit -qm agent && git branch made")
        .ok();
    world.outside("echo mine | tee a.txt new && git commit -qam mine").ok();
    let ran =
        world.run(&["undo"]).exits(1).says("left a.txt, because you have changed it since").says("left .git/HEAD");
    assert_eq!(world.outside("git status --porcelain").stdout, "?? new\n");
    let earlier = ran.stderr.lines().find(|line| line.contains("left a.txt")).unwrap().rsplit(' ').next().unwrap();
    assert_eq!(std::fs::read_to_string(earlier).unwrap(), "one\n");
    assert_eq!(
        world.outside("cat a.txt new; git log --format=%s; git branch").stdout,
        "mine\nmine\nmine\nagent\nfirst\n* main\n"
    );
}

#[test]
fn it_takes_an_id_and_paths_and_works_while_the_agent_runs() {
    let world = World::new();
    world.outside("echo old | tee a b").ok();
    let mut shell = Shell::start(&world, &[]);
    let id = shell.run("echo new | tee a > b; echo $BRIG_SESSION").stdout;
    eventually("the landing", || world.read("b") == "new\n");
    world.run(&["undo", id.trim(), "a"]).ok();
    shell.sees("grep old a && grep new b");
    shell.finish().ok();
    world.run(&["undo", "typo"]).exits(1);
    assert_eq!(world.read("a") + &world.read("b"), "old\nnew\n");
}

#[test]
fn it_keeps_the_first_version_and_the_users_later_one_and_none_of_the_agents() {
    let world = World::new();
    world.write("f", "first\n");
    let mut shell = Shell::start(&world, &[]);
    for (number, mine) in [(1, None), (2, Some("later, once\n")), (3, Some("later\n")), (4, None)] {
        if let Some(mine) = mine {
            world.write("f", mine);
            shell.sees("grep later f");
        }
        shell.run(&format!("echo agent {number} > f")).ok();
        eventually("the landing", || world.read("f") == format!("agent {number}\n"));
    }
    shell.finish().ok();
    assert_eq!(world.outside("cat ~/.local/state/brig/sessions/*/undo/* | sort").stdout, "first\nlater\nlater, once\n");
    let said = world.run(&["undo"]).ok().stderr;
    let named = said.lines().find_map(|line| line.split_once("the oldest first: ")).unwrap().1.replace(',', "");
    assert_eq!(world.outside(&format!("cat {named}")).stdout, "first\nlater, once\n");
    assert_eq!(world.read("f"), "later\n");
}

#[test]
fn a_repository_that_the_agent_made_goes_and_clean_frees_the_rest() {
    let world = repository();
    let before = snapshot(&world);
    world.inside(&[], "git clone -q . copy").ok();
    world.outside("git -C copy fsck").ok();
    world.run(&["undo"]).ok();
    assert_eq!(snapshot(&world), before);
    world.inside(&[], "rm a.txt").ok();
    world.run(&["clean", "--undo"]).ok();
    assert!(world.records().is_empty());
}

#[test]
fn a_clone_that_takes_a_while_lands_whole_and_goes_whole() {
    let world = repository();
    let before = snapshot(&world);
    let mut jail = Shell::start(&world, &[]);
    let slow_server = "touch /tmp/asked; until test -e /tmp/go; do sleep 0.05; done; git-upload-pack";
    jail.run(&format!("(git clone -q -u '{slow_server}' . copy; touch /tmp/done) >/dev/null 2>&1 &")).ok();
    jail.sees("test -e /tmp/asked && touch half-way");
    eventually("a round has seen half a clone", || world.exists("half-way"));
    jail.run("touch /tmp/go").ok();
    jail.sees("test -e /tmp/done");
    assert_eq!(jail.finish().ok().stderr, "");
    assert_eq!(world.outside("git -C copy status -sb").ok().stdout, "## main...origin/main\n");
    world.run(&["undo"]).ok();
    assert_eq!(snapshot(&world), before);
}

/// Runs `script` in the jail, and waits until its last commit has landed.
fn lands(world: &World, shell: &mut Shell, script: &str) {
    let commit = shell.run(&format!("({script}) >/dev/null 2>&1; git rev-parse HEAD")).ok().stdout;
    eventually(script, || world.outside("test ! -e .git/index.lock && git rev-parse HEAD").stdout == commit);
}

#[test]
fn a_checkout_goes_back_whole_to_the_users_last_commit() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    lands(&world, &mut shell, "mkdir d; echo 1 | tee d/new > a.txt; git add .; git commit -qm agent1");
    world.outside("echo b > b && git add b && git commit -qm mine").ok();
    shell.sees("git log | grep mine");
    lands(&world, &mut shell, "echo 2 | tee later > a.txt; git add .; git commit -qm agent2");
    shell.finish().ok();
    let look = || world.outside("git status --porcelain; git log --format=%s; cat a.txt").stdout;
    for _ in 0..2 {
        world.run(&["undo"]).exits(1).says("left .git/HEAD, because you have moved it");
        assert_eq!(look(), "mine\nagent1\nfirst\n1\n");
    }
    world.outside("git reset -q --hard HEAD~").ok();
    world.run(&["undo"]).ok();
    assert_eq!(look(), "first\none\n");
}

#[test]
fn what_the_agent_staged_and_the_user_committed_stays() {
    let world = repository();
    world.inside(&[], "echo new > new && git add new").ok();
    world.outside("git commit -qm mine").ok();
    world.run(&["undo"]).exits(1).says("left .git/HEAD");
    assert_eq!(world.outside("git status --porcelain").stdout, "");
}

#[test]
fn a_rebase_that_the_agent_finished_is_stopped_again() {
    let world = repository();
    world.outside("git switch -qc other && echo other > a.txt && git commit -qam other && git switch -q main").ok();
    let mut shell = Shell::start(&world, &[]);
    lands(&world, &mut shell, "git switch -qc work; echo new | tee new > a.txt; git add .; git commit -qm agent");
    world.outside("git rebase other").exits(1);
    shell.sees("git status | grep 'both modified' && test -e .git/rebase-merge/stopped-sha");
    let before = world.outside("git status; cat a.txt").stdout;
    shell.run("echo ok > a.txt; git add a.txt; GIT_EDITOR=true git rebase --continue").ok();
    shell.finish().ok();
    world.run(&["undo"]).exits(1);
    assert_eq!(world.outside("git status; cat a.txt").stdout, before);
    assert_eq!(world.outside("git rebase --abort && git status -sb && cat new").ok().stdout, "## work\nnew\n");
}

#[test]
fn git_gc_takes_nothing_that_undo_needs() {
    const PRUNE: &str = "git reflog expire --expire-unreachable=now --all && git gc -q --prune=now";
    let world = repository();
    world
        .outside("git switch -qc f && echo f > f && git add f && git commit -qm f1 && git commit -q --amend -m f2")
        .ok();
    world
        .outside("git switch -q main && echo old >> a.txt && git stash -q && echo staged > s && git add s && rm s")
        .ok();
    let look = || world.outside("git fsck --no-dangling && git log -p f stash && git show :s").ok().stdout;
    let before = look();
    let lose = "git branch -qD f; git stash clear; git reset -q";
    world.inside(&[], lose).ok();
    assert_eq!(world.outside(&format!("{PRUNE}; git log --all --reflog --format=%s | sort -u")).stdout, "first\n");
    world.run(&["undo"]).ok();
    assert_eq!(look(), before);
    world.outside("git log -g --format=%s f").prints("f1");

    let commit = world.outside("git rev-parse f").stdout;
    world.inside(&[], lose).ok();
    world.outside(&format!("{PRUNE}; rm -r ~/.local/state/brig/sessions/*/undo/git")).ok();
    world.run(&["undo"]).exits(1).says(&format!("no longer has all of {}", commit.trim())).never_shows("changed it");
}

#[test]
fn an_older_stash_comes_back_below_the_users_newer_one() {
    let world = repository();
    world.outside("echo 1 >> a.txt && git stash -qm older").ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("git stash clear").ok();
    eventually("the landing", || world.outside("git stash list").stdout.is_empty());
    world.outside("echo 2 >> a.txt && git stash -qm newer").ok();
    shell.sees("git stash list | grep newer && git diff --quiet");
    shell.run("echo 3 >> a.txt && git stash -qm agents").ok();
    shell.finish().ok();
    world.run(&["undo"]).ok();
    assert_eq!(world.outside("git stash list --format=%s").stdout, "On main: newer\nOn main: older\n");
}

#[test]
fn the_same_bytes_written_anew_are_no_change() {
    for script in ["echo agent >> a.txt", "echo agent > a.txt; echo new > new; ln -s new link"] {
        for meanwhile in ["git stash -qu && git stash pop -q", "git stash -qu"] {
            let world = repository();
            world.inside(&[], script).ok();
            world.outside(meanwhile).ok();
            world.run(&["undo"]).ok();
            assert_eq!(world.outside("git status --porcelain").stdout, "");
        }
    }
    let world = repository();
    world.inside(&[], "echo agent > a.txt").ok();
    world.write("a.txt", "other\n");
    world.run(&["undo"]).exits(1).says("you have changed it since");
}

#[test]
fn an_ignored_folder_is_undone_whole_or_left_whole() {
    let world = repository();
    world.outside("printf 'deps\\nout\\n' > .gitignore; mkdir deps; echo none > deps/state").ok();
    world.inside(&[], "mkdir deps/odd out; touch deps/odd/index out/built; echo odd > deps/state").ok();
    world.write("deps/state", "odd and more\n");
    world.run(&["undo"]).exits(1).says("left deps, because you have changed deps/state in it");
    assert!(world.exists("deps/odd/index") && !world.exists("out"));
    world.run(&["undo", "deps"]).exits(1).says("left deps/state");
    assert!(!world.exists("deps/odd"));
}

#[test]
fn it_asks_before_it_reaches_back_to_an_earlier_session() {
    let world = World::new();
    for name in ["first", "second", "third"] {
        world.inside(&[], &format!("touch {name}")).ok();
    }
    world.run(&["undo"]).ok().says("touch third");
    world.run(&["undo"]).ok().says("an earlier one has").says("touch second");
    on_terminal(&world, &["undo"], "[y/N]", "\n").exits(1).prints("touch first");
    assert!(world.exists("first"));
    on_terminal(&world, &["undo"], "[y/N]", "y\n").ok();
    assert!(!world.exists("first"));
}

#[test]
fn a_kill_at_the_instant_of_taking_a_lock_leaves_none() {
    for _ in 0..8 {
        let world = repository();
        world.inside(&REVIEW, "echo two > a.txt && git commit -qam two").ok();
        let mut apply = world.brig(&["apply"]).stderr(std::process::Stdio::null()).spawn().unwrap();
        while !world.exists(".git/HEAD.lock") && apply.try_wait().unwrap().is_none() {}
        let _ = (apply.kill(), apply.wait());
        world.run(&["apply"]);
        assert_eq!(world.outside("find .git -name '*.lock'; git log --format=%s").stdout, "two\nfirst\n");
    }
}

#[test]
fn a_step_that_a_kill_made_brig_note_twice_is_undone() {
    let world = repository();
    world.inside(&[], "git rm -q a.txt && git commit -qm agent").ok();
    world.outside(r#"sed -i '/^{"git"/p' ~/.local/state/brig/sessions/*/undo.jsonl"#).ok();
    world.run(&["undo"]).ok();
    assert_eq!(world.outside("git log --format=%s; git status -s; cat a.txt").stdout, "first\none\n");
}
