//! zstd for request bodies: on their way upstream, and in memory while their answer streams.

use std::sync::Arc;

use bytes::Bytes;
use ferrodex_core::turn::{BodyCompression, RestoreRequest, TurnEnvironment, UpstreamRequest};
use ferrodex_wire::json::Document;

use super::admit;
use super::context::RequestContext;
use crate::blocking;

/// The fastest level that still compresses text well.
const LEVEL: i32 = 1;

/// Compresses the body of `request`, if the turn asked for that.
pub(super) async fn for_upstream(request: &mut UpstreamRequest) {
    let compressed = match std::mem::take(&mut request.compression) {
        BodyCompression::None => None,
        BodyCompression::ClientsZstd(as_sent) => Some(as_sent),
        BodyCompression::Zstd => {
            let body = request.body.clone();
            blocking::run(body.len(), move || zstd::bulk::compress(&body.into_bytes(), LEVEL).ok().map(Bytes::from))
                .await
        }
    };
    if let Some(compressed) = compressed {
        request.body = compressed.into();
        request.protocol_headers.push(("content-encoding", "zstd".to_owned()));
    }
}

/// Keeps a client's `body` compressed, and returns the function that reads the request from it again.
pub(super) async fn in_memory(
    body: Bytes,
    zstd_body: Option<Bytes>,
    context: &Arc<RequestContext>,
    environment: &TurnEnvironment,
) -> Option<RestoreRequest> {
    let limit = environment.config.max_in_flight_bytes;
    let compressed = match zstd_body {
        Some(as_sent) => as_sent,
        None => {
            let body_size = body.len();
            let compress = move || {
                let compressed = zstd::bulk::compress(&body, LEVEL).ok()?;
                // The compressor's own buffer is as large as the body, so only a copy is kept.
                Some(Bytes::copy_from_slice(&compressed))
            };
            let compressed = blocking::run(body_size, compress).await?;
            let mut permit = environment.memory.permit(limit);
            permit.force_to(compressed.len());
            permit.attach_to(compressed)
        }
    };

    let context = Arc::clone(context);
    let mut permit = environment.memory.permit(limit);
    let counted = context.state.freed_memory.count_compressed_request();
    Some(Box::new(move || {
        drop(counted);
        let body = zstd::decode_all(&*compressed).expect("the body was decompressed or compressed here before");
        permit.force_to(body.len());
        let document = Document::parse_to_depth(permit.attach_to(body), usize::MAX).expect("it was parsed before");
        admit::read_request(&context, document.root()).expect("it was read before")
    }))
}
