//! A build after files have crossed gives what its sources say, and is not run again without need.

use super::{REVIEW, Shell, repository};
use crate::harness::{World, eventually};

const RUN: &str = "make -s && cat out";

/// `make` joins `a.txt` and `b.txt` into `out`, which it has done once.
fn project(ignored: &str) -> World {
    let world = repository();
    world.write("Makefile", "out: a.txt b.txt\n\tcat $^ > $@\n");
    world.write(".gitignore", ignored);
    world.outside("echo b > b.txt && git add -A && git commit -qm make && sleep .02 && make && sleep .02").ok();
    world
}

#[test]
fn what_is_undone_is_no_longer_built() {
    for ignored in ["out", ""] {
        for (script, undo) in [("echo agent > a.txt", &["undo"][..]), ("echo agent > a.txt; make", &["undo", "a.txt"])]
        {
            let world = project(ignored);
            world.inside(&[], script).ok();
            assert_eq!(world.outside(RUN).stdout, "agent\nb\n");
            world.run(undo).ok();
            assert_eq!(world.outside(RUN).stdout, "one\nb\n", "{script}");
            assert_eq!(world.inside(&[], RUN).stdout, "one\nb\n", "{script}");
        }
    }
}

#[test]
fn what_was_only_removed_comes_back_with_its_time() {
    let world = project("out");
    let times = || world.outside("stat -c %y a.txt out").ok().stdout;
    let before = times();
    world.inside(&[], "rm a.txt out").ok();
    world.run(&["undo"]).ok();
    assert_eq!(times(), before);
}

#[test]
fn what_is_discarded_is_no_longer_built() {
    for ignored in ["out", ""] {
        let world = project(ignored);
        world.inside(&REVIEW, "echo agent > a.txt; make").ok();
        world.run(&["discard", "a.txt"]).ok();
        world.run(&["shell", "--", "sh", "-c", "make -q || echo stale"]).ok().prints("stale");
        world.run(&["apply"]).ok();
        assert_eq!(world.outside(RUN).stdout, "one\nb\n");

        let mut shell = Shell::start(&world, &REVIEW);
        shell.run("echo agent > a.txt; make").ok();
        world.run(&["discard", "a.txt"]).ok();
        assert_eq!(shell.run(RUN).stdout, "one\nb\n");
        shell.finish().ok();
    }
}

#[test]
fn what_is_applied_is_built_though_the_user_has_built_since() {
    for edit in ["echo agent > a.txt", "echo agent >> a.txt"] {
        let world = project("out");
        world.inside(&REVIEW, edit).ok();
        world.outside("sleep .02; echo mine > b.txt; make").ok();
        world.run(&["shell", "--", "sh", "-c", "make -q || echo stale"]).ok().prints("stale");
        world.run(&["apply"]).ok();
        world.outside(RUN).ok().prints("agent\nmine\n");

        world.inside(&REVIEW, &edit.replace("agent", "again")).ok();
        world.outside("sleep .02; touch b.txt; make").ok();
        world.run(&["apply"]).ok();
        world.outside(RUN).ok().prints("again\nmine\n");
    }
}

#[test]
fn the_users_build_does_not_hide_the_agents_edit_from_its_own() {
    let world = project("out");
    let mut shell = Shell::start(&world, &REVIEW);
    shell.run("echo agent > a.txt").ok();
    world.outside("sleep .02; echo mine > b.txt; make").ok();
    shell.sees("grep mine out");
    assert_eq!(shell.run(RUN).stdout, "agent\nmine\n");
    shell.finish().ok();
}

#[test]
fn an_output_that_lands_without_its_source_is_built_again() {
    let world = project("out");
    world.inside(&REVIEW, "echo agent > a.txt; make").ok();
    world.run(&["apply", "out"]).ok();
    assert_eq!(world.outside(RUN).stdout, "one\nb\n");
    world.run(&["discard"]).ok();

    let mut shell = Shell::start(&world, &[]);
    // A file that is open for writing does not land, so the user's edit comes first.
    shell.run("(echo agent; touch ~/open; until [ -e ~/close ]; do sleep .02; done) > a.txt 2>&1 &").ok();
    shell.sees("test -e ~/open");
    world.write("a.txt", "mine\n");
    shell.run("sleep .02; touch ~/close; make").ok();
    eventually("the output's landing", || world.read("out").contains("agent"));
    shell.finish().ok().says("a.txt");
    assert_eq!(world.outside(RUN).stdout, "mine\nb\n");
}

#[test]
fn a_whole_build_that_lands_is_not_run_again() {
    for flags in [&[][..], &REVIEW] {
        let world = project("out");
        world.inside(flags, "echo agent > a.txt; sleep .02; make").ok();
        if !flags.is_empty() {
            world.run(&["apply"]).ok();
        }
        world.outside("make -q && grep agent out").ok();
        world.inside(&[], "make -q").ok();
    }
}

#[test]
fn the_users_changes_reach_each_name_of_a_file_that_the_jail_has_linked() {
    for ignored in ["one\ntwo\n", ""] {
        let world = repository();
        world.write(".gitignore", ignored);
        let mut shell = Shell::start(&world, &[]);
        shell.run("echo jail > one; ln one two; ln one three").ok();
        eventually("the landing", || world.outside("grep jail two && grep jail three").code == 0);
        world.outside("echo first > one; echo second > two; rm three").ok();
        shell.sees("grep first one && grep second two && ! test -e three");
        shell.finish().ok().never_shows("held");
    }
}

#[test]
fn a_hard_link_that_the_jail_makes_does_not_keep_the_users_changes_out() {
    let (lasting, passing) = ("ln out/$f out/$f.2", "ln out/$f out/$f.2; rm out/$f.2");
    for (ignored, link) in [("out", lasting), ("out", passing), ("", lasting), ("", passing)] {
        let world = repository();
        world.write(".gitignore", ignored);
        world.outside("mkdir out; printf 'old\\0' | tee out/changed out/removed").ok();
        let mut shell = Shell::start(&world, &[]);
        world.write("watched", "");
        shell.sees("test -e watched");
        shell.run(&format!("for f in changed removed; do {link}; done")).ok();
        world.outside("rm out/changed out/removed; printf 'new\\0' > out/changed").ok();
        shell.sees("grep -q new out/changed && ! test -e out/removed");
        shell.finish().ok().never_shows("held");
    }
}

#[test]
fn a_file_crosses_though_it_gets_a_hard_link_while_it_waits() {
    let world = repository();
    world.write(".gitignore", "out\n");
    world.outside("mkdir out").ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("echo jail > out/one; sleep .2; ln out/one out/two").ok();
    eventually("the landing", || world.outside("grep jail out/one && grep jail out/two").code == 0);
    world.outside("echo host > out/three; sleep .15; ln out/three out/four").ok();
    shell.sees("grep host out/three && grep host out/four");
    shell.finish().ok().never_shows("held");
}
