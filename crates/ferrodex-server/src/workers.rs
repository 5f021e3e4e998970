//! The threads that serve connections.
//!
//! Each has a runtime of its own. A connection stays on one worker together with its turns and their upstream
//! connections, so streaming an event wakes no other thread.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The size of a main thread's stack on Linux.
const STACK_BYTES: usize = 8 << 20;

/// Dropping this ends the threads, and with them whatever still runs there.
pub(crate) struct Workers {
    workers: Vec<Worker>,
    _stop_on_drop: DropGuard,
}

pub(crate) struct Worker {
    pub(crate) runtime: Handle,
    /// Each of its connections holds a clone of this.
    pub(crate) connections: Arc<()>,
}

impl Workers {
    /// The calling thread is the first of the `count` workers.
    pub(crate) async fn start(count: NonZeroUsize) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let mut runtimes = vec![Handle::current()];
        for number in 1..count.get() {
            runtimes.push(start_thread(number, stop.clone()).await?);
        }
        let workers = runtimes.into_iter().map(|runtime| Worker { runtime, connections: Arc::default() }).collect();
        Ok(Self { workers, _stop_on_drop: stop_on_drop })
    }

    pub(crate) fn least_busy(&self) -> &Worker {
        let least_busy = self.workers.iter().min_by_key(|worker| Arc::strong_count(&worker.connections));
        least_busy.expect("the first thread is always a worker")
    }
}

impl Worker {
    /// Moves `stream` from the calling thread's event loop to this worker's.
    pub(crate) fn take_over(&self, stream: TcpStream) -> io::Result<TcpStream> {
        if self.runtime.id() == Handle::current().id() {
            return Ok(stream);
        }
        let _registers_with_worker = self.runtime.enter();
        TcpStream::from_std(stream.into_std()?)
    }
}

async fn start_thread(number: usize, stop: CancellationToken) -> io::Result<Handle> {
    let (sender, started) = oneshot::channel();
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(stop.cancelled());
            runtime.shutdown_background();
        }
        Err(error) => _ = sender.send(Err(error)),
    };
    thread::Builder::new().name(format!("worker-{number}")).stack_size(STACK_BYTES).spawn(run)?;
    started.await.map_err(io::Error::other)?
}
