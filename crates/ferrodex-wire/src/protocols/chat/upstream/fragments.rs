//! Which call a `tool_calls` fragment belongs to. Servers leave out, reuse and repeat indexes, ids and names, so the
//! arguments' own brackets have the last word.

use crate::failure::Failure;
use crate::json::Json;
use crate::model::event::Event;
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding::{Calls, Draft, filled};

struct Fragment {
    index: Option<u64>,
    id: Option<String>,
    name: Option<String>,
    /// The source of its piece of the arguments, less leading white space.
    source: String,
}

enum Fit {
    Continues,
    /// It is the arguments that the call already has, or takes the place of a `{}` that stood for them.
    Replaces,
    Opens,
}

pub(super) fn gather(array: Json<'_>, calls: &mut Calls, events: &mut Vec<Event>) -> Result<(), Failure> {
    array.elements().enumerate().try_for_each(|(position, call)| take(call, position, calls, events))
}

fn take(call: Json<'_>, position: usize, calls: &mut Calls, events: &mut Vec<Event>) -> Result<(), Failure> {
    let arguments = call.get("function").get("arguments");
    let object = || if arguments.is_object() { String::from_utf8_lossy(arguments.bytes()) } else { "".into() };
    let fragment = Fragment {
        index: call.get("index").u64(),
        id: filled(call.get("id")).filter(|id| id != "null"),
        name: filled(call.get("function").get("name")),
        source: arguments.str().unwrap_or_else(object).trim_start().to_owned(),
    };
    let at_index = |draft: &Draft| fragment.index.is_none() || draft.index == fragment.index;
    let known = calls.find(|draft| at_index(draft) && fragment.id.is_some() && draft.id == fragment.id);
    let is_bare = fragment.id.is_none() && fragment.name.is_none();
    let has_new_index_only = is_bare && !fragment.source.is_empty() && !fragment.source.starts_with('{');
    let unclosed = || calls.find(|draft| has_new_index_only && !draft.is_closed());
    let found = known.or_else(|| calls.find(at_index)).or_else(unclosed);
    let (place, fit) = match found.map(|(place, draft)| (place, draft, fragment.fit(draft, position))) {
        None if is_bare && fragment.source.is_empty() => return Ok(()),
        Some((_, _, Fit::Opens)) if fragment.name.is_none() && fragment.source == "{}" => return Ok(()),
        None => (calls.open(fragment.index, events)?, Fit::Opens),
        Some((_, earlier, Fit::Opens)) => {
            // Where its name came in a fragment of its own, that passed for a repeat of the earlier call's.
            let name = is_bare.then(|| earlier.name.clone());
            let place = calls.open(fragment.index, events)?;
            calls.edit(place, |draft| draft.name = name.unwrap_or_default());
            (place, Fit::Opens)
        }
        Some((place, _, fit)) => (place, fit),
    };
    calls.edit(place, |draft| {
        match fragment.name {
            Some(name) if name.starts_with(&draft.name) => draft.name = name,
            Some(piece) if !draft.has_arguments() => draft.name.push_str(&piece),
            _ => {}
        }
        if draft.id.is_none() {
            draft.id = fragment.id;
        }
        if matches!(fit, Fit::Replaces) {
            draft.clear();
        }
        draft.push(arguments);
        if let Some(signature) = filled(call.get("extra_content").get("google").get("thought_signature")) {
            draft.signature = Some(ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, signature));
        }
    });
    Ok(())
}

impl Fragment {
    /// How it relates to the latest call that it could belong to. `position` is its place in the delta's array.
    fn fit(&self, draft: &Draft, position: usize) -> Fit {
        let starts_object = self.source.starts_with('{');
        let has_other_id = self.id.is_some() && draft.id.is_some() && self.id != draft.id;
        let has_other_name = self.name.as_ref().is_some_and(|name| *name != draft.name);
        let stands_apart = has_other_id || (position > 0 && self.index.is_none());
        if self.name.is_some() && stands_apart && (starts_object || self.source.is_empty()) {
            return Fit::Opens;
        }
        if !draft.is_closed() {
            return Fit::Continues;
        }
        let has_same_id = self.id.is_some() && self.id == draft.id;
        match starts_object {
            _ if has_other_name => Fit::Opens,
            false => Fit::Continues,
            true if has_same_id && draft.arguments_are(&self.source) => Fit::Replaces,
            true if self.name.is_none() && !has_other_id && draft.arguments_are("{}") => Fit::Replaces,
            true => Fit::Opens,
        }
    }
}
