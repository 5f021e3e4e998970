//! A request's body, read whole and decoded within the limits.

use std::io::{self, Read};

use axum::body::Body;
use bytes::{Buf, Bytes};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_wire::reply::ErrorResponse;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::error_response;
use crate::limits::memory::Permit;
use crate::state::State;

/// How much is decoded at a time. The first step takes about a millisecond, so it runs on the async thread.
const STEP: usize = 2 << 20;

/// The decoded body. It counts against `maxInFlightBytes` until its last slice is dropped.
pub(crate) async fn read(headers: &HeaderMap, body: Body, state: &State) -> Result<Bytes, ErrorResponse> {
    Ok(read_keeping_zstd(headers, body, state).await?.0)
}

/// Also returns the body as it was sent, if that was zstd.
pub(crate) async fn read_keeping_zstd(
    headers: &HeaderMap,
    body: Body,
    state: &State,
) -> Result<(Bytes, Option<Bytes>), ErrorResponse> {
    let config = state.config.load_full();
    let buffer = || Buffer::new(&config, state);
    let Ok(sent) = timeout(config.body_timeout, collect(body, buffer())).await else {
        let seconds = config.body_timeout.as_secs();
        let message = format!("the request body took over {seconds} s to arrive; try again, or raise `bodyTimeoutSec`");
        return Err(error_response::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", &message));
    };
    let sent = sent?;
    let encoding = headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let packed = (encoding.as_deref() == Some(b"zstd")).then(|| sent.clone());
    let decoded = match encoding.as_deref() {
        None | Some(b"" | b"identity") => Ok(sent),
        Some(b"zstd") => decode(zstd::Decoder::with_buffer(sent.reader()).map_err(undecodable)?, buffer()).await,
        Some(b"gzip" | b"x-gzip") => decode(MultiGzDecoder::new(sent.reader()), buffer()).await,
        Some(_) => {
            let message = "ferrodex cannot read this Content-Encoding; send zstd, gzip or none";
            Err(error_response::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message))
        }
    };
    Ok((decoded?, packed))
}

async fn collect(mut body: Body, mut buffer: Buffer) -> Result<Bytes, ErrorResponse> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    buffer.allow(declared)?;
    buffer.bytes.reserve_exact(declared);
    while let Some(frame) = body.frame().await {
        let cut = |_| error_response::new(StatusCode::BAD_REQUEST, "incomplete_body", "the request body was cut off");
        if let Some(data) = frame.map_err(cut)?.data_ref() {
            buffer.allow(buffer.bytes.len() + data.len())?;
            buffer.bytes.extend_from_slice(data);
        }
    }
    Ok(buffer.freeze())
}

async fn decode(mut decoder: impl Read + Send + 'static, mut buffer: Buffer) -> Result<Bytes, ErrorResponse> {
    if !buffer.step(&mut decoder)? {
        return Ok(buffer.freeze());
    }
    let rest = spawn_blocking(move || {
        while buffer.step(&mut decoder)? {}
        Ok(buffer.freeze())
    });
    rest.await.map_err(|error| undecodable(error.into()))?
}

fn undecodable(error: io::Error) -> ErrorResponse {
    let message = format!("the request body does not match its Content-Encoding: {error}");
    error_response::new(StatusCode::BAD_REQUEST, "invalid_encoding", &message)
}

/// A buffer within both the limit of one body and the budget of all.
struct Buffer {
    bytes: Vec<u8>,
    share: Permit,
    limit: usize,
}

impl Buffer {
    fn new(config: &ResolvedConfig, state: &State) -> Self {
        Self { bytes: Vec::new(), share: state.memory.share(config.max_in_flight_bytes), limit: config.max_body_bytes }
    }

    fn allow(&mut self, length: usize) -> Result<(), ErrorResponse> {
        if length > self.limit {
            let message =
                format!("the request body is over ferrodex's limit of {} bytes; raise `maxBodyBytes`", self.limit);
            return Err(error_response::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", &message));
        }
        self.share.grow_to(length)
    }

    /// Decodes up to [`STEP`] bytes, and tells whether more may follow.
    fn step(&mut self, decoder: &mut impl Read) -> Result<bool, ErrorResponse> {
        let added = decoder.take(STEP as u64).read_to_end(&mut self.bytes).map_err(undecodable)?;
        self.allow(self.bytes.len())?;
        Ok(added == STEP)
    }

    fn freeze(self) -> Bytes {
        self.share.covering(self.bytes)
    }
}
