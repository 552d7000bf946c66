//! The thread that lands and refreshes while the jail runs. It sleeps until something changes.

pub mod control;
mod crossing;

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::{oneshot, watch};

pub use self::crossing::{Conclusion, Crossing, changed_files};
use super::git::layout;
use super::watch::{Dirty, Watcher};
use crate::host::name::Name;
use crate::host::node::now_ns;
use crate::host::tree::HOST;

/// A command that ends sooner needs no watches.
const WARM_UP: Duration = Duration::from_millis(80);
/// A round follows the last of a burst of events by this much, and the first by at most [`LONGEST_WAIT`].
const QUIET: Duration = Duration::from_millis(40);
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// Ignored files land once the copy has been still for this long.
const IDLE: Duration = Duration::from_secs(1);
/// Git's lock on an index holds a side's files back for this long. An older one is a crash's, or an open editor's.
const LOCK_LIFE: Duration = Duration::from_secs(2);
/// Without watches, at most one part in this many is spent on walking.
const POLLING_SHARE: u32 = 20;

enum Message {
    Land,
    Refresh(oneshot::Sender<()>),
    Stop,
}

/// Lets the broker time the rounds by the agent's turns.
#[derive(Clone)]
pub struct Turns(mpsc::Sender<Message>, Arc<PipeWriter>, watch::Receiver<bool>);

pub struct Live {
    turns: Turns,
    thread: JoinHandle<(Crossing, Option<Dirty>)>,
}

struct Worker {
    crossing: Crossing,
    listener: Option<UnixListener>,
    dirty: Dirty,
    is_started: bool,
    /// When the first and the last event since the last round came.
    burst: Option<(Instant, Instant)>,
    last_copy_event: Instant,
    /// When the events were last read.
    collected_ns: i64,
    /// When a round is due even without an event.
    alarm: Option<Instant>,
    /// The locks on indexes that were last seen, on the host and in the copy.
    locks: [Vec<Name>; 2],
    holds_changes: watch::Sender<bool>,
}

impl Turns {
    fn send(&self, message: Message) {
        let _ = self.0.send(message).map(|()| (&*self.1).write_all(b"!"));
    }

    /// Whether any change waits for the user.
    pub fn holds_changes(&self) -> watch::Receiver<bool> {
        self.2.clone()
    }

    /// The agent has begun to wait for the model.
    pub fn land(&self) {
        self.send(Message::Land);
    }

    /// Ends once the jail has every change that the user had made by the time of this call.
    pub fn refresh(&self) -> oneshot::Receiver<()> {
        let (done, waiter) = oneshot::channel();
        self.send(Message::Refresh(done));
        waiter
    }
}

impl Live {
    pub fn start(mut crossing: Crossing, record: &Path) -> Result<Live> {
        crossing.copy.set_live(true);
        let ((wake, waker), (sender, messages), now) = (std::io::pipe()?, mpsc::channel(), Instant::now());
        let (holds_changes, watched) = watch::channel(false);
        let worker = Worker {
            holds_changes,
            alarm: Some(if crossing.copy.is_behind() { now } else { now + WARM_UP }),
            crossing,
            listener: control::listen(record).ok(),
            dirty: Dirty::default(),
            is_started: false,
            burst: None,
            last_copy_event: now,
            collected_ns: 0,
            locks: Default::default(),
        };
        let thread =
            std::thread::Builder::new().spawn(move || worker.run(&wake, &messages)).context("cannot start a thread")?;
        Ok(Live { turns: Turns(sender, Arc::new(waker), watched), thread })
    }

    pub fn turns(&self) -> Turns {
        self.turns.clone()
    }

    /// Returns the crossing, with what has changed since its last round if that is known.
    pub fn stop(self) -> (Crossing, Option<Dirty>) {
        self.turns.send(Message::Stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Worker {
    fn run(mut self, mut wake: &PipeReader, messages: &mpsc::Receiver<Message>) -> (Crossing, Option<Dirty>) {
        loop {
            let holds = self.crossing.holds_changes();
            self.holds_changes.send_if_modified(|told| std::mem::replace(told, holds) != holds);
            let (is_woken, is_called) = self.wait(wake);
            self.collect();
            let (mut is_asked, mut waiters) = (false, Vec::new());
            if is_woken && wake.read(&mut [0; 256]).is_ok_and(|read| read == 0) {
                return (self.crossing, None);
            }
            for message in messages.try_iter() {
                match message {
                    Message::Land => is_asked = true,
                    Message::Refresh(waiter) => waiters.push(waiter),
                    Message::Stop => {
                        let dirty = self.is_watched().then_some(self.dirty);
                        return (self.crossing, dirty);
                    }
                }
            }
            if !waiters.is_empty() {
                self.refresh_whole();
                waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
            }
            if is_called {
                self.answer();
            }
            if (is_asked && (self.burst.is_some() || !self.is_watched() || self.alarm.is_some()))
                || self.due().is_some_and(|due| due <= Instant::now())
            {
                self.round();
            }
        }
    }

    fn is_watched(&self) -> bool {
        self.crossing.watcher.as_ref().is_some_and(|watcher| !watcher.has_gaps())
    }

    fn due(&self) -> Option<Instant> {
        self.burst.map(|(first, last)| (last + QUIET).min(first + LONGEST_WAIT)).into_iter().chain(self.alarm).min()
    }

    fn set_alarm(&mut self, delay: Duration) {
        self.alarm = self.alarm.into_iter().chain([Instant::now() + delay]).min();
    }

    /// Says whether a message has come, and whether a caller has.
    fn wait(&self, wake: &PipeReader) -> (bool, bool) {
        // During a burst the events pile up unread, so that each does not wake this thread.
        let events = self.crossing.watcher.as_ref().filter(|_| self.burst.is_none()).map(Watcher::fd);
        let fds = [Some(wake.as_fd()), self.listener.as_ref().map(AsFd::as_fd), events];
        let mut fds = Vec::from_iter(fds.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let left = self.due().map(|due| due.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
        let _ = poll(&mut fds, left.and_then(|left| PollTimeout::try_from(left).ok()).unwrap_or(PollTimeout::NONE));
        let is_ready = |index: usize| fds[index].any() == Some(true);
        (is_ready(0), self.listener.is_some() && is_ready(1))
    }

    fn collect(&mut self) {
        let mut news = Dirty::default();
        self.collected_ns = now_ns();
        self.crossing.watcher.iter().for_each(|watcher| watcher.collect(&mut news));
        if news.is_empty() {
            return;
        }
        let now = Instant::now();
        self.burst = Some((self.burst.map_or(now, |(first, _)| first), now));
        if !news.copy.is_empty() {
            self.last_copy_event = now;
        }
        for (locks, paths) in self.locks.iter_mut().zip([&news.host, &news.copy]) {
            locks.extend(paths.iter().filter(|path| path.ends_with("index.lock")).cloned());
        }
        self.dirty.extend(news);
    }

    /// Looks at what has changed. Returns false if nothing can cross for now.
    fn scan(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_started, true) {
            (self.crossing.watcher, self.dirty) = (Watcher::new(), Dirty::everything());
        }
        let began = Instant::now();
        let dirty = if self.is_watched() { std::mem::take(&mut self.dirty) } else { Dirty::everything() };
        let has_missed_events = dirty.is_everything;
        let is_scanned = self.crossing.is_in_place() && self.crossing.scan(dirty).is_ok();
        let copy = &mut self.crossing.copy;
        if is_scanned {
            copy.seen_until_ns = self.collected_ns;
        } else {
            self.dirty = Dirty::everything();
        }
        if has_missed_events {
            let locks_in = |tree| copy.git_folders().iter().flat_map(|it| layout::index_locks(tree, it)).collect();
            self.locks = [&HOST, copy.tree()].map(locks_in);
        }
        if !is_scanned || !self.is_watched() {
            self.set_alarm(LONGEST_WAIT.max(began.elapsed() * POLLING_SHARE));
        }
        is_scanned
    }

    /// Whether git is half way through a checkout, on the host and in the copy.
    fn is_git_at_work(&mut self) -> [bool; 2] {
        let trees = [&HOST, self.crossing.copy.tree()];
        for (locks, tree) in self.locks.iter_mut().zip(trees) {
            locks.dedup();
            locks.retain(|lock| tree.find(lock).is_some_and(|it| it.age() < LOCK_LIFE && it.changed_ns <= now_ns()));
        }
        self.locks.each_ref().map(|locks| !locks.is_empty())
    }

    fn refresh(&mut self) {
        if self.crossing.copy.refresh() {
            self.set_alarm(LONGEST_WAIT);
        }
        // After a kill, what was merged into the copy would otherwise count as the agent's work, and clash.
        self.crossing.copy.save();
        self.crossing.copy.wait_for_new_files().into_iter().for_each(|wait| self.set_alarm(wait));
    }

    /// Also waits for the new files that are too young to enter.
    fn refresh_whole(&mut self) {
        if !self.scan() {
            return;
        }
        self.refresh();
        if let Some(wait) = self.crossing.copy.wait_for_new_files() {
            std::thread::sleep(wait);
            self.collect();
            self.scan().then(|| self.refresh());
        }
    }

    fn round(&mut self) {
        (self.burst, self.alarm) = (None, None);
        if !self.scan() {
            return;
        }
        let [is_host_at_work, is_jail_at_work] = self.is_git_at_work();
        if is_host_at_work || is_jail_at_work {
            return self.set_alarm(2 * QUIET);
        }
        self.refresh();
        let idle = IDLE.saturating_sub(self.last_copy_event.elapsed());
        match self.crossing.land(idle.is_zero()) {
            Ok(leftover) => {
                leftover.should_retry.then(|| self.set_alarm(LONGEST_WAIT));
                (leftover.is_outrun && self.is_watched()).then(|| self.set_alarm(QUIET));
                leftover.has_deferred.then(|| self.set_alarm(idle));
            }
            // As on a full disk. The end of the session says so, if it lasts.
            Err(_) => self.set_alarm(10 * IDLE),
        }
        // A merge has left the host with more than the copy has.
        if self.crossing.copy.has_host_changes() {
            self.refresh();
        }
        self.crossing.copy.save();
    }

    fn answer(&mut self) {
        let Some(listener) = self.listener.take() else { return };
        let _ = control::serve(&listener, |request| {
            self.collect();
            self.refresh_whole();
            self.round();
            let reply = self.crossing.answer(request);
            self.collect();
            self.scan().then(|| self.refresh());
            self.crossing.copy.save();
            reply
        });
        self.listener = Some(listener);
    }
}
