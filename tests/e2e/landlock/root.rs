//! Whose the jail and its files are. An ordinary user's jail is that user, and root's is an id of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::*;
use crate::harness::{Background, eventually, is_root};

/// The modes, access lists and owners of HOME and of all in the work folder.
fn listing(world: &World) -> String {
    world.outside("ls -ldn ~ . $(find . -mindepth 1 | sort) | awk '{print $1, $3, $4, $NF}'").ok().stdout
}

/// A jail that has run `first`, which prints a line, and that runs `then` once it is sent one.
fn paused(world: &World, flags: &[&str], first: &str, then: &str) -> (Background, String) {
    let mut command = jail(world, flags, &format!("set -e; {first}; read line; {then}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (Background(child), line)
}

fn finish(mut jail: Background) {
    jail.0.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(jail.0.wait().unwrap().success());
}

#[test]
fn two_jails_share_a_folder_below_a_closed_home_and_leave_it_as_their_launcher_would() {
    let (world, model) = (World::new(), World::new());
    let set_up = "chmod 700 ~; echo > old; echo > private; chmod 600 private; mkdir folder";
    let steps = [
        "echo a >> old; mkdir one; echo > one/f; chmod +x old",
        "echo b >> private; echo b >> one/f; echo > folder/g",
        "echo c >> folder/g",
    ];
    world.outside(set_up).ok();
    let shared = ["--allow-write", "."];
    let (first, first_id) = paused(&world, &shared, &format!("{}; id -u", steps[0]), steps[2]);
    let (second, second_id) = paused(&world, &shared, &format!("{}; id -u", steps[1]), "cat old one/f");
    assert!(first_id != "0" && second_id != "0" && (first_id != second_id) == is_root());
    finish(first);
    finish(second);
    model.outside(&format!("{set_up}; {}", steps.join("; "))).ok();
    assert_eq!(listing(&world), listing(&model).replace(model.root.to_str().unwrap(), world.root.to_str().unwrap()));
}

#[test]
fn in_a_shared_folder_each_side_keeps_its_umask_and_the_jail_can_change_what_the_user_adds() {
    let (world, model) = (World::new(), World::new());
    let make = |side: &str| format!("echo > {side}; mkdir {side}s; (umask 077; echo > {side}-key; mkdir {side}-keys)");
    let by_user = format!("{}; mkdir -p a/b gone; echo | tee a/b/f gone/f > run", make("user"));
    let then = "echo >> user; echo >> user-key; echo > users/new; mv a/b users; ln user link; chmod +x run; rm -r gone";
    [&world, &model].iter().for_each(|world| drop(world.outside("chmod 777 .").ok()));
    let (jail, _) = paused(&world, &["--allow-write", "."], &format!("{}; echo", make("jail")), then);
    world.outside(&by_user).ok();
    finish(jail);
    model.outside(&format!("{}; {by_user}; {then}", make("jail"))).ok();
    assert_eq!(listing(&world), listing(&model).replace(model.root.to_str().unwrap(), world.root.to_str().unwrap()));
}

#[test]
fn a_private_file_in_a_shared_folder_stays_private_when_the_user_copies_it() {
    let world = World::new();
    world.outside("chmod 755 .; echo one > key; chmod 600 key").ok();
    let (jail, line) =
        paused(&world, &["--allow-write", "."], "echo two >> key; touch key; cat key", "grep -q two copy");
    assert_eq!((&*line, world.outside("cp key copy; stat -c %a key copy").ok().stdout), ("one", "600\n600\n".into()));
    finish(jail);
}

#[test]
fn a_killed_launcher_leaves_no_access_list() {
    let world = World::new();
    world.outside("chmod 700 ~; echo > old").ok();
    let before = listing(&world);
    drop(paused(&world, &["--allow-write", "."], "echo", "true"));
    eventually("the loan's end", || listing(&world) == before);
}

#[test]
fn the_users_edit_arrives_writable_and_the_jails_lands_as_the_users() {
    let world = World::new();
    world.outside("chmod 700 ~; echo old > old").ok();
    let edit = "until test -e new/file; do sleep 0.05; done; echo jail >> new/file; echo > new/made";
    let (jail, _) = paused(&world, &[], "echo", edit);
    world.write("new/file", "user\n");
    finish(jail);
    assert_eq!(world.read("new/file"), "user\njail\n");
    assert_eq!(world.outside("find . ! -user $(id -u) -o ! -group $(id -g)").ok().stdout, "");
    // The kept copy serves the other backend too.
    world.inside(&["--backend", "namespaces"], "echo more >> old; echo more >> new/file").ok();
    assert_eq!(world.read("old"), "old\nmore\n");
}

#[test]
fn lending_a_project_is_no_change_to_it_and_a_backdated_edit_is() {
    let world = World::new();
    let config = "prompt: go\nproject: {files: {kept: old, edited: old}}";
    let edit = crate::harness::mock::bash("cp -p edited ~/was; printf new > edited; touch -r ~/was edited");
    let transcript =
        crate::session::scripted(&world, config, &[edit]).arg("--backend=landlock").ran().ok().transcript();
    assert_eq!(transcript.0["files_changed"], serde_json::json!(["edited"]));
}
