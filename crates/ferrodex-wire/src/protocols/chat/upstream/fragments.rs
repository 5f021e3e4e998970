//! Decides which call each `tool_calls` fragment belongs to.
//!
//! Servers leave out, reuse and repeat indexes, ids and names. Where those are ambiguous, the deciding fact is whether
//! the call's arguments have closed all their brackets.

use crate::failure::Failure;
use crate::json::Json;
use crate::model::event::Event;
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding::{PartialCall, PendingCalls, non_empty_string};

/// One element of a delta's `tool_calls`.
struct Fragment {
    index: Option<u64>,
    id: Option<String>,
    name: Option<String>,
    /// The fragment's piece of the arguments, as JSON source without leading white space.
    source: String,
}

/// What a fragment does to the call that it is matched with.
#[derive(PartialEq)]
enum FragmentEffect {
    /// It adds to the call.
    Continues,
    /// It repeats the arguments that the call already has, or replaces a `{}` placeholder.
    Replaces,
    /// It is the start of another call.
    Opens,
}

/// Adds the fragments in one delta's `tool_calls` to `calls`.
pub(super) fn add_all(array: Json<'_>, calls: &mut PendingCalls, events: &mut Vec<Event>) -> Result<(), Failure> {
    for (position, call) in array.elements().enumerate() {
        add_fragment(call, position, calls, events)?;
    }
    Ok(())
}

fn add_fragment(
    call: Json<'_>,
    position: usize,
    calls: &mut PendingCalls,
    events: &mut Vec<Event>,
) -> Result<(), Failure> {
    let arguments = call.get("function").get("arguments");
    let object_source = || if arguments.is_object() { String::from_utf8_lossy(arguments.bytes()) } else { "".into() };
    let fragment = Fragment {
        index: call.get("index").u64(),
        id: non_empty_string(call.get("id")).filter(|id| id != "null"),
        name: non_empty_string(call.get("function").get("name")),
        source: arguments.str().unwrap_or_else(object_source).trim_start().to_owned(),
    };
    let (slot, effect) = match fragment.find_call(calls) {
        // The fragment is only padding.
        None if fragment.is_anonymous() && fragment.source.is_empty() => return Ok(()),
        None => (calls.open(fragment.index, events)?, FragmentEffect::Opens),
        Some((slot, earlier)) => match fragment.effect_on(earlier, position) {
            // Some servers send a spare `{}` after a complete call.
            FragmentEffect::Opens if fragment.name.is_none() && fragment.source == "{}" => return Ok(()),
            FragmentEffect::Opens => {
                // If the new call's name came in a fragment of its own, that looked like a repeat of the earlier call's
                // name. So the new call takes that name.
                let name = if fragment.is_anonymous() { earlier.name.clone() } else { String::new() };
                let slot = calls.open(fragment.index, events)?;
                calls.edit(slot, |partial_call| partial_call.name = name);
                (slot, FragmentEffect::Opens)
            }
            effect @ (FragmentEffect::Continues | FragmentEffect::Replaces) => (slot, effect),
        },
    };
    calls.edit(slot, |partial_call| {
        // A name may arrive repeated, growing, or in pieces.
        match fragment.name {
            Some(name) if name.starts_with(&partial_call.name) => partial_call.name = name,
            Some(piece) if !partial_call.has_arguments() => partial_call.name.push_str(&piece),
            _ => {}
        }
        if partial_call.id.is_none() {
            partial_call.id = fragment.id;
        }
        if effect == FragmentEffect::Replaces {
            partial_call.clear();
        }
        partial_call.push(arguments);
        if let Some(signature) = non_empty_string(call.get("extra_content").get("google").get("thought_signature")) {
            partial_call.signature = Some(ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, signature));
        }
    });
    Ok(())
}

impl Fragment {
    fn is_anonymous(&self) -> bool {
        self.id.is_none() && self.name.is_none()
    }

    /// Finds the latest call that this fragment could belong to, and its slot.
    fn find_call<'a>(&self, calls: &'a PendingCalls) -> Option<(usize, &'a PartialCall)> {
        let has_same_index = |call: &PartialCall| self.index.is_none() || call.index == self.index;
        let by_id = calls.find(|call| has_same_index(call) && self.id.is_some() && call.id == self.id);
        // Some servers give every piece of the arguments a new index.
        let is_middle_of_arguments = self.is_anonymous() && !self.source.is_empty() && !self.source.starts_with('{');
        by_id
            .or_else(|| calls.find(has_same_index))
            .or_else(|| calls.find(|call| is_middle_of_arguments && !call.is_closed()))
    }

    /// Decides what this fragment does to the call that [`Self::find_call`] found. `position` is the fragment's index
    /// in its delta.
    fn effect_on(&self, partial_call: &PartialCall, position: usize) -> FragmentEffect {
        let starts_object = self.source.starts_with('{');
        let has_other_id = self.id.is_some() && partial_call.id.is_some() && self.id != partial_call.id;
        let has_other_name = self.name.as_ref().is_some_and(|name| *name != partial_call.name);
        let is_marked_as_separate = has_other_id || (position > 0 && self.index.is_none());
        if self.name.is_some() && is_marked_as_separate && (starts_object || self.source.is_empty()) {
            return FragmentEffect::Opens;
        }
        if !partial_call.is_closed() {
            return FragmentEffect::Continues;
        }
        if has_other_name {
            return FragmentEffect::Opens;
        }
        if !starts_object {
            return FragmentEffect::Continues;
        }
        let repeats_arguments =
            self.id.is_some() && self.id == partial_call.id && partial_call.arguments_are(&self.source);
        if repeats_arguments || (self.name.is_none() && !has_other_id && partial_call.arguments_are("{}")) {
            return FragmentEffect::Replaces;
        }
        FragmentEffect::Opens
    }
}
