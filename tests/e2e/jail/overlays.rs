//! Overlays whose changes are kept, and folders that an earlier jail has had. These go through the
//! sandbox's own interface, so the test binary stands for a program that uses brig as a library.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig::launch::one_shot;
use brig_sandbox::{Access, Backend, File, Grant, Policy};

use crate::harness::{Run, World};

fn policy(grants: &[Grant], script: &str) -> Policy {
    let system = ["/usr", "/bin", "/lib", "/lib64"].map(Path::new).into_iter().filter(|path| path.exists());
    let system =
        system.map(|path| Grant::new(path, path.read_link().map_or(Access::System, |target| Access::Link { target })));
    Policy {
        argv: ["sh", "-ec", script].map(Into::into).into(),
        cwd: grants[0].path.clone(),
        grants: system.chain(grants.iter().cloned()).collect(),
        ..Policy::default()
    }
}

#[track_caller]
fn output(policy: &Policy) -> String {
    String::from_utf8(one_shot::run(Backend::Linux, policy, b"").unwrap()).unwrap()
}

fn grant(path: &str, access: Access, source: PathBuf) -> Grant {
    Grant { path: path.into(), access, source: Some(source) }
}

/// The world's `~/cache` at `/cache`.
fn cached(world: &World, changes: impl AsRef<Path>) -> [Grant; 1] {
    let changes = world.home.join(changes);
    std::fs::create_dir_all(&changes).unwrap();
    [grant("/cache", Access::Cached { changes }, world.path("~/cache"))]
}

#[test]
fn changes_are_kept_for_the_next_jail_and_never_reach_the_host() {
    let world = World::new();
    for name in ["edited", "removed", "old/file"] {
        world.write(&format!("~/cache/{name}"), "host\n");
    }
    let host = || world.outside("cd ~/cache; grep -r . | sort").ok().stdout;
    let (before, one) = (host(), cached(&world, OsStr::from_bytes(b"one, \xff:")));
    output(&policy(&one, "echo jail >> edited; rm removed; mv old moved; mkdir new; echo jail > new/file"));
    world.write("~/cache/later", "host\n");
    // `mv -T` would copy a folder that it could not rename, and so change its inode.
    let next =
        "was=$(stat -c %i new/file); mv -T new renamed; test $was = $(stat -c %i renamed/file); grep -r . | sort";
    assert_eq!(
        output(&policy(&one, next)),
        "edited:host\nedited:jail\nlater:host\nmoved/file:host\nrenamed/file:jail\n"
    );
    std::fs::remove_file(world.path("~/cache/later")).unwrap();
    assert_eq!(host(), before);
    assert_eq!(output(&policy(&cached(&world, "other"), "grep -r . | sort")), before);
}

#[test]
fn a_folder_that_the_host_lacks_is_empty_and_stays_absent() {
    let world = World::new();
    assert_eq!(output(&policy(&cached(&world, "changes"), "ls -A; touch added")), "");
    assert_eq!(output(&policy(&cached(&world, "changes"), "ls -A")), "added\n");
    assert!(!world.exists("~/cache"));
}

/// Runs itself again, with the folder for changes on an overlay, and then read-only.
#[test]
fn changes_end_with_the_jail_where_they_cannot_be_kept() {
    let world = World::new();
    if let Some(changes) = std::env::var_os("UNFIT_FOLDER") {
        world.write("~/cache/lent", "");
        for _ in 0..2 {
            assert_eq!(output(&policy(&cached(&world, &changes), "ls; touch added")), "lent\n");
        }
        return;
    }
    world.outside("mkdir lower upper work changes").ok();
    let mut again = world.command(std::env::current_exe().unwrap());
    again.args(["--exact", "jail::overlays::changes_end_with_the_jail_where_they_cannot_be_kept"]);
    again.env("UNFIT_FOLDER", world.path("changes")).env("BRIG_TEST_ISOLATED", "1");
    for mount in ["-t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work none", "-t tmpfs -o ro none"] {
        world.with_mounts(&format!("mount {mount} changes"), &again).ran().ok().prints("1 passed");
    }
}

#[test]
fn what_an_earlier_jail_left_in_the_way_of_a_mount_is_replaced_and_never_followed() {
    let world = World::new();
    let (lent, victim) = (world.write("~/lent/file", "lent\n"), world.write("~/victim/file", "victim\n"));
    world.outside("mkdir ~/kept").ok();
    let [overlay] = cached(&world, "changes");
    for own in [grant("/cache", Access::Write, world.path("~/kept")), overlay] {
        let plant = format!(
            "for name in folder above settings link; do ln -s {} $name; done; ln -s {victim} file
            mkdir -p was-folder/full; touch was-file",
            world.path("~/victim").display()
        );
        output(&policy(std::slice::from_ref(&own), &plant));

        let mut grants = vec![own, Grant::new("/cache/link", Access::Link { target: "folder".into() })];
        for name in ["folder", "above/folder", "was-file"] {
            grants.push(grant(&format!("/cache/{name}"), Access::Read, world.path("~/lent")));
        }
        for name in ["file", "was-folder"] {
            grants.push(grant(&format!("/cache/{name}"), Access::Read, lent.clone().into()));
        }
        let mut next =
            policy(&grants, "cat folder/file above/folder/file was-file/file file was-folder link/file settings/file");
        next.files.push(File { path: "/cache/settings/file".into(), content: "lent\n".into() });
        assert_eq!(output(&next), "lent\n".repeat(7));
        assert_eq!(world.outside("cd ~/victim; ls -A; cat file").stdout, "file\nvictim\n");
    }
}

#[test]
fn a_link_in_a_folder_that_the_host_shares_is_neither_followed_nor_removed() {
    let world = World::new();
    world.outside("mkdir ~/victim; ln -s ~/victim link").ok();
    let grants = [Grant::new(&world.work, Access::Write), Grant::new(world.path("link/below"), Access::Scratch)];
    let refusal = one_shot::run(Backend::Linux, &policy(&grants, "true"), b"").unwrap_err().to_string();
    assert!(refusal.contains("link/below: Not a directory"), "{refusal}");
    world.outside("test -L link && rmdir ~/victim").ok();
}
