//! What must land together: a rename with its index entries, a bisection with its marks, a commit with its submodule's.

use super::repository;
use crate::harness::World;

fn with_source() -> World {
    let world = repository();
    world.write("src/.vscode/tasks.json", "{}");
    world.write("src/main.py", "code");
    world.outside("echo .env > .gitignore && git add -A && git commit -qm source").ok();
    world
}

fn with_submodule() -> World {
    let world = repository();
    world.outside("git clone -q . ../lib && git submodule -q add ../lib lib && git commit -qm lib").ok();
    world
}

#[test]
fn a_staged_move_of_a_folder_with_a_protected_file_is_as_without_brig() {
    let [plain, world] = [with_source(), with_source()];
    plain.outside("git mv src lib").ok();
    world.inside(&[], "git mv src lib").ok().never_shows("held");
    assert_eq!(world.outside("git status -s").stdout, plain.outside("git status -s").stdout);
    world.outside("git commit -qm moved").ok();
    world.inside(&[], "git rm -q --cached lib/.vscode/tasks.json").ok().says("held back");
}

#[test]
fn the_index_waits_for_a_rename_that_is_held() {
    let world = with_source();
    world.write("src/.env", "KEY=x7Kq92LmZp04Wd");
    world.write("src/private/data", "private");
    world.outside("git rm -rq src/.vscode; git commit -qm less; echo private > .git/info/exclude").ok();
    for (flags, script) in [(&["--deny-read", "src/private"][..], "git mv src lib"), (&[], "git mv a.txt .envrc")] {
        world.inside(flags, script).ok().says("held back");
        assert_eq!(world.outside("git status -s").stdout, "", "{script}");
        world.run(&["discard"]).ok();
    }
}

#[test]
fn a_bisection_that_is_discarded_leaves_no_marks() {
    let world = with_source();
    world.inside(&[], "git commit -q --allow-empty -m more; git bisect start HEAD HEAD~2").ok().says("held back");
    world.run(&["discard"]).ok();
    assert_eq!(world.outside("git for-each-ref refs/bisect").ok().stdout, "");
}

#[test]
fn a_branch_lands_with_the_submodules_commit_that_it_names() {
    let world = with_submodule();
    let work = "cd lib; echo two > a.txt; git commit -qam two; cd ..; git commit -qam bump";
    world.inside(&["--branch", "topic"], work).ok();
    assert_eq!(world.read("lib/a.txt"), "one\n");
    world.run(&["discard"]).ok();
    world.outside("git -C lib gc -q --prune=now && git merge -q topic && git submodule -q update").ok();
    assert_eq!(world.read("lib/a.txt"), "two\n");
}

#[test]
fn a_commit_waits_for_the_submodules_commit_that_is_held() {
    for flags in [&[][..], &["--branch", "topic"]] {
        let world = with_submodule();
        let work = "cd lib; echo true > .bashrc; git add -A; git commit -qm hook; cd ..; git commit -qam bump";
        world.inside(flags, work).ok().says("lib/.bashrc");
        world.outside("git log --all; git -C lib log --all").ok().never_shows("bump").never_shows("hook");
        world.run(&["apply", "--protected"]);
        world.outside("git merge -q topic; git submodule -q update").ok();
        assert_eq!(world.read("lib/.bashrc"), "true\n");
    }
}
