//! Carrying bytes both ways, with half-close. Bulk goes through `splice`, and is never copied.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use super::Ticket;
use super::greeting::{self, Greeting};
use crate::net::http::PATIENCE;

const BUFFER: usize = 16 << 10;
/// How long a connection may be silent once one side has finished.
const HALF_OPEN_PATIENCE: Duration = Duration::from_secs(300);

/// Says whether a client may ask for a server name.
pub type Judge<'a> = &'a (dyn Fn(&str) -> bool + Sync);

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
            let greeting = take_greeting(&mut from_jail, ticket.target.port, judge).await?;
            to_host.write_all(&greeting).await?;
            ticket.sent.fetch_add(greeting.len() as u64, Ordering::Relaxed);
        }
        pump(from_jail, to_host, &ticket.sent).await
    };
    let down = pump(from_host, to_jail, &ticket.received);
    tokio::pin!(up, down);
    tokio::select! {
        sent = &mut up => match sent {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            _ => while_moving(down, &ticket.received).await,
        },
        received = &mut down => if received.is_ok() { while_moving(up, &ticket.sent).await },
    }
}

async fn while_moving(mut direction: impl Future + Unpin, bytes: &AtomicU64) {
    let mut before = None;
    while before != Some(bytes.load(Ordering::Relaxed)) {
        before = Some(bytes.load(Ordering::Relaxed));
        if tokio::time::timeout(HALF_OPEN_PATIENCE, &mut direction).await.is_ok() {
            return;
        }
    }
}

async fn take_greeting(client: &mut ReadHalf<'_>, port: u16, judge: Judge<'_>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(BUFFER);
    client.read_buf(&mut bytes).await?;
    let rest = async {
        loop {
            match greeting::read(&bytes, port) {
                Greeting::Incomplete if bytes.is_empty() => return true,
                Greeting::Incomplete if matches!(client.read_buf(&mut bytes).await, Ok(1..)) => {}
                // Too little to name anything, and no more will come.
                Greeting::Incomplete | Greeting::Nameless => return true,
                Greeting::Names(name) => return judge(&name),
                Greeting::Malformed => return judge(""),
            }
        }
    };
    if tokio::time::timeout(PATIENCE, rest).await == Ok(true) {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, bytes: &AtomicU64) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        bytes.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        // A pipe costs more than a short exchange does, so only a full buffer calls for one.
        #[cfg(target_os = "linux")]
        if buffer.len() == BUFFER
            && let Ok(pipe) = io::pipe()
        {
            splice(from.as_ref(), to.as_ref(), pipe, bytes).await?;
            break;
        }
        buffer.clear();
    }
    to.shutdown().await
}

#[cfg(target_os = "linux")]
async fn splice(
    from: &TcpStream,
    to: &TcpStream,
    (outlet, inlet): (io::PipeReader, io::PipeWriter),
    bytes: &AtomicU64,
) -> io::Result<()> {
    use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
    use tokio::io::Interest;

    const PIPE_SIZE: usize = 1 << 20;
    let flags = SpliceFFlags::SPLICE_F_NONBLOCK | SpliceFFlags::SPLICE_F_MOVE;
    let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
    // The pipe is emptied each time round, so only a socket can be the one that is not ready.
    while let mut held @ 1.. =
        from.async_io(Interest::READABLE, || Ok(splice(from, None, &inlet, None, PIPE_SIZE, flags)?)).await?
    {
        bytes.fetch_add(held as u64, Ordering::Relaxed);
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || Ok(splice(&outlet, None, to, None, held, flags)?)).await?;
        }
    }
    Ok(())
}
