//! Fits the number of connections to the system's limit on open files.

use std::error::Error;
use std::io;
use std::num::NonZeroUsize;

pub(crate) const ADVICE: &str = "try again, or raise the hard limit on open files (`ulimit -Hn`, or `LimitNOFILE`)";

/// Kept for the listener, the database, the config and the like.
const OTHER_FILES: usize = 32;
/// Kept for the event loop and the idle upstream connections of each worker after the first.
const FILES_PER_WORKER: usize = 8;
/// How many connections beyond the limit get an error response at one time, if there are descriptors enough.
const MAX_REJECTED: usize = 128;

/// How many client connections may be open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConnectionLimits {
    /// `maxConnections`.
    pub(crate) configured: usize,
    pub(crate) served: usize,
    pub(crate) rejected: usize,
    pub(crate) worker_count: NonZeroUsize,
    open_files: usize,
}

impl ConnectionLimits {
    /// First raises the soft limit on open files, which a shell may have set as low as 256, as far as is needed and
    /// allowed.
    pub(crate) fn for_config(max_connections: usize, worker_count: NonZeroUsize) -> Self {
        // Twice the fixed part leaves room for idle connections to upstreams.
        let wanted = max_connections.saturating_mul(2).saturating_add(2 * (other_files(worker_count) + MAX_REJECTED));
        Self::within(raise_limit(wanted), worker_count, max_connections)
    }

    /// A connection that is served takes a second descriptor for its upstream.
    fn within(open_files: usize, worker_count: NonZeroUsize, configured: usize) -> Self {
        let spare = open_files.saturating_sub(other_files(worker_count));
        let rejected = (spare / 8).clamp(1, MAX_REJECTED);
        let served = (spare.saturating_sub(rejected) / 2).max(1).min(configured);
        Self { configured, served, rejected, worker_count, open_files }
    }

    /// What a connection beyond the limit is told.
    pub(crate) fn refusal(&self) -> String {
        let Self { served, open_files, .. } = self;
        if *served == self.configured {
            return format!("ferrodex has {served} connections open; try again, or raise `maxConnections`");
        }
        format!("ferrodex has {served} connections open, and may open only {open_files} files; {ADVICE}")
    }
}

/// The descriptors that are kept for anything but turns.
fn other_files(worker_count: NonZeroUsize) -> usize {
    OTHER_FILES + (worker_count.get() - 1) * FILES_PER_WORKER
}

/// Returns the soft limit that applies afterwards.
#[cfg(unix)]
fn raise_limit(wanted: usize) -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = current.map(|current| current.max(wanted as u64).min(maximum.unwrap_or(u64::MAX)));
    let is_raised = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum }).is_ok();
    let limit = if is_raised { raised } else { current };
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn raise_limit(_wanted: usize) -> usize {
    usize::MAX
}

/// Whether the cause of `error` is that this process or the system has no descriptor left.
pub(crate) fn has_run_out(error: &(dyn Error + 'static)) -> bool {
    // ENFILE and EMFILE, which have no `ErrorKind`, and Winsock's WSAEMFILE.
    let codes: &[i32] = if cfg!(windows) { &[10024] } else { &[23, 24] };
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error()).any(|code| codes.contains(&code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_connections_and_their_upstreams_fit_the_descriptors() {
        for open_files in [64, 128, 256, 1024, 4096] {
            let limits = ConnectionLimits::within(open_files, NonZeroUsize::MIN, 4096);
            assert!(2 * limits.served + limits.rejected + OTHER_FILES <= open_files);
            assert!(limits.refusal().contains("ulimit"));
        }
        assert_eq!(ConnectionLimits::within(1 << 20, NonZeroUsize::MIN, 4096).served, 4096);
    }
}
