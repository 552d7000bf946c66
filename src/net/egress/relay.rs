//! Carrying bytes both ways, with half-close. Bulk goes through `splice`, and is never copied.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use super::greeting::{self, Greeting};
use super::{Ticket, add};
use crate::net::http::PATIENCE;

const BUFFER: usize = 16 << 10;
/// How long a connection may be silent once one side has finished.
const HALF_OPEN_PATIENCE: Duration = Duration::from_secs(300);

/// Says whether a client may ask for a server name.
pub type Judge<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// Why one direction ended early.
#[derive(PartialEq)]
enum Cut {
    /// Its source was reset or refused, which ends the other direction too.
    Source,
    /// Its destination takes no more, but may have said something that is still to be delivered.
    Destination,
}

/// Knows whether anything that the jail sent is still on its way out.
#[derive(Clone, Default)]
pub struct Uploads(Arc<watch::Sender<()>>);

impl Uploads {
    pub fn begin(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }

    /// A command may write and exit at once. This lets its last bytes leave.
    pub async fn finish(&self) {
        // Two turns of the runtime: one to accept a waiting connection, one to start serving it.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        let _ = tokio::time::timeout(Duration::from_secs(2), self.0.closed()).await;
    }
}

pub async fn relay(
    mut jail: TcpStream,
    mut host: TcpStream,
    ticket: &Ticket,
    uploads: &Uploads,
    judge: Option<Judge<'_>>,
) {
    let ((mut from_jail, to_jail), (from_host, mut to_host)) = (jail.split(), host.split());
    let pending = uploads.begin();
    // The other direction runs meanwhile, since in some protocols the server speaks first.
    let up = async {
        let _pending = pending;
        if let Some(judge) = judge {
            let greeting = take_greeting(&mut from_jail, ticket.target.port, judge).await.ok_or(Cut::Source)?;
            to_host.write_all(&greeting).await.or(Err(Cut::Destination))?;
            add(&ticket.sent, greeting.len());
        }
        pump(from_jail, to_host, &ticket.sent).await
    };
    let both = async {
        let (mut up, mut down) = (pin!(up), pin!(pump(from_host, to_jail, &ticket.received)));
        tokio::select! {
            sent = &mut up => while_moving(sent, down, &ticket.received).await,
            received = &mut down => while_moving(received, up, &ticket.sent).await,
        }
    };
    if ticket.while_logged(both).await.is_none_or(|ended| ended == Err(Cut::Source)) {
        // Passed on as a reset: a plain close would make half a download look whole.
        let _ = (jail.set_zero_linger(), host.set_zero_linger());
    }
}

/// Lets the other direction finish, once the `first` has.
async fn while_moving(
    first: Result<(), Cut>,
    mut other: impl Future<Output = Result<(), Cut>> + Unpin,
    bytes: &AtomicU64,
) -> Result<(), Cut> {
    let mut before = None;
    while first != Err(Cut::Source) && before != Some(bytes.load(Ordering::Relaxed)) {
        before = Some(bytes.load(Ordering::Relaxed));
        if let Ok(ended) = tokio::time::timeout(HALF_OPEN_PATIENCE, &mut other).await {
            return ended;
        }
    }
    Err(Cut::Source)
}

/// The client's first bytes, if they may be passed on.
async fn take_greeting(client: &mut ReadHalf<'_>, port: u16, judge: Judge<'_>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(BUFFER);
    client.read_buf(&mut bytes).await.ok()?;
    let rest = async {
        loop {
            match greeting::read(&bytes, port) {
                Greeting::Incomplete if bytes.is_empty() => return Greeting::Nameless,
                Greeting::Incomplete if matches!(client.read_buf(&mut bytes).await, Ok(1..)) => {}
                greeting => return greeting,
            }
        }
    };
    let is_allowed = match tokio::time::timeout(PATIENCE, rest).await {
        Ok(Greeting::Nameless) => true,
        Ok(Greeting::Names(name)) => judge(&name),
        // A lenient server would act on a head that lacks only its last line.
        Ok(Greeting::Incomplete | Greeting::Malformed) | Err(_) => judge(""),
    };
    is_allowed.then_some(bytes)
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, bytes: &AtomicU64) -> Result<(), Cut> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await.or(Err(Cut::Source))? > 0 {
        to.write_all(&buffer).await.or(Err(Cut::Destination))?;
        add(bytes, buffer.len());
        // A pipe costs more than a short exchange does, so only a full buffer calls for one.
        #[cfg(target_os = "linux")]
        if buffer.len() == BUFFER {
            splice_burst(from.as_ref(), to.as_ref(), bytes).await?;
        }
        buffer.clear();
    }
    to.shutdown().await.or(Err(Cut::Destination))
}

/// Moves bytes until the source ends or pauses, if a pipe is to be had.
#[cfg(target_os = "linux")]
async fn splice_burst(from: &TcpStream, to: &TcpStream, bytes: &AtomicU64) -> Result<(), Cut> {
    use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
    use nix::sys::socket::{setsockopt, sockopt};
    use tokio::io::Interest;

    const PIPE_SIZE: usize = 1 << 20;
    const LOOPBACK_BUFFER: usize = 512 << 10;
    const PAUSE: Duration = Duration::from_millis(250);
    // Once a user's pipes hold 64 MiB, the kernel makes all their new ones tiny, on the host too.
    static PIPES: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(8);
    let Ok(_permit) = PIPES.try_acquire() else { return Ok(()) };
    let Ok((outlet, inlet)) = std::io::pipe() else { return Ok(()) };
    let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
    // Over loopback, buffers that the kernel has grown only push the bytes out of the processor's cache.
    // Nor is there congestion to control: BBR would pace each packet with a timer, and Reno does not.
    for socket in [from, to].into_iter().filter(|socket| socket.peer_addr().is_ok_and(|peer| peer.ip().is_loopback())) {
        let _ = (
            setsockopt(socket, sockopt::RcvBuf, &LOOPBACK_BUFFER),
            setsockopt(socket, sockopt::SndBuf, &LOOPBACK_BUFFER),
            setsockopt(socket, sockopt::TcpCongestion, &"reno".into()),
        );
    }
    let flags = SpliceFFlags::SPLICE_F_NONBLOCK | SpliceFFlags::SPLICE_F_MOVE;
    // The pipe is emptied each time round, so only a socket can be the one that is not ready.
    loop {
        let fill = from.async_io(Interest::READABLE, || Ok(splice(from, None, &inlet, None, PIPE_SIZE, flags)?));
        let mut held = match tokio::time::timeout(PAUSE, fill).await {
            Ok(Ok(0)) | Err(_) => return Ok(()),
            Ok(filled) => filled.or(Err(Cut::Source))?,
        };
        add(bytes, held);
        while held > 0 {
            let empty = to.async_io(Interest::WRITABLE, || Ok(splice(&outlet, None, to, None, held, flags)?));
            held -= empty.await.or(Err(Cut::Destination))?;
        }
    }
}
