//! Finds the opaque values in a history.
//!
//! A *slot* is a place that the protocol reserves for an opaque value: the blob of a reasoning or compaction item, an
//! `encrypted_content` part, or an encrypted call argument. Text anywhere else is ordinary text, even if it looks
//! like a token.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ferrodex_wire::json::{Document, Text};
use ferrodex_wire::model::request::{Call, Content, Item, ItemKind, Part, Request, ToolKind, ToolName};
use ferrodex_wire::protocols::responses::carries_agent_message;

use super::token;

/// The most neighbouring parts that are joined in search of a token that was split between them.
const MAX_PARTS_PER_TOKEN: usize = 16;

/// Returns the opaque value of a reasoning or compaction item.
pub(super) fn blob(item: &Item) -> Option<&Text> {
    match &item.kind {
        ItemKind::Reasoning(reasoning) => reasoning.blob.as_ref(),
        ItemKind::Compaction(blob) => Some(blob),
        _ => None,
    }
}

/// The value of one `encrypted_content` part, or of several neighbouring ones that together form one token.
pub(super) struct PartValue {
    /// The indices of those parts in their item.
    pub(super) parts: Range<usize>,
    pub(super) text: Text,
}

/// Returns the values of the `encrypted_content` parts among `parts`, in order.
pub(super) fn part_values(parts: &[Part]) -> Vec<PartValue> {
    let mut values = Vec::new();
    let mut index = 0;
    while let Some(part) = parts.get(index) {
        let Content::Opaque(text) = &part.content else {
            index += 1;
            continue;
        };
        let value = join_split_token(parts, index, text)
            .unwrap_or_else(|| PartValue { parts: index..index + 1, text: text.clone() });
        index = value.parts.end;
        values.push(value);
    }
    values
}

/// Joins `first`, the text of `parts[start]`, with the parts that follow it, if together they form a canonical token.
fn join_split_token(parts: &[Part], start: usize, first: &Text) -> Option<PartValue> {
    let mut pieces = vec![first];
    for part in parts.iter().skip(start + 1).take(MAX_PARTS_PER_TOKEN - 1) {
        let Content::Opaque(text) = &part.content else { break };
        let bytes = text.decoded_bytes();
        let starts_another_token = bytes.starts_with(token::PREFIX.as_bytes());
        if starts_another_token || !token::has_only_token_characters(&bytes) {
            break;
        }
        pieces.push(text);
    }
    // The first pieces of a token can be canonical by chance, so the longest join is tried first.
    for count in (2..=pieces.len()).rev() {
        let text = Text::join(pieces[..count].iter().copied(), "");
        if token::is_canonical(&text.decoded_bytes()) {
            return Some(PartValue { parts: start..start + count, text });
        }
    }
    None
}

/// A call argument that holds an opaque value.
pub(super) struct OpaqueArgument {
    pub(super) name: Text,
    pub(super) value: Text,
}

/// Finds the call arguments that are slots, from the tools that a request declares.
pub(super) struct ArgumentSlots<'a> {
    request: &'a Request,
    /// The `encrypted` parameters of each tool that has any.
    encrypted_parameters: HashMap<&'a ToolName, HashSet<&'a str>>,
    /// Few requests need these, so they are collected at the first use.
    declared_tools: OnceCell<HashSet<&'a ToolName>>,
}

impl<'a> ArgumentSlots<'a> {
    pub(super) fn of(request: &'a Request) -> Self {
        let mut encrypted_parameters = HashMap::new();
        for tool in request.callable_tools().filter(|tool| !tool.encrypted_parameters.is_empty()) {
            let names = || tool.encrypted_parameters.iter().map(String::as_str).collect();
            encrypted_parameters.entry(&tool.name).or_insert_with(names);
        }
        Self { request, encrypted_parameters, declared_tools: OnceCell::new() }
    }

    fn is_declared(&self, tool: &ToolName) -> bool {
        let collect_names = || self.request.callable_tools().map(|tool| &tool.name).collect();
        self.declared_tools.get_or_init(collect_names).contains(tool)
    }

    /// Returns the arguments whose schema says `encrypted`, or `None` if the request declares no such parameter for
    /// the call's tool.
    pub(super) fn declared(&self, call: &Call) -> Option<Vec<OpaqueArgument>> {
        let encrypted = self.encrypted_parameters.get(&call.tool)?;
        Some(string_arguments(call, |argument| encrypted.contains(&*argument.name.decode())))
    }

    /// Returns the [declared](Self::declared) arguments, or infers them if the schema names none.
    ///
    /// An old call may be to a tool that the request does not declare any more. Any argument of such a call that is a
    /// canonical token counts as a slot. So does the `message` of a tool that Codex's agents use to talk to each other.
    pub(super) fn declared_or_inferred(&self, call: &Call) -> Vec<OpaqueArgument> {
        if let Some(arguments) = self.declared(call) {
            return arguments;
        }
        let has_agent_message = carries_agent_message(&call.tool);
        let may_have_slots = has_agent_message || (call.input.contains(token::PREFIX) && !self.is_declared(&call.tool));
        if !may_have_slots {
            return Vec::new();
        }
        string_arguments(call, |argument| {
            (has_agent_message && argument.name == "message") || token::is_canonical(&argument.value.decoded_bytes())
        })
    }
}

/// Returns the top-level arguments of a function call that are non-empty strings and satisfy `is_slot`.
fn string_arguments(call: &Call, is_slot: impl Fn(&OpaqueArgument) -> bool) -> Vec<OpaqueArgument> {
    if call.kind != ToolKind::Function {
        return Vec::new();
    }
    let Ok(document) = Document::parse(call.input.decoded_bytes().to_vec().into()) else { return Vec::new() };
    let fields = document.root().fields();
    let strings = fields.filter_map(|(name, value)| Some(OpaqueArgument { name: name.text()?, value: value.text()? }));
    strings.filter(|argument| !argument.value.is_empty() && is_slot(argument)).collect()
}
