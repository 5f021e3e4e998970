//! A client's WebSocket: its messages, its pings, and the code with which it closes.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::memory::{MemoryFull, Permit};
use tokio::io::{self, AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::counted_socket::{CountedSocket, DeflateTerms, ReadError, SocketLimits};

/// Up to this many bytes are read even when the memory is full, so that an interrupt or a ping always gets through.
const ALWAYS_READ_BYTES: usize = 32 << 10;
/// How long the rest of a refused message is read and discarded. Closing with it unread would reset the connection,
/// and the client would lose the message that says why.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ClientSocket<Connection> {
    socket: CountedSocket<Connection>,
    /// An idle client is pinged after this long, and has as long again to answer.
    ping_interval: Duration,
    awaits_pong: bool,
}

/// A message from the client, with the permit that counts it.
pub(super) struct ClientMessage {
    pub(super) bytes: Bytes,
    pub(super) permit: Permit,
}

/// Why a socket cannot be used any further.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum SocketEnd {
    /// The client has closed it or does not answer, or the connection has broken.
    Disconnected,
    /// A message is over `maxBodyBytes`.
    MessageTooLarge,
    /// A message took longer than `bodyTimeoutSec`, or stalled while others needed its memory.
    MessageOverdue,
    /// A message did not fit under the memory limit, so the rest of it was not read.
    MemoryFull(MemoryFull),
    /// ferrodex is stopping.
    Stopping,
}

impl From<ReadError> for SocketEnd {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TooLarge(_) => Self::MessageTooLarge,
            ReadError::MemoryFull(full) => Self::MemoryFull(full),
            ReadError::Broken(Error::Io(error)) if error.kind() == ErrorKind::TimedOut => Self::MessageOverdue,
            ReadError::Broken(_) => Self::Disconnected,
        }
    }
}

impl<Connection: AsyncRead + AsyncWrite + Unpin> ClientSocket<Connection> {
    pub(super) async fn new(
        connection: Connection,
        config: &ResolvedConfig,
        permit: Permit,
        deflate: Option<DeflateTerms>,
    ) -> Self {
        let limits = SocketLimits {
            max_message_bytes: config.max_body_bytes,
            message_timeout: Some(config.body_timeout),
            permit,
            always_read_bytes: ALWAYS_READ_BYTES,
        };
        let socket = CountedSocket::new(connection, Role::Server, limits, deflate).await;
        Self { socket, ping_interval: config.header_timeout, awaits_pong: false }
    }

    /// Waits for the next text or binary message. Nothing is lost if this is cancelled.
    pub(super) async fn receive(&mut self) -> Result<ClientMessage, SocketEnd> {
        loop {
            let (message, permit) = self.socket.next().await?;
            self.awaits_pong = false;
            match message {
                Message::Text(_) | Message::Binary(_) => {
                    return Ok(ClientMessage { bytes: message.into_data(), permit });
                }
                Message::Close(_) => return Err(SocketEnd::Disconnected),
                Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => {}
            }
        }
    }

    /// Like [`Self::receive`], for the time between turns, when only a ping can show that the client has vanished.
    pub(super) async fn receive_or_ping(&mut self) -> Result<ClientMessage, SocketEnd> {
        loop {
            if let Ok(received) = timeout(self.ping_interval, self.receive()).await {
                return received;
            }
            if self.socket.is_receiving() {
                continue;
            }
            if self.awaits_pong || self.socket.send_control(Message::Ping(Bytes::new())).await.is_err() {
                return Err(SocketEnd::Disconnected);
            }
            self.awaits_pong = true;
        }
    }

    /// Sends each event as one text message.
    pub(super) async fn send(&mut self, events: impl IntoIterator<Item = Bytes>) -> Result<(), SocketEnd> {
        self.socket.send_texts(events).await.map_err(|_| SocketEnd::Disconnected)
    }

    pub(super) async fn shrink_buffers(self) -> Self {
        Self { socket: self.socket.shrink_buffers().await, ..self }
    }

    /// Closes the socket, with the code that makes the client do the right thing.
    pub(super) async fn close(mut self, end: SocketEnd) {
        let code = match end {
            SocketEnd::Disconnected => None,
            // At this code Codex falls back to HTTP, where the error names the limit.
            SocketEnd::MessageTooLarge => Some(CloseCode::Size),
            SocketEnd::MessageOverdue | SocketEnd::MemoryFull(_) => Some(CloseCode::Again),
            SocketEnd::Stopping => Some(CloseCode::Away),
        };
        let _ = match code {
            Some(code) => self.socket.send_control(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await,
            None => self.socket.close().await,
        };
        if matches!(end, SocketEnd::MemoryFull(_)) {
            let mut connection = self.socket.into_connection();
            let _ = timeout(DRAIN_TIMEOUT, io::copy(&mut connection, &mut io::sink())).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use ferrodex_core::memory::MemoryLimit;
    use futures_util::StreamExt;
    use tokio::io::{AsyncWriteExt, DuplexStream};
    use tokio::time::Instant;
    use tokio_tungstenite::WebSocketStream;

    use super::*;

    const LIMIT: usize = 100_000;

    async fn connect(memory: &MemoryLimit) -> (ClientSocket<DuplexStream>, DuplexStream) {
        let (server, client) = io::duplex(LIMIT);
        (ClientSocket::new(server, &ResolvedConfig::default(), memory.permit(LIMIT), None).await, client)
    }

    /// Sends a part of a message of 65,535 bytes.
    async fn send_part(client: &mut DuplexStream) {
        client.write_all(b"\x81\xfe\xff\xff\0\0\0\0").await.unwrap();
        client.write_all(&vec![b' '; 60_000]).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn half_a_message_is_given_up_after_the_body_timeout() {
        let (mut socket, mut client) = connect(&MemoryLimit::default()).await;
        let started = Instant::now();
        send_part(&mut client).await;
        assert_eq!(socket.receive_or_ping().await.err(), Some(SocketEnd::MessageOverdue));
        assert_eq!(started.elapsed().as_secs(), ResolvedConfig::default().body_timeout.as_secs());
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_message_gives_way_only_when_its_memory_is_needed() {
        let memory = MemoryLimit::default();
        let (mut socket, mut client) = connect(&memory).await;
        let pause = Duration::from_secs(10);
        send_part(&mut client).await;
        assert!(timeout(pause, socket.receive()).await.is_err());
        client.write_all(&[b' '; 5535]).await.unwrap();
        assert_eq!(socket.receive().await.unwrap().bytes.len(), 65_535);

        send_part(&mut client).await;
        assert!(timeout(pause, socket.receive()).await.is_err());
        memory.permit(LIMIT).grow_to(LIMIT).unwrap();
        assert_eq!(timeout(pause, socket.receive()).await.unwrap().err(), Some(SocketEnd::MessageOverdue));
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_client_is_kept_for_as_long_as_it_answers_pings() {
        let (mut socket, client) = connect(&MemoryLimit::default()).await;
        let mut client = WebSocketStream::from_raw_socket(client, Role::Client, None).await;
        let started = Instant::now();
        // A read sends the answer to the ping before it, so the third ping gets none.
        let read_three_pings = client.by_ref().take(3).count();
        let (end, _) = tokio::join!(socket.receive_or_ping(), read_three_pings);
        assert_eq!(end.err(), Some(SocketEnd::Disconnected));
        assert_eq!(started.elapsed(), 4 * ResolvedConfig::default().header_timeout);
    }
}
