//! Picks the opaque values that may have caused a rejection.

use ferrodex_wire::failure::RejectionKind;
use ferrodex_wire::model::request::{Item, ItemKind, ItemPosition};

use super::{Certainty, RejectedSend, Suspect};
use crate::custody::filter::SentValue;
use crate::custody::ledger::Slot;
use crate::custody::rule::Trust;
use crate::custody::token;

/// Orders the values that match an error, with the likeliest cause first. Fields are compared from the top, and
/// `false` comes before `true`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SuspectRank {
    is_proven: bool,
    is_of_another_kind: bool,
    is_compaction: bool,
}

impl RejectedSend<'_> {
    /// Picks the suspects for an error that says that an opaque value is invalid:
    ///
    /// 1. The values that the error names.
    /// 2. Values from another account, and values of the rejected kind that are on trial. These are added even to a
    ///    named value, because an error reports only one bad value and the request is sent again only once.
    /// 3. If a named value was proven, the other proven values of the rejected kind, which are likely to fail too.
    /// 4. If there is still no suspect, the [last resort](Self::last_resort_values).
    pub(super) fn suspect_values(&self) -> Vec<Suspect<'_>> {
        let named = self.named_values();

        let mut guessed: Vec<&SentValue> =
            self.sent_values.iter().filter(|sent| sent.trust == Trust::OtherAccount).collect();
        guessed.extend(self.likely_values_on_trial());
        if named.iter().any(|sent| sent.trust == Trust::Proven) {
            guessed.extend(self.proven_values_except_compactions());
        }
        if named.is_empty() && guessed.is_empty() {
            guessed = self.last_resort_values();
        }

        // If the error matches several different values, any one of them is only a guess.
        let names_one_value = named.windows(2).all(|pair| pair[0].key == pair[1].key);
        let certainty = if names_one_value { Certainty::Identified } else { Certainty::Guessed };
        let named = named.into_iter().map(|value| Suspect { value, certainty });
        let guessed = guessed.into_iter().map(|value| Suspect { value, certainty: Certainty::Guessed });
        named.chain(guessed).collect()
    }

    /// Picks the suspects for an error about the form of an item: the opaque values that the item is or contains.
    pub(super) fn suspect_values_in_named_item(&self) -> Vec<Suspect<'_>> {
        let named = self.sent_values.iter().filter(|sent| match sent.slot {
            Slot::Reasoning | Slot::Compaction => self.names_position_of(sent) || self.names_id(sent.item_id.as_ref()),
            Slot::Part => self.names_part && self.names_position_of(sent),
            Slot::Signature => self.names_id(sent.item_id.as_ref()) || self.names_reasoning_before(sent),
            Slot::Argument | Slot::Item => false,
        });
        named.map(|value| Suspect { value, certainty: Certainty::Identified }).collect()
    }

    /// Returns the values that the error names by their text, their item's id or their position.
    ///
    /// An error may quote only four characters from each end of a value, which can match several values. Only those
    /// with the best [`SuspectRank`] are returned.
    fn named_values(&self) -> Vec<&SentValue> {
        let is_named = |sent: &SentValue| {
            self.quotes_ends_of(sent)
                || self.names_id(sent.item_id.as_ref())
                || self.names_position_of(sent)
                || (sent.slot == Slot::Signature && self.names_reasoning_before(sent))
        };
        let rank = |sent: &SentValue| SuspectRank {
            is_proven: sent.trust == Trust::Proven,
            is_of_another_kind: !self.is_of_rejected_kind(sent),
            is_compaction: sent.slot == Slot::Compaction,
        };
        let mut named: Vec<&SentValue> = self.sent_values.iter().filter(|sent| is_named(sent)).collect();
        if let Some(best) = named.iter().map(|sent| rank(sent)).min() {
            named.retain(|sent| rank(sent) == best);
        }
        named
    }

    /// Returns the values of the rejected kind that are on trial, except compactions and older message parts.
    ///
    /// The upstream read every part before the last reasoning blob when it wrote that blob. So those parts are
    /// suspects only if nothing more recent is on trial.
    fn likely_values_on_trial(&self) -> Vec<&SentValue> {
        let last_reasoning = self.sent_values.iter().rfind(|sent| sent.slot == Slot::Reasoning);
        let is_older_part = |sent: &SentValue| {
            sent.slot == Slot::Part && last_reasoning.is_some_and(|last| sent.position.item <= last.position.item)
        };
        let mut on_trial: Vec<&SentValue> = self.values_of_rejected_kind(Trust::OnTrial).collect();
        if !on_trial.iter().all(|sent| is_older_part(sent)) {
            on_trial.retain(|sent| !is_older_part(sent));
        }
        on_trial.retain(|sent| sent.slot != Slot::Compaction);
        on_trial
    }

    /// Returns the first of these groups, among the values of the rejected kind, that is not empty:
    ///
    /// 1. Compactions that are on trial, which are the only values on trial that were not picked already.
    /// 2. Call arguments that are canonical tokens.
    /// 3. Proven values other than compactions.
    /// 4. Proven compactions.
    fn last_resort_values(&self) -> Vec<&SentValue> {
        let mut values: Vec<&SentValue> = self.values_of_rejected_kind(Trust::OnTrial).collect();
        if values.is_empty() {
            let arguments = self.values_of_rejected_kind(Trust::Unchecked);
            values.extend(arguments.filter(|sent| token::is_canonical(&sent.value.decoded_bytes())));
        }
        if values.is_empty() {
            values.extend(self.proven_values_except_compactions());
        }
        if values.is_empty() {
            values.extend(self.values_of_rejected_kind(Trust::Proven));
        }
        values
    }

    fn proven_values_except_compactions(&self) -> impl Iterator<Item = &SentValue> {
        self.values_of_rejected_kind(Trust::Proven).filter(|sent| sent.slot != Slot::Compaction)
    }

    fn values_of_rejected_kind(&self, trust: Trust) -> impl Iterator<Item = &SentValue> {
        self.sent_values.iter().filter(move |sent| sent.trust == trust && self.is_of_rejected_kind(sent))
    }

    /// An error is about one of two kinds of value: message parts and arguments, or reasoning and compaction.
    fn is_of_rejected_kind(&self, sent: &SentValue) -> bool {
        match sent.slot {
            Slot::Part | Slot::Argument => self.kind == RejectionKind::Parts,
            Slot::Reasoning | Slot::Compaction | Slot::Signature | Slot::Item => self.kind != RejectionKind::Parts,
        }
    }

    /// Whether the error quotes the first and the last characters of this value.
    fn quotes_ends_of(&self, sent: &SentValue) -> bool {
        let Some((start, end)) = &self.reference.ends else { return false };
        let value = sent.value.decoded_bytes();
        value.starts_with(start.as_bytes()) && value.ends_with(end.as_bytes())
    }

    /// Whether the error points to this value's item. If both the error and the value have a part, those must match.
    fn names_position_of(&self, sent: &SentValue) -> bool {
        let must_match_part = self.names_part && sent.position.part.is_some();
        self.positions
            .iter()
            .any(|named| named.item == sent.position.item && (!must_match_part || named.part == sent.position.part))
    }

    /// Whether the error points only to the reasoning items right before this signature's position. A stored signature
    /// has the position of its message or call, but an upstream reports that of the reasoning that was signed.
    fn names_reasoning_before(&self, signature: &SentValue) -> bool {
        let is_reasoning = |item: &Item| matches!(item.kind, ItemKind::Reasoning(_));
        let leads_to_signature = |named: &ItemPosition| {
            let items_between = self.request.items.get(named.item..signature.position.item).unwrap_or_default();
            !items_between.is_empty() && items_between.iter().all(is_reasoning)
        };
        !self.positions.is_empty() && self.positions.iter().all(leads_to_signature)
    }
}
