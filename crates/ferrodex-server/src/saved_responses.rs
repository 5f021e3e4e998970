//! Remembers recent responses in memory, so that a request over HTTP can continue one with `previous_response_id`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use ferrodex_core::digest::Digest;
use ferrodex_core::memory::Evictable;
use ferrodex_core::turn::TurnEnvironment;
use hashlink::LinkedHashMap;

/// Beyond this many, or beyond `maxTranscriptBytes` in all, responses are forgotten.
const MAX_RESPONSES: usize = 4096;

#[derive(Default)]
pub(crate) struct SavedResponses(Mutex<SavedList>);

#[derive(Default)]
struct SavedList {
    /// In the order in which they are forgotten: those that have been continued, and then the others from the oldest.
    responses: LinkedHashMap<Digest, SavedResponse>,
    total_bytes: usize,
}

struct SavedResponse {
    /// The history with the response's output. It is also dropped if running requests need the memory.
    items: Evictable<Bytes>,
    bytes: usize,
}

/// Identifies a response of one client key, so that no other key can continue it.
#[derive(Clone, Copy)]
pub(crate) struct ResponseKey(Digest);

impl ResponseKey {
    pub(crate) fn new(key_name: Option<&str>, response_id: &str) -> Self {
        Self(Digest::derive("response", [key_name.unwrap_or_default(), response_id].map(str::as_bytes)))
    }
}

impl SavedResponses {
    pub(crate) fn find(&self, key: ResponseKey) -> Option<Bytes> {
        self.lock().responses.get(&key.0)?.items.get()
    }

    /// `continued` is the response that this one follows. It is needed again only for a branch, so it goes first.
    pub(crate) fn save(
        &self,
        key: ResponseKey,
        continued: Option<ResponseKey>,
        items: Vec<u8>,
        environment: &TurnEnvironment,
    ) {
        let TurnEnvironment { config, memory, .. } = environment;
        let bytes = items.len();
        let mut permit = memory.permit(config.max_in_flight_bytes);
        if bytes > config.max_transcript_bytes || permit.grow_to(bytes).is_err() {
            return;
        }
        let items = memory.keep_evictable(permit.attach_to(items), bytes);

        let mut list = self.lock();
        if let Some(continued) = continued {
            list.responses.to_front(&continued.0);
        }
        let replaced = list.responses.insert(key.0, SavedResponse { items, bytes });
        list.total_bytes = list.total_bytes + bytes - replaced.map_or(0, |replaced| replaced.bytes);
        while list.responses.len() > MAX_RESPONSES || list.total_bytes > config.max_transcript_bytes {
            let Some((_, forgotten)) = list.responses.pop_front() else { break };
            list.total_bytes -= forgotten.bytes;
        }
    }

    fn lock(&self) -> MutexGuard<'_, SavedList> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
