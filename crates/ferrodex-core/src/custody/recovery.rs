//! From a rejection to the marks that keep it from happening again, losing as little as possible.

use std::collections::HashSet;

use ferrodex_wire::failure::{Reference, RejectionKind};
use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Part, Request};
use jiff::SignedDuration;

use super::filter::{FilteredHistory, SentValue};
use super::ledger::{Digest, Fact, LedgerEntry, LedgerView, Mark, Scope, Slot};
use super::rule::{Destination, Trust};
use crate::history::pairs;
use crate::notes;

/// How long the first mark on a proven value or a compaction stands. Each renewal doubles it.
const FIRST_LAPSE: SignedDuration = SignedDuration::from_mins(10);

/// A rejected send, in terms of the client's request.
pub(crate) struct RejectedSend<'a> {
    pub(crate) request: &'a Request,
    pub(crate) sent_values: &'a [SentValue],
    pub(crate) kind: RejectionKind,
    pub(crate) reference: &'a Reference,
    /// What the position or call id in the message stands for.
    pub(crate) positions: &'a [ItemPosition],
    /// The position reached down to one part.
    pub(crate) names_part: bool,
    pub(crate) ledger: &'a LedgerView,
    pub(crate) destination: &'a Destination<'a>,
}

impl RejectedSend<'_> {
    /// Empty if nothing can be blamed.
    pub(crate) fn marks(&self) -> Vec<LedgerEntry> {
        let mut marks = match self.kind {
            RejectionKind::Parts | RejectionKind::Reasoning => self.value_marks(self.named_values()),
            RejectionKind::Item | RejectionKind::Image => match self.named_by_item() {
                values if values.is_empty() => self.item_marks(),
                values => values.iter().map(|held| self.mark(held, true)).collect(),
            },
        };
        let mut seen = HashSet::new();
        marks.retain(|mark| mark.slot == Slot::Item || seen.insert(mark.key));
        marks
    }

    fn is_named_id(&self, id: Option<&Text>) -> bool {
        id.is_some_and(|id| self.reference.ids.iter().any(|named| *id == &**named))
    }

    fn is_at_spot(&self, held: &SentValue) -> bool {
        let covers =
            |spot: &ItemPosition| !self.names_part || held.position.part.is_none() || held.position.part == spot.part;
        self.positions.iter().any(|spot| spot.item == held.position.item && covers(spot))
    }

    /// An error about an item's form, where that item is or holds an opaque value.
    fn named_by_item(&self) -> Vec<&SentValue> {
        let is_named = |held: &&SentValue| match held.slot {
            Slot::Reasoning | Slot::Compaction => self.is_at_spot(held) || self.is_named_id(held.item_id.as_ref()),
            Slot::Part => self.names_part && self.is_at_spot(held),
            Slot::Signature => self.is_named_id(held.item_id.as_ref()) || self.names_thought_before(held),
            Slot::Argument | Slot::Item => false,
        };
        self.sent_values.iter().filter(is_named).collect()
    }

    /// A trail's reasoning stands right before its anchor.
    fn names_thought_before(&self, held: &SentValue) -> bool {
        let is_reasoning = |item: &Item| matches!(item.kind, ItemKind::Reasoning(_));
        let reaches = |spot: &ItemPosition| {
            self.request
                .items
                .get(spot.item..held.position.item)
                .is_some_and(|run| !run.is_empty() && run.iter().all(is_reasoning))
        };
        !self.positions.is_empty() && self.positions.iter().all(reaches)
    }

    fn named_values(&self) -> Vec<&SentValue> {
        let has_ends = |held: &SentValue| {
            let value = held.value.decoded_bytes();
            let ends = self.reference.ends.as_ref();
            ends.is_some_and(|(first, last)| value.starts_with(first.as_bytes()) && value.ends_with(last.as_bytes()))
        };
        let is_named = |held: &&SentValue| {
            has_ends(held)
                || self.is_named_id(held.item_id.as_ref())
                || self.is_at_spot(held)
                || (held.slot == Slot::Signature && self.names_thought_before(held))
        };
        let mut named: Vec<&SentValue> = self.sent_values.iter().filter(is_named).collect();
        // Four characters at each end can fit several values.
        let rank =
            |held: &&SentValue| (held.trust == Trust::Proven, !self.is_of_kind(held), held.slot == Slot::Compaction);
        let likeliest = named.iter().map(rank).min();
        named.retain(|held| Some(rank(held)) == likeliest);
        named
    }

    fn is_of_kind(&self, held: &SentValue) -> bool {
        matches!(held.slot, Slot::Part | Slot::Argument) == (self.kind == RejectionKind::Parts)
    }

    fn value_marks(&self, named: Vec<&SentValue>) -> Vec<LedgerEntry> {
        let of_kind = |standing: Trust| {
            self.sent_values.iter().filter(move |held| held.trust == standing && self.is_of_kind(held))
        };
        let is_compaction = |held: &&SentValue| held.slot == Slot::Compaction;
        let mut guesses: Vec<&SentValue> =
            self.sent_values.iter().filter(|held| held.trust == Trust::OtherAccount).collect();

        // The backend wrote that reasoning after it had read the parts before it.
        let last_blob =
            self.sent_values.iter().rev().find(|held| held.slot == Slot::Reasoning).map(|held| held.position.item);
        let is_recent = |held: &&SentValue| held.slot != Slot::Part || Some(held.position.item) > last_blob;
        let has_recent = of_kind(Trust::OnTrial).any(|held| is_recent(&held));
        guesses.extend(of_kind(Trust::OnTrial).filter(|held| (!has_recent || is_recent(held)) && !is_compaction(held)));

        if named.is_empty() && guesses.is_empty() {
            guesses.extend(of_kind(Trust::OnTrial));
        }
        if named.is_empty() && guesses.is_empty() {
            guesses.extend(
                of_kind(Trust::Unchecked).filter(|held| super::token::is_canonical(&held.value.decoded_bytes())),
            );
        }
        if named.iter().any(|held| held.trust == Trust::Proven) || (named.is_empty() && guesses.is_empty()) {
            guesses.extend(of_kind(Trust::Proven).filter(|held| !is_compaction(held)));
        }
        if named.is_empty() && guesses.is_empty() {
            guesses.extend(of_kind(Trust::Proven));
        }
        let is_certain = named.iter().all(|held| Some(held.key) == named.first().map(|first| first.key));
        let named = named.iter().map(|held| self.mark(held, is_certain));
        named.chain(guesses.iter().map(|held| self.mark(held, false))).collect()
    }

    fn mark(&self, held: &SentValue, is_certain: bool) -> LedgerEntry {
        let scope = if is_certain { Scope::Everywhere } else { Scope::Thread(self.destination.thread.to_owned()) };
        let earlier = self.ledger.facts(&held.key).iter().filter_map(|fact| match fact {
            Fact::Refused(mark) if mark.issuer == self.destination.issuer => Some(mark.renewals.saturating_add(1)),
            _ => None,
        });
        let renewals = earlier.max().unwrap_or(0);
        // A passing fault of the backend must not cost these for good.
        let lapses = (held.trust == Trust::Proven || held.slot == Slot::Compaction)
            .then(|| self.destination.now.checked_add(FIRST_LAPSE * (1 << renewals.min(20))).ok())
            .flatten();
        LedgerEntry {
            key: held.key,
            slot: held.slot,
            fact: Fact::Refused(Mark { issuer: self.destination.issuer, scope, expires_at: lapses, renewals }),
        }
    }

    fn item_marks(&self) -> Vec<LedgerEntry> {
        let items = &self.request.items;
        let by_id = items.iter().filter(|item| {
            self.is_named_id(item.id.as_ref())
                || matches!(&item.kind, ItemKind::Call(call) if self.is_named_id(Some(&call.call_id)))
        });
        let spots =
            if self.positions.is_empty() { by_id.map(Item::item_position).collect() } else { self.positions.to_vec() };
        let mut contents: Vec<Digest> = Vec::new();
        for (spot, item) in spots.iter().filter_map(|spot| Some((spot, items.get(spot.item)?))) {
            let part = item.kind.parts().iter().find(|part| self.names_part && Some(part.position) == spot.part);
            match part {
                _ if self.kind == RejectionKind::Image && !part.is_some_and(is_media) => {
                    contents.extend(media_keys(item))
                }
                Some(part) => contents.push(part_key(part)),
                None => contents.extend(item_key(item)),
            }
        }
        if contents.is_empty() && self.kind == RejectionKind::Image {
            contents = self.unnamed_images();
        }
        let refused = refused_contents(self.ledger, self.destination);
        let mut seen = HashSet::new();
        contents.retain(|content| !refused.contains(content) && seen.insert(*content));
        let mark = |content| Mark {
            issuer: self.destination.issuer,
            scope: Scope::Content(content),
            expires_at: None,
            renewals: 0,
        };
        contents
            .into_iter()
            .map(|it| LedgerEntry {
                key: self.destination.items_key(),
                slot: Slot::Item,
                fact: Fact::Refused(mark(it)),
            })
            .collect()
    }

    /// The images that came since the model last wrote, which it has never got past; failing that, all of them.
    fn unnamed_images(&self) -> Vec<Digest> {
        let (items, refused) = (&self.request.items, refused_contents(self.ledger, self.destination));
        let recent = items.iter().rev().take_while(|item| !item.kind.is_models()).flat_map(media_keys);
        let recent: Vec<Digest> = recent.filter(|key| !refused.contains(key)).collect();
        if recent.is_empty() { items.iter().flat_map(media_keys).collect() } else { recent }
    }
}

fn is_media(part: &Part) -> bool {
    matches!(part.content, Content::Media(_))
}

fn media_keys(item: &Item) -> impl Iterator<Item = Digest> {
    item.kind.parts().iter().filter(|part| is_media(part)).map(part_key)
}

fn part_key(part: &Part) -> Digest {
    match &part.content {
        Content::Text(text) | Content::Opaque(text) => Digest::derive("text", [&*text.decoded_bytes()]),
        Content::Media(media) => Digest::derive("media", [&Raw::of(&media.location).as_bytes()[..]]),
        Content::Other(kind) => Digest::derive("part", [kind.as_bytes()]),
    }
}

/// `None` for an item that is never replaced as a whole, such as a message.
fn item_key(item: &Item) -> Option<Digest> {
    let of_texts = |purpose, texts: &[&Text]| {
        let decoded: Vec<_> = texts.iter().map(|text| text.decoded_bytes()).collect();
        Digest::derive(purpose, decoded.iter().map(|text| &**text))
    };
    let of_parts = |purpose, id: &Text, parts: &[Part]| {
        let keys: Vec<Digest> = parts.iter().map(part_key).collect();
        Digest::derive(purpose, keys.iter().map(|key| &key.0[..]).chain([&*id.decoded_bytes()]))
    };
    let id = item.id.clone().unwrap_or_default();
    Some(match &item.kind {
        ItemKind::Call(call) => of_texts("call", &[&call.call_id, &call.tool.name, &call.input]),
        ItemKind::Output(output) => of_parts("output", &output.call_id, &output.parts),
        ItemKind::AgentMessage(parts) => of_parts("agent message", &id, parts),
        ItemKind::Reasoning(reasoning) => of_texts("reasoning", &[&id, &Text::join(&reasoning.summary, "")]),
        ItemKind::Effort(effort) => Digest::derive("effort", [effort.as_bytes()]),
        ItemKind::Other { kind, readable } => {
            of_texts("other", &[&Text::from(&**kind), &id, &readable.clone().unwrap_or_default()])
        }
        _ => return None,
    })
}

fn refused_contents(knowledge: &LedgerView, to: &Destination<'_>) -> HashSet<Digest> {
    let scopes = to.marks(knowledge.facts(&to.items_key()));
    scopes.filter_map(|scope| if let Scope::Content(content) = scope { Some(*content) } else { None }).collect()
}

/// Turns each item that this destination has refused, with its partner, and each such part into a note.
pub(super) fn replace_refused_items(
    request: &Request,
    knowledge: &LedgerView,
    to: &Destination<'_>,
    out: &mut FilteredHistory,
) {
    let refused = refused_contents(knowledge, to);
    if refused.is_empty() {
        return;
    }
    // A call stands for itself and its outputs.
    let calls = pairs::calls_of_outputs(&request.items);
    let group = |position: usize| calls.get(position).copied().flatten().unwrap_or(position);
    let is_refused = |item: &&Item| item_key(item).is_some_and(|key| refused.contains(&key));
    let groups: HashSet<usize> = request.items.iter().filter(is_refused).map(|item| group(item.position)).collect();

    for mut item in std::mem::take(&mut out.items) {
        if item.kind.parts().iter().any(|part| refused.contains(&part_key(part))) {
            for part in item.edit().parts_mut().into_iter().flatten().filter(|part| refused.contains(&part_key(part))) {
                out.losses.add("refused part sent as a note");
                *part = Part::text(notes::PART_REFUSED, part.position);
            }
        }
        if groups.contains(&group(item.position)) {
            out.losses.add("refused item sent as a note");
            out.items.extend(notes::instead_of(&item));
        } else {
            out.items.push(item);
        }
    }
    out.sent_values.retain(|held| !groups.contains(&group(held.position.item)));
}
