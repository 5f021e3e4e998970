//! A client's WebSocket, whose incoming bytes count against the memory limit from the moment that they are read.
//!
//! The WebSocket library yields a message only when all of it has arrived. To count it then would let every socket hold
//! `maxBodyBytes` unseen, so the counting is done underneath the library.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::memory::{MemoryFull, Permit};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

/// The most that is read at once, and so the most that can have been read beyond the end of a message.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// Up to this many bytes are read even when the memory is full, so that an interrupt or a ping always gets through.
const ALWAYS_READ_BYTES: usize = 2 * READ_BUFFER_BYTES;
/// How long the rest of a refused message is read and discarded. Closing with it unread would reset the connection,
/// and the client would lose the message that says why.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ClientSocket {
    stream: WebSocketStream<CountingIo>,
    /// A large message has been read or written since the library's buffers were created.
    has_large_buffers: bool,
}

/// A message from the client, with the permit that counts it.
pub(super) struct ClientMessage {
    pub(super) bytes: Bytes,
    pub(super) permit: Permit,
}

/// Why a socket cannot be used any further.
pub(super) enum SocketEnd {
    /// The client has closed it, or the connection has broken.
    Disconnected,
    /// A message is over `maxBodyBytes`.
    MessageTooLarge,
    /// A message did not fit under the memory limit, so the rest of it was not read.
    MemoryFull(MemoryFull),
    /// ferrodex is stopping.
    Stopping,
}

impl From<Error> for SocketEnd {
    fn from(error: Error) -> Self {
        match error {
            Error::Capacity(_) => Self::MessageTooLarge,
            Error::Io(error) => error.downcast().map_or(Self::Disconnected, Self::MemoryFull),
            _ => Self::Disconnected,
        }
    }
}

impl ClientSocket {
    pub(super) async fn new(connection: Upgraded, max_message_bytes: usize, permit: Permit) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_message_size(Some(max_message_bytes))
            .max_frame_size(Some(max_message_bytes));
        Self::over(CountingIo { connection: TokioIo::new(connection), unclaimed: permit }, config).await
    }

    async fn over(io: CountingIo, config: WebSocketConfig) -> Self {
        Self {
            stream: WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await,
            has_large_buffers: false,
        }
    }

    /// Waits for the next text or binary message. Nothing is lost if this is cancelled.
    pub(super) async fn receive(&mut self) -> Result<ClientMessage, SocketEnd> {
        loop {
            let message = self.stream.next().await.ok_or(SocketEnd::Disconnected)??;
            let unclaimed = &mut self.stream.get_mut().unclaimed;
            let permit = unclaimed.split_off(frame_size(message.len()));
            match message {
                Message::Text(_) | Message::Binary(_) => {
                    // A message that came in several frames leaves their extra headers unclaimed.
                    drop(unclaimed.split_off(unclaimed.bytes().saturating_sub(READ_BUFFER_BYTES)));
                    self.has_large_buffers |= message.len() > READ_BUFFER_BYTES;
                    return Ok(ClientMessage { bytes: message.into_data(), permit });
                }
                Message::Close(_) => return Err(SocketEnd::Disconnected),
                Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => {}
            }
        }
    }

    /// Sends each event as one text message.
    pub(super) async fn send(&mut self, events: impl IntoIterator<Item = Bytes>) -> Result<(), SocketEnd> {
        for event in events {
            self.has_large_buffers |= event.len() > READ_BUFFER_BYTES;
            // Every event is JSON that ferrodex has checked or written, so it is UTF-8.
            self.stream.feed(Message::Text(event.try_into().unwrap_or_default())).await?;
        }
        Ok(self.stream.flush().await?)
    }

    /// The library's buffers stay as large as the largest message that has passed through them, which no permit counts.
    /// This replaces them with small ones, unless they hold the start of another message.
    pub(super) async fn shrink_buffers(mut self) -> Self {
        let is_empty = self.stream.get_ref().unclaimed.bytes() == 0;
        if !self.has_large_buffers || !is_empty || self.stream.flush().await.is_err() {
            return self;
        }
        let config = *self.stream.get_config();
        Self::over(self.stream.into_inner(), config).await
    }

    /// Closes the socket, with the code that makes the client do the right thing.
    pub(super) async fn close(mut self, end: SocketEnd) {
        let code = match end {
            SocketEnd::Disconnected => None,
            // At this code Codex falls back to HTTP, where the error names the limit.
            SocketEnd::MessageTooLarge => Some(CloseCode::Size),
            SocketEnd::MemoryFull(_) => Some(CloseCode::Again),
            SocketEnd::Stopping => Some(CloseCode::Away),
        };
        let _ = match code {
            Some(code) => self.stream.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await,
            None => SinkExt::close(&mut self.stream).await,
        };
        if matches!(end, SocketEnd::MemoryFull(_)) {
            let CountingIo { mut connection, unclaimed } = self.stream.into_inner();
            drop(unclaimed);
            let _ = timeout(DRAIN_TIMEOUT, tokio::io::copy(&mut connection, &mut tokio::io::sink())).await;
        }
    }
}

/// The bytes that a client sends for a payload of this length in one frame (RFC 6455, section 5.2).
fn frame_size(payload: usize) -> usize {
    const FIXED_HEADER_AND_MASK: usize = 6;
    let length_field = match payload {
        ..126 => 0,
        126..65_536 => 2,
        _ => 8,
    };
    FIXED_HEADER_AND_MASK + length_field + payload
}

/// A connection that counts what is read from it, and fails a read that the memory limit has no room for.
struct CountingIo {
    connection: TokioIo<Upgraded>,
    /// Counts the bytes that have been read, and are not yet part of a complete message.
    unclaimed: Permit,
}

impl AsyncRead for CountingIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.connection).poll_read(context, buffer))?;
        let total = self.unclaimed.bytes() + buffer.filled().len() - filled_before;
        if total <= ALWAYS_READ_BYTES {
            self.unclaimed.force_to(total);
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(self.unclaimed.grow_to(total).map_err(io::Error::other))
    }
}

impl AsyncWrite for CountingIo {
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
