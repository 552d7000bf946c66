//! Promise 1: when a layer cannot be had, nothing runs.

use crate::harness::{Run, World};

#[cfg(feature = "test-switches")]
pub fn the_command_never_runs_without_every_layer() {
    let mut layers = vec!["Guard", "Network", "Limits", "Capabilities", "Landlock", "Seccomp"];
    let (of_all, of_root): (&[&str], _) = match World::new().has_namespaces() {
        true => (&["Namespaces", "Identity", "Mount", "Proc", "Files"], "IdmappedMount"),
        false => (&[], "Identity"),
    };
    layers.extend(of_all.iter().copied().chain(crate::harness::is_root().then_some(of_root)));
    for layer in layers {
        let world = World::new();
        let flags = &["--deny-write", "absent"];
        world.inside(flags, "echo the-command-$((1 + 1))").ok().prints("the-command-2");
        world
            .jail(flags, "echo the-command-$((1 + 1))")
            .env("BRIG_TEST_FAIL", layer)
            .ran()
            .exits(125)
            .says("brig: cannot ")
            .never_shows("the-command-2");
        assert!(!world.exists("absent"), "{layer}");
    }
}

#[cfg(not(feature = "test-switches"))]
#[test]
fn the_released_binary_has_no_switches() {
    World::new().jail(&[], "true").env("BRIG_TEST_FAIL", "Seccomp").env("BRIG_TEST_LANDLOCK_ABI", "0").ran().ok();
}

#[test]
fn a_place_for_records_is_needed_and_named() {
    let world = World::new();
    let blocked = world.write("~/a-file", "");
    world
        .jail(&[], "echo ran")
        .env("XDG_STATE_HOME", &blocked)
        .ran()
        .exits(125)
        .says("set XDG_STATE_HOME")
        .never_shows("ran\n");
}
