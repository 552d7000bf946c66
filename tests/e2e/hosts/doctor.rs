use brig::launch::probes;
use serde_json::Value;

use super::*;

/// Each finding about the host, as `severity check`.
fn findings(ran: &Ran) -> Vec<String> {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let words = |finding: &Value| ["severity", "check"].map(|key| finding[key].as_str().unwrap()).join(" ");
    report["findings"].as_array().unwrap().iter().filter(|finding| finding["agent"].is_null()).map(words).collect()
}

#[test]
fn a_sound_host_passes_every_probe_and_keeps_no_trace() {
    let world = World::new();
    let ran = world.brig(&["doctor", "--json"]).env("ANTHROPIC_API_KEY", "made-up-key").ran().ok();
    let found = findings(&ran.never_shows("made-up-key").prints("(Claude Code) starts in a jail"));
    for check in ["jail", "namespaces", "landlock", "seccomp", "agent", "login"] {
        assert!(found.contains(&format!("ok {check}")), "{check}: {found:?}");
    }
    assert_eq!(found.iter().filter(|finding| finding.starts_with("ok probe-")).count(), 13, "{found:?}");
    assert_eq!(world.outside("cd ../.. && find . | sort").stdout, ".\n./home\n./home/work\n./tmp\n");
}

#[test]
fn a_missing_agent_or_login_is_no_error_but_a_broken_agent_is() {
    let world = World::new();
    let found = findings(&world.brig(&["doctor", "--json"]).env("BRIG_CLAUDE", "absent").ran().ok());
    assert!(found.ends_with(&["warn agent", "warn login", "info scut-path"].map(String::from)), "{found:?}");
    let broken = world.write_program("~/claude", "#!/bin/sh\necho no library >&2; exit 3");
    world.brig(&["doctor"]).env("BRIG_CLAUDE", broken).ran().exits(1).prints("ERROR agent").prints("no library");
}

#[test]
fn the_probes_catch_a_jail_that_does_not_hold() {
    let world = World::new();
    let env = [("PATH".into(), format!("{}:/usr/bin:/bin", brig_binary().parent().unwrap().display()))].into();
    let machine = brig::host::machine::Machine { env, home: world.home.clone(), cwd: world.work.clone() };
    probes::check(&machine, brig_sandbox::Backend::Linux).unwrap();
    let outcomes = probes::run(&machine, brig_sandbox::Backend::Unconfined).unwrap();
    assert!(outcomes.iter().all(|outcome| outcome.verdict == probes::Verdict::GotThrough), "{outcomes:?}");
    let refusal = probes::check(&machine, brig_sandbox::Backend::Unconfined).unwrap_err().to_string();
    assert!(refusal.contains("a probe could read a file in HOME"), "{refusal}");
}

#[test]
fn landlock_is_found_without_securityfs() {
    let world = World::new();
    host(&world, "mount -t tmpfs none /sys/kernel", "BRIG_CLAUDE=absent $BRIG doctor").ran().ok().prints(" ABI ");
}

/// A host with AppArmor's restriction, a folder for profiles at `$ROOT/profiles`, and `parser` as its parser.
fn ubuntu(world: &World, flags: &[&str], parser: &str) -> Ran {
    world.write_program("~/apparmor_parser", &format!("#!/bin/sh\n{parser}"));
    let setup = "mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        mkdir -p $ROOT/etc/apparmor.d $ROOT/sbin; mount --bind $ROOT/etc /etc
        cp ~/apparmor_parser $ROOT/sbin; mount --bind $ROOT/sbin /usr/sbin";
    unshared(world, flags, setup, "SUDO_UID=1000 SUDO_COMMAND=\"$BRIG doctor --fix\" $BRIG doctor --fix").ran()
}

#[test]
fn fix_shows_loads_and_stores_the_profile_for_its_own_path() {
    let world = World::new();
    let program = brig_binary().canonicalize().unwrap();
    let profile = brig::cli::doctor::apparmor::profile(&program).unwrap();
    let stored = || world.outside("cd ../../etc/apparmor.d && find . -type f -exec cat {} +").ok().stdout;

    let user = ["--map-user=1000", "--map-group=1000", "--keep-caps"];
    ubuntu(&world, &user, "").exits(1).prints(&profile).says(&format!("sudo {} doctor --fix", program.display()));
    ubuntu(&world, &["--map-root-user"], "echo bad rule >&2; exit 1").exits(1).says("bad rule");
    assert_eq!(stored(), "");

    ubuntu(&world, &["--map-root-user"], &format!("cat >{}/loaded", world.work.display())).ok().prints(&profile);
    assert_eq!([world.read("loaded"), stored()], [&*profile; 2]);
}

#[test]
fn fix_changes_nothing_where_apparmor_does_not_restrict() {
    let world = World::new();
    host(&world, "mount -t tmpfs none /proc/sys/kernel", "$BRIG doctor --fix").ran().ok().says("nothing to fix");
}
