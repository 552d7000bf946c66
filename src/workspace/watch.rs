//! Hearing of changes on both sides, through inotify. Without it, the caller walks from time to time.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;

use crate::host::name::Name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Host,
    Copy,
}

/// The paths at or below which something may have changed.
#[derive(Debug, Default)]
pub struct Dirty {
    pub host: BTreeSet<Name>,
    pub copy: BTreeSet<Name>,
    /// Watched folders whose own times or mode were set. That says nothing of what is in them.
    pub touched: BTreeSet<(Side, Name)>,
    /// Events were lost, or never asked for.
    pub is_everything: bool,
}

impl Dirty {
    pub fn everything() -> Dirty {
        Dirty { is_everything: true, ..Dirty::default() }
    }

    pub fn on_host(paths: impl IntoIterator<Item = Name>) -> Dirty {
        Dirty { host: paths.into_iter().collect(), ..Dirty::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.is_everything && self.host.is_empty() && self.copy.is_empty() && self.touched.is_empty()
    }

    pub fn add(&mut self, side: Side, path: Name) {
        if side == Side::Host { &mut self.host } else { &mut self.copy }.insert(path);
    }

    pub fn extend(&mut self, more: Dirty) {
        self.is_everything |= more.is_everything;
        self.host.extend(more.host);
        self.copy.extend(more.copy);
        self.touched.extend(more.touched);
    }
}

#[cfg(target_os = "linux")]
pub use self::inotify::Watcher;

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::HashMap;
    use std::os::fd::{AsFd, AsRawFd};
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicBool, Ordering};

    use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

    use super::*;
    use crate::host::threads::locked;

    pub struct Watcher {
        inotify: Inotify,
        folders: Mutex<HashMap<WatchDescriptor, (Side, Name)>>,
        has_gaps: AtomicBool,
    }

    impl Watcher {
        pub fn new() -> Option<Watcher> {
            let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
            Some(Watcher { inotify, folders: Mutex::default(), has_gaps: false.into() })
        }

        /// Watches an open folder, or learns its new path. Going through /proc follows no link of the agent's.
        pub fn add(&self, side: Side, path: &Name, folder: BorrowedFd<'_>) {
            let mut events =
                Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_ATTRIB | Flags::IN_CLOSE_WRITE;
            // A file of the jail's waits until it is closed anyway, and each event slows a write.
            events.set(Flags::IN_MODIFY, side == Side::Host);
            let open = format!("/proc/self/fd/{}", folder.as_raw_fd());
            match self.inotify.add_watch(open.as_str(), events | Flags::IN_MOVE_SELF) {
                Ok(watch) => drop(locked(&self.folders).insert(watch, (side, path.clone()))),
                Err(_) => self.has_gaps.store(true, Ordering::Relaxed),
            }
        }

        /// Whether a folder could not be watched, as when `fs.inotify.max_user_watches` is reached.
        pub fn has_gaps(&self) -> bool {
            self.has_gaps.load(Ordering::Relaxed)
        }

        pub fn fd(&self) -> BorrowedFd<'_> {
            self.inotify.as_fd()
        }

        /// Adds what has happened since the last call.
        pub fn collect(&self, dirty: &mut Dirty) {
            let (mut folders, mut told_by_parent) = (locked(&self.folders), Vec::new());
            // Bounded, since a busy jail may never let the queue run dry.
            for event in std::iter::from_fn(|| self.inotify.read_events().ok()).flatten().take(100_000) {
                dirty.is_everything |= event.mask.contains(Flags::IN_Q_OVERFLOW);
                if event.mask.contains(Flags::IN_IGNORED) {
                    folders.remove(&event.wd);
                } else if let Some((side, folder)) = folders.get(&event.wd) {
                    let is_touch = event.mask.contains(Flags::IN_ISDIR)
                        && event.mask.intersects(Flags::IN_ATTRIB | Flags::IN_MODIFY);
                    match event.name {
                        None if is_touch => drop(dirty.touched.insert((*side, folder.clone()))),
                        Some(name) if is_touch => told_by_parent.push((*side, folder.child(name))),
                        name => dirty.add(*side, folder.child(name.unwrap_or_default())),
                    }
                }
            }
            // One that did not tell of it too has no watch, as when it could not be read until now.
            told_by_parent.retain(|folder| !dirty.touched.contains(folder));
            told_by_parent.into_iter().for_each(|(side, folder)| dirty.add(side, folder));
        }
    }
}

/// There is none on this system.
#[cfg(not(target_os = "linux"))]
pub struct Watcher(std::os::fd::OwnedFd);

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new() -> Option<Watcher> {
        None
    }

    pub fn add(&self, _side: Side, _path: &Name, _folder: BorrowedFd<'_>) {}

    pub fn has_gaps(&self) -> bool {
        true
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.0)
    }

    pub fn collect(&self, _dirty: &mut Dirty) {}
}
