//! Each host that can have no jail gets its own reason, from a launch and from the doctor.

use nix::libc;
use seccompiler::{SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule};

use super::*;

const LAUNCH_AND_DOCTOR: &str =
    "export BRIG_BACKEND=namespaces; $BRIG exec -- touch ran || echo \"launch $?\"; $BRIG doctor";

#[track_caller]
fn refused(world: &World, ran: Ran, reason: &str) -> Ran {
    assert!(!world.exists("ran"));
    ran.exits(1).prints("launch 125").says(reason).prints("ERROR jail").prints(reason)
}

/// Runs a launch and the doctor under a filter that answers `call` with `errno`, as a container's does.
fn filtered(world: &World, call: libc::c_long, rules: Vec<SeccompRule>, errno: i32) -> Ran {
    let (arch, answer) = (std::env::consts::ARCH.try_into().unwrap(), SeccompAction::Errno(errno as u32));
    let filter = SeccompFilter::new([(call, rules)].into(), SeccompAction::Allow, answer, arch).unwrap();
    let program: seccompiler::BpfProgram = filter.try_into().unwrap();
    let run = || {
        seccompiler::apply_filter(&program).unwrap();
        world.command("sh").args(["-c", LAUNCH_AND_DOCTOR]).env("BRIG", brig_binary()).ran()
    };
    // The filter ends with this thread.
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[test]
fn a_filter_that_refuses_namespaces_differs_from_one_that_refuses_mounts() {
    let world = World::new();
    let flag = libc::CLONE_NEWUSER as u64;
    let new_user = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag).unwrap();
    let ran = filtered(&world, libc::SYS_clone, vec![SeccompRule::new(vec![new_user]).unwrap()], libc::EPERM);
    refused(&world, ran, "seems to refuse new user namespaces").says("seccomp=unconfined");
    for (call, errno) in
        [(libc::SYS_open_tree, libc::EPERM), (libc::SYS_fsopen, libc::ENOSYS), (libc::SYS_pivot_root, libc::EPERM)]
    {
        refused(&world, filtered(&world, call, Vec::new(), errno), "seems to refuse mounts");
    }
}

#[test]
fn a_kernel_without_landlock_gets_no_weaker_jail() {
    let world = World::new();
    for (errno, reason) in [(libc::ENOSYS, "kernel has no Landlock"), (libc::EOPNOTSUPP, "has Landlock turned off")] {
        let ran = filtered(&world, libc::SYS_landlock_create_ruleset, Vec::new(), errno);
        refused(&world, ran, reason).says("does not run on namespaces and seccomp alone");
    }
}

#[test]
fn a_masked_proc_is_named() {
    let world = World::new();
    let ran = host(&world, "mount --bind /dev/null /proc/cmdline", LAUNCH_AND_DOCTOR).ran();
    refused(&world, ran, "A mount hides /proc/cmdline").says("systempaths=unconfined");
}

#[test]
fn a_zero_limit_is_named_for_each_kind_of_namespace() {
    let world = World::new();
    for kind in ["user", "net"] {
        let ran = users_host(&world, &format!("echo 0 >/proc/sys/user/max_{kind}_namespaces"), LAUNCH_AND_DOCTOR).ran();
        refused(&world, ran, &format!("sysctl user.max_{kind}_namespaces="));
    }
}

#[cfg(feature = "test-switches")]
#[test]
fn apparmor_gets_the_profile_first_and_the_sysctl_last_at_every_stage() {
    let world = World::new();
    // The kernel gives out a new /proc only while a whole one is mounted somewhere.
    let setup = "mkdir -p $ROOT/proc; mount -t proc proc $ROOT/proc; mount -t proc proc /proc
        mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    let flags = ["--map-user=1000", "--map-group=1000", "--keep-caps", "--pid", "--fork"];
    for step in ["Identity", "Mount", "Network"] {
        let ran = super::as_user(&world, unshared(&world, &flags, setup, LAUNCH_AND_DOCTOR))
            .env("BRIG_TEST_FAIL", step)
            .ran();
        let fix = format!("sudo {}/brig doctor --fix", world.root.display());
        let said = refused(&world, ran, &fix).stderr;
        assert!(said.find(&fix) < said.find("sysctl kernel.apparmor_restrict_unprivileged_userns=0"), "{said}");
    }
}

#[test]
fn a_jail_in_a_jail_is_refused_in_one_line() {
    let world = World::new();
    let brig = brig_binary().display().to_string();
    let ran = world.inside(&["--allow-read", &brig], &format!("BRIG='{brig}'; {LAUNCH_AND_DOCTOR}"));
    assert_eq!(refused(&world, ran, "jails do not nest").stderr.lines().count(), 1);
}

#[test]
fn root_that_cannot_lend_its_folders_is_refused_and_a_user_needs_no_loan() {
    let world = World::new();
    let on_ramfs = host(&world, "mount -t ramfs none $PWD; cd $PWD", "$BRIG exec --allow-write . -- touch ran").ran();
    let as_in_docker = host(&world, "", "setpriv ${DROP} $BRIG exec --backend namespaces -- true")
        .env("DROP", if is_root() { "--bounding-set=-sys_admin" } else { "--nnp" })
        .ran();
    // Root's own id is the only one here, and for an ordinary user it is that user's.
    let one_id = unshared(&world, &["--map-root-user"], "", "$BRIG exec -- true").ran();
    for (ran, reason) in
        [(on_ramfs, "idmapped mounts"), (as_in_docker, "Root has no CAP_SYS_ADMIN"), (one_id, "no id but root's")]
    {
        if is_root() {
            ran.exits(125).says(reason).says("ordinary user")
        } else {
            ran.ok()
        };
    }
}

#[test]
fn root_under_another_id_gets_no_jail_and_a_user_does() {
    let world = World::new();
    let ran = unshared(&world, &["--map-user=1000", "--map-group=1000"], "", "$BRIG exec -- echo jailed").ran();
    if is_root() {
        ran.exits(125).says("the host's root under another id");
    } else {
        ran.ok().prints("jailed");
    }
}
