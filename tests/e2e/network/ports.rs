//! Ports that cross the wall, and the jail's own.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use super::servers::{Site, echo_at_end, listen};
use super::{allowing, python};
use crate::harness::{Run, World, eventually};

#[test]
fn a_host_port_carries_any_bytes_with_half_close() {
    let world = World::new();
    // These open as TLS would, and are not TLS.
    let script = python(
        r#"
for host in "127.0.0.1", "::1", "localhost":
    s = direct(host); s.sendall(b"\x16\x03\x01\0\1\xff raw"); s.shutdown(1)
    assert drain(s) == b"\x16\x03\x01\0\1\xff raw""#,
    );
    allowing(&world, echo_at_end("127.0.0.1:0"), &[], &script).ran().ok();
}

pub fn another_port_of_the_host_stays_closed() {
    let (granted, other) = (Site::start(Site::greeting), Site::start(Site::greeting));
    let (world, flag) = (World::new(), format!("--host-port={}", granted.port));
    world.inside(&[&flag], &format!("curl -f localhost:{}", granted.port)).ok();
    world.guards(&[&flag], &format!("curl -f localhost:{0} || no_proxy= NO_PROXY= curl -f localhost:{0}", other.port));
}

#[test]
fn what_a_command_sends_as_it_exits_arrives() {
    let (sender, got) = mpsc::channel();
    let port = listen("127.0.0.1:0", move |stream| sender.send(std::io::read_to_string(stream).unwrap()).unwrap());
    let world = World::new();
    for _ in 0..10 {
        allowing(&world, port, &[], "exec bash -c 'echo last words >/dev/tcp/localhost/$PORT'").ran().ok();
        assert_eq!(got.recv_timeout(Duration::from_secs(30)).unwrap(), "last words\n");
    }
}

#[test]
fn a_published_port_reaches_a_server_on_either_loopback_with_half_close() {
    // Below the range that the kernel hands to other tests.
    for (port, address, family) in [(20501, "127.0.0.1", "AF_INET"), (20502, "::1", "AF_INET6")] {
        let world = World::new();
        let script = python(&format!(
            "server = socket.create_server(('{address}', {port}), family=socket.{family}); open('ready', 'w')\ns, _ = server.accept(); s.sendall(drain(s).upper())"
        ));
        let mut jail = world.jail(&[&format!("--publish={port}")], &script).spawn().unwrap();
        eventually("the server listens", || world.exists("ready"));
        assert!(TcpStream::connect(("127.0.0.5", port)).is_err(), "published on more than 127.0.0.1");
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(b"raw").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer == "RAW" && jail.wait().unwrap().success());
    }
}

#[test]
fn publishing_a_port_in_use_runs_nothing() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--publish={}", taken.local_addr().unwrap().port());
    World::new().inside(&[&flag], "echo started").exits(125).says("free it on the host").never_shows("started");
}

#[test]
fn the_jails_own_server_is_reached_under_each_local_name() {
    let script = "python3 -u -m http.server 0 >log 2>&1 & until grep -q port log; do sleep 0.05; done
        for host in localhost 127.0.0.1 0.0.0.0; do curl -fsS $host:$(awk 'NR==1 {print $6}' log)/log || exit; done";
    World::new().inside(&["--allow-domain=allowed.test"], script).ok().never_shows("blocked");
}

#[test]
fn local_binding_can_be_denied() {
    let world = World::new();
    let profile = world.write("~/closed.yaml", "sandbox: {network: {allow_local_binding: false}}");
    let bind = python("socket.create_server(('127.0.0.1', 0))");
    world.guards(&["--profile", &profile], &bind);
    world.inside(&[], &bind).ok();
}
