//! Sharing a short job among the cores, keeping a slow one off the runtime, and sharing data among threads.

use std::io;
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
