//! A file keeps its ACL and its extended attributes when the agent's edit replaces it.

use std::os::unix::fs::MetadataExt;

use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::harness::{Run, World};

const ACL: &str = "system.posix_acl_access";

/// The owner and one named user may write, and the file's group has nothing.
fn acl() -> Vec<u8> {
    let user = nix::unistd::geteuid().as_raw();
    let entries = [(1, 6, u32::MAX), (2, 6, user), (4, 0, u32::MAX), (16, 6, u32::MAX), (32, 0, u32::MAX)];
    let encode = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    [2u32.to_le_bytes().to_vec(), entries.map(encode).concat()].concat()
}

fn project() -> World {
    let world = World::new();
    let path = world.write("notes", "old\n");
    setxattr(&path, "user.origin", b"mine", XattrFlags::empty()).unwrap();
    setxattr(&path, ACL, &acl(), XattrFlags::empty()).unwrap();
    world
}

fn attribute(world: &World, name: &str) -> Vec<u8> {
    let mut value = [0; 256];
    let length = getxattr(world.path("notes"), name, &mut value).unwrap_or_else(|error| panic!("{name}: {error}"));
    value[..length].to_vec()
}

#[track_caller]
fn assert_kept(world: &World, content: &str) {
    assert_eq!(world.read("notes"), content);
    assert_eq!((attribute(world, "user.origin"), attribute(world, ACL)), (b"mine".to_vec(), acl()));
}

#[test]
fn an_edit_and_its_undo_keep_them() {
    for edit in ["echo new > notes", "sed -i s/old/new/ notes"] {
        let world = project();
        world.inside(&[], edit).ok();
        assert_kept(&world, "new\n");
        world.run(&["undo"]).ok();
        assert_kept(&world, "old\n");
    }
}

#[test]
fn they_are_kept_when_the_records_are_on_another_filesystem() {
    let (world, state) = (project(), tempfile::tempdir_in("/dev/shm").unwrap());
    assert_ne!(state.path().metadata().unwrap().dev(), world.work.metadata().unwrap().dev());
    world.jail(&[], "echo new > notes").env("XDG_STATE_HOME", state.path()).ran().ok();
    assert_kept(&world, "new\n");
    world.brig(&["undo"]).env("XDG_STATE_HOME", state.path()).ran().ok();
    assert_kept(&world, "old\n");
}

#[test]
fn the_agents_mode_lands_beside_them() {
    let world = project();
    world.inside(&[], "echo new > notes; chmod 500 notes").ok();
    assert_eq!(world.path("notes").metadata().unwrap().mode() & 0o777, 0o500);
    assert_eq!(attribute(&world, "user.origin"), b"mine");
}
