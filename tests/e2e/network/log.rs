//! Nothing leaves the jail while its audit log cannot be written.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, mpsc};

use super::servers::listen;
use super::{allowing, python};
use crate::harness::{Run, World};

const TUNNEL: &str = r#"s.sendall(b"CONNECT allowed.test:%d HTTP/1.1\r\n\r\n" % PORT); s.recv(99)"#;
const UPLOAD: &str = r#"s.sendall(b"POST http://allowed.test:%d/ HTTP/1.1\r\ncontent-length: 11\r\n\r\n" % PORT)"#;

/// What a server gets on a connection that is open while the jail does something else that must be logged.
fn sent_later(opening: &str, is_disk_full: bool) -> String {
    let (world, (sender, arrived)) = (Arc::new(World::new()), mpsc::channel());
    let host = world.clone();
    let port = listen("127.0.0.1:0", move |mut stream| {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        assert!((&mut reader).lines().any(|line| line.unwrap() == "first"));
        if is_disk_full {
            std::os::unix::fs::symlink("/dev/full", host.records()[0].join("audit.jsonl")).unwrap();
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\ngo").unwrap();
        let mut later = String::new();
        let _ = reader.take(5).read_to_string(&mut later);
        sender.send(later).unwrap();
    });
    let script = format!(
        r#"s = proxy(); {opening}
s.sendall(b"first\n"); s.recv(999)
other = proxy(); other.sendall(b"CONNECT other.test:443 HTTP/1.1\r\n\r\n"); drain(other)
try: s.sendall(b"later"); drain(s)
except OSError: pass"#
    );
    allowing(&world, port, &[], &python(&script)).ran().ok();
    arrived.recv().unwrap()
}

#[test]
fn what_is_open_ends_when_the_log_cannot_be_written() {
    for opening in [TUNNEL, UPLOAD] {
        assert_eq!([sent_later(opening, false), sent_later(opening, true)], ["later", ""], "{opening}");
    }
}
