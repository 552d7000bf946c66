//! Stdout, written by a thread of its own, so that a reader that stalls cannot stop the time limit.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::host::progress::Progress;

/// Past this much unwritten, the agent's output is left waiting.
const BACKLOG_LIMIT: usize = 1 << 20;
/// How long a reader may take over the last piece before brig stops waiting for it by all means.
const PATIENCE: Duration = Duration::from_millis(250);

pub struct StdoutWriter {
    pieces: Option<mpsc::Sender<String>>,
    backlog: Arc<AtomicUsize>,
    /// The thread's one and last word.
    outcome: mpsc::Receiver<io::Result<()>>,
}

impl StdoutWriter {
    pub fn start(progress: Progress) -> StdoutWriter {
        let ((pieces, queue), (done, outcome)) = (mpsc::channel::<String>(), mpsc::channel());
        let backlog = Arc::new(AtomicUsize::new(0));
        let unwritten = backlog.clone();
        let write = move |piece: String| {
            let written =
                progress.around(|| io::stdout().write_all(piece.as_bytes()).and_then(|()| io::stdout().flush()));
            unwritten.fetch_sub(piece.len(), Ordering::Relaxed);
            written
        };
        // Without a thread, the queue is closed, and the first write says so.
        let _ = std::thread::Builder::new().spawn(move || done.send(queue.iter().try_for_each(write)));
        StdoutWriter { pieces: Some(pieces), backlog, outcome }
    }

    /// Fails if an earlier piece could not be written.
    pub fn write(&self, piece: String) -> io::Result<()> {
        self.backlog.fetch_add(piece.len(), Ordering::Relaxed);
        match self.pieces.as_ref().map(|pieces| pieces.send(piece)) {
            Some(Ok(())) => Ok(()),
            _ => {
                self.backlog.store(0, Ordering::Relaxed);
                self.outcome.recv().unwrap_or(Ok(())).and(Err(io::ErrorKind::BrokenPipe.into()))
            }
        }
    }

    /// Returns once there is room for more, or writing has failed.
    pub async fn room(&self) {
        while self.backlog.load(Ordering::Relaxed) > BACKLOG_LIMIT && Arc::strong_count(&self.backlog) > 1 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Waits until all is written; if `is_hasty`, only for a moment.
    pub fn close(&mut self, is_hasty: bool) -> io::Result<()> {
        self.pieces = None;
        match self.outcome.recv_timeout(PATIENCE) {
            Err(mpsc::RecvTimeoutError::Timeout) if is_hasty => Err(io::ErrorKind::TimedOut.into()),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                brig_sandbox::let_signals_end_us();
                self.outcome.recv().unwrap_or(Ok(()))
            }
            outcome => outcome.unwrap_or(Ok(())),
        }
    }
}
