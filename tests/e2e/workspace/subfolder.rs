//! `--repo`, from a package in a monorepo.

use super::agent::run;
use super::repository;
use crate::harness::{Run, World};

fn monorepo() -> World {
    let world = repository();
    world.outside("mkdir api && echo api > api/f && echo KEY=canary > .env && git add api && git commit -qm api").ok();
    world
}

#[test]
fn the_command_starts_in_the_package_and_has_the_whole_repository() {
    let world = monorepo();
    let script = "pwd; cat ../.env; echo two > ../a.txt && echo new > f && git commit -qam both && touch ../.envrc";
    let ran = world.jail(&["--repo"], script).current_dir(world.path("api")).ran().ok();
    ran.prints("work/api\n").never_shows("canary").never_shows("--repo").says(".envrc  (runs by itself)");
    world.outside("git show --stat").ok().prints("a.txt").prints("api/f");
    world.brig(&["undo"]).current_dir(world.path("api")).ran().ok();
    assert!(world.read("api/f") == "api\n" && !world.exists("api/.git"));
}

#[test]
fn it_holds_for_a_profile_and_when_that_is_resumed() {
    let world = monorepo();
    run(&world, &["default", "api", "--repo"], &["git rev-parse --show-prefix > first"]);
    run(&world, &["resume"], &["git rev-parse --show-prefix > second"]);
    assert_eq!(world.read("api/first") + &world.read("api/second"), "api/\napi/\n");
}

#[test]
fn it_needs_a_repository_that_is_not_your_home() {
    let world = World::new();
    world.inside(&["--repo"], "true").exits(125).says("in no git repository");
    world.run(&["default", "--repo", "--print"]).says("need a folder of yours");
    world.outside("git init -q ~").ok();
    world.inside(&["--repo"], "true").exits(125).says("holds your home folder");
}
