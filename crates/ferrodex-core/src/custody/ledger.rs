//! What the ledger knows and is told. The store keeps these; it decides nothing about them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::signature::ReasoningSignature;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The BLAKE3 hash that stands for a value, so that the ledger never holds the value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The key of an opaque value: the hash of its decoded text.
    pub fn of(value: &[u8]) -> Self {
        Self(*blake3::hash(value).as_bytes())
    }

    pub fn of_text(value: &Text) -> Self {
        Self::of(&value.decoded_bytes())
    }

    /// A key for something that is not an opaque value. No value has it, since no text starts with byte 0xff.
    pub fn derive<'a>(purpose: &'a str, fields: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[0xff]);
        for field in [purpose.as_bytes()].into_iter().chain(fields) {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        Self(*hasher.finalize().as_bytes())
    }

    /// The first 64 bits, as a database integer.
    pub fn short(self) -> i64 {
        let [a, b, c, d, e, f, g, h, ..] = self.0;
        i64::from_le_bytes([a, b, c, d, e, f, g, h])
    }
}

impl std::hash::Hash for Digest {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_i64(self.short());
    }
}

/// In hexadecimal.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({:.8})", self.to_string())
    }
}

/// Who can check an opaque value: an endpoint and an account there, each as a fingerprint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Issuer {
    pub endpoint: i64,
    pub account: i64,
}

impl Issuer {
    /// `account` is the ChatGPT account id or the key, never a token that rotates.
    pub fn new(base_url: &str, account: &str) -> Self {
        Self::with_fingerprint(base_url, Self::account_fingerprint(account))
    }

    /// The same as [`Self::new`], for an account that is known only by its [`Self::account_fingerprint`].
    pub(crate) fn with_fingerprint(base_url: &str, account: i64) -> Self {
        Self { endpoint: Digest::derive("endpoint", [base_url.trim_end_matches('/').as_bytes()]).short(), account }
    }

    pub(crate) fn account_fingerprint(account: &str) -> i64 {
        Digest::derive("account", [account.as_bytes()]).short()
    }

    /// One of several people who log in to this account.
    pub(crate) fn of_member(self, name: &str) -> Self {
        Self { account: Digest::derive("member", [&self.account.to_le_bytes(), name.as_bytes()]).short(), ..self }
    }
}

/// One thing that ferrodex saw happen to a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fact {
    /// It came out of this issuer in a protocol slot.
    Issued(Issuer),
    /// This issuer completed a turn that had it.
    Accepted(Issuer),
    /// A routed model wrote it, so it is text.
    Written,
    Refused(Mark),
}

impl Fact {
    /// Whether recording `self` replaces `older` under the same key. Only a renewed mark differs from what it replaces.
    pub fn replaces(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Refused(new), Self::Refused(old)) => (new.issuer, &new.scope) == (old.issuer, &old.scope),
            _ => self == older,
        }
    }
}

/// An issuer's refusal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    pub issuer: Issuer,
    pub scope: Scope,
    /// A mark that has lapsed is kept, so that a renewal lasts longer.
    pub expires_at: Option<Timestamp>,
    pub renewals: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// The issuer named the value.
    Everywhere,
    /// The value was a guess, which holds for this thread only.
    Thread(String),
    /// The mark is on an ordinary item or part with this content hash, and its key stands for a thread and a model.
    Content(Digest),
}

/// Where in a history something stood. The serialised names are a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Slot {
    /// An `encrypted_content` part of an agent message or a tool output.
    Part,
    /// A call argument whose schema says `encrypted`.
    Argument,
    Reasoning,
    Compaction,
    /// A signature or a third party's reasoning blob, which the store holds in the client's place.
    Signature,
    /// An ordinary item or part.
    Item,
}

/// What a routed model attached to one message or call, kept under that item's minted id. A stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredReasoning {
    pub issuer: Issuer,
    pub model: String,
    /// The reasoning that came right before the item, in order.
    #[serde(rename = "thoughts", default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<ReasoningBlock>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<ReasoningSignature>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReasoningBlock {
    #[serde(rename = "seal")]
    pub signature: ReasoningSignature,
    /// A fingerprint of the text that the client was shown and replays; `None` if there was no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<i64>,
}

/// What a turn needs from the ledger before it can be sent.
#[derive(Debug, Clone, Default)]
pub struct LedgerQuery {
    /// Keys whose facts are wanted.
    pub values: Vec<Digest>,
    /// Keys that only ever have marks, and nearly always have none. Their absence may be cached for as long as no
    /// mark has been made or lifted anywhere.
    pub marks: Vec<Digest>,
    /// Keys whose trails are wanted. A trail is stored before its item reaches a client and never changes, so its
    /// absence may be cached too.
    pub reasoning: Vec<Digest>,
}

/// The ledger's answer. Keys that it knows nothing of are left out.
#[derive(Debug, Clone, Default)]
pub struct LedgerView {
    /// For both `values` and `marks`.
    pub facts: HashMap<Digest, Arc<[Fact]>>,
    pub reasoning: HashMap<Digest, Arc<StoredReasoning>>,
}

impl LedgerView {
    pub fn facts(&self, key: &Digest) -> &[Fact] {
        self.facts.get(key).map_or(&[], |facts| facts)
    }

    /// Applies `entries`, as the store does.
    pub fn apply(&mut self, entries: &LedgerWrite) {
        for LedgerEntry { key, fact, .. } in &entries.facts {
            self.facts.insert(*key, with_fact(self.facts(key), fact));
        }
        self.reasoning.extend(entries.reasoning.iter().map(|(key, trail)| (*key, Arc::clone(trail))));
    }
}

/// The facts of a key once `fact` is recorded for it.
pub fn with_fact(facts: &[Fact], fact: &Fact) -> Arc<[Fact]> {
    facts.iter().filter(|older| !fact.replaces(older)).chain([fact]).cloned().collect()
}

/// What a turn has to record. It must be stored before the events that came with it reach the client.
#[derive(Debug, Clone, Default)]
pub struct LedgerWrite {
    /// Where this happened, for `ferrodex custody show`.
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

#[derive(Debug, Clone)]
pub struct LedgerEntry {
    pub key: Digest,
    pub slot: Slot,
    pub fact: Fact,
}
