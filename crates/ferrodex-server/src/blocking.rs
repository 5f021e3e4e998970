//! Moves long computations off a worker's thread, which serves many streams.

use std::future::pending;

use tokio::task::spawn_blocking;

/// Work on this many bytes takes milliseconds. Less is quicker to do in place than to hand to another thread.
const LARGE_BYTES: usize = 2 << 20;

/// Runs `work`, whose cost grows with `bytes`. A panic in it reaches the caller, on whichever thread it ran.
pub(crate) async fn run<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES {
        return work();
    }
    match spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => pending().await,
    }
}
