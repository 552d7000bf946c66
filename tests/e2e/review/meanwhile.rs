//! What the user does between the end of a session and `apply`.

use super::{COMMIT, REVIEW, project};
use crate::harness::Run;
use crate::repository::repository;

#[test]
fn commits_land_whole_after_git_has_packed_its_objects() {
    for (pack, code) in [("git repack -adq", 0), ("git gc -q", 1)] {
        let world = repository();
        // Packing removes these, as it does the folders that it empties.
        world.outside("cd .git/objects && mkdir -p $(printf '%02x ' $(seq 0 255))").ok();
        let theirs = world.inside(&REVIEW, &format!("{COMMIT} && git rev-parse HEAD")).ok().stdout;
        world.outside(&format!("{pack} && ! ls -d .git/objects/??")).ok();
        world.run(&["apply"]).exits(code).never_shows("you have changed them");
        world.outside(&format!("git fsck && git status && git show {}", theirs.trim())).ok().prints("+two");
    }
}

#[test]
fn no_ref_lands_without_its_objects() {
    let world = repository();
    let theirs = world.inside(&REVIEW, &format!("{COMMIT} && git rev-parse HEAD")).ok().stdout;
    world.outside("mv .git/objects .git/aside").ok();
    world.run(&["apply"]).exits(1).says("objects did not land");
    world.outside("mv .git/aside .git/objects && git fsck && git log -1 --format=%s").ok().prints("first");
    world.run(&["apply"]).ok();
    world.outside("git fsck && git rev-parse HEAD").ok().prints(&theirs);
}

#[test]
fn a_commit_of_a_file_that_is_left_is_pointed_out() {
    let world = repository();
    world.inside(&REVIEW, COMMIT).ok();
    world.write("a.txt", "mine");
    world.run(&["apply"]).exits(1).says("your next commit will undo them");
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
