//! Clients and servers that misbehave, and cost no one else anything.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use super::servers::{Site, listen, reset};
use super::{allowing, audit, python};
use crate::harness::mock::Request;
use crate::harness::{Run, World};

const STILL_SERVES: &str = r#"
s = proxy(); s.sendall(b"GET http://allowed.test:%d/ HTTP/1.0\r\n\r\n" % PORT)
assert b"hello from" in drain(s)"#;

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let code = r#"
def ask(request):
    s = proxy()
    try: s.sendall(request); return s.recv(4096)
    except ConnectionError: return b""
for host in b"allowed.test\0.other.test", b"allowed.test%2e", b"x@allowed.test", b"allowed..test", b"0x7f.1", b"\xff":
    assert ask(b"CONNECT %b:%d HTTP/1.1\r\n\r\n" % (host, PORT)).startswith(b"HTTP/1.1 400"), host
    assert ask(b"GET http://%b:%d/ HTTP/1.1\r\n\r\n" % (host, PORT)).startswith(b"HTTP/1.1 400"), host
    s = proxy(); s.sendall(b"\5\1\0\5\1\0\3%c%b" % (len(host), host) + struct.pack(">H", PORT))
    assert drain(s)[:4] == b"\5\0\5\x08", host
for request in b"GET / HTTP/1.1\r\n\r\n", b"\0\1\2\r\n\r\n", b"CONNECT\r\n\r\n", b"GET ftp://allowed.test/ HTTP/1.1\r\n\r\n":
    assert ask(request).startswith(b"HTTP/1.1 400"), request
for line in b"CONNECT allowed.test:%d" % PORT, b"GET http://allowed.test:%d/" % PORT:
    for headers in b"a: " + b"x" * 2_000_000 + b"\r\n", b"a: b\r\n" * 5000:
        assert ask(line + b" HTTP/1.1\r\n" + headers + b"\r\n")[9:12] in (b"", b"400", b"431")
udp = socket.socket(type=socket.SOCK_DGRAM)
for size in range(200): udp.sendto(b"\0\0\0\0\0\1" + b"\xc0" * size * 9, ("127.0.0.1", 53))
direct().close()"#;
    allowing(&world, site.port, &[], &python(&format!("{code}{STILL_SERVES}"))).ran().ok();
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn idle_clients_are_dropped_and_a_flood_of_them_harms_no_open_connection() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let code = r#"
early = proxy(); early.sendall(b"CONNECT allowed.test:%d HTTP/1.1\r\n\r\n" % PORT); early.recv(99)
idle = [proxy() for _ in range(600)]
starts = b"", b"CONNECT allo", b"GET http://allo", b"\5"
for s, start in zip(idle, starts): s.send(start)
early.sendall(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"); assert b"hello" in drain(early)
for s in idle[:len(starts)]: drain(s)"#;
    allowing(&world, site.port, &[], &python(&format!("{code}{STILL_SERVES}"))).ran().ok();
}

#[test]
fn a_flood_of_refusals_gives_a_short_summary() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let code = r#"
for n in range(2000):
    s = proxy(); s.sendall(b"CONNECT h%d.test:443 HTTP/1.1\r\n\r\n" % n); assert b" 403 " in drain(s)"#;
    let ran = allowing(&world, site.port, &[], &python(&format!("{code}{STILL_SERVES}"))).ran().ok().says("brig log");
    assert!(ran.stderr.lines().count() < 15);
    assert_eq!(audit(&world).len(), 2001);
}

#[test]
fn a_servers_reset_does_not_look_like_an_end() {
    let port = listen("127.0.0.1:0", |mut stream| {
        stream.write_all(b"half").and_then(|()| stream.read_exact(&mut [0])).unwrap();
        reset(stream);
    });
    let script = python("s = direct(); s.recv(4); s.send(b'.'); drain(s)");
    allowing(&World::new(), port, &[], &script).ran().exits(1).says("ConnectionResetError");
}

#[test]
fn a_clients_reset_closes_the_servers_side_at_once() {
    let world = World::new();
    let closed = world.path("closed");
    let port = listen("127.0.0.1:0", move |mut stream| {
        let _ = stream.write_all(b".").and_then(|()| stream.read_to_end(&mut Vec::new()));
        std::fs::write(&closed, "").unwrap();
    });
    let script = python(
        r#"
s = direct(); s.send(b"."); s.recv(1); s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)); s.close()
assert any(time.sleep(0.05) or os.path.exists("closed") for _ in range(400))"#,
    );
    allowing(&world, port, &[], &script).ran().ok();
}

#[test]
fn a_truncated_or_stalled_reply_fails_and_holds_nothing() {
    let (sender, hung_up) = mpsc::channel();
    let port = listen("127.0.0.1:0", move |mut stream| {
        let request = Request::read(&stream).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n").unwrap();
        if request.path == "/stall" {
            sender.send(stream.read(&mut [0]).ok()).unwrap();
        }
    });
    let world = World::new();
    let script = "! curl -fsS allowed.test:$PORT/cut && curl -sm 1 allowed.test:$PORT/stall";
    allowing(&world, port, &[], script).ran().exits(28).prints("half");
    hung_up.recv_timeout(Duration::from_secs(30)).unwrap();
}
