//! The signals that the launcher handles for its jail.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;

const CAUGHT: [Signal; 7] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];

pub struct Signals {
    caught: Vec<(Signal, unix::Signal)>,
    /// What is sent here counts as caught too.
    pub(super) sender: mpsc::UnboundedSender<Signal>,
    sent: mpsc::UnboundedReceiver<Signal>,
}

impl Signals {
    pub fn catch() -> io::Result<Signals> {
        let (sender, sent) = mpsc::unbounded_channel();
        let mut signals = Signals { caught: Vec::new(), sender, sent };
        // Under `nohup`, a hang-up must stay ignored.
        let wanted =
            CAUGHT.into_iter().filter(|signal| *signal != Signal::SIGHUP || !brig_sandbox::is_ignored(*signal));
        wanted.into_iter().try_for_each(|signal| signals.also(signal))?;
        Ok(signals)
    }

    pub fn also(&mut self, signal: Signal) -> io::Result<()> {
        unix::signal(SignalKind::from_raw(signal as i32)).map(|stream| self.caught.push((signal, stream)))
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            if let Poll::Ready(Some(signal)) = self.sent.poll_recv(context) {
                return Poll::Ready(signal);
            }
            self.caught
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
