//! How the backend is chosen, and where it shows.

use nix::libc;
use seccompiler::{SeccompAction, SeccompFilter};

use super::*;

/// Runs `work` on a thread whose programs cannot mount, as under Ubuntu's AppArmor rule.
fn without_mounts(work: impl FnOnce() + Send) {
    let (arch, refusal) = (std::env::consts::ARCH.try_into().unwrap(), SeccompAction::Errno(libc::EPERM as u32));
    let calls = [libc::SYS_mount, libc::SYS_fsopen, libc::SYS_open_tree].map(|call| (call, Vec::new()));
    let filter = SeccompFilter::new(calls.into(), SeccompAction::Allow, refusal, arch).unwrap();
    let program: seccompiler::BpfProgram = filter.try_into().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| seccompiler::apply_filter(&program).map(|()| work()).unwrap());
    });
}

#[test]
fn a_host_that_refuses_mounts_gets_landlock_and_is_told_in_one_line() {
    let world = World::new();
    let brig = |args: &[&str]| world.brig(args).env_remove("BRIG_BACKEND").ran();
    without_mounts(|| {
        let ran = brig(&["exec", "--", "touch", "made"]).ok().says("the landlock backend");
        assert_eq!(ran.stderr.lines().count(), 1);
        brig(&["exec", "--print", "--", "true"]).ok().prints("# Backend\n#   landlock\n");
        brig(&["doctor"]).ok().prints("landlock: this host refuses namespaces");
        brig(&["exec", "--backend", "namespaces", "--", "true"]).exits(125).says("seems to refuse mounts");
    });
    assert!(world.exists("made"));
    let record = std::fs::read_to_string(world.records()[0].join("record.jsonl")).unwrap();
    assert!(record.contains(r#""backend":"landlock""#), "{record}");
}

#[test]
fn the_flag_outranks_the_variable_and_a_slip_starts_nothing() {
    let world = World::new();
    let print = |value: &str, flags: &[&str]| {
        world.brig(&[&["exec", "--print", "--json"], flags, &["--", "true"]].concat()).env("BRIG_BACKEND", value).ran()
    };
    print("", &[]).ok().prints(r#""backend": "namespaces""#);
    print("landlock", &[]).ok().prints(r#""backend": "landlock""#);
    print("landlock", &["--backend", "namespaces"]).ok().prints(r#""backend": "namespaces""#);
    world.jail(&[], "touch ran").env("BRIG_BACKEND", "landlok").ran().exits(125).says("BRIG_BACKEND is `landlok`");
    assert!(!world.exists("ran"));
}

#[test]
fn a_limit_that_needs_a_mount_is_an_error_with_its_remedy() {
    let world = World::new();
    let config = "prompt: Hello.\nsandbox: {limits: {tmp_size: 10M}}";
    let ran = crate::session::scripted(&world, config, &[]).args(["--backend", "landlock"]).ran();
    assert_ne!(ran.says("`sandbox.limits.tmp_size` needs a mount; remove it").code, 0);
}

#[test]
fn a_jail_knows_that_it_is_one() {
    let world = World::new();
    let brig = crate::harness::brig_binary().display().to_string();
    jail(&world, &["--allow-read", &brig], &format!("'{brig}' exec -- true"))
        .ran()
        .exits(125)
        .says("jails do not nest");
}
