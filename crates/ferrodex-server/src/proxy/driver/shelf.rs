//! Keeps a request compressed while its answer streams, which is nearly all of its life.

use bytes::Bytes;
use ferrodex_wire::ClientProtocol;
use ferrodex_wire::json::Document;

use super::{TurnDriver, off_thread};
use crate::proxy::ApiRoute;

/// Compressing a body costs about as much as all else that is done to it, so that waits until others hold this much.
const CROWDED_BYTES: usize = 4 << 20;
/// The fastest level that still packs text well.
const LEVEL: i32 = 1;

impl TurnDriver {
    /// A body that came as zstd is compressed already.
    pub(super) fn should_shelve(&self) -> bool {
        let is_crowded = || self.visitor.state.memory.held() > CROWDED_BYTES + self.turn.size();
        self.may_shelve && self.turn.can_shelve() && (self.visitor.packed.is_some() || is_crowded())
    }

    pub(super) async fn shelve(mut self: Box<Self>) -> Box<Self> {
        self.may_shelve = false;
        off_thread(self.turn.size(), move || {
            let Some(packed) = self.visitor.packed.clone().or_else(|| self.compressed()) else { return self };
            let (visitor, request) = (self.visitor.clone(), self.turn.request());
            let door = match request.protocol {
                ClientProtocol::Anthropic => ApiRoute::Messages,
                ClientProtocol::Chat => ApiRoute::Chat,
                _ if request.compact_route => ApiRoute::Compact,
                _ => ApiRoute::Responses,
            };
            self.turn.shelve(move || {
                let body = zstd::decode_all(&*packed).ok();
                let body = body.and_then(|body| Document::parse_to_depth(body.into(), usize::MAX).ok());
                body.and_then(|body| visitor.read(door, body.root()).ok()).expect("it was read once")
            });
            self
        })
        .await
    }

    /// It counts against `maxInFlightBytes` in the body's place.
    fn compressed(&self) -> Option<Bytes> {
        let packed = zstd::bulk::compress(&self.turn.request().body, LEVEL).ok()?;
        let mut share = self.visitor.state.memory.share(usize::MAX);
        share.grow_to(packed.len()).ok()?;
        // The compressor's own buffer is as large as the body.
        Some(share.covering(Bytes::copy_from_slice(&packed)))
    }
}
