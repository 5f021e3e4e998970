//! Describes a client's tool to a model as a plain function.

use std::sync::LazyLock;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::Function;
use ferrodex_wire::model::request::{Tool, ToolKind};
use ferrodex_wire::model::search::SEARCH_TOOL;
use ferrodex_wire::schema::Schema;
use serde_json::json;

use super::arguments::{FREEFORM_PARAMETER, PATCH_TOOL};

/// Replaces the grammar of Codex's `apply_patch`. A model that was not trained on that tool follows prose better.
const PATCH_GUIDE: &str = "The input starts with the line `*** Begin Patch` and ends with the line `*** End Patch`. \
    Between them, each file has one section: `*** Add File: PATH` followed by its lines, each starting with `+`; \
    `*** Delete File: PATH`; or `*** Update File: PATH` followed by hunks. A hunk starts with the line `@@`, and each \
    of its lines starts with a space (context), `-` (removed) or `+` (added). Use no line numbers.";

/// The hosted search tool, described as a function that ferrodex runs.
pub(super) fn search_tool() -> Tool {
    static TOOL: LazyLock<Tool> = LazyLock::new(|| {
        let description = "Searches the web, and returns titles, addresses and excerpts. Use it for what is recent or \
            what you are unsure of, and give the addresses of the pages that you rely on.";
        let properties = json!({"query": {"type": "string", "description": "What to search for, in a few words."}});
        Tool {
            description: Some(description.into()),
            schema: Some(Schema::made(&json!({"type": "object", "properties": properties, "required": ["query"]}))),
            ..Tool::named(SEARCH_TOOL.into(), ToolKind::Hosted)
        }
    });
    TOOL.clone()
}

/// Returns the function that stands for `tool` under `wire_name`.
pub(super) fn describe(wire_name: &Text, tool: &Tool) -> Function {
    let description = match &tool.description {
        Some(description) if !description.is_blank() => description.clone(),
        _ => tool.name.name.clone(),
    };
    if tool.kind == ToolKind::Freeform {
        return describe_freeform(wire_name, tool, &description);
    }
    let schema = tool.schema.clone().unwrap_or_else(|| Schema::made(&json!({"type": "object", "properties": {}})));
    Function { name: wire_name.clone(), description, schema, is_strict: tool.is_strict }
}

/// Describes a tool that takes plain text as a function with one string parameter.
fn describe_freeform(wire_name: &Text, tool: &Tool, description: &Text) -> Function {
    // The client's own description may tell the model not to use JSON.
    let how_to_call =
        Text::from(format!("Whatever is said above, pass the whole raw input as the string `{FREEFORM_PARAMETER}`."));
    let input_format = if tool.name.name == PATCH_TOOL {
        Some(Text::from(PATCH_GUIDE))
    } else {
        tool.grammar
            .as_ref()
            .map(|grammar| Text::join([&Text::from("The input must match this grammar:"), grammar], "\n"))
    };
    let properties = json!({FREEFORM_PARAMETER: {"type": "string", "description": "The tool's raw input."}});
    Function {
        name: wire_name.clone(),
        description: Text::join([description, &how_to_call].into_iter().chain(&input_format), "\n\n"),
        schema: Schema::made(&json!({"type": "object", "properties": properties, "required": [FREEFORM_PARAMETER]})),
        is_strict: false,
    }
}
