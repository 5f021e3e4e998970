//! Fixes the name and the arguments of one call.

use ferrodex_wire::json::{Document, Raw, Text, loose};
use ferrodex_wire::model::event::ModelCall;
use ferrodex_wire::model::request::{Tool, ToolKind};
use ferrodex_wire::text_calls::TextCall;
use serde_json::Value;

use super::{Fixes, ReplyFix, patch, types};
use crate::tools::ToolMap;
use crate::tools::arguments::{self, FREEFORM_PARAMETER, PATCH_TOOL};

/// What some models write before the name of a function that they call.
const STRAY_PREFIXES: [&str; 3] = ["functions.", "default_api.", "default_api:"];

/// Returns `None` unless the request allows the tool that `call` names.
pub(super) fn from_text(call: &TextCall, tools: &ToolMap, fixes: &Fixes) -> Option<ModelCall> {
    let name = bare_name(&call.name);
    let tool =
        tools.with_wire_name(name).or_else(|| tools.meant_by(name).filter(|_| fixes.allows(ReplyFix::ToolName)))?;
    if tools.rules_out(&tool.name) {
        return None;
    }
    // Most markup has no types, so they come from the schema.
    let arguments = Text::from(call.arguments.as_str());
    let arguments = with_types(&arguments, tool).unwrap_or(arguments);
    Some(ModelCall { name: tools.wire_name(&tool.name).to_string(), arguments, signature: None })
}

/// Returns `None` if the arguments are broken beyond a fix.
pub(super) fn fixed(mut call: ModelCall, tools: &ToolMap, fixes: &mut Fixes) -> Option<ModelCall> {
    if tools.with_wire_name(&call.name).is_none() {
        let bare = bare_name(&call.name);
        let name = tools.meant_by(bare).map_or_else(|| bare.to_owned(), |tool| tools.wire_name(&tool.name).to_string());
        if !name.is_empty() && name != call.name && fixes.make(ReplyFix::ToolName) {
            call.name = name;
        }
    }
    let tool = tools.with_wire_name(&call.name);
    if should_be_json(&call.arguments, tool) && arguments::parse(&call.arguments).is_none() {
        let document = loose::parse(&call.arguments.decode()).filter(|_| fixes.make(ReplyFix::JsonSyntax))?;
        call.arguments = document.root().raw()?.to_text();
    }
    let Some(tool) = tool else { return Some(call) };
    if let Some(arguments) = with_types(&call.arguments, tool)
        && fixes.make(ReplyFix::ArgumentType)
    {
        call.arguments = arguments;
    }
    if tool.kind == ToolKind::Freeform
        && tool.name.name == PATCH_TOOL
        && let Some(patch) = patch::fixed(&arguments::freeform_input(&call.arguments).decode())
        && fixes.make(ReplyFix::PatchEnvelope)
    {
        call.arguments = Raw::object([(FREEFORM_PARAMETER, Raw::of(patch.as_str()))]).to_text();
    }
    Some(call)
}

/// The same for two calls that differ only in the order of their arguments, or in white space around them.
pub(super) fn identity(call: &ModelCall) -> String {
    let mut arguments: Value =
        serde_json::from_str(&arguments::for_client(&call.arguments).decode()).unwrap_or_default();
    arguments.sort_all_objects();
    for value in arguments.as_object_mut().into_iter().flat_map(|object| object.values_mut()) {
        if let Some(text) = value.as_str() {
            *value = text.trim().into();
        }
    }
    format!("{} {arguments}", call.name)
}

/// Takes off a prefix, control tokens, and the number that Kimi gives each call.
fn bare_name(name: &str) -> &str {
    let name = name.trim();
    let after_tag = name.strip_prefix('<').and_then(|tag| tag.split_once('>')).map_or(name, |(_, rest)| rest);
    let name = after_tag.split('<').next().unwrap_or_default().trim();
    let name = STRAY_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    name.rsplit_once(':').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(name, _)| name)
}

/// A model may write the input of a freeform tool with no JSON around it.
fn should_be_json(arguments: &Text, tool: Option<&Tool>) -> bool {
    let Some(freeform) = tool.filter(|tool| tool.kind == ToolKind::Freeform) else { return !arguments.is_blank() };
    let source = arguments.decode();
    let Some(fields) = source.trim_start().strip_prefix('{') else { return false };
    freeform.name.name == PATCH_TOOL || fields.trim_start().starts_with(&format!("\"{FREEFORM_PARAMETER}\""))
}

/// Returns `None` if no argument needs another type.
fn with_types(arguments: &Text, tool: &Tool) -> Option<Text> {
    let document: Document = arguments::parse(arguments)?;
    Some(types::decoded_where_needed(document.root(), tool.schema.as_ref()?)?.to_text())
}
