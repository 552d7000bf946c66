//! The sockets on which a running session takes requests. They lie in its record, which no jail has.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};

/// A caller waits for this, so that no request is carried out after its caller has given up.
pub const GREETING: &[u8] = b"!";

/// In the record while its launcher is stopped, as by Ctrl-Z.
const SUSPENDED: &str = "suspended";

pub fn note_suspended(record: &Path, is_suspended: bool) {
    let mark = record.join(SUSPENDED);
    let _ = if is_suspended { std::fs::write(mark, "") } else { std::fs::remove_file(mark) };
}

/// A socket's path may have about 100 bytes, so on Linux the record is reached through its descriptor.
fn at_socket<T>(record: &Path, name: &str, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(record)?;
    let through_proc = format!("/proc/self/fd/{}/{name}", folder.as_raw_fd());
    open(if cfg!(target_os = "linux") { through_proc.into() } else { record.join(name) })
}

pub fn listen(record: &Path, name: &str) -> io::Result<UnixListener> {
    let listener = at_socket(record, name, UnixListener::bind)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// A connection on which the session has greeted, or `None` if it is not listening.
pub fn connect(record: &Path, name: &str) -> Option<Result<UnixStream>> {
    let mut session = at_socket(record, name, UnixStream::connect).ok()?;
    session.set_read_timeout(Some(Duration::from_millis(200))).ok()?;
    while let Err(error) = session.read_exact(&mut [0]) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return None;
        }
        if record.join(SUSPENDED).exists() {
            return Some(Err(anyhow!(
                "that session is suspended; bring it back with `fg`, and run this in another terminal"
            )));
        }
    }
    session.set_read_timeout(None).ok()?;
    Some(Ok(session))
}
