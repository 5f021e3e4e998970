//! The types of the ledger, which maps the hash of each opaque value to what ferrodex saw happen to that value.
//!
//! A turn sends the store a [`LedgerQuery`], gets back a [`LedgerView`], and records what it learns with a
//! [`LedgerWrite`]. The store only keeps this data. Every decision about it is made in [`crate::custody`].

use std::collections::HashMap;
use std::sync::Arc;

use ferrodex_wire::model::signature::ReasoningSignature;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::issuer::Issuer;

/// One thing that ferrodex saw happen to a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fact {
    /// This issuer returned the value in a protocol slot.
    Issued(Issuer),
    /// This issuer completed a turn whose history included the value.
    Accepted(Issuer),
    /// A routed model wrote the value, so it is plain text.
    Written,
    /// An issuer rejected a request, and the value was the cause or a suspect.
    Refused(Mark),
    /// Data that is kept under this key. A key has at most one document of each kind.
    Document(DocumentKind, Arc<str>),
}

/// What a [`Fact::Document`] holds. None of them has readable conversation text. The serialised names are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DocumentKind {
    /// The plain summary of an encrypted compaction, encrypted under a key that is derived from that compaction.
    Summary,
    /// What the user has been told: the hash of a compaction that the thread's model cannot read, or the thread's target.
    Notice,
    /// The fingerprints of the last request that one endpoint and model accepted from a thread.
    Checkpoint,
    /// A [`ThreadMemory`](crate::rescue::ThreadMemory).
    Changes,
    /// An [`EndpointQuirks`](crate::rescue::EndpointQuirks).
    Quirks,
    /// The results of a search, encrypted under a key that is derived from the search's id.
    Search,
    /// The description of an image, encrypted under a key that is derived from the image.
    Description,
    /// A [`RoutingMemory`](crate::routing::RoutingMemory).
    Routing,
    /// The fingerprints and the size of the last prompt that any model answered for one agent of a thread.
    Prompt,
    /// A random text by which replicas notice that a value has been accepted or refused. Only the store reads it.
    Revision,
}

impl Fact {
    /// Whether recording `self` replaces `older`, a fact under the same key. A mark replaces an earlier one with the
    /// same issuer and scope, and a document one of the same kind. Any other fact replaces only an equal one.
    pub fn replaces(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Refused(new), Self::Refused(old)) => new.issuer == old.issuer && new.scope == old.scope,
            (Self::Document(new, _), Self::Document(old, _)) => new == old,
            _ => self == older,
        }
    }
}

/// Records that an issuer refused something, so that it is not sent to that issuer again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    pub issuer: Issuer,
    pub scope: MarkScope,
    /// `None` if the mark is permanent. An expired mark stays in the ledger, so that the next one can last longer.
    pub expires_at: Option<Timestamp>,
    /// How many times this issuer had refused the value before.
    pub renewals: u32,
}

impl Mark {
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }
}

/// When something that is made at `now` expires, after it has been renewed this many times. The first lasts ten
/// minutes, and each renewal twice as long as the last.
pub(crate) fn expiry(renewals: u32, now: Timestamp) -> Option<Timestamp> {
    const FIRST_DURATION: SignedDuration = SignedDuration::from_mins(10);
    /// The duration stops doubling here, so that it cannot overflow.
    const MAX_DOUBLINGS: u32 = 20;
    now.checked_add(FIRST_DURATION * (1 << renewals.min(MAX_DOUBLINGS))).ok()
}

/// Where a mark applies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MarkScope {
    /// In every thread, because the issuer's error identified the value.
    Everywhere,
    /// In this thread only, because the value was only a suspect.
    Thread(String),
    /// To the ordinary item or part with this content hash. The mark's ledger key identifies a thread and a model. Only
    /// a database from before migration 6 has these.
    Content(Digest),
}

/// The kind of place in a history where a value was found. The serialised names are a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Slot {
    /// An `encrypted_content` part of an agent message or a tool output.
    Part,
    /// A call argument whose schema says `encrypted`.
    Argument,
    /// The blob of a reasoning item, or a thinking signature that the client holds.
    Reasoning,
    /// The blob of a compaction item.
    Compaction,
    /// A routed model's signature or reasoning blob, which the store holds and the client never sees.
    Signature,
    /// An ordinary item or part, which has no opaque value but can still be refused.
    Item,
}

/// The signatures that a routed model returned with one message or call. They are kept under the id that ferrodex
/// minted for that item. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredReasoning {
    pub issuer: Issuer,
    pub model: String,
    /// The reasoning that came right before the item, in order.
    #[serde(rename = "thoughts", default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<ReasoningBlock>,
    /// For a call, a copy of the reasoning that is stored for the message before it. It is used if the client sends
    /// that message back without its id.
    #[serde(rename = "messageThoughts", default, skip_serializing_if = "Vec::is_empty")]
    pub message_blocks: Vec<ReasoningBlock>,
    /// The signature of the message or call itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<ReasoningSignature>,
}

/// One block of reasoning, with no readable text. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReasoningBlock {
    #[serde(rename = "seal")]
    pub signature: ReasoningSignature,
    /// A short hash of the text, which the client received and will replay. `None` if the block had no text.
    #[serde(rename = "text", default, skip_serializing_if = "Option::is_none")]
    pub text_fingerprint: Option<i64>,
    /// The text, for a client that may not replay it. It is encrypted under the id of the message or call.
    #[serde(rename = "sealedText", default, skip_serializing_if = "Option::is_none")]
    pub sealed_text: Option<String>,
}

/// What a turn needs from the ledger before it can be sent.
#[derive(Debug, Clone, Default)]
pub struct LedgerQuery {
    /// The keys of opaque values.
    pub values: Vec<Digest>,
    /// Keys that can have no fact but a mark or a document. The store may cache that a key has none until any is
    /// added or removed.
    pub marks: Vec<Digest>,
    /// The keys of [`StoredReasoning`]. It is stored before its item reaches a client and never changes, so the store
    /// may also cache that a key has none.
    pub reasoning: Vec<Digest>,
}

/// The ledger's answer to a [`LedgerQuery`]. Keys that the ledger does not have are left out.
#[derive(Debug, Clone, Default)]
pub struct LedgerView {
    /// The facts for the query's `values` and `marks`.
    pub facts: HashMap<Digest, Arc<[Fact]>>,
    pub reasoning: HashMap<Digest, Arc<StoredReasoning>>,
}

impl LedgerView {
    /// Returns the facts under `key`, which are none if the key is unknown.
    pub fn facts(&self, key: &Digest) -> &[Fact] {
        self.facts.get(key).map_or(&[], |facts| facts)
    }

    pub(crate) fn document(&self, key: &Digest, kind: DocumentKind) -> Option<&str> {
        self.facts(key).iter().find_map(|fact| match fact {
            Fact::Document(found, body) if *found == kind => Some(&**body),
            _ => None,
        })
    }

    /// Returns `None` also for a document that only a later version can read.
    pub(crate) fn parsed_document<T: DeserializeOwned>(&self, key: &Digest, kind: DocumentKind) -> Option<T> {
        serde_json::from_str(self.document(key, kind)?).ok()
    }

    /// Updates this view as the store updates the ledger, so that a turn sees its own writes with no second query.
    pub fn apply(&mut self, write: &LedgerWrite) {
        for LedgerEntry { key, fact, .. } in &write.facts {
            self.facts.insert(*key, with_fact(self.facts(key), fact));
        }
        self.reasoning.extend(write.reasoning.iter().map(|(key, stored)| (*key, Arc::clone(stored))));
    }
}

/// Returns `facts` with `fact` added, and without any fact that it replaces.
pub fn with_fact(facts: &[Fact], fact: &Fact) -> Arc<[Fact]> {
    facts.iter().filter(|older| !fact.replaces(older)).chain([fact]).cloned().collect()
}

/// What a turn adds to the ledger. It must be stored before the client receives the values that it describes, so
/// that a crash cannot leave the client with a value of unknown origin.
#[derive(Debug, Clone, Default)]
pub struct LedgerWrite {
    /// The thread and the provider are stored for `ferrodex custody show` to display.
    pub thread: String,
    pub provider: String,
    pub facts: Vec<LedgerEntry>,
    pub reasoning: Vec<(Digest, Arc<StoredReasoning>)>,
}

impl LedgerWrite {
    pub fn is_empty(&self) -> bool {
        self.facts.is_empty() && self.reasoning.is_empty()
    }
}

/// One fact to record under one key.
#[derive(Debug, Clone)]
pub struct LedgerEntry {
    pub key: Digest,
    pub slot: Slot,
    pub fact: Fact,
}

impl LedgerEntry {
    pub fn document(key: Digest, kind: DocumentKind, body: String) -> Self {
        Self { key, slot: Slot::Item, fact: Fact::Document(kind, body.into()) }
    }

    pub(crate) fn serialised(key: Digest, kind: DocumentKind, value: &impl Serialize) -> Self {
        Self::document(key, kind, serde_json::to_string(value).unwrap_or_default())
    }
}
