//! How a replica knows that the facts that it has cached are still complete.
//!
//! A value's origin is recorded before any client has the value. Later it can only be accepted or refused, and both are
//! rare. Every such write also replaces the *revision* of its client key's ledger, which is a random text. So a turn
//! reads the revision in place of the facts of its whole history, unless the revision has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use ferrodex_core::custody::ledger::{DocumentKind, Fact, LedgerEntry, LedgerWrite};
use ferrodex_core::digest::Digest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Revision(u64);

impl Revision {
    /// The ledger key that holds it, before a namespace is applied. It is stored, so it must not change.
    pub(crate) fn key() -> Digest {
        static KEY: LazyLock<Digest> = LazyLock::new(|| Digest::derive("ledger revision", [&b""[..]]));
        *KEY
    }

    /// `facts` are those under [`Self::key`]. A ledger in which nothing was accepted or refused has none.
    pub(crate) fn of(facts: &[Fact]) -> Self {
        let mut hasher = DefaultHasher::new();
        if let Some(Fact::Document(_, text)) = facts.first() {
            text.hash(&mut hasher);
        }
        Self(hasher.finish())
    }

    /// Adds a new revision to `write` if it needs one, so that both are stored together.
    pub(crate) fn add_if_needed(write: &mut LedgerWrite) {
        if write.facts.iter().any(|entry| matches!(entry.fact, Fact::Accepted(_) | Fact::Refused(_))) {
            write.facts.push(LedgerEntry::document(Self::key(), DocumentKind::Revision, Self::new_text()));
        }
    }

    /// Each attempt to store a revision takes a new text. If a repeated write brought an earlier revision back, it would
    /// hide what other replicas have written meanwhile.
    pub(crate) fn new_text() -> String {
        format!("{:032x}", fastrand::u128(..))
    }

    /// Whether these facts can change only with the revision. Marks can be deleted, and documents replaced, without it.
    pub(crate) fn covers(facts: &[Fact]) -> bool {
        facts.iter().all(|fact| matches!(fact, Fact::Issued(_) | Fact::Accepted(_) | Fact::Written))
    }
}
