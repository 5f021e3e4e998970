//! The identity of a conversation.

mod derived;

use ferrodex_wire::id;

use crate::digest::Digest;
pub use derived::derived_id;

/// A longer id is replaced by its hash, because database indexes limit the length of a value.
const MAX_ID_BYTES: usize = 128;

/// One conversation of one client key.
///
/// Clients choose their own ids, so two client keys may use the same one. Those are different threads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ThreadId {
    client_key: Option<String>,
    id: String,
}

impl ThreadId {
    /// Returns `None` if `id` is empty. `client_key` is the name of the key that the request came with.
    pub fn new(client_key: Option<&str>, id: &str) -> Option<Self> {
        if id.is_empty() {
            return None;
        }
        let is_storable = id.len() <= MAX_ID_BYTES && !id.contains('\0');
        let id = if is_storable { id.to_owned() } else { Digest::derive("thread", [id.as_bytes()]).to_string() };
        Some(Self { client_key: client_key.map(str::to_owned), id })
    }

    /// A random id that no other request has.
    pub(crate) fn for_one_request() -> Self {
        Self { client_key: None, id: id::mint("request_").to_string() }
    }

    /// The id without the client key, as the log shows it. Each client key has a ledger of its own, so this also
    /// identifies the thread within a ledger.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The name of its client key. It is empty if there is none.
    pub fn client_key(&self) -> &str {
        self.client_key.as_deref().unwrap_or_default()
    }

    /// The id together with the client key, for tables that all keys share.
    pub(crate) fn qualified(&self) -> String {
        match &self.client_key {
            Some(client_key) => format!("{client_key}\n{}", self.id),
            None => self.id.clone(),
        }
    }
}

/// Shortens a long thread id to its last eight characters. Codex's ids begin with a timestamp, so their starts look
/// alike.
pub fn short_id(id: &str) -> &str {
    match id.char_indices().nth_back(7) {
        Some((start, _)) if id.len() > 16 => &id[start..],
        _ => id,
    }
}
