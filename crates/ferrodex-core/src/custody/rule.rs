//! The custody rule, which decides whether and how an opaque value is sent to a destination.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::Text;
use ferrodex_wire::profile::{Dialect, Profile};
use jiff::Timestamp;

use super::ledger::{Fact, MarkScope, Slot};
use super::{envelope, token};
use crate::digest::Digest;
use crate::issuer::Issuer;

/// What custody needs to know about one send: where it goes, for which thread, and when.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    /// The endpoint and account that will receive the request.
    pub(crate) issuer: Issuer,
    pub(crate) protocol: UpstreamProtocol,
    pub(crate) profile: &'a Profile,
    /// True if the upstream gets the client's own items, and false if it gets a translation of them.
    pub(crate) is_spliced: bool,
    pub(crate) thread: &'a str,
    /// The starts of the keys of the values that a rescue leaves out, in ascending order.
    pub(crate) withheld: &'a [i64],
    /// The time against which marks expire.
    pub(crate) now: Timestamp,
}

impl Destination<'_> {
    pub(super) fn withholds(&self, key: Digest) -> bool {
        self.withheld.binary_search(&key.short()).is_ok()
    }

    /// Returns the scope of each mark among `facts` that belongs to this issuer and has not expired.
    fn active_mark_scopes<'f>(&self, facts: &'f [Fact]) -> impl Iterator<Item = &'f MarkScope> + use<'f> {
        let Self { issuer, now, .. } = *self;
        facts.iter().filter_map(move |fact| match fact {
            Fact::Refused(mark) if mark.issuer == issuer && !mark.has_expired(now) => Some(&mark.scope),
            Fact::Refused(_) | Fact::Issued(_) | Fact::Accepted(_) | Fact::Written | Fact::Document(..) => None,
        })
    }

    /// Whether this issuer has refused the value that has these `facts`, with a mark that applies to this thread.
    pub(super) fn has_refused(&self, facts: &[Fact]) -> bool {
        self.active_mark_scopes(facts).any(|scope| match scope {
            MarkScope::Everywhere => true,
            MarkScope::Thread(thread) => thread == self.thread,
            MarkScope::Content(_) => false,
        })
    }
}

/// What to do with one opaque value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposition {
    /// Send it in its slot, byte for byte.
    Send(Trust),
    /// It is not ciphertext, so send it as ordinary text.
    SendAsText,
    /// It is an [`envelope`], so send what it contains.
    OpenEnvelope,
    /// Leave it out.
    Withhold,
}

/// How sure we are that the destination will accept a value that is sent. After a rejection, recovery uses this to
/// choose which values to blame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    /// Another account at the same endpoint issued the value. It is sent on trial, and is the first suspect.
    OtherAccount,
    /// The value's origin is unknown, but it could be valid at the destination, so it is sent to find out.
    OnTrial,
    /// The value is a call argument of unknown origin. The destination may not check it at all, so a completed turn
    /// proves nothing about it.
    Unchecked,
    /// The destination issued the value, or has accepted it before.
    Proven,
}

/// Decides how `value`, which was found in `slot`, goes to `destination`. `facts` is what the ledger knows about it.
///
/// The first row that matches applies. Rows 1 to 5 use the ledger, and the others have only the value's format to go
/// by. "OpenAI" means any upstream whose dialect is OpenAI's, the ChatGPT backend included.
///
/// | Row | The value is | It is sent |
/// |---|---|---|
/// | 1 | refused by this issuer, and the mark still applies | not at all |
/// | 2 | issued or accepted by this issuer | byte for byte, as proven |
/// | 3 | issued by another account at this endpoint | on trial |
/// | 4 | issued by another endpoint | not at all |
/// | 5 | written by a routed model | as text, whatever it looks like |
/// | 6 | an envelope of ferrodex or OpenCodex | opened |
/// | 7 | a message or tool-output part, to OpenAI | on trial if it is a canonical token, else as text |
/// | 8 | such a part, to anyone else | as text, unless it is or may be a piece of a token |
/// | 9 | a call argument | as it is; but a canonical token only to OpenAI |
/// | 10 | reasoning or compaction, to OpenAI | on trial; to the ChatGPT backend, reasoning only if canonical |
/// | 11 | compaction that is not a canonical token, to another Responses server | on trial |
/// | 12 | a thinking signature, spliced to an Anthropic server | on trial |
/// | 13 | anything else | not at all |
pub(crate) fn decide(slot: Slot, value: &Text, facts: &[Fact], destination: &Destination<'_>) -> Disposition {
    use Disposition::{OpenEnvelope, Send, SendAsText, Withhold};

    let Destination { issuer, protocol, is_spliced, .. } = *destination;
    let dialect = destination.profile.dialect;
    let is_canonical = || token::is_canonical(&value.decoded_bytes());
    match slot {
        // Row 1.
        _ if destination.has_refused(facts) => Withhold,
        // Row 2.
        _ if facts.contains(&Fact::Issued(issuer)) || facts.contains(&Fact::Accepted(issuer)) => Send(Trust::Proven),
        // Row 3.
        _ if issuers(facts).any(|origin| origin.endpoint == issuer.endpoint) => Send(Trust::OtherAccount),
        // Row 4.
        _ if issuers(facts).next().is_some() => Withhold,
        // Row 5.
        Slot::Part | Slot::Argument if facts.contains(&Fact::Written) => SendAsText,
        // Row 6.
        Slot::Reasoning | Slot::Compaction if envelope::is_envelope(&value.decoded_bytes()) => OpenEnvelope,
        // Row 7.
        Slot::Part if dialect.is_openai() && is_canonical() => Send(Trust::OnTrial),
        Slot::Part if dialect.is_openai() => SendAsText,
        // Row 8.
        Slot::Part if !token::may_be_piece(&value.decoded_bytes()) => SendAsText,
        // Row 9.
        Slot::Argument if dialect.is_openai() || !is_canonical() => Send(Trust::Unchecked),
        // Row 10.
        Slot::Reasoning if dialect == Dialect::ChatGpt && !is_canonical() => Withhold,
        Slot::Reasoning | Slot::Compaction if dialect.is_openai() => Send(Trust::OnTrial),
        // Row 11.
        Slot::Compaction if protocol == UpstreamProtocol::Responses && !is_canonical() => Send(Trust::OnTrial),
        // Row 12.
        Slot::Reasoning if protocol == UpstreamProtocol::Anthropic && is_spliced => Send(Trust::OnTrial),
        // Row 13.
        Slot::Part | Slot::Argument | Slot::Reasoning | Slot::Compaction | Slot::Signature | Slot::Item => Withhold,
    }
}

/// Returns everyone who is known to have issued the value that has these `facts`.
fn issuers(facts: &[Fact]) -> impl Iterator<Item = &Issuer> {
    facts.iter().filter_map(|fact| match fact {
        Fact::Issued(issuer) => Some(issuer),
        Fact::Accepted(_) | Fact::Written | Fact::Refused(_) | Fact::Document(..) => None,
    })
}

#[cfg(test)]
mod tests;
