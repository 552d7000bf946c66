//! Several sessions in one folder, and the placeholders that they share.

use std::process::Stdio;

use super::{Paused, repository, snapshot};
use crate::harness::Ran;

const DENY: [&str; 2] = ["--deny-write", "absent/deploy.sh"];
const SHARED: [&str; 4] = ["--deny-write", "absent/deploy.sh", "--allow-write", "."];
const CREATE: &str = "mkdir -p absent && rm -rf absent/deploy.sh && echo x > absent/deploy.sh";

#[test]
fn an_absent_path_is_denied_unseen_by_git_and_gone_afterwards() {
    let world = repository();
    let session = Paused::start(&world, &DENY, "", "git add -A && git status --porcelain");
    assert_eq!(world.outside("git status --porcelain").ok().stdout, "");
    assert_eq!(session.finish().ok().stdout, "");
    assert!(!world.exists("absent"));
    world.guards(&DENY, CREATE);
}

#[test]
fn the_next_command_removes_a_killed_sessions_placeholder() {
    let world = repository();
    Paused::start(&world, &SHARED, "", "").kill();
    assert!(world.exists("absent"));
    world.run(&["clean"]).ok();
    assert!(!world.exists("absent"));
}

#[test]
fn a_placeholder_in_a_shared_folder_stays_until_its_last_session_ends() {
    let world = repository();
    let first = Paused::start(&world, &SHARED, "", "");
    let second = Paused::start(&world, &SHARED, "", CREATE);
    first.finish().ok();
    assert_ne!(second.finish().code, 0);
    assert!(!world.exists("absent"));
}

#[test]
fn a_file_that_the_user_made_before_a_session_survives_it() {
    let world = repository();
    let earlier = Paused::start(&world, &[], "", "");
    world.write(".envrc", "mine");
    world.inside(&[], "true").ok();
    assert_eq!(world.read(".envrc"), "mine");
    earlier.finish().ok();
}

#[test]
fn two_hundred_launches_at_once_all_hold_and_leave_nothing() {
    let world = repository();
    world.write("app/.env", "KEY=canary");
    world.write(".envrc", "mine");
    let before = snapshot(&world);
    let probe = format!("! ({CREATE}) && ! grep canary app/.env && git status");
    let launch = |_| world.jail(&DENY, &probe).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    for child in (0..200).map(launch).collect::<Vec<_>>() {
        Ran::from(child.wait_with_output().unwrap()).ok().never_shows("brig:");
    }
    assert_eq!(snapshot(&world), before);
    assert_eq!(
        world.outside("cd ~/.local/state/brig && find running sessions/*/ -mindepth 1 ! -name '*.jsonl'").ok().stdout,
        ""
    );
}
