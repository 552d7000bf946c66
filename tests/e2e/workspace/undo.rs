//! `brig undo`.

use super::{Shell, repository, snapshot};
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
    let earlier = ran.stderr.lines().find(|line| line.contains("a.txt")).unwrap().rsplit(' ').next().unwrap();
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
    for (number, mine) in [(1, None), (2, None), (3, Some("later\n")), (4, None)] {
        if let Some(mine) = mine {
            world.write("f", mine);
            shell.sees("grep later f");
        }
        shell.run(&format!("echo agent {number} > f")).ok();
        eventually("the landing", || world.read("f") == format!("agent {number}\n"));
    }
    shell.finish().ok();
    assert_eq!(world.outside("cat ~/.local/state/brig/sessions/*/undo/*").stdout, "first\nlater\n");
    world.run(&["undo"]).ok().says("from before the session");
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
