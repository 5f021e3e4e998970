//! A WebSocket whose incoming bytes count against the memory limit from the moment that they are read.
//!
//! The WebSocket library yields a message only when all of it has arrived. To count it then would let every socket hold
//! a whole message unseen, so the counting is done underneath the library. A compressed message is counted, and
//! held to the size limit, as it is decompressed.

mod deflate;
mod frames;
mod io;
mod negotiation;

use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::memory::{MemoryFull, Permit};
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::blocking;
use deflate::{Compressor, Decompressor};
use frames::FrameScanner;
use io::CountingIo;
pub(crate) use negotiation::{DEFLATE_OFFER, DeflateTerms};

/// The most that is read at once, and so the most that can have been read beyond the end of a message.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// Compressing takes about this many times as long as the other work on a request of the same size.
const COMPRESSION_WORK_FACTOR: usize = 16;

pub(crate) struct CountedSocket<Connection> {
    stream: WebSocketStream<CountingIo<Connection>>,
    role: Role,
    /// A large message has been read or written since the library's buffers were created.
    has_large_buffers: bool,
    compressor: Option<Compressor>,
    decompressor: Option<Decompressor>,
}

pub(crate) struct SocketLimits {
    pub(crate) max_message_bytes: usize,
    /// How long a message may take to arrive once it has begun. `None` if the caller has a deadline of its own.
    pub(crate) message_timeout: Option<Duration>,
    pub(crate) permit: Permit,
    /// A message of up to this size is read even when the memory is full.
    pub(crate) always_read_bytes: usize,
}

/// Why a socket cannot be read any further.
#[derive(Debug)]
pub(crate) enum ReadError {
    /// A message is over the limit, which this holds.
    TooLarge(usize),
    MemoryFull(MemoryFull),
    Broken(Error),
}

impl<Connection: AsyncRead + AsyncWrite + Unpin> CountedSocket<Connection> {
    pub(crate) async fn new(
        connection: Connection,
        role: Role,
        limits: SocketLimits,
        deflate: Option<DeflateTerms>,
    ) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_message_size(Some(limits.max_message_bytes))
            .max_frame_size(Some(limits.max_message_bytes));
        let decompressor = deflate.map(|_| Decompressor::new(limits.max_message_bytes, limits.always_read_bytes));
        let io = CountingIo::new(connection, limits, deflate.map(|_| FrameScanner::default()));
        let stream = WebSocketStream::from_raw_socket(io, role, Some(config)).await;
        Self { stream, role, has_large_buffers: false, compressor: deflate.and_then(Compressor::new), decompressor }
    }

    /// Waits for the next message of any kind, and returns it with the permit that counts it. Nothing is lost if this
    /// is cancelled.
    pub(crate) async fn next(&mut self) -> Result<(Message, Permit), ReadError> {
        loop {
            if let Some(decompressor) = &mut self.decompressor
                && let Some((bytes, permit)) = decompressor.finish().await?
            {
                return Ok((Message::Binary(bytes), permit));
            }
            let (message, permit) = self.next_as_sent().await?;
            let is_data = message.is_text() || message.is_binary();
            let is_compressed = is_data && self.stream.get_mut().take_is_compressed();
            match &mut self.decompressor {
                Some(decompressor) if is_compressed => decompressor.begin(message.into_data(), permit),
                _ => return Ok((message, permit)),
            }
        }
    }

    async fn next_as_sent(&mut self) -> Result<(Message, Permit), ReadError> {
        let message = match self.stream.next().await.unwrap_or(Err(Error::ConnectionClosed)) {
            Ok(message) => message,
            Err(Error::Capacity(_)) => {
                return Err(ReadError::TooLarge(self.stream.get_config().max_message_size.unwrap_or(0)));
            }
            Err(Error::Io(error)) => {
                return Err(error
                    .downcast()
                    .map_or_else(|other| ReadError::Broken(other.into()), ReadError::MemoryFull));
            }
            Err(error) => return Err(ReadError::Broken(error)),
        };
        self.has_large_buffers |= message.len() > READ_BUFFER_BYTES;
        let size = frame_size(message.len(), self.role);
        let permit = self.stream.get_mut().claim(size, message.is_text() || message.is_binary());
        Ok((message, permit))
    }

    /// Whether a message has begun to arrive, so that its timeout is running.
    pub(crate) fn is_receiving(&self) -> bool {
        self.stream.get_ref().is_receiving()
    }

    /// Sends each of `texts`, which must be UTF-8, as one message.
    pub(crate) async fn send_texts(&mut self, texts: impl IntoIterator<Item = Bytes>) -> Result<(), Error> {
        for text in texts {
            self.has_large_buffers |= text.len() > READ_BUFFER_BYTES;
            let message = self.text_message(text).await?;
            self.stream.feed(message).await?;
        }
        self.stream.flush().await
    }

    /// If this is cancelled, the compressor is lost and later messages go as they are, which the other end allows.
    async fn text_message(&mut self, text: Bytes) -> Result<Message, Error> {
        let Some(mut compressor) = self.compressor.take_if(|_| !text.is_empty()) else {
            return Ok(Message::Text(text.try_into()?));
        };
        let work_bytes = text.len() * COMPRESSION_WORK_FACTOR;
        let (compressed, compressor) =
            blocking::run(work_bytes, move || (compressor.compress(&text), compressor)).await;
        self.compressor = Some(compressor);
        let mut frame = Frame::message(compressed?, OpCode::Data(Data::Text), true);
        frame.header_mut().rsv1 = true;
        Ok(Message::Frame(frame))
    }

    pub(crate) async fn send_control(&mut self, message: Message) -> Result<(), Error> {
        self.stream.send(message).await
    }

    /// Begins the closing handshake, or answers the peer's.
    pub(crate) async fn close(&mut self) -> Result<(), Error> {
        SinkExt::close(&mut self.stream).await
    }

    /// The library's buffers stay as large as the largest message that has passed through them, which no permit counts.
    /// This replaces them with small ones, unless they hold a part of a message.
    pub(crate) async fn shrink_buffers(mut self) -> Self {
        let may_shrink = self.has_large_buffers && self.stream.get_ref().is_empty();
        if !may_shrink || !matches!(self.stream.flush().now_or_never(), Some(Ok(()))) {
            return self;
        }
        let config = *self.stream.get_config();
        let stream = WebSocketStream::from_raw_socket(self.stream.into_inner(), self.role, Some(config)).await;
        Self { stream, has_large_buffers: false, ..self }
    }

    /// Drops the buffers and their permit.
    pub(crate) fn into_connection(self) -> Connection {
        self.stream.into_inner().into_connection()
    }
}

/// The bytes that `reader` gets for a payload of this length in one frame (RFC 6455, section 5.2).
fn frame_size(payload: usize, reader: Role) -> usize {
    const FIXED_HEADER: usize = 2;
    let mask = if reader == Role::Server { 4 } else { 0 };
    let length_field = match payload {
        ..126 => 0,
        126..65_536 => 2,
        _ => 8,
    };
    FIXED_HEADER + mask + length_field + payload
}

#[cfg(test)]
mod tests;
