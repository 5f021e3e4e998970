//! Reads Responses tool declarations, both at the top level of a request and inside its items.

use crate::json::{Json, Text};
use crate::model::request::{Tool, ToolKind, ToolName};
use crate::model::search::{SEARCH_TOOL, SearchOptions};
use crate::schema::Schema;

/// The name that ferrodex gives to the tool of type `tool_search`, which is declared without one.
pub(super) const SEARCH: &str = "tool_search";

/// Whether this is one of Codex's sub-agent tools whose `message` goes to another agent. The namespace is not
/// checked, since a user can rename it.
pub fn carries_agent_message(tool: &ToolName) -> bool {
    tool.namespace.is_some() && ["spawn_agent", "send_message", "followup_task"].iter().any(|name| tool.name == *name)
}

/// Reads the name of a tool or a call. The namespace `functions` means the same as no namespace.
pub(super) fn read_name(namespace: Json<'_>, named: Json<'_>) -> ToolName {
    ToolName {
        namespace: namespace.text().filter(|namespace| !namespace.is_empty() && *namespace != "functions"),
        name: named.get("name").text().unwrap_or_default(),
    }
}

/// A hosted tool has no name, and is known by its type.
pub(super) fn hosted_name(type_name: &str) -> Text {
    Text::from(if SearchOptions::is_tool_type(type_name) { SEARCH_TOOL } else { type_name })
}

/// Reads a list of tools. The tools inside a namespace are added to the same flat list.
pub(super) fn read_tools(list: Json<'_>) -> Vec<Tool> {
    let mut tools = Vec::new();
    for declared in list.elements() {
        if declared.get("type").is("namespace") {
            tools.extend(declared.get("tools").elements().map(|tool| read_tool(declared.get("name"), tool)));
        } else {
            tools.push(read_tool(declared.get("namespace"), declared));
        }
    }
    tools
}

fn read_tool(namespace: Json<'_>, declared: Json<'_>) -> Tool {
    let type_name = declared.get("type").str().unwrap_or("function".into());
    // SDK users often nest the declaration under `function`, as Chat Completions does.
    let tool = declared.get("function").or(declared);
    let mut name = read_name(namespace, tool);
    let kind = match &*type_name {
        "function" if !name.name.is_empty() => ToolKind::Function,
        "custom" if !name.name.is_empty() => ToolKind::Freeform,
        SEARCH if !tool.get("execution").is("server") => ToolKind::Search,
        _ => ToolKind::Hosted,
    };
    if name.name.is_empty() {
        name.name = hosted_name(&type_name);
    }
    let parameters = tool.get("parameters");
    let properties = parameters.get("properties").fields();
    let encrypted = properties.filter(|(_, schema)| schema.get("encrypted").bool() == Some(true));
    Tool {
        name,
        kind,
        description: tool.get("description").text(),
        schema: Schema::read(parameters),
        grammar: tool.get("format").get("definition").text(),
        is_strict: tool.get("strict").bool() == Some(true),
        encrypted_parameters: encrypted.filter_map(|(name, _)| name.string()).collect(),
    }
}
