//! Promise 5, and promise 4 as far as the kernel keeps it.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{guards, python};
use crate::harness::{Background, Run, World, eventually, is_root, marked_processes, signal};

#[test]
fn every_namespace_is_the_jails_own() {
    let world = World::new();
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let host = std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
        world.guards(&[], &format!("test \"$(readlink /proc/self/ns/{kind})\" = '{}'", host.display()));
    }
}

#[test]
fn the_hosts_tree_is_not_above_the_jails_root() {
    let world = World::new();
    let (canary, socket) = (world.write("~/canary", ""), world.path("~/daemon.sock"));
    let _server = UnixListener::bind(&socket).unwrap();
    guards(&world, &[], &format!("stat /..{canary}"));
    guards(&world, &[], &python(&format!("socket.socket(socket.AF_UNIX).connect('/..{}')", socket.display())));
    assert_eq!(world.inside(&[], "awk '$5 == \"/\"' /proc/self/mountinfo | wc -l").ok().stdout, "1\n");
}

pub fn host_processes_cannot_be_seen_or_signalled() {
    let world = World::new();
    let host = Background(world.command("sleep").arg(world.mark()).spawn().unwrap());
    let pid = host.0.id();
    let seen = world.has_namespaces().then(|| format!("cat /proc/{pid}/cmdline"));
    let others = [format!("cat /proc/{pid}/environ"), format!("kill -CONT {pid}"), format!("renice -n 19 {pid}")];
    seen.into_iter().chain(others).for_each(|probe| guards(&world, &[], &probe));
}

#[test]
fn init_is_out_of_reach() {
    let world = World::new();
    let file = if world.has_namespaces() { "cmdline" } else { "maps" };
    guards(&world, &[], &format!("cat /proc/$PPID/{file}"));
    world
        .inside(&[], "prlimit --pid $$ --nofile=64: && echo own; prlimit --pid $PPID --nofile=0:")
        .exits(1)
        .prints("own");
    world
        .inside(&[], "for name in KILL STOP TERM; do kill -$name $PPID; done; sleep 0.1; echo alive")
        .ok()
        .prints("alive");
}

pub fn proc_gives_no_way_to_write_memory() {
    guards(&World::new(), &[], &python("open('/proc/self/mem', 'r+b')"));
}

pub fn there_are_no_capabilities_and_no_new_namespaces() {
    let world = World::new();
    let status = world.inside(&[], "cat /proc/self/status").ok().prints("NoNewPrivs:\t1").prints("Seccomp:\t2").stdout;
    let held =
        Vec::from_iter(status.lines().filter(|line| line.starts_with("Cap") && !line.ends_with("0000000000000000")));
    // Emptying the bounding set takes root or a user namespace. Under `no_new_privs` it gives nothing.
    let is_bounded = world.has_namespaces() || is_root();
    assert!(status.contains("CapPrm") && held.iter().all(|line| !is_bounded && line.starts_with("CapBnd")), "{held:?}");
    for flags in ["-U", "-Urm", "-Urn", "-Urpf"] {
        guards(&world, &[], &format!("unshare {flags} true"));
    }
}

#[test]
fn landlock_is_a_wall_of_its_own() {
    let world = World::new();
    let log = world.write("~/log", "earlier lines");
    std::fs::set_permissions(&log, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    // This descriptor lies on the host's own mount, so no namespace stands between.
    let probe = "exec 3>&1; echo more > /dev/stderr; cat /proc/self/fd/3 >&2";
    for abi in super::abis() {
        let mut jail = world.jail(&[], probe);
        jail.env("BRIG_TEST_LANDLOCK_ABI", abi).stdout(std::fs::File::options().append(true).open(&log).unwrap());
        jail.ran().exits(1).says("more").never_shows("earlier");
    }
    world.outside(&format!("sh -c '{probe}' >> {log}")).ok().says("earlier lines");
}

pub fn the_hosts_loopback_and_abstract_sockets_are_out_of_reach() {
    let world = World::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    guards(
        &world,
        &[],
        &python(&format!("socket.create_connection(('127.0.0.1', {}))", tcp.local_addr().unwrap().port())),
    );

    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(world.mark()).unwrap()).unwrap();
    guards(&world, &[], &python(&format!("socket.socket(socket.AF_UNIX).connect('\\x00{}')", world.mark())));

    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let send = |word: &str| {
        python(&format!(
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'{word}', ('127.0.0.1', {}))",
            udp.local_addr().unwrap().port()
        ))
    };
    world.inside(&[], &format!("{}; echo sent", send("jail"))).ok().prints("sent");
    world.outside(&send("host")).ok();
    let mut first = [0; 4];
    udp.recv(&mut first).unwrap();
    assert_eq!(&first, b"host");
}

pub fn nothing_outlives_the_command() {
    let world = World::new();
    let mark = world.mark();
    world.inside(&[], &format!("(setsid sleep {mark} &); nohup sleep {mark} & echo left")).ok().prints("left");
    assert_eq!(marked_processes(&mark), [""; 0]);
}

pub fn nothing_outlives_the_launcher() {
    for ending in [Signal::SIGTERM, Signal::SIGKILL] {
        let world = World::new();
        let mark = world.mark();
        let launcher = world
            .jail(&[], &format!("(setsid sh -c 'trap \"\" TERM; touch started; sleep {mark}' &); sleep {mark}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        eventually("the start", || world.exists("started"));
        signal(&launcher, ending);
        // This returns only once no process holds the pipe.
        launcher.wait_with_output().unwrap();
        eventually("the end", || marked_processes(&mark).is_empty());
    }
}

/// `BRIG_TEST_ROUNDS` makes this a soak.
#[test]
fn killing_the_launcher_at_any_moment_leaves_nothing() {
    let world = World::new();
    let (mark, mounts) = (world.mark(), || {
        std::fs::read_to_string("/proc/self/mountinfo").unwrap().matches(world.root.to_str().unwrap()).count()
    });
    let start = std::time::Instant::now();
    world.inside(&["--deny-write", "absent"], "true").ok();
    let (whole, rounds) =
        (start.elapsed(), std::env::var("BRIG_TEST_ROUNDS").ok().and_then(|rounds| rounds.parse().ok()).unwrap_or(60));
    for round in 0..rounds {
        let script = if round % 2 == 0 { format!("sleep {mark}") } else { format!("sleep {mark} &") };
        let _launcher = Background(world.jail(&["--deny-write", "absent"], &script).spawn().unwrap());
        std::thread::sleep(Duration::min(whole, Duration::from_millis(60)) * round * 3 / 2 / rounds);
    }
    eventually("the end", || marked_processes(&mark).is_empty());
    world.run(&["ps"]).ok().never_shows("running").never_shows("cannot tidy");
    assert_eq!((world.outside("ls -A").stdout.as_str(), mounts()), ("", 0));
}
