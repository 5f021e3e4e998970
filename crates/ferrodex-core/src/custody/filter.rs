//! Applies the rule to every slot of a history.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Part, Request, Role};

use super::ledger::{Digest, LedgerView, Slot};
use super::rule::{Destination, Trust, Verdict, decide};
use super::slots::{self, LedgerKeys, Parameters};
use super::{envelope, recovery, stored_reasoning, token};
use crate::log::record::Losses;
use crate::notes;

/// A history that holds only what may go to one destination.
#[derive(Default)]
pub(crate) struct FilteredHistory {
    pub(crate) items: Vec<Item>,
    /// The opaque values that go, in order.
    pub(crate) sent_values: Vec<SentValue>,
    /// The compaction items whose content the destination does not get.
    pub(crate) unread: Vec<Item>,
    /// The task that the agent must act on now is among what does not go.
    pub(crate) lacks_task: bool,
    pub(crate) losses: Losses,
}

/// An opaque value that was sent.
#[derive(Debug, Clone)]
pub(crate) struct SentValue {
    /// What a mark on it is kept under.
    pub(crate) key: Digest,
    pub(crate) slot: Slot,
    pub(crate) trust: Trust,
    pub(crate) position: ItemPosition,
    pub(crate) value: Text,
    pub(crate) item_id: Option<Text>,
}

pub(crate) fn filter_history(
    request: &Request,
    survey: &LedgerKeys,
    knowledge: &LedgerView,
    to: &Destination<'_>,
) -> FilteredHistory {
    let mut clearing =
        Clearing { request, parameters: Parameters::of(request), knowledge, to, out: FilteredHistory::default() };
    clearing.out.items.reserve(request.items.len());
    let task = current_task(&request.items);
    let mut follows_dropped_blob = false;
    for (item, &key) in request.items.iter().zip(&survey.keys) {
        let (kept, held) = (clearing.out.items.len(), clearing.out.sent_values.len());
        match (&item.kind, key) {
            (ItemKind::Reasoning(_), _) => {
                clearing.reasoning(item, key);
                follows_dropped_blob = key.is_some() && clearing.out.items.len() == kept;
            }
            (ItemKind::Compaction(blob), Some(key)) => clearing.compaction(item, blob, key, true),
            _ => {
                let mut item = item.clone();
                let is_whole = clearing.parts(&mut item);
                clearing.out.lacks_task |= !is_whole && task == Some(item.position);
                clearing.arguments(&mut item);
                // OpenAI refuses an item that it can tell has lost its reasoning. Ciphertext is bound to the id.
                let is_orphan = std::mem::take(&mut follows_dropped_blob) && item.kind.is_models();
                if is_orphan && item.id.is_some() && clearing.out.sent_values.len() == held {
                    item.id = None;
                    item.edit();
                }
                if let Some(anchor) = key.filter(|_| !to.is_spliced) {
                    stored_reasoning::restore(anchor, item.item_position(), knowledge, to, &mut clearing.out);
                }
                clearing.out.items.push(item);
            }
        }
    }
    recovery::replace_refused_items(request, knowledge, to, &mut clearing.out);
    clearing.out
}

/// The position of a `NEW_TASK` that is followed only by developer and agent messages.
fn current_task(items: &[Item]) -> Option<usize> {
    let mut tail = items.iter().rev().take_while(|item| match &item.kind {
        ItemKind::Message { role, .. } => matches!(role, Role::Developer | Role::System),
        kind => matches!(kind, ItemKind::AgentMessage(_) | ItemKind::Tools(_) | ItemKind::Effort(_)),
    });
    let is_header = |part: &Part| matches!(&part.content, Content::Text(it) | Content::Opaque(it) if it.contains("Message Type: NEW_TASK"));
    let task =
        tail.find(|item| matches!(&item.kind, ItemKind::AgentMessage(parts) if parts.first().is_some_and(is_header)));
    task.map(|item| item.position)
}

struct Clearing<'a> {
    request: &'a Request,
    parameters: Parameters<'a>,
    knowledge: &'a LedgerView,
    to: &'a Destination<'a>,
    out: FilteredHistory,
}

impl Clearing<'_> {
    /// Decides on a value, and notes it as held if it goes.
    fn judge(&mut self, slot: Slot, value: &Text, key: Digest, item: &Item, part: Option<usize>) -> Verdict {
        let verdict = match decide(slot, value, self.knowledge.facts(&key), self.to) {
            // A translation has no place for these, even when it goes to their issuer.
            Verdict::Send(_) if !self.to.is_spliced && matches!(slot, Slot::Part | Slot::Reasoning) => {
                Verdict::Withhold
            }
            Verdict::Send(_) if slot == Slot::Compaction && self.to.protocol != UpstreamProtocol::Responses => {
                Verdict::Withhold
            }
            verdict => verdict,
        };
        if let Verdict::Send(standing) = verdict {
            let spot = ItemPosition { item: item.position, part };
            self.out.sent_values.push(SentValue {
                key,
                slot,
                trust: standing,
                position: spot,
                value: value.clone(),
                item_id: item.id.clone(),
            });
        }
        verdict
    }

    fn reasoning(&mut self, item: &Item, key: Option<Digest>) {
        let goes = match slots::blob(item).zip(key) {
            Some((blob, key)) => matches!(self.judge(Slot::Reasoning, blob, key, item, None), Verdict::Send(_)),
            // In a translation it waits for the trail that may claim it, and is left out if none does.
            None if !self.to.is_spliced => true,
            None => self.is_stored_upstream(item),
        };
        if goes {
            self.out.items.push(item.clone());
        } else {
            self.out.losses.add(notes::REASONING_LOSS);
        }
    }

    /// An API that stores responses finds reasoning by its id alone.
    fn is_stored_upstream(&self, item: &Item) -> bool {
        self.to.profile.dialect != ferrodex_wire::profile::Dialect::ChatGpt
            && self.request.field("store").is_none_or(|store| *store != Raw::of(&false))
            && item.id.as_ref().is_some_and(|id| id.escaped().starts_with(b"rs_"))
    }

    fn compaction(&mut self, item: &Item, blob: &Text, key: Digest, may_carry: bool) {
        let summary = match self.judge(Slot::Compaction, blob, key, item, None) {
            Verdict::Send(_) => return self.out.items.push(item.clone()),
            Verdict::Open => {
                let opened = envelope::open(&blob.decoded_bytes()).unwrap_or_default();
                for mut carried in opened.carried.into_iter().filter(|_| may_carry) {
                    carried.position = item.position;
                    carried.edit();
                    if let ItemKind::Compaction(blob) = &carried.kind {
                        self.compaction(&carried, blob, Digest::of_text(blob), false);
                    }
                }
                opened.summary
            }
            Verdict::AsText | Verdict::Withhold => {
                self.out.unread.push(item.clone());
                Text::default()
            }
        };
        self.out.items.push(if summary.is_blank() {
            self.out.losses.add("compaction withheld");
            Item::note(vec![Part::text(notes::COMPACTION_WITHHELD, 0)], item.position)
        } else {
            notes::summary(&summary, item.position)
        });
    }

    /// Returns false if something was withheld.
    fn parts(&mut self, item: &mut Item) -> bool {
        let values = slots::part_values(item.kind.parts());
        if values.is_empty() {
            return true;
        }
        let original = item.kind.parts();
        let (mut parts, mut next, mut is_whole, mut follows_piece) = (Vec::new(), 0, true, false);
        for value in values {
            follows_piece &= value.parts.start == next;
            parts.extend_from_slice(&original[next..value.parts.start]);
            let part = &original[value.parts.start];
            let stretches = self.stretches(&value.text);
            let is_alone = stretches.len() == 1 && value.parts.len() == 1;
            let mut text = Vec::new();
            for stretch in stretches {
                let key = Digest::of_text(&stretch);
                // The end of a token can be too short to tell by itself.
                let is_tail = follows_piece
                    && token::is_encoded(&stretch.decoded_bytes())
                    && self.knowledge.facts(&key).is_empty();
                let verdict = self.judge(Slot::Part, &stretch, key, item, Some(part.position));
                follows_piece = false;
                match verdict {
                    Verdict::Send(_) => {
                        flush(&mut text, part, &mut parts);
                        let source = part.source.clone().filter(|_| is_alone);
                        parts.push(Part { content: Content::Opaque(stretch), source, position: part.position });
                    }
                    Verdict::AsText if !is_tail => {
                        self.out.losses.add("message part sent as text");
                        text.push(stretch);
                    }
                    _ => {
                        self.out.losses.add("message part withheld");
                        let is_cut_short = !token::is_canonical(&stretch.decoded_bytes());
                        (is_whole, follows_piece) = (false, is_cut_short && !self.to.profile.dialect.is_openai());
                        text.extend((!is_tail).then(|| notes::PART_WITHHELD.into()));
                    }
                }
            }
            flush(&mut text, part, &mut parts);
            next = value.parts.end;
        }
        parts.extend_from_slice(&original[next..]);
        if parts.len() != original.len() || parts.iter().any(|part| part.source.is_none()) {
            item.edit().parts_mut().into_iter().for_each(|slot| *slot = std::mem::take(&mut parts));
        }
        is_whole
    }

    /// A value that the ledger knows is judged whole. Any other may be text with tokens in it.
    fn stretches(&self, value: &Text) -> Vec<Text> {
        let text = value.decode();
        if !self.knowledge.facts(&Digest::of(text.as_bytes())).is_empty() {
            return vec![value.clone()];
        }
        let mut cuts: Vec<usize> = token::runs(text.as_bytes()).flat_map(|run| [run.start, run.end]).collect();
        cuts.splice(0..0, [0]);
        cuts.push(text.len());
        cuts.dedup();
        match cuts[..] {
            [_] | [_, _] => vec![value.clone()],
            _ => cuts.windows(2).map(|cut| Text::from(&text[cut[0]..cut[1]])).collect(),
        }
    }

    fn arguments(&mut self, item: &mut Item) {
        let ItemKind::Call(call) = &item.kind else { return };
        let (mut withheld, mut has_text, mut has_ciphertext) = (Vec::new(), false, false);
        let was_plain = call.marked_plain;
        for (name, value) in self.parameters.arguments(call) {
            match self.judge(Slot::Argument, &value, Digest::of_text(&value), item, None) {
                Verdict::Send(_) => has_ciphertext = true,
                Verdict::AsText | Verdict::Open => has_text = true,
                Verdict::Withhold => withheld.push(name),
            }
        }
        // The marker keeps OpenAI from trying to decrypt what is now text.
        let is_plain = was_plain || (!has_ciphertext && (has_text || !withheld.is_empty()));
        if withheld.is_empty() && is_plain == was_plain {
            return;
        }
        let ItemKind::Call(call) = item.edit() else { return };
        call.marked_plain = is_plain;
        if let Some(arguments) = call.input.parse_object().filter(|_| !withheld.is_empty()) {
            self.out.losses.add("call argument withheld");
            call.input = without(&arguments, &withheld);
        }
    }
}

/// Ends a run of text as one part in the place of `part`.
fn flush(text: &mut Vec<Text>, part: &Part, parts: &mut Vec<Part>) {
    if !text.is_empty() {
        parts.push(Part::text(Text::join(&*text, ""), part.position));
        text.clear();
    }
}

fn without(arguments: &Raw, withheld: &[Text]) -> Text {
    let rewritten = Raw::written(|writer| {
        writer.object(|writer| {
            for (name, value) in arguments.reopen().root().fields() {
                if name.text().is_some_and(|name| withheld.contains(&name)) {
                    writer.key(&name).value(notes::PART_WITHHELD);
                } else {
                    writer.key(&name).value(&value);
                }
            }
        });
    });
    rewritten.to_text()
}
