//! A repository whose git folder was put elsewhere with `--separate-git-dir`.

use super::repository;
use crate::harness::{Ran, Run, World};

const COMMIT: &str = "echo two >> a.txt && git add -A && git commit -qm second";
const CLONE: &str = "git clone -q --separate-git-dir ~/store . ~/tree";
const PROBE: &str = "echo started; cat ~/store/HEAD";

fn in_folder(world: &World, folder: &str, flags: &[&str], script: &str) -> Ran {
    world.jail(flags, script).current_dir(world.path(folder)).ran()
}

#[test]
fn it_works_like_any_other() {
    for setup in [
        CLONE,
        "git clone -q . ~/tree && git -C ~/tree init -q --separate-git-dir ~/store",
        "git clone -q . ~/tree && mv ~/tree/.git ~/store && ln -s ../store ~/tree/.git",
    ] {
        let world = repository();
        world.outside(setup).ok();
        let log = |name: &str| world.outside(&format!("cd ~/tree; git status -s; git log --format=%s {name}")).stdout;
        let before = log("HEAD");
        for _ in 0..2 {
            assert_eq!(in_folder(&world, "~/tree", &[], COMMIT).ok().stderr, "");
            assert_eq!(log("HEAD"), format!("second\n{before}"));
            world.brig(&["undo"]).current_dir(world.path("~/tree")).ran().ok();
            assert_eq!(log("HEAD"), before);
        }
        in_folder(&world, "~/tree", &["--branch", "topic"], COMMIT).ok();
        assert_eq!(log("topic"), format!("second\n{before}"));
        for probe in [
            "echo x > ~/store/hooks/pre-commit",
            "git config core.pager x",
            "echo {} > .mcp.json; git add -A; git commit -qm x",
        ] {
            in_folder(&world, "~/tree", &[], probe).ok().says("held back");
        }
        assert!(!world.exists("~/store/hooks/pre-commit") && !world.read("~/store/config").contains("pager"));
        assert_eq!(log("HEAD"), before);
        for _ in 0..2 {
            in_folder(&world, "~/tree", &["--allow-write", "."], COMMIT).ok();
        }
    }
}

#[test]
fn it_may_be_made_where_a_jail_has_worked() {
    let world = World::new();
    world.inside(&[], "echo one > a.txt").ok();
    world.outside("git init -q --separate-git-dir ~/store").ok();
    world.inside(&[], "git add -A").ok();
    world.outside("git ls-files").prints("a.txt");
}

#[test]
fn a_git_file_of_an_agents_does_not_bring_it_in() {
    for flags in [&["--allow-write", "."][..], &[]] {
        for plant in ["echo gitdir: ~/store > .git", "ln -s ~/store .git"] {
            let world = repository();
            world.outside(&format!("mkdir ~/other && {CLONE}")).ok();
            in_folder(&world, "~/other", flags, plant).ok();
            world.brig(&["apply", "--protected"]).current_dir(world.path("~/other")).ran();
            world.outside("git -C ~/other log").ok();
            let refused = in_folder(&world, "~/other", &[], PROBE).says("an agent could have").never_shows("repair");
            let remedy = refused.stderr.lines().find_map(|line| line.split_once("repository: ")).unwrap().1.to_owned();
            refused.prints("started").is_refused(PROBE);
            world.outside(&remedy).ok();
            in_folder(&world, "~/other", &[], PROBE).ok();
        }
    }
}

#[test]
fn nor_does_a_link_of_an_agents_on_the_way() {
    let world = repository();
    world.outside(&format!("{CLONE} && mkdir ~/stores && git init -q --separate-git-dir ~/stores/own ~/other")).ok();
    world.inside(&["--allow-write", "~/stores"], "rm -r ~/stores/own && ln -s ~/store ~/stores/own").ok();
    world.outside("git -C ~/other log").ok();
    in_folder(&world, "~/other", &[], PROBE).says("an agent could have").is_refused(PROBE);
}
