//! Sharing a short job among the cores, and data among threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

const THREAD_LIMIT: usize = 16;

/// Runs `work` here and on further threads, up to `wanted` in all and one a core. Each must take its share from a
/// common queue, since a thread may fail to start.
pub fn share<T: Send>(wanted: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    // Asking for the number of cores reads several files.
    let cores = (wanted > 1).then(std::thread::available_parallelism).and_then(Result::ok).map_or(1, usize::from);
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, &work).ok();
        let others = Vec::from_iter((1..cores.min(wanted).min(THREAD_LIMIT)).filter_map(start));
        let joined =
            others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        std::iter::once(work()).chain(joined).collect()
    })
}

/// Nothing that brig does under a lock can leave its data half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
