//! What the user does between the end of a session and `apply`.

use super::REVIEW;
use super::repository;
use super::review::{COMMIT, project};
use crate::harness::Run;

#[test]
fn commits_land_whole_after_git_has_packed_its_objects() {
    for pack in ["git repack -adq", "git gc -q"] {
        let world = repository();
        // Packing removes these, as it does the folders that it empties.
        world.outside("cd .git/objects && mkdir -p $(printf '%02x ' $(seq 0 255))").ok();
        let theirs = world.inside(&REVIEW, &format!("{COMMIT} && git rev-parse HEAD")).ok().stdout;
        world.outside(&format!("{pack} && ! ls -d .git/objects/??")).ok();
        world.run(&["apply"]).ok();
        world.outside(&format!("git fsck && git status && git show {}", theirs.trim())).ok().prints("+two");
    }
}

#[test]
fn no_ref_lands_without_all_that_it_needs() {
    let world = repository();
    world.outside("git commit -q --allow-empty -m two").ok();
    world.inside(&REVIEW, "git branch new $(git commit-tree -p HEAD -m agent HEAD^{tree})").ok();
    world
        .outside("git commit -q --amend --allow-empty -m other && git reflog expire --expire=now --all && git prune")
        .ok();
    world.run(&["apply"]).exits(1).says("lacks some of git's objects");
    world.outside("git fsck && git log --all").ok().never_shows("agent");
}

#[test]
fn a_commit_waits_whole_for_a_file_that_clashes() {
    let world = repository();
    world.inside(&REVIEW, &format!("echo b > b && git add b && {COMMIT}")).ok();
    world.write("a.txt", "mine");
    world.run(&["apply"]).exits(1).says("git merge refs/brig/");
    assert_eq!(world.outside("git status --porcelain; git log --format=%s").stdout, " M a.txt\nfirst\n");
    world.outside("git checkout a.txt").ok();
    world.run(&["apply"]).ok();
    assert_eq!(world.outside("git status --porcelain; git log --format=%s").stdout, "second\nfirst\n");
}

#[test]
fn a_new_file_lands_although_its_folder_has_gone() {
    let world = project();
    world.inside(&REVIEW, "echo new > dir/sub/new").ok();
    world.outside("rm -r dir").ok();
    world.run(&["apply"]).ok();
    assert_eq!(world.outside("find dir -type f").stdout, "dir/sub/new\n");
}

#[test]
fn a_folder_with_a_file_of_the_users_stays_and_holds_nothing_up() {
    let world = project();
    world.inside(&REVIEW, "rm -r dir").ok();
    world.write("dir/sub/mine", "");
    world.run(&["apply"]).ok().never_shows("still holds");
    assert_eq!(world.outside("find dir -type f").stdout, "dir/sub/mine\n");
}

#[test]
fn a_workspace_that_has_moved_is_named() {
    let world = project();
    let ran = world.jail(&REVIEW, "touch new").current_dir(world.path("dir")).ran().ok();
    let id = ran.stderr.split_whitespace().last().unwrap();
    world.run(&["diff"]).exits(1).says(&format!("session {id} holds some for"));
    world.outside("mv dir other").ok();
    world.run(&["apply", "-s", id]).exits(1).says("is gone");
    world.outside("mv other dir").ok();
    world.run(&["diff", "-s", id]).ok().prints("new");
    world.run(&["apply", "-s", id]).ok();
    assert!(world.exists("dir/new"));
}
