//! The connection underneath a [`CountedSocket`](super::CountedSocket).

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ferrodex_core::memory::{Evictable, Permit, STALLED_AFTER};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::frames::FrameScanner;
use super::{READ_BUFFER_BYTES, SocketLimits};

/// Counts what is read. A read fails if the memory limit has no room for it, or if its message is overdue.
pub(super) struct CountingIo<Connection> {
    connection: Connection,
    /// Counts the bytes that have been read, and are not yet part of a complete message.
    unclaimed: Permit,
    always_read_bytes: usize,
    message_timeout: Option<Duration>,
    /// Set while a message that has a timeout is arriving.
    arrival: Option<Arrival>,
    /// Set if messages may be compressed.
    frames: Option<FrameScanner>,
}

struct Arrival {
    deadline: Instant,
    last_read_at: Instant,
    /// Fires every [`STALLED_AFTER`].
    timer: Pin<Box<Sleep>>,
    /// While the sender stalls, the unclaimed bytes are counted here, so that others can take their room.
    stalled: Option<Evictable<Permit>>,
}

impl<Connection> CountingIo<Connection> {
    pub(super) fn new(connection: Connection, limits: SocketLimits, frames: Option<FrameScanner>) -> Self {
        let SocketLimits { permit, always_read_bytes, message_timeout, .. } = limits;
        Self { connection, unclaimed: permit, always_read_bytes, message_timeout, arrival: None, frames }
    }

    /// Call this once for each data message, in order.
    pub(super) fn take_is_compressed(&mut self) -> bool {
        self.frames.as_mut().is_some_and(FrameScanner::take_is_compressed)
    }

    /// Returns the permit for a message that is complete. A control message may come between the frames of another.
    pub(super) fn claim(&mut self, bytes: usize, is_data: bool) -> Permit {
        let permit = self.unclaimed.split_off(bytes);
        let beyond_one_read = self.unclaimed.bytes().saturating_sub(READ_BUFFER_BYTES);
        if is_data && beyond_one_read > 0 {
            // A message that came in several frames leaves their extra headers unclaimed.
            drop(self.unclaimed.split_off(beyond_one_read));
        }
        if is_data || beyond_one_read == 0 {
            self.arrival = None;
        }
        permit
    }

    pub(super) fn is_receiving(&self) -> bool {
        self.arrival.is_some()
    }

    /// Whether every byte that was read belongs to a message that has been claimed.
    pub(super) fn is_empty(&self) -> bool {
        self.unclaimed.bytes() == 0 && self.arrival.is_none()
    }

    pub(super) fn into_connection(self) -> Connection {
        self.connection
    }

    fn count_read(&mut self, bytes: usize) -> io::Result<()> {
        if let Some(timeout) = self.message_timeout {
            let now = Instant::now();
            let begin = || Arrival {
                deadline: now + timeout,
                last_read_at: now,
                timer: Box::pin(sleep(STALLED_AFTER)),
                stalled: None,
            };
            self.arrival.get_or_insert_with(begin).last_read_at = now;
        }
        self.unclaimed.resize(self.unclaimed.bytes() + bytes, self.always_read_bytes).map_err(io::Error::other)
    }

    /// Runs while there is nothing to read. It is ready only with the error for an overdue message.
    fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(arrival) = &mut self.arrival else { return Poll::Pending };
        let now = Instant::now();
        if now >= arrival.deadline {
            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
        }
        while arrival.timer.as_mut().poll(context).is_ready() {
            arrival.timer.as_mut().reset(Instant::now() + STALLED_AFTER);
        }
        if now >= arrival.last_read_at + STALLED_AFTER {
            arrival.stalled = Some(self.unclaimed.make_evictable());
        }
        Poll::Pending
    }
}

impl<Connection: AsyncRead + Unpin> AsyncRead for CountingIo<Connection> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(stalled) = self.arrival.as_mut().and_then(|arrival| arrival.stalled.take()) {
            self.unclaimed = stalled.take().ok_or(ErrorKind::TimedOut)?;
        }
        let filled_before = buffer.filled().len();
        if Pin::new(&mut self.connection).poll_read(context, buffer)?.is_pending() {
            return self.poll_deadline(context);
        }
        let read = &mut buffer.filled_mut()[filled_before..];
        if let Some(frames) = &mut self.frames {
            frames.scan(read);
        }
        Poll::Ready(self.count_read(read.len()))
    }
}

impl<Connection: AsyncWrite + Unpin> AsyncWrite for CountingIo<Connection> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(context)
    }
}
