//! The socket on which a running session takes `diff`, `apply`, `discard` and `undo`. It lies in the
//! session's record, which no jail has.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::host::files::read_limited;
use crate::store::socket::{self, GREETING};
use crate::workspace::requests::{Reply, Request};

const SOCKET: &str = "control";

pub fn listen(record: &Path) -> io::Result<UnixListener> {
    socket::listen(record, SOCKET)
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
    let mut session = match socket::connect(record, SOCKET)? {
        Ok(session) => session,
        Err(error) => return Some(Err(error)),
    };
    session.write_all(&postcard::to_stdvec(request).ok()?).and_then(|()| session.shutdown(Shutdown::Write)).ok()?;
    let reply: Result<Reply, String> = postcard::from_bytes(&read_limited(session, u64::MAX - 1).ok()?).ok()?;
    Some(reply.map_err(|error| anyhow!(error)))
}
