//! Reads and decompresses a request's body, within `maxBodyBytes`, `maxInFlightBytes` and `bodyTimeoutSec`.

use std::io::{self, Read};

use axum::body::Body;
use bytes::{Buf, Bytes};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::memory::{MemoryLimit, Permit};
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

/// Each buffer counts against the memory limit until its last slice is dropped.
pub(crate) struct RequestBody {
    pub(crate) decoded: Bytes,
    /// The body as it was sent, if it was compressed with zstd.
    pub(crate) as_zstd: Option<Bytes>,
}

pub(crate) async fn read(
    headers: &HeaderMap,
    body: Body,
    config: &ResolvedConfig,
    memory: &MemoryLimit,
) -> Result<RequestBody, ErrorResponse> {
    let new_buffer = || LimitedBuffer::new(config, memory);
    let Ok(as_sent) = timeout(config.body_timeout, collect(body, new_buffer())).await else {
        let seconds = config.body_timeout.as_secs();
        let message = format!("the request body took over {seconds} s to arrive; try again, or raise `bodyTimeoutSec`");
        return Err(error_response::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", &message));
    };
    let as_sent = as_sent?;
    let encoding = headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    match encoding.as_deref() {
        None | Some(b"" | b"identity") => Ok(RequestBody { decoded: as_sent, as_zstd: None }),
        Some(b"zstd") => {
            let decoder = zstd::Decoder::with_buffer(as_sent.clone().reader()).map_err(invalid_encoding)?;
            Ok(RequestBody { decoded: decompress(decoder, new_buffer()).await?, as_zstd: Some(as_sent) })
        }
        Some(b"gzip" | b"x-gzip") => {
            let decoder = MultiGzDecoder::new(as_sent.reader());
            Ok(RequestBody { decoded: decompress(decoder, new_buffer()).await?, as_zstd: None })
        }
        Some(_) => {
            let message = "ferrodex cannot read this Content-Encoding; send zstd, gzip or none";
            Err(error_response::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message))
        }
    }
}

async fn collect(mut body: Body, mut buffer: LimitedBuffer) -> Result<Bytes, ErrorResponse> {
    let declared_length = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    buffer.make_room_for(declared_length)?;
    buffer.bytes.reserve_exact(declared_length);
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else {
            return Err(error_response::new(
                StatusCode::BAD_REQUEST,
                "incomplete_body",
                "the request body was cut off",
            ));
        };
        if let Some(data) = frame.data_ref() {
            buffer.make_room_for(buffer.bytes.len() + data.len())?;
            buffer.bytes.extend_from_slice(data);
        }
    }
    Ok(buffer.into_bytes())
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

    /// Checks that the buffer may have `length` bytes in all.
    fn make_room_for(&mut self, length: usize) -> Result<(), ErrorResponse> {
        if length > self.max_bytes {
            let limit = self.max_bytes;
            let message = format!("the request body is over ferrodex's limit of {limit} bytes; raise `maxBodyBytes`");
            return Err(error_response::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", &message));
        }
        self.permit.grow_to(length).map_err(error_response::of_full_memory)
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
