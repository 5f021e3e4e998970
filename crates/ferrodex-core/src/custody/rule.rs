//! The one rule that says how an opaque value goes to a destination.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::Text;
use ferrodex_wire::profile::{Dialect, Profile};
use jiff::Timestamp;

use super::ledger::{Digest, Fact, Issuer, Mark, Scope, Slot};
use super::{envelope, token};

/// Where a send goes, and for whom.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) issuer: Issuer,
    pub(crate) protocol: UpstreamProtocol,
    pub(crate) profile: &'a Profile,
    /// The client's own items go there, not a translation of them.
    pub(crate) is_spliced: bool,
    pub(crate) thread: &'a str,
    pub(crate) now: Timestamp,
}

impl Destination<'_> {
    /// The key of the marks on ordinary items.
    pub(super) fn items_key(&self) -> Digest {
        items_key(self.thread, &self.profile.model)
    }

    /// The scopes of this issuer's marks that have not lapsed.
    pub(super) fn marks<'f>(&self, facts: &'f [Fact]) -> impl Iterator<Item = &'f Scope> + use<'f> {
        let (own, now) = (self.issuer, self.now);
        facts.iter().filter_map(move |fact| match fact {
            Fact::Refused(Mark { issuer, scope, expires_at: lapses, .. })
                if *issuer == own && lapses.is_none_or(|at| now < at) =>
            {
                Some(scope)
            }
            _ => None,
        })
    }

    pub(super) fn refuses(&self, facts: &[Fact]) -> bool {
        self.marks(facts).any(|scope| match scope {
            Scope::Everywhere => true,
            Scope::Thread(thread) => thread == self.thread,
            Scope::Content(_) => false,
        })
    }
}

pub(super) fn items_key(thread: &str, model: &str) -> Digest {
    Digest::derive("items", [thread.as_bytes(), model.as_bytes()])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Byte for byte.
    Send(Trust),
    AsText,
    Open,
    Withhold,
}

/// How far a value that is sent can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    /// On trial, and known to come from another account.
    OtherAccount,
    OnTrial,
    /// A call argument, which the destination may not even read.
    Unchecked,
    Proven,
}

/// How `value`, of which the ledger knows `facts`, goes from `slot` to a destination. The first match counts:
///
/// | The value is | It goes |
/// |---|---|
/// | refused by this issuer, and the mark stands | not at all |
/// | issued or accepted by this issuer | byte for byte: proven |
/// | issued by another account at this endpoint | on trial |
/// | issued by another endpoint | not at all |
/// | written by a routed model | as text, whatever it looks like |
/// | an envelope of ferrodex or OpenCodex | opened |
/// | a message or tool-output part, to OpenAI | on trial if canonical, else as text |
/// | such a part, to anyone else | as text, unless it is or may be a piece of a token |
/// | a call argument | as it is; but a canonical token only to OpenAI |
/// | reasoning or compaction, to OpenAI | on trial; to the ChatGPT backend, reasoning only if canonical |
/// | compaction that is not canonical, to another Responses server | on trial |
/// | a thinking signature, spliced to an Anthropic server | on trial |
/// | anything else | not at all |
pub(crate) fn decide(slot: Slot, value: &Text, facts: &[Fact], to: &Destination<'_>) -> Verdict {
    use Verdict::{AsText, Open, Send, Withhold};
    let dialect = to.profile.dialect;
    let issued = |by: &dyn Fn(&Issuer) -> bool| facts.iter().any(|fact| matches!(fact, Fact::Issued(it) if by(it)));
    let is_canonical = || token::is_canonical(&value.decoded_bytes());
    match slot {
        _ if to.refuses(facts) => Withhold,
        _ if issued(&|by| *by == to.issuer) || facts.contains(&Fact::Accepted(to.issuer)) => Send(Trust::Proven),
        _ if issued(&|by| by.endpoint == to.issuer.endpoint) => Send(Trust::OtherAccount),
        _ if issued(&|_| true) => Withhold,
        Slot::Part | Slot::Argument if facts.contains(&Fact::Written) => AsText,
        Slot::Reasoning | Slot::Compaction if envelope::is_envelope(&value.decoded_bytes()) => Open,
        Slot::Part if dialect.is_openai() && is_canonical() => Send(Trust::OnTrial),
        Slot::Part if dialect.is_openai() || !token::may_be_piece(&value.decoded_bytes()) => AsText,
        Slot::Argument if dialect.is_openai() || !is_canonical() => Send(Trust::Unchecked),
        Slot::Reasoning if dialect == Dialect::ChatGpt && !is_canonical() => Withhold,
        Slot::Reasoning | Slot::Compaction if dialect.is_openai() => Send(Trust::OnTrial),
        Slot::Compaction if to.protocol == UpstreamProtocol::Responses && !is_canonical() => Send(Trust::OnTrial),
        Slot::Reasoning if to.protocol == UpstreamProtocol::Anthropic && to.is_spliced => Send(Trust::OnTrial),
        _ => Withhold,
    }
}

#[cfg(test)]
mod tests;
