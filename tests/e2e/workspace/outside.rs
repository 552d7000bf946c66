//! Repositories that borrow objects from outside the folder.

use super::repository;
use crate::harness::World;

/// The work folder borrows from `~/middle`, which borrows from `~/base`.
fn borrower() -> World {
    let world = repository();
    let set_up = "cd && mv work base && git clone -q --shared base middle && git clone -q --shared middle work";
    world.outside(set_up).ok();
    world
}

#[test]
fn alternates_are_readable_however_they_are_written_and_nothing_else_is() {
    for line in ["$HOME/middle/.git/objects", "../../../middle/.git/objects", "$HOME/link/.git/objects"] {
        for flags in [&[][..], &["--allow-write", "."]] {
            let world = borrower();
            world.outside(&format!("ln -s middle ~/link && echo {line} > .git/objects/info/alternates")).ok();
            for round in ["two", "three"] {
                let script = format!("git show HEAD:a.txt && echo {round} > b && git add b && git commit -qm b");
                world.inside(flags, &script).ok().prints("one").never_shows("error").never_shows("lacks");
            }
            world.outside("git fsck && git show HEAD:b").ok().prints("three");
            let base = world.path("~/base").display().to_string();
            world.guards(flags, &format!("touch {base}/.git/objects/new"));
            world.guards(flags, &format!("cat {base}/.git/config"));
        }
    }
}

#[test]
fn a_submodule_borrows_too() {
    let world = repository();
    let set_up = "git clone -q . ~/lib && git -C ~/lib commit -q --allow-empty -m borrowed \
                  && git submodule add -q --reference ~/lib file://$HOME/lib vendor/lib && git commit -qm lib";
    world.outside(set_up).ok();
    world.inside(&[], "git -C vendor/lib log --format=%s").ok().prints("borrowed");
}

#[test]
fn an_agents_alternates_grant_nothing() {
    for flags in [&[][..], &["--allow-write", "."], &["--allow-write", ".git"]] {
        let world = repository();
        world.outside("git init -q ~/private && cd ~/private && git commit -q --allow-empty -m canary").ok();
        let store = world.path("~/private/.git/objects").display().to_string();
        let probe = format!("ls {store}");
        world.inside(flags, &format!("echo {store} > .git/objects/info/alternates")).ok();
        world.guards(&[], &probe);
        if !flags.is_empty() {
            world.inside(&[], "true").says("an agent could have written").says(&format!("--allow-read {store}"));
            world.inside(&["--allow-read", &store], &probe).ok().never_shows("brig: ");
        }
    }
}

#[test]
fn the_user_can_add_alternates_between_sessions_but_only_object_stores() {
    let world = repository();
    world.inside(&[], "true").ok();
    let secret = world.write("~/secrets/key", "canary");
    world.outside("git init -q ~/other && ls -d ~/other/.git/objects ~/secrets > .git/objects/info/alternates").ok();
    world.inside(&[], &format!("ls {}", world.path("~/other/.git/objects").display())).ok().says("no object store");
    world.guards(&[], &format!("cat {secret}"));
}
