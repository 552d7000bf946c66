//! No program that lends its owner's rights is changed and still lends them.

use std::os::unix::fs::MetadataExt;

use super::{Paused, REVIEW};
use crate::harness::{World, is_root};

const ORIGINAL: &str = "one\ntwo\nthree\nfour\nfive\n";
const MAP: &str = "python3 -c \"import mmap; f = open('bin/tool', 'r+b'); mmap.mmap(f.fileno(), 0)[:3] = b'ONE'\"";
const CHANGES: [&str; 4] = ["echo six >> bin/tool", "echo new > bin/tool", "sed -i s/one/ONE/ bin/tool", MAP];

fn project(mode: &str) -> World {
    let world = World::new();
    world.write("bin/tool", ORIGINAL);
    world.outside(&format!("chmod {mode} bin/tool")).ok();
    assert!(sets_id(&world));
    world
}

fn sets_id(world: &World) -> bool {
    world.path("bin/tool").metadata().unwrap().mode() & 0o6000 != 0
}

#[track_caller]
fn assert_changed_and_plain(world: &World, change: &str) {
    assert_ne!(world.read("bin/tool"), ORIGINAL, "{change}");
    assert!(!sets_id(world), "{change}");
}

#[test]
fn a_change_lands_without_the_bit_and_undo_brings_back_only_the_original() {
    for (change, mode) in CHANGES.into_iter().flat_map(|change| [(change, "4755"), (change, "2755")]) {
        let world = project(mode);
        world.inside(&[], change).ok();
        assert_changed_and_plain(&world, change);
        world.run(&["undo"]).ok();
        assert_eq!(world.read("bin/tool"), ORIGINAL, "{change}");
    }
}

#[test]
fn a_change_is_applied_without_the_bit() {
    for change in CHANGES {
        let world = project("6755");
        world.inside(&REVIEW, change).ok();
        assert!(sets_id(&world));
        world.run(&["apply"]).ok();
        assert_changed_and_plain(&world, change);
    }
}

#[test]
fn a_change_merges_without_the_bit() {
    for change in [CHANGES[0], MAP] {
        let world = project("6755");
        let session = Paused::start(&world, &REVIEW, change, "true");
        world.outside("sed -i s/three/THREE/ bin/tool && chmod 6755 bin/tool").ok();
        session.finish().ok();
        world.run(&["apply"]).ok();
        assert_changed_and_plain(&world, change);
        assert!(world.read("bin/tool").contains("THREE"));
    }
}

/// An ordinary user's file lends the jail nothing, so only root's is guarded.
#[test]
fn a_shared_folder_keeps_roots_programs_as_they_are() {
    for (shared, mode) in [(".", "4755"), ("bin", "2755"), ("bin/tool", "6755")] {
        let world = project(mode);
        let ran = world.inside(&["--allow-write", shared], &format!("cat bin/tool && {MAP}"));
        if is_root() {
            ran.prints(ORIGINAL).says("cannot change 1 setuid or setgid file").is_refused(MAP);
            assert_eq!(world.read("bin/tool"), ORIGINAL);
            world.outside(MAP).ok();
        } else {
            ran.ok();
        }
        assert!(sets_id(&world) && world.read("bin/tool").starts_with("ONE"));
    }
}

#[test]
fn a_shared_folder_keeps_a_program_with_capabilities_as_it_is() {
    let world = World::new();
    world.write_program("bin/tool", ORIGINAL);
    // Version 2, with CAP_NET_RAW permitted.
    let give = "import os, struct; os.setxattr('bin/tool', 'security.capability', struct.pack('5I', 2 << 24, 1 << 13, 0, 0, 0))";
    let given = world.outside(&format!("python3 -c \"{give}\""));
    assert_eq!(given.code == 0, is_root(), "{given:?}");
    assert_eq!(world.inside(&["--allow-write", "."], MAP).code == 0, !is_root());
    assert_eq!(world.read("bin/tool") == ORIGINAL, is_root());
}
