//! Finding and ending a jail's processes. macOS has no pid namespace, and a process can leave its
//! group, its session and its parent. It cannot leave its profile, so that is what it is known by.

use std::collections::HashSet;
use std::ffi::CString;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process that is stuck in the kernel ends when it comes out, and is not waited for beyond this.
const PATIENCE: Duration = Duration::from_secs(10);

/// The name of a Mach service that one jail's profile allows.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Mark(pub String);

impl Mark {
    pub fn new() -> Mark {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Mark(format!("brig.jail.{}.{now}", std::process::id()))
    }

    /// A process outside any sandbox may look up every name, so a second name must be refused.
    pub fn is_on(&self, pid: Pid) -> bool {
        let may_look_up = |name: String| kernel::may_look_up(pid, &CString::new(name).ok()?);
        may_look_up(format!("{}.other", self.0)) == Some(false) && may_look_up(self.0.clone()) == Some(true)
    }

    pub fn end_all(&self) {
        sweep(kernel::processes, |pid| self.is_on(pid) && kill(pid, Signal::SIGKILL).is_ok());
    }
}

/// `end` kills a process if it is the jail's. One may fork and exit between the listing and its turn,
/// so the sweep is over only when a listing holds nothing but outsiders that were seen before.
fn sweep(mut list: impl FnMut() -> Vec<Pid>, mut end: impl FnMut(Pid) -> bool) {
    let (start, mut outsiders) = (Instant::now(), HashSet::new());
    while start.elapsed() < PATIENCE {
        let listed = list();
        if listed.iter().all(|pid| outsiders.contains(pid)) {
            return;
        }
        outsiders = listed.into_iter().filter(|pid| outsiders.contains(pid) || !end(*pid)).collect();
    }
}

#[cfg(target_os = "macos")]
mod kernel {
    use std::ffi::{CStr, c_char, c_int};

    use nix::unistd::Pid;

    const FILTER_GLOBAL_NAME: c_int = 2;
    /// Pids end at 99,999.
    const MOST_PROCESSES: usize = 100_000;

    unsafe extern "C" {
        static SANDBOX_CHECK_NO_REPORT: c_int;
        fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
    }

    /// `None` if the kernel does not say, as for a process that has ended.
    pub fn may_look_up(pid: Pid, service: &CStr) -> Option<bool> {
        // SAFETY: this filter takes one C string, both strings outlive the call, and the flag is a constant.
        let verdict = unsafe {
            let filter = FILTER_GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT;
            sandbox_check(pid.as_raw(), c"mach-lookup".as_ptr(), filter, service.as_ptr())
        };
        (verdict >= 0).then_some(verdict == 0)
    }

    pub fn processes() -> Vec<Pid> {
        let mut pids: Vec<libc::pid_t> = vec![0; MOST_PROCESSES];
        // SAFETY: the call writes no more than the number of bytes that it is given, which the buffer has.
        let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int) };
        pids.into_iter().take(count.max(0) as usize).filter(|pid| *pid > 1).map(Pid::from_raw).collect()
    }
}

/// Other kernels have no Seatbelt, so no process has a mark.
#[cfg(not(target_os = "macos"))]
mod kernel {
    use nix::unistd::Pid;

    pub fn may_look_up(_: Pid, _: &std::ffi::CStr) -> Option<bool> {
        None
    }

    pub fn processes() -> Vec<Pid> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn process_that_keeps_changing_its_pid_is_caught_and_strangers_are_asked_once() {
        let (outsider, hopper, mut asked) = (Pid::from_raw(7), Cell::new(Some(100)), 0);
        let list = || [outsider].into_iter().chain(hopper.get().map(Pid::from_raw)).collect();
        sweep(list, |pid| {
            asked += usize::from(pid == outsider);
            // Five times it has forked and exited just before its turn.
            hopper.set(hopper.get().map(|own| own + i32::from(own == pid.as_raw() && own < 105)));
            hopper.get() == Some(pid.as_raw()) && hopper.take().is_some()
        });
        assert_eq!((hopper.get(), asked), (None, 1));
    }
}
