//! Keeps a connection's read buffer small while its reply streams.
//!
//! hyper enlarges the buffer while reads fill it, and shrinks it only after several short reads. A connection that has
//! read a large body would therefore hold the largest buffer for the whole reply. So the end of each body is read in
//! short pieces.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// The largest that the buffer gets. This also bounds a request's headers.
pub(super) const MAX_BUFFER_BYTES: usize = 64 << 10;
/// Just under hyper's smallest buffer.
const SHORT_READ_BYTES: u64 = 8000;
/// This much of a body is read in short pieces. It is enough to use up the last large buffer.
const TAIL_BYTES: u64 = 96 << 10;

/// How much of the current request's body is still to be read. It is 0 if that is not known.
#[derive(Clone, Default)]
pub(super) struct UnreadBody(Arc<AtomicU64>);

impl UnreadBody {
    pub(super) fn set(&self, bytes: u64) {
        self.0.store(bytes, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A stream that limits the size of its reads near the end of a body.
pub(super) struct ShortTailReads<S> {
    pub(super) stream: S,
    pub(super) unread: UnreadBody,
}

impl<S: AsyncRead + Unpin> AsyncRead for ShortTailReads<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let unread = self.unread.get();
        let limit = if unread == 0 { u64::MAX } else { unread.saturating_sub(TAIL_BYTES).max(SHORT_READ_BYTES) };
        let mut limited = (&mut self.stream).take(limit);
        ready!(Pin::new(&mut limited).poll_read(context, buffer))?;
        let bytes_read = limit - limited.limit();
        self.unread.set(unread.saturating_sub(bytes_read));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ShortTailReads<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::pending;
    use std::sync::atomic::AtomicUsize;
    use std::time::Duration;

    use ferrodex_core::config::ResolvedConfig;
    use ferrodex_core::memory::MemoryLimit;
    use http::{Request, Response};
    use hyper::body::{Body as _, Incoming};
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::time::timeout;

    use super::*;
    use crate::listener::body;

    /// Follows the request on the connection. It never has data, and notes how much room each read offers.
    struct Silence(Arc<AtomicUsize>);

    impl AsyncRead for Silence {
        fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
            self.0.store(buffer.remaining(), Ordering::Relaxed);
            Poll::Pending
        }
    }

    /// The room in hyper's read buffer while it waits for the reply to a request with a body of `length` bytes.
    async fn room_after_body(length: usize) -> usize {
        let head = format!("POST / HTTP/1.1\r\ncontent-length: {length}\r\n\r\n");
        let request = [head.as_bytes(), &vec![b' '; length]].concat();
        let room = Arc::new(AtomicUsize::new(0));
        let unread = UnreadBody::default();
        let short_reads = ShortTailReads { stream: &request[..], unread: unread.clone() };
        let stream = tokio::io::join(short_reads.chain(Silence(Arc::clone(&room))), tokio::io::sink());
        let service = service_fn(|request: Request<Incoming>| {
            unread.set(request.body().size_hint().lower());
            async move {
                let (head, body) = request.map(axum::body::Body::new).into_parts();
                let read = body::read(&head.headers, body, &ResolvedConfig::default(), &MemoryLimit::default()).await;
                assert_eq!(read.unwrap().decoded.len(), length);
                pending::<Result<Response<String>, Infallible>>().await
            }
        });
        let connection =
            http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).serve_connection(TokioIo::new(stream), service);
        timeout(Duration::from_secs(1), connection).await.unwrap_err();
        room.load(Ordering::Relaxed)
    }

    #[tokio::test(start_paused = true)]
    async fn the_read_buffer_is_small_again_after_a_body_of_any_size() {
        for length in [100, 30_000, 110_000, 200_000, 1_234_567] {
            let room = room_after_body(length).await;
            assert!((1..=16 << 10).contains(&room), "{room} bytes after a body of {length}");
        }
    }
}
