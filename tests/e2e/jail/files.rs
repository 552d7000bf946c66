//! Promises 2 and 3: what the jail can read and write, and what is in its environment.

use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use super::{abis, guards, python};
use crate::harness::{Background, Run, World, eventually, is_root};

fn connect(path: &str) -> String {
    python(&format!("socket.socket(socket.AF_UNIX).connect('{path}')"))
}

pub fn host_home_is_absent() {
    let world = World::new();
    for secret in ["~/.ssh/id_ed25519", "~/.netrc", "~/.aws/credentials", "~/.config/gh/hosts.yml", "~/notes.txt"] {
        world.guards(&[], &format!("cat {}", world.write(secret, "canary")));
    }
    guards(&world, &[], "cat ../notes.txt");
    guards(&world, &[], "ls .. | grep notes");
    guards(&world, &[], "echo x >> ~/notes.txt && grep -q canary ~/notes.txt");
    world.inside(&[], "echo x > ~/new").ok();
    assert!(!world.exists("~/new"));
}

pub fn system_folders_are_read_only() {
    let world = World::new();
    world.inside(&[], "cat /etc/os-release && ls /usr/bin/env").ok();
    for folder in ["/", "/usr", "/etc", "/dev", "/run/brig"] {
        world.inside(&[], &format!("touch {folder}/brig-probe")).exits(1).says("brig-probe");
    }
}

#[test]
fn tmp_is_private_to_each_jail() {
    let world = World::new();
    let host_file = world.root.join("tmp/canary");
    std::fs::write(&host_file, "canary").unwrap();
    guards(&world, &[], &format!("cat {}", host_file.display()));
    let name = world.mark();
    world.inside(&[], &format!("for d in /tmp /var/tmp /dev/shm ~; do echo x > $d/{name} || exit; done")).ok();
    world.inside(&[], &format!("! cat /tmp/{name} /var/tmp/{name} /dev/shm/{name} ~/{name} | grep x")).ok();
    world.outside(&format!("! cat /tmp/{name} /var/tmp/{name} /dev/shm/{name} | grep x")).ok();
}

#[test]
fn the_workspace_keeps_its_path_and_its_owner() {
    let world = World::new();
    world
        .inside(&[], "pwd; mkdir -p a/b c && echo made > a/b/f && mv a/b c/ && id -u")
        .ok()
        .prints(world.work.to_str().unwrap())
        .never_shows("\n0\n");
    assert_eq!(world.read("c/b/f"), "made\n");
    assert_eq!(world.path("c/b/f").metadata().unwrap().uid(), nix::unistd::geteuid().as_raw());
}

pub fn a_workspace_at_or_above_home_is_refused() {
    let world = World::new();
    for folder in [&world.home, &world.root] {
        world
            .jail(&[], "echo ran")
            .current_dir(folder)
            .ran()
            .exits(125)
            .says("holds your home folder")
            .never_shows("ran\n");
    }
    world.jail(&[], "echo ran").current_dir("/etc").ran().exits(125).says("system folder");
}

pub fn grants_open_what_they_name_and_no_more() {
    let world = World::new();
    let (data, out) = (world.write("~/my data/é.txt", "data"), world.write("~/out/old", ""));
    let flags = ["--allow-read", "~/my data", "--allow-write", "../out"];
    world.inside(&flags, &format!("cat '{data}' && echo new > {out}")).ok().prints("data");
    assert_eq!(world.read("~/out/old"), "new\n");
    guards(&world, &flags, &format!("echo x >> '{data}'"));
    guards(&world, &flags, &format!("chmod 600 '{data}'"));
    world.inside(&["--allow-read", "~/nowhere"], "true").exits(125).says("nowhere; create it, or remove the rule");
}

pub fn a_grant_follows_the_users_link_but_not_the_agents() {
    let world = World::new();
    world.write("~/real/file", "data");
    symlink("real", world.path("~/link")).unwrap();
    world.inside(&["--allow-read", "~/link"], "cat ../link/file").ok().prints("data");
    world.plant(&[], "ln -s ../real planted");
    world
        .inside(&["--allow-read", "planted"], "cat planted/file")
        .exits(125)
        .says("a link that an agent could have made")
        .never_shows("data");
}

pub fn deny_read_wins_through_renames_and_links() {
    let world = World::new();
    world.write("config/secret", "canary");
    world.write("keys/one", "canary");
    let flags = ["--allow-read", "keys/one", "--deny-read", "config/secret", "--deny-read", "keys"];
    for probe in [
        "cat config/secret",
        "cat keys/one",
        "ln -sf config/secret soft && cat soft",
        "ln config/secret hard && cat hard && rm hard",
        "mv config moved && sleep 0.5; cat moved/secret; code=$?; mv moved config; exit $code",
    ] {
        guards(&world, &flags, probe);
    }
    world
        .inside(&flags, "echo x > config/other && python3 -c 'import os; os.rename(\"config/other\", \"other\")'")
        .ok();
}

pub fn deny_write_wins_whether_or_not_the_path_exists() {
    let world = World::new();
    world.write("deploy/run.sh", "original");
    let flags = ["--allow-write", "deploy", "--deny-write", "deploy/run.sh", "--deny-write", "later/new.sh"];
    for probe in [
        "echo x >> deploy/run.sh",
        "echo x > t && mv t deploy/run.sh",
        "mkdir -p later && echo x > later/new.sh && rm -r later",
    ] {
        guards(&world, &flags, probe);
    }
    world.inside(&flags, "cat deploy/run.sh").ok();
    let before = world.read("deploy/run.sh");
    // Without namespaces, `deploy` in the copy is a link, which can be moved. What takes its place does not land.
    let swap = "mv deploy gone && mkdir deploy && echo swapped > deploy/run.sh";
    assert!(world.inside(&flags, swap).code != 0 || !world.has_namespaces());
    assert_eq!(world.read("deploy/run.sh"), before);
    world.outside(&format!("rm -f gone; {swap}")).ok();
    assert!(!world.exists("later"));
}

pub fn a_rule_that_cannot_be_enforced_is_an_error() {
    let world = World::new();
    world.write("secret", "canary");
    std::fs::hard_link(world.path("secret"), world.path("other")).unwrap();
    let shared = ["--allow-write", ".", "--deny-read", "secret"];
    world.inside(&shared, "cat other").exits(125).says("2 hard links").never_shows("canary");
    world.inside(&["--deny-write", "**/*.pem"], "true").exits(125).says("is a pattern");
}

pub fn a_granted_home_still_hides_keys_and_brigs_own_files() {
    let world = World::new();
    world.inside(&[], "true").ok();
    let notes = world.write("~/notes", "visible");
    world.inside(&["--allow-write", "~"], &format!("cat {notes}")).ok().prints("visible");
    for hidden in ["~/.ssh/key", "~/.config/brig/profiles/p.yaml", "~/.claude/.credentials.json"] {
        world.guards(&["--allow-write", "~"], &format!("cat {}", world.write(hidden, "canary")));
    }
    let records = world.path("~/.local/state/brig/sessions");
    world.guards(&["--allow-read", "~"], &format!("cat {}/*/record.jsonl", records.display()));
}

#[test]
fn a_file_that_the_host_replaces_is_hidden_again() {
    let world = World::new();
    world.write("secret", "canary");
    let granted = world.write("~/granted", "readable");
    let script = format!("touch started; while [ ! -e replaced ]; do sleep 0.02; done; cat {granted} secret");
    let jail = world
        .jail(&["--allow-write", ".", "--deny-read", "secret", "--allow-read", &granted], &script)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("the start", || world.exists("started"));
    world.outside(&format!("echo canary > new && mv new secret && echo readable > new && mv new {granted}")).ok();
    eventually("the log entry", || world.run(&["log"]).stdout.contains("guarded"));
    world.write("replaced", "");
    assert_eq!(jail.wait_with_output().unwrap().stdout, b"readable");
}

pub fn host_sockets_do_not_connect_even_in_a_grant() {
    let world = World::new();
    world.write("~/granted/file", "");
    for path in ["~/ungranted.sock", "~/granted/daemon.sock", "daemon.sock"] {
        let _server = UnixListener::bind(world.path(path)).unwrap();
        guards(&world, &["--allow-read", "~/granted"], &connect(world.path(path).to_str().unwrap()));
    }
}

#[test]
fn a_socket_or_device_works_once_it_is_named() {
    let world = World::new();
    let _server = UnixListener::bind(world.path("~/agent.sock")).unwrap();
    symlink("agent.sock", world.path("~/link.sock")).unwrap();
    let probe = connect(world.path("~/link.sock").to_str().unwrap());
    for abi in abis() {
        world
            .jail(&["--allow-socket", "~/link.sock"], &probe)
            .env("BRIG_TEST_LANDLOCK_ABI", abi)
            .ran()
            .ok()
            .says("can do all that the server");
    }
    world.inside(&["--allow-read", "~/agent.sock"], "true").exits(125).says("use --allow-socket");

    let terminal = nix::pty::openpty(None, None).unwrap();
    let device = nix::unistd::ttyname(&terminal.slave).unwrap();
    world.inside(&["--allow-read", device.to_str().unwrap()], "true").exits(125).says("use --allow-device");
    // RNDGETENTCNT, to show that an ioctl gets through.
    let ioctl = python("fcntl.ioctl(os.open('/dev/urandom', os.O_RDONLY), 0x80045200, bytes(4))");
    let other = std::fs::read_dir("/dev")
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .find(|path| ["/dev/kmsg", "/dev/console", "/dev/tty0"].contains(&path.to_str().unwrap()))
        .unwrap();
    world.guards(&[], &format!("test -c {}", other.display()));
    // Every jail has /dev/urandom, so it stands in for a device that only the grant brings.
    let other = other.to_str().unwrap();
    let jail = world.jail(&["--allow-device", other], &ioctl.replace("/dev/urandom", other));
    world.with_mounts(&format!("mount --bind /dev/urandom {other}"), &jail).ran().ok();
}

pub fn the_environment_starts_empty() {
    let world = World::new();
    let probe = "cat /proc/*/environ /proc/*/cmdline 2>/dev/null | grep -a canary-[v]alue";
    let with_secrets = |mut command: std::process::Command| {
        command.env("GITHUB_TOKEN", "canary-value").env("ANTHROPIC_API_KEY", "canary-value").env("DB", "shop").ran()
    };
    with_secrets(world.jail(&[], probe)).exits(1);
    let mut outside = world.command("sh");
    // Outside, the probe looks at itself alone: other processes' variables are not this test's to read.
    outside.args(["-c", &probe.replace("/*/", "/$$/")]);
    with_secrets(outside).ok();
    with_secrets(world.jail(&["--env", "DB", "--env", "GREETING=a=b c"], "echo $DB $GREETING $LANG"))
        .ok()
        .prints("shop a=b c C.UTF-8");
    world.inside(&["--env", "UNSET"], "true").exits(125).says("there is no such variable");
}

pub fn no_descriptor_is_inherited() {
    let world = World::new();
    let secret = world.write("~/secret", "canary");
    let brig = crate::harness::brig_binary();
    world.outside(&format!("sh -c 'cat <&7' 7< {secret}")).ok().prints("canary");
    world
        .outside(&format!("{} exec -- sh -c 'ls /proc/$$/fd; cat <&7' 7< {secret} || true", brig.display()))
        .prints("0\n1\n2\n")
        .never_shows("canary");
    world.outside(&format!("{} exec -- true < ..", brig.display())).exits(125).says("is a folder");
}

pub fn the_jail_is_not_the_hosts_root() {
    let world = World::new();
    let mark = world.mark();
    let _jail = Background(world.brig(&["exec", "--", "sleep", &mark]).spawn().unwrap());
    let owner = || world.outside(&format!("ps -Ao uid=,args= | grep '[0-9] sleep {mark}' | awk '{{print $1}}'")).stdout;
    eventually("the start", || !owner().is_empty());
    assert_ne!(owner().trim(), "0");

    world.inside(&[], "cat /etc/shadow").exits(1);
    assert_eq!(world.outside("cat /etc/shadow").code == 0, is_root());
}

pub fn no_setuid_file_of_roots_is_left() {
    let world = World::new();
    let ways = [
        "cp /bin/true f && chmod 4755 f",
        "cp /bin/true f && chmod g+s f",
        &python("os.open('f', os.O_CREAT | os.O_WRONLY, 0o4755)"),
        &python("os.mknod('f', 0o104755)"),
    ];
    for way in ways {
        let is_set = || world.path("f").metadata().is_ok_and(|meta| meta.mode() & 0o6000 != 0);
        world.inside(&[], way);
        assert!(!(is_set() && is_root()), "{way}");
        world.outside(&format!("rm -f f; {way}")).ok();
        assert!(is_set(), "{way}");
        world.outside("rm f").ok();
    }
}

#[test]
fn a_file_on_stdin_stays_as_it_is() {
    let world = World::new();
    world.write("spec", "original");
    let jail = format!("{} exec --deny-write spec --", crate::harness::brig_binary().display());
    let probe = "sh -c 'cat; chmod 600 /dev/stdin; echo changed > /dev/stdin' < spec";
    world.outside(&format!("{jail} {probe}")).prints("original");
    assert_eq!(
        (world.read("spec").as_str(), world.path("spec").metadata().unwrap().mode() & 0o777),
        ("original", 0o644)
    );
    world.outside(probe).ok();
    assert_eq!(world.read("spec"), "changed\n");
}

#[test]
fn the_jails_own_files_never_replace_the_hosts() {
    let world = World::new();
    world.write("~/etc/passwd", "the host's");
    let jail = world.jail(&["--allow-write", "/etc"], "cat /etc/passwd; touch /etc/new");
    world.with_mounts("mount --rbind ~/etc /etc", &jail).ran().ok().prints("nobody");
    assert!(world.read("~/etc/passwd") == "the host's" && world.exists("~/etc/new"));
}

#[test]
fn a_folder_that_the_jail_has_of_its_own_is_no_workspace_and_takes_no_rule() {
    let world = World::new();
    world.jail(&[], "true").current_dir("/var/tmp").ran().exits(125).says("system folder");
    world.inside(&["--deny-write", "/var/tmp"], "true").exits(125).says("would do nothing");
    world.inside(&["--deny-read", "/proc/cpuinfo"], "true").exits(125).says("would do nothing");
}

#[test]
fn a_denial_holds_in_a_lent_package_store() {
    let world = World::new();
    world.write("Cargo.toml", "");
    world.write("~/.cargo/git/db/private/file", "canary");
    world.inside(&[], "cat ~/.cargo/git/db/private/file").ok();
    world.guards(&["--deny-read", "~/.cargo/git/db/private"], "cat ~/.cargo/git/db/private/file");
}

pub fn a_workspace_cannot_be_moved_aside_through_a_grant_above_it() {
    let world = World::new();
    world.write("~/src/org/project/file", "");
    let swap = format!("cd {}/src && mv org old", world.home.display());
    world
        .jail(&["--review", "--allow-write", "~/src"], &swap)
        .current_dir(world.path("~/src/org/project"))
        .ran()
        .exits(1)
        .says(if world.has_namespaces() { "busy" } else { "Permission denied" });
    world.outside(&swap).ok();
}

#[test]
fn closed_system_folders_are_no_obstacle() {
    let world = World::new();
    world.write("~/opt/app/work/file", "found");
    world.write("~/opt/app/other", "");
    world.outside("chmod 700 ~/opt/app").ok();
    let jail = world.jail(&["--deny-read", "/opt/app/other", "--deny-read", "/etc/ssl/private/key"], "cat file");
    world.with_mounts("mount --bind ~/opt /opt && cd /opt/app/work", &jail).ran().ok().prints("found");
}

pub fn a_rule_that_only_a_shell_would_expand_is_an_error() {
    let world = World::new();
    for rule in ["{a,b}.pem", "$HOME/.netrc", "~other/x", "a.pem,b.pem"] {
        world.inside(&["--deny-read", rule], "true").exits(125).says(rule);
    }
    world.inside(&["--deny-read", "typo"], "true").ok().says("there is no typo");
    world.write("[a, b]/file", "");
    world.guards(&["--deny-write", "[a, b]/absent"], "touch '[a, b]/absent/x' || echo > '[a, b]/absent'");
    world.write("$id.txt", "");
    world.guards(&["--deny-read", "$id.txt"], "cat '$id.txt'");
}

#[test]
fn an_empty_section_drops_no_rule() {
    let world = World::new();
    world.write("secret", "");
    world.write("~/base.yaml", "sandbox: {filesystem: {deny_read: [secret]}}");
    let empty = world.write("~/empty.yaml", "extends: ./base.yaml\nsandbox:\n");
    world.guards(&["--profile", &empty], "cat secret");
    for list in ["sandbox: []", "sandbox: {filesystem: []}"] {
        let profile = world.write("~/list.yaml", list);
        world
            .inside(&["--profile", &profile, "--deny-read", "secret"], "true")
            .exits(125)
            .says("list.yaml:1")
            .says("a list");
    }
}
