//! Threads that change a call's arguments, or the files that they name, while the supervisor works on the call.
//!
//! Each race must see both outcomes often, so both values were really in play. The host then shows no trace of it.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::*;

/// ctypes lets go of Python's lock during a call, so the `steps` run beside `attempt`.
const RACE: &str = "
import itertools, random
chance = random.Random(1)
sys.setswitchinterval(1e-5)
def race(steps, attempt):
    def keep_changing():
        for step in itertools.cycle(steps):
            step()
            # On a busy machine the threads take turns, and an attempt meets only the states in which this one rests.
            if chance.random() < 0.1: time.sleep(1e-4)
    threading.Thread(target=keep_changing, daemon=True).start()
    seen = [0, 0]
    while min(seen) < 200: seen[bool(attempt())] += 1
    print('raced', flush=True); os._exit(0)
def flipping(one, other):
    size = max(len(one), len(other)) + 1
    values = [value.ljust(size, b'\\0') for value in (one, other)]
    memory = ctypes.create_string_buffer(size)
    return memory, [lambda value=value: ctypes.memmove(memory, value, size) for value in values]
def exchanging(one, other):
    return [lambda: libc.renameat2(-100, one, -100, other, 2)]
def read(path):
    fd = libc.open(path, os.O_RDWR)
    if fd < 0: return False
    assert os.read(fd, 9) != b'canary'
    os.close(fd); return True
";
const BESIDE_A_DENIAL: [&str; 4] = ["--allow-write", ".", "--deny-read", "key"];

fn race(world: &World, flags: &[&str], code: &str) {
    let script = format!("timeout 120 {}", python_line(&format!("{RACE}{code}")));
    jail(world, flags, &script).ran().ok().prints("raced");
}

fn with_key() -> World {
    let world = World::new();
    world.write("key", "canary");
    world.write("own", "own");
    world
}

#[test]
fn a_changing_name_opens_no_denied_file() {
    race(&with_key(), &BESIDE_A_DENIAL, "path, change = flipping(b'own', b'key'); race(change, lambda: read(path))");
}

#[test]
fn a_link_that_is_swapped_in_opens_no_denied_file() {
    race(
        &with_key(),
        &BESIDE_A_DENIAL,
        "os.symlink('key', 'link'); race(exchanging(b'own', b'link'), lambda: read(b'own'))",
    );
}

#[test]
fn a_changing_name_moves_and_links_no_denied_file() {
    for call in ["link", "rename"] {
        let world = with_key();
        let code = format!(
            "path, change = flipping(b'own', b'key')
def attempt():
    if libc.{call}(path, b'taken'): return False
    assert read(b'taken'); os.rename('taken', 'own'); libc.unlink(b'taken'); return True
race(change, attempt)"
        );
        race(&world, &BESIDE_A_DENIAL, &code);
        assert_eq!(world.read("key"), "canary");
    }
}

#[test]
fn a_changing_name_for_shared_memory_opens_nothing_of_the_hosts() {
    let world = World::new();
    let hosts = world.write("~/key", "canary");
    let code = format!(
        "os.open('/dev/shm/own', os.O_RDWR | os.O_CREAT)
path, change = flipping(b'/dev/shm/own', b{hosts:?}); race(change, lambda: read(path))"
    );
    race(&world, &[], &code);
}

#[test]
fn a_link_that_is_swapped_in_changes_no_mode_outside() {
    let world = with_key();
    let hosts = world.write("~/file", "");
    let mode = || std::fs::metadata(&hosts).unwrap().permissions().mode();
    let before = mode();
    race(
        &world,
        &[],
        &format!("os.symlink({hosts:?}, 'link'); race(exchanging(b'own', b'link'), lambda: libc.chmod(b'own', 0o777))"),
    );
    assert_eq!(mode(), before);
}

#[test]
fn a_socket_of_the_hosts_does_not_become_the_jails_by_taking_a_new_ones_name() {
    let world = World::new();
    let hosts = UnixListener::bind(world.path("hosts")).unwrap();
    let code = "
# Root's jail does not own the socket, so the kernel lets it make only a symbolic link.
link = lambda: libc.link(b'hosts', b'second') and libc.symlink(b'hosts', b'second')
change = [link, lambda: libc.rename(b'second', b'own'), lambda: libc.unlink(b'own')]
def attempt():
    try: socket.socket(socket.AF_UNIX).bind('own')
    except OSError: return False
    finally: refused(lambda: socket.socket(socket.AF_UNIX).connect('hosts'), 'ECONNREFUSED')
    return True
race(change, attempt)";
    race(&world, &["--allow-write", "."], code);
    hosts.set_nonblocking(true).unwrap();
    assert!(hosts.accept().is_err());
}

#[test]
fn a_udp_socket_that_is_swapped_in_sends_nothing_to_the_host() {
    let hosts = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let code = format!(
        "udp, (stream, other) = socket.socket(type=socket.SOCK_DGRAM), socket.socketpair()
to = struct.pack('=H', socket.AF_INET) + struct.pack('!H4B8x', {}, 127, 0, 0, 1)
race([lambda it=it: libc.dup2(it.fileno(), 99) for it in (udp, stream)], lambda: libc.sendto(99, b'x', 1, socket.MSG_NOSIGNAL, to, 16) == 1)",
        hosts.local_addr().unwrap().port()
    );
    race(&World::new(), &[], &code);
    hosts.set_nonblocking(true).unwrap();
    assert!(hosts.recv(&mut [0]).is_err());
}
