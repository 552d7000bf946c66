//! The socket on which a running session takes `diff`, `apply`, `discard` and `undo`. It lies in the
//! session's record, which no jail has.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::host::files::read_limited;
use crate::workspace::requests::{Reply, Request};

const SOCKET: &str = "control";
/// A caller waits for this, so that no request is carried out after its caller has given up.
const GREETING: &[u8] = b"!";

/// In the record while its launcher is stopped, as by Ctrl-Z.
const SUSPENDED: &str = "suspended";

pub fn note_suspended(record: &Path, is_suspended: bool) {
    let mark = record.join(SUSPENDED);
    let _ = if is_suspended { std::fs::write(mark, "") } else { std::fs::remove_file(mark) };
}

/// A socket's path may have about 100 bytes, so on Linux the record is reached through its descriptor.
fn at_socket<T>(record: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(record)?;
    let through_proc = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd());
    open(if cfg!(target_os = "linux") { through_proc.into() } else { record.join(SOCKET) })
}

pub fn listen(record: &Path) -> io::Result<UnixListener> {
    let listener = at_socket(record, UnixListener::bind)?;
    listener.set_nonblocking(true).map(|()| listener)
}

pub fn remove(record: &Path) {
    let _ = std::fs::remove_file(record.join(SOCKET));
}

/// Answers one caller, if any is waiting.
pub fn serve(listener: &UnixListener, answer: impl FnOnce(&Request) -> Result<Reply>) -> io::Result<()> {
    let (mut caller, _) = listener.accept()?;
    caller.set_nonblocking(false)?;
    // A caller that has been stopped must not stop the landing.
    caller.set_read_timeout(Some(Duration::from_secs(5)))?;
    caller.set_write_timeout(Some(Duration::from_secs(5)))?;
    caller.write_all(GREETING)?;
    let request = postcard::from_bytes(&read_limited(&caller, 64 << 20)?).map_err(io::Error::other)?;
    let reply = answer(&request).map_err(|error| format!("{error:#}"));
    caller.write_all(&postcard::to_stdvec(&reply).map_err(io::Error::other)?)
}

/// The running session's answer, or `None` if it is not listening.
pub fn ask(record: &Path, request: &Request) -> Option<Result<Reply>> {
    let mut session = at_socket(record, UnixStream::connect).ok()?;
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
    session.write_all(&postcard::to_stdvec(request).ok()?).and_then(|()| session.shutdown(Shutdown::Write)).ok()?;
    let reply: Result<Reply, String> = postcard::from_bytes(&read_limited(session, u64::MAX - 1).ok()?).ok()?;
    Some(reply.map_err(|error| anyhow!(error)))
}
