//! Filters the `encrypted_content` parts of a message or a tool output.
//!
//! Such a part may hold a token, plain text, or text with tokens in it, and one token may be split over neighbouring
//! parts. So each value is cut into *segments* at the edges of its tokens, and the rule is applied to each segment.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, Item, Part};

use super::HistoryFilter;
use crate::custody::ledger::Slot;
use crate::custody::rule::Disposition;
use crate::custody::slots::{self, PartValue};
use crate::custody::token;
use crate::digest::Digest;
use crate::notes;

/// The parts of one item as they will be sent, while they are being collected.
#[derive(Default)]
struct FilteredParts {
    parts: Vec<Part>,
    /// The segments and notes that will be joined into the next text part.
    pending_text: Vec<Text>,
    /// The previous segment was withheld and is not a complete token, so the next one may be the rest of it.
    follows_partial_token: bool,
}

impl FilteredParts {
    /// Joins the pending text, if there is any, into one part that stands for the client's part at `position`.
    fn flush_text(&mut self, position: usize) {
        if !self.pending_text.is_empty() {
            self.parts.push(Part::text(Text::join(&self.pending_text, ""), position));
            self.pending_text.clear();
        }
    }
}

impl HistoryFilter<'_> {
    /// Applies the rule to the `encrypted_content` parts of `item`. The item is edited only if a part changes.
    pub(super) fn filter_parts(&mut self, item: &mut Item) {
        let original = item.kind.parts();
        let values = slots::part_values(original);
        if values.is_empty() {
            return;
        }
        let mut result = FilteredParts::default();
        let mut next_index = 0;
        for value in values {
            let ordinary_parts = &original[next_index..value.parts.start];
            if !ordinary_parts.is_empty() {
                result.parts.extend_from_slice(ordinary_parts);
                result.follows_partial_token = false;
            }
            self.filter_part_value(item, &value, &mut result);
            next_index = value.parts.end;
        }
        result.parts.extend_from_slice(&original[next_index..]);

        let has_changed = result.parts.len() != original.len() || result.parts.iter().any(|part| part.source.is_none());
        if has_changed && let Some(parts) = item.edit().parts_mut() {
            *parts = result.parts;
        }
    }

    /// Adds to `result` the parts that take the place of one value of `item`.
    fn filter_part_value(&mut self, item: &Item, value: &PartValue, result: &mut FilteredParts) {
        let part = &item.kind.parts()[value.parts.start];
        let segments = self.split_into_segments(&value.text);
        let is_exactly_one_part = segments.len() == 1 && value.parts.len() == 1;
        for segment in segments {
            let key = Digest::of_text(&segment);
            // The last piece of a token can be too short to recognise by itself, and would be taken for a word.
            let continues_token = result.follows_partial_token
                && token::has_only_token_characters(&segment.decoded_bytes())
                && self.ledger.facts(&key).is_empty();
            result.follows_partial_token = false;

            match self.decide_and_record(Slot::Part, &segment, key, item, Some(part.position)) {
                Disposition::Send(_) => {
                    result.flush_text(part.position);
                    // The client's bytes can be reused only if the part was neither split nor joined.
                    let source = if is_exactly_one_part { part.source.clone() } else { None };
                    result.parts.push(Part { content: Content::Opaque(segment), source, position: part.position });
                }
                Disposition::SendAsText if !continues_token => {
                    self.filtered.losses.add("message part sent as text");
                    result.pending_text.push(segment);
                }
                Disposition::SendAsText | Disposition::OpenEnvelope | Disposition::Withhold => {
                    self.filtered.losses.add("message part withheld");
                    if self.task_position == Some(item.position) {
                        self.filtered.lacks_task = true;
                    }
                    // One note stands for all the pieces of a token.
                    if !continues_token {
                        result.pending_text.push(notes::PART_WITHHELD.into());
                    }
                    let is_partial = !token::is_canonical(&segment.decoded_bytes());
                    result.follows_partial_token = is_partial && !self.destination.profile.dialect.is_openai();
                }
            }
        }
        result.flush_text(part.position);
    }

    /// Cuts `value` at the start and the end of everything in it that looks like a token. A value that the ledger
    /// knows is not cut, because its origin is known as a whole.
    fn split_into_segments(&self, value: &Text) -> Vec<Text> {
        let text = value.decode();
        if !self.ledger.facts(&Digest::of(text.as_bytes())).is_empty() {
            return vec![value.clone()];
        }
        let mut boundaries = vec![0];
        for range in token::find_candidates(text.as_bytes()) {
            boundaries.extend([range.start, range.end]);
        }
        boundaries.push(text.len());
        boundaries.dedup();
        if boundaries.len() <= 2 {
            return vec![value.clone()];
        }
        boundaries.windows(2).map(|pair| Text::from(&text[pair[0]..pair[1]])).collect()
    }
}
