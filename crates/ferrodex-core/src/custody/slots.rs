//! Finds the opaque values of a history. Only protocol slots hold them: prose that looks like a token is prose.

use std::ops::Range;

use ferrodex_wire::id;
use ferrodex_wire::json::{Document, Text};
use ferrodex_wire::model::request::{Call, Content, Item, ItemKind, Part, Request, Role, Tool, ToolKind};
use ferrodex_wire::protocols::responses::carries_agent_message;

use super::ledger::{Digest, LedgerQuery};
use super::{envelope, rule, token};

/// A token is looked for across at most this many neighbouring parts.
const MAX_PIECES: usize = 16;

/// What a history needs from the ledger.
pub(crate) struct LedgerKeys {
    pub(crate) query: LedgerQuery,
    /// For each item, the key of its blob or its anchor. Blobs are most of the hashing, so it is done once.
    pub(super) keys: Vec<Option<Digest>>,
}

impl LedgerKeys {
    /// `models` are those of every target that the request may go to.
    pub(crate) fn of<'a>(request: &Request, thread: &str, models: impl Iterator<Item = &'a str>) -> Self {
        let mut query = LedgerQuery {
            marks: models.map(|model| rule::items_key(thread, model)).collect(),
            ..LedgerQuery::default()
        };
        let parameters = Parameters::of(request);
        let keys = request.items.iter().map(|item| ask(item, &parameters, &mut query)).collect();
        Self { query, keys }
    }
}

fn ask(item: &Item, parameters: &Parameters<'_>, query: &mut LedgerQuery) -> Option<Digest> {
    for value in part_values(item.kind.parts()) {
        let text = value.text.decoded_bytes();
        let inner = token::runs(&text).filter(|run| run.len() < text.len()).map(|run| Digest::of(&text[run]));
        query.values.extend(inner.chain([Digest::of(&text)]));
    }
    if let ItemKind::Call(call) = &item.kind {
        query.values.extend(parameters.arguments(call).iter().map(|(_, value)| Digest::of_text(value)));
    }
    if let Some(anchor) = anchor(item) {
        query.reasoning.push(anchor);
        query.marks.push(anchor);
        return Some(anchor);
    }
    let blob = blob(item)?.decoded_bytes();
    // Only one level is opened: a summariser is given its history with every envelope already opened.
    let carried = envelope::open(&blob).map(|opened| opened.carried).unwrap_or_default();
    query.values.extend(carried.iter().filter_map(self::blob).map(Digest::of_text));
    query.values.push(Digest::of(&blob));
    query.values.last().copied()
}

pub(super) fn blob(item: &Item) -> Option<&Text> {
    match &item.kind {
        ItemKind::Reasoning(reasoning) => reasoning.blob.as_ref(),
        ItemKind::Compaction(blob) => Some(blob),
        _ => None,
    }
}

/// The key of the trail of a message or call that a routed model made.
fn anchor(item: &Item) -> Option<Digest> {
    let id = match &item.kind {
        ItemKind::Message { role: Role::Assistant, .. } => item.id.as_ref()?,
        ItemKind::Call(call) => &call.call_id,
        _ => return None,
    };
    id::looks_minted(id).then(|| anchor_key(id))
}

pub(super) fn anchor_key(id: &Text) -> Digest {
    Digest::derive("anchor", [&*id.decoded_bytes()])
}

/// The value of one `encrypted_content` part, or of several that spell one token between them.
pub(super) struct PartValue {
    pub(super) parts: Range<usize>,
    pub(super) text: Text,
}

pub(super) fn part_values(parts: &[Part]) -> Vec<PartValue> {
    let opaque = |at: usize| match &parts.get(at)?.content {
        Content::Opaque(text) => Some(text),
        _ => None,
    };
    let (mut values, mut start) = (Vec::new(), 0);
    while start < parts.len() {
        let Some(first) = opaque(start) else {
            start += 1;
            continue;
        };
        // A piece can be canonical by chance, so the longest join wins. It never takes in the start of another token.
        let starts_token = |text: &Text| text.decoded_bytes().starts_with(token::START.as_bytes());
        let is_piece = |text: &&Text| token::is_encoded(&text.decoded_bytes()) && !starts_token(text);
        let following = (start + 1..start + MAX_PIECES).map_while(|at| opaque(at).filter(is_piece));
        let pieces: Vec<&Text> = [first].into_iter().chain(following).collect();
        let mut joins = (2..=pieces.len()).rev().map(|count| (count, Text::join(pieces[..count].iter().copied(), "")));
        let (count, text) =
            joins.find(|(_, text)| token::is_canonical(&text.decoded_bytes())).unwrap_or((1, first.clone()));
        values.push(PartValue { parts: start..start + count, text });
        start += count;
    }
    values
}

/// Knows which call arguments are slots.
pub(crate) struct Parameters<'a> {
    request: &'a Request,
    /// The few tools that have an `encrypted` parameter.
    sealing: Vec<&'a Tool>,
}

impl<'a> Parameters<'a> {
    pub(crate) fn of(request: &'a Request) -> Self {
        Self {
            request,
            sealing: request.callable_tools().filter(|tool| !tool.encrypted_parameters.is_empty()).collect(),
        }
    }

    /// The name and value of each argument whose schema says `encrypted`.
    pub(super) fn declared(&self, call: &Call) -> Option<Vec<(Text, Text)>> {
        let tool = self.sealing.iter().find(|tool| tool.name == call.tool)?;
        Some(string_arguments(call, |name, _| tool.encrypted_parameters.iter().any(|parameter| *name == &**parameter)))
    }

    /// As [`Self::declared`]. An old call may be to a tool whose schema is gone, and then any token in it counts.
    pub(super) fn arguments(&self, call: &Call) -> Vec<(Text, Text)> {
        self.declared(call).unwrap_or_else(|| {
            let has_message = carries_agent_message(&call.tool);
            let is_undeclared = || !self.request.callable_tools().any(|tool| tool.name == call.tool);
            if !(has_message || (call.input.contains(token::START) && is_undeclared())) {
                return Vec::new();
            }
            string_arguments(call, |name, value| {
                (has_message && *name == "message") || token::is_canonical(&value.decoded_bytes())
            })
        })
    }
}

fn string_arguments(call: &Call, is_slot: impl Fn(&Text, &Text) -> bool) -> Vec<(Text, Text)> {
    let parsed = (call.kind == ToolKind::Function).then(|| Document::parse(call.input.decoded_bytes().to_vec().into()));
    let Some(Ok(arguments)) = parsed else { return Vec::new() };
    let strings = arguments.root().fields().filter_map(|(name, value)| Some((name.text()?, value.text()?)));
    strings.filter(|(name, value)| !value.is_empty() && is_slot(name, value)).collect()
}
