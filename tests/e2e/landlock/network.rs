//! The jail's own part of a loopback that it shares with the host.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::Stdio;

use super::*;
use crate::harness::Background;

#[test]
fn the_jails_own_servers_answer_under_every_name_for_localhost() {
    let code = "
for listens, asked in [('127.0.0.1', '127.0.0.1'), ('0.0.0.0', 'localhost'), ('::1', '::1'), ('::', '::1')]:
    server = socket.create_server((listens, 0), family=socket.AF_INET6 if ':' in listens else socket.AF_INET)
    host, port = server.getsockname()[:2]
    assert host == listens, host
    socket.create_connection((asked, port)).send(b'x')
    accepted = server.accept()[0]
    assert accepted.recv(1) == b'x' and accepted.recv(1) == b''
both = socket.create_server(('0.0.0.0', port))
both.close(); server.close()
refused(lambda: socket.create_connection(('::1', port)), 'ECONNREFUSED')
probe = socket.socket(); probe.bind(('', 0)); address = probe.getsockname(); probe.close()
socket.socket().bind(address)
for name in os.environ['TMPDIR'] + '/socket', 'socket', '\\0abstract':
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(name); server.listen(); client.connect(server.getsockname())
    socket.send_fds(client, [b'x'], [0])
    assert len(socket.recv_fds(server.accept()[0], 1, 1)[1]) == 1
for _ in range(3000): socket.socket().close()
print('served')";
    python(&World::new(), &[], code).ok().prints("served");
}

#[test]
fn udp_goes_between_the_jails_own_sockets() {
    let code = "
server, client = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
server.bind(('127.0.0.1', 0))
client.sendmsg([b'a', b'b'], [], 0, server.getsockname())
data, sender = server.recvfrom(9)
client.connect(server.getsockname()); client.send(b'c')
server.sendto(data + server.recv(9), sender)
print(client.recv(9))";
    python(&World::new(), &[], code).ok().prints("b'abc'");
}

#[test]
fn a_connect_that_must_wait_holds_up_no_other_call() {
    let code = "
for family, name in (socket.AF_UNIX, 'socket'), (socket.AF_INET, ('127.0.0.1', 0)):
    server = socket.socket(family); server.bind(name); server.listen(0)
    first, second = socket.socket(family), socket.socket(family)
    first.connect(server.getsockname())
    waiting = threading.Thread(target=second.connect, args=[server.getsockname()]); waiting.start()
    time.sleep(0.3); os.chmod('.', 0o755); assert waiting.is_alive()
    server.accept(); waiting.join(); second.send(b'x')
    print(server.accept()[0].recv(1))";
    python(&World::new(), &[], code).ok().prints("b'x'\nb'x'");
}

#[test]
fn no_server_of_the_hosts_answers_on_any_address_or_by_any_call() {
    let world = World::new();
    let listeners = ["127.0.0.1:0", "0.0.0.0:0", "[::]:0"].map(|address| TcpListener::bind(address).unwrap());
    for port in listeners.iter().map(|listener| listener.local_addr().unwrap().port()) {
        let code = format!(
            "at = ('127.0.0.1', {port})
own = socket.socket(); own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
try: own.bind(at)
except OSError: pass
for host in '127.0.0.1', '127.0.0.2', '0.0.0.0', '::1', '::ffff:127.0.0.1':
    refused(lambda: socket.create_connection((host, {port})), 'ECONNREFUSED')
refused(lambda: socket.socket().sendto(b'x', socket.MSG_FASTOPEN, at), 'ENOTSUP')
refused(lambda: socket.socket().sendmsg([b'x'], [], socket.MSG_FASTOPEN, at), 'ENOTSUP')
refused(lambda: socket.socket().setsockopt(socket.IPPROTO_TCP, 30, 1), 'ENOTSUP')
refused(lambda: socket.socket(proto=262), 'EPROTONOSUPPORT')"
        );
        python(&world, &[], &code).ok();
        let connect = format!("socket.create_connection(('127.0.0.1', {port}))");
        python(&world, &["--host-port", &port.to_string()], &connect).ok();
    }
}

#[test]
fn no_datagram_reaches_the_host() {
    let world = World::new();
    let udp = ["127.0.0.1:0", "0.0.0.0:0"].map(|address| UdpSocket::bind(address).unwrap());
    let (path, ports) = (world.root.join("d"), udp.each_ref().map(|socket| socket.local_addr().unwrap().port()));
    let unix = UnixDatagram::bind(&path).unwrap();
    let code = format!(
        "def new(): return socket.socket(type=socket.SOCK_DGRAM)
def connected(at): own = new(); own.connect(at); return own
def attempt(send):
    try: send()
    except OSError: pass
for at in [('127.0.0.1', port) for port in {ports:?}]:
    for flags in 0, socket.MSG_NOSIGNAL:
        attempt(lambda: new().sendto(b'x', flags, at))
        attempt(lambda: new().sendmsg([b'x'], [], flags, at))
        attempt(lambda: connected(at).send(b'x', flags))
    own = connected(at); attempt(lambda: os.write(own.fileno(), b'x'))
attempt(lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', {path:?}))
for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
    pair = socket.socketpair(type=kind); attempt(lambda: pair[0].sendmsg([b'x'], [], 0, {path:?}))"
    );
    unix.set_nonblocking(true).unwrap();
    udp.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    let arrived = || [udp[0].recv(&mut [0]).is_ok(), udp[1].recv(&mut [0]).is_ok(), unix.recv(&mut [0]).is_ok()];
    for abi in abis() {
        jail(&world, &[], &python_line(&code)).env("BRIG_TEST_LANDLOCK_ABI", abi).ran().ok();
        assert_eq!(arrived(), [false; 3], "at ABI {abi}");
    }
    world.outside(&python_line(&code)).ok();
    assert_eq!(arrived(), [true; 3]);
}

#[test]
fn a_unix_socket_of_the_hosts_is_closed_even_in_a_writable_folder_unless_it_is_granted() {
    let world = World::new();
    let (path, name) = (world.path("s"), world.mark());
    let _named = UnixListener::bind(&path).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let connect = |to: &str| python_line(&format!("socket.socket(socket.AF_UNIX).connect({to})"));
    let linked = format!("ln -f s $TMPDIR/s && {}", connect("os.environ['TMPDIR'] + '/s'"));
    guards(&world, &["--allow-write", "."], &[&connect("'s'"), &linked, &connect(&format!("'\\0' '{name}'"))]);
    jail(&world, &["--allow-write", ".", "--allow-socket", "s"], &connect("'s'")).ran().ok();
}

#[test]
fn two_jails_use_one_port_and_cannot_reach_each_other() {
    let (one, other) = (World::new(), World::new());
    let serve =
        "server = socket.create_server(('0.0.0.0', 4711)); client = socket.create_connection(('localhost', 4711))
print(client.getpeername()[0], flush=True)\n";
    let first = jail(&one, &[], &python_line(&format!("{serve}time.sleep(1000)"))).stdout(Stdio::piped()).spawn();
    let mut first = Background(first.unwrap());
    let address = BufReader::new(first.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    std::net::TcpStream::connect((address.as_str(), 4711)).unwrap();
    let visit = format!(
        "for host in 'localhost', '{address}': refused(lambda: socket.create_connection((host, 4711)), 'ECONNREFUSED')\n"
    );
    python(&other, &[], &format!("{visit}{serve}")).ok();
}

#[test]
fn a_rule_for_requests_to_localhost_is_an_error_whose_remedy_works() {
    use crate::network::servers::Site;
    let (world, site) = (World::new(), Site::at("127.0.0.2:0", Site::greeting));
    let curl = |host: &str, flags: &str| {
        let target = format!("{host}:{}", site.port);
        let rules = format!("sandbox: {{network: {{rules: [{{host: '{target}', allow: ['GET /**']}}]}}}}");
        jail(&world, &["--profile", &world.write("~/own.yaml", rules)], &format!("curl -fsS {flags} {target}")).ran()
    };
    ["localhost", "127.0.0.1"].iter().for_each(|host| drop(curl(host, "").exits(125).says("such as 127.0.0.2")));
    curl("127.0.0.2", "").ok().prints("hello");
    ["-d x", "-d x --noproxy '*'"].iter().for_each(|flags| assert_ne!(curl("127.0.0.2", flags).code, 0));
    assert_eq!(site.requests().len(), 1);
}
