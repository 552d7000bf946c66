//! Reading a jailed program's output, with bounded memory.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Twice the largest request that the API takes.
pub const LINE_LIMIT: usize = 64 << 20;
const TAIL: usize = 2000;

pub struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Lines<R> {
        Lines { reader: BufReader::with_capacity(64 << 10, reader), line: Vec::new() }
    }

    /// The next line, or `None` at the end. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let room = (LINE_LIMIT + 1).saturating_sub(self.line.len());
        match (&mut self.reader).take(room as u64).read_until(b'\n', &mut self.line).await {
            // So a socket ends when its other side leaves without having read all.
            Err(error) if error.kind() != io::ErrorKind::ConnectionReset => return Err(error),
            _ if self.line.len() > LINE_LIMIT => {
                return Err(io::Error::other(format!(
                    "the agent wrote a line over the limit of {} MiB",
                    LINE_LIMIT >> 20
                )));
            }
            _ => {}
        }
        Ok(Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty()))
    }
}

/// Reads a program's errors to their end, and returns the last of them. `echo` shows them as they come.
pub async fn tail(mut errors: impl AsyncRead + Unpin, echo: bool) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = errors.read(&mut chunk).await {
        if echo {
            crate::host::text::say(format_args!("agent: {}", String::from_utf8_lossy(&chunk[..length]).trim_end()));
        }
        kept.extend_from_slice(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(TAIL));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
