//! Reads and decompresses a request's body, within `maxBodyBytes`, `maxInFlightBytes` and `bodyTimeoutSec`.

use std::io::{self, Read};

use axum::body::Body;
use bytes::{Buf, Bytes};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::memory::{MemoryLimit, Permit, STALLED_AFTER};
use ferrodex_wire::reply::ErrorResponse;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::error_response;

/// How much is decompressed at a time. One step takes about a millisecond, so the first runs on the event thread.
const STEP_BYTES: usize = 2 << 20;
/// A declared length is believed up to this size, or up to [`RESERVE_FACTOR`] times what has arrived.
const FIRST_RESERVE_BYTES: usize = 2 << 20;
const RESERVE_FACTOR: usize = 8;

/// Each buffer counts against the memory limit until its last slice is dropped.
pub(crate) struct RequestBody {
    pub(crate) decoded: Bytes,
    /// The body as it was sent, if it was compressed with zstd.
    pub(crate) zstd_body: Option<Bytes>,
}

pub(crate) async fn read(
    headers: &HeaderMap,
    body: Body,
    config: &ResolvedConfig,
    memory: &MemoryLimit,
) -> Result<RequestBody, ErrorResponse> {
    let new_buffer = || LimitedBuffer::new(config, memory);
    let collected = timeout(config.body_timeout, collect(body, config, memory)).await;
    let as_sent = collected.map_err(|_| overdue(config))??;
    let encoding = headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    match encoding.as_deref() {
        None | Some(b"" | b"identity") => Ok(RequestBody { decoded: as_sent, zstd_body: None }),
        Some(b"zstd") => {
            let decoder = zstd::Decoder::with_buffer(as_sent.clone().reader()).map_err(invalid_encoding)?;
            Ok(RequestBody { decoded: decompress(decoder, new_buffer()).await?, zstd_body: Some(as_sent) })
        }
        Some(b"gzip" | b"x-gzip") => {
            let decoder = MultiGzDecoder::new(as_sent.reader());
            Ok(RequestBody { decoded: decompress(decoder, new_buffer()).await?, zstd_body: None })
        }
        Some(_) => {
            let message = "ferrodex cannot read this Content-Encoding; send zstd, gzip or none";
            Err(error_response::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message))
        }
    }
}

/// The error for a request that has taken too long to arrive.
pub(crate) fn overdue(config: &ResolvedConfig) -> ErrorResponse {
    let message = format!(
        "the request took over {} s to arrive, or stalled while others needed its memory; try again, or raise \
         `bodyTimeoutSec`",
        config.body_timeout.as_secs()
    );
    error_response::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", &message)
}

async fn collect(mut body: Body, config: &ResolvedConfig, memory: &MemoryLimit) -> Result<Bytes, ErrorResponse> {
    let mut buffer = LimitedBuffer::new(config, memory);
    let declared_length = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    buffer.check_length(declared_length)?;
    // hyper keeps its read buffer for the life of the connection. It would double that buffer if it had it to itself,
    // so each piece is held until the next has come.
    let mut _previous_piece = None;
    loop {
        let frame = if let Ok(frame) = timeout(STALLED_AFTER, body.frame()).await {
            frame
        } else {
            let size = buffer.bytes.len();
            let stalled = memory.keep_evictable(buffer, size);
            let frame = body.frame().await;
            buffer = stalled.take().ok_or_else(|| overdue(config))?;
            frame
        };
        let Some(frame) = frame else { return Ok(buffer.into_bytes()) };
        let Ok(frame) = frame else {
            let message = "the request body was cut off";
            return Err(error_response::new(StatusCode::BAD_REQUEST, "incomplete_body", message));
        };
        if let Ok(piece) = frame.into_data() {
            buffer.append(&piece, declared_length)?;
            _previous_piece = Some(piece);
        }
    }
}

/// A body that takes more than one step is finished on another thread.
async fn decompress(
    mut decoder: impl Read + Send + 'static,
    mut buffer: LimitedBuffer,
) -> Result<Bytes, ErrorResponse> {
    let has_more = buffer.read_step(&mut decoder)?;
    if !has_more {
        return Ok(buffer.into_bytes());
    }
    let rest = spawn_blocking(move || {
        while buffer.read_step(&mut decoder)? {}
        Ok(buffer.into_bytes())
    });
    rest.await.map_err(|error| invalid_encoding(error.into()))?
}

fn invalid_encoding(error: io::Error) -> ErrorResponse {
    let message = format!("the request body does not match its Content-Encoding: {error}");
    error_response::new(StatusCode::BAD_REQUEST, "invalid_encoding", &message)
}

/// A buffer that stays within both the limit for one body and the memory limit for all.
struct LimitedBuffer {
    bytes: Vec<u8>,
    permit: Permit,
    max_bytes: usize,
}

impl LimitedBuffer {
    fn new(config: &ResolvedConfig, memory: &MemoryLimit) -> Self {
        Self { bytes: Vec::new(), permit: memory.permit(config.max_in_flight_bytes), max_bytes: config.max_body_bytes }
    }

    fn check_length(&self, length: usize) -> Result<(), ErrorResponse> {
        if length > self.max_bytes {
            let limit = self.max_bytes;
            let message = format!("the request body is over ferrodex's limit of {limit} bytes; raise `maxBodyBytes`");
            return Err(error_response::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", &message));
        }
        Ok(())
    }

    /// Checks that the buffer may have `length` bytes in all, and counts them.
    fn make_room_for(&mut self, length: usize) -> Result<(), ErrorResponse> {
        self.check_length(length)?;
        self.permit.grow_to(length).map_err(error_response::of_full_memory)
    }

    fn append(&mut self, data: &[u8], declared_length: usize) -> Result<(), ErrorResponse> {
        let length = self.bytes.len() + data.len();
        self.make_room_for(length)?;
        if length > self.bytes.capacity() {
            let expected_length = declared_length.min(FIRST_RESERVE_BYTES.max(RESERVE_FACTOR * length));
            self.bytes.reserve_exact(expected_length.saturating_sub(self.bytes.len()));
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    /// Reads up to [`STEP_BYTES`] from `decoder`, and returns whether more may follow.
    fn read_step(&mut self, decoder: &mut impl Read) -> Result<bool, ErrorResponse> {
        let added = decoder.take(STEP_BYTES as u64).read_to_end(&mut self.bytes).map_err(invalid_encoding)?;
        self.make_room_for(self.bytes.len())?;
        Ok(added == STEP_BYTES)
    }

    fn into_bytes(self) -> Bytes {
        self.permit.attach_to(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::stream::{self, StreamExt};
    use tokio::time::sleep;

    use super::*;

    /// Sends 600 bytes, and another 100 after ten seconds.
    fn stalling_body() -> Body {
        let late = stream::once(async { sleep(Duration::from_secs(10)).await }).map(|()| vec![0; 100]);
        Body::from_stream(stream::iter([vec![0; 600]]).chain(late).map(io::Result::Ok))
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_body_gives_way_only_when_its_memory_is_needed() {
        let mut config = ResolvedConfig::default();
        config.max_in_flight_bytes = 1000;
        let memory = MemoryLimit::default();
        for (other_bytes, expected) in [(400, Ok(700)), (401, Err(408))] {
            let other = async {
                sleep(Duration::from_secs(1)).await;
                collect(vec![0; other_bytes].into(), &config, &memory).await.is_ok()
            };
            let (stalled, is_other_read) = tokio::join!(collect(stalling_body(), &config, &memory), other);
            assert!(is_other_read);
            assert_eq!(stalled.map(|bytes| bytes.len()).map_err(|error| error.status), expected);
        }
    }
}
