//! Sharing a short job among the cores, keeping a slow one off the runtime, and sharing data among threads.

use std::io;
use std::panic::resume_unwind;
use std::sync::{Mutex, MutexGuard, PoisonError};

const THREAD_LIMIT: usize = 16;

/// The result of `work` for each item, in any order. Each `worth_a_thread` items get a thread, up to one a core.
pub fn map<'a, I: Sync, T: Send>(items: &'a [I], worth_a_thread: usize, work: impl Fn(&'a I) -> T + Sync) -> Vec<T> {
    let wanted = items.len() / worth_a_thread;
    // Asking for the number of cores reads several files.
    let cores = (wanted > 1).then(std::thread::available_parallelism).and_then(Result::ok).map_or(1, usize::from);
    // The queue is common, since a thread may fail to start.
    let queue = Mutex::new(items.chunks(worth_a_thread.div_ceil(4)));
    let drain = || Vec::from_iter(std::iter::from_fn(|| locked(&queue).next()).flatten().map(&work));
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, drain).ok();
        let others = Vec::from_iter((1..cores.min(wanted).min(THREAD_LIMIT)).filter_map(start));
        let joined = others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        drain().into_iter().chain(joined).collect()
    })
}

/// Runs `work`, which may block, while the runtime goes on. It gets a thread of its own, since a jail can fill
/// the pool of `spawn_blocking` with slow DNS lookups. If the caller gives up, that thread drops the result.
pub async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    result.await.map_err(|_| io::Error::other("a thread ended before its work was done"))
}

/// Nothing that brig does under a lock can leave its data half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    #[tokio::test]
    async fn timers_fire_while_work_blocks() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let work = super::off_runtime(move || receiver.recv_timeout(Duration::from_secs(10)));
        let timer = async {
            tokio::time::sleep(Duration::from_millis(10)).await;
            sender.send("fired")
        };
        assert_eq!(tokio::join!(work, timer).0.unwrap(), Ok("fired"));
    }
}
