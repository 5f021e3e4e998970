//! The one reversible map between a client's tools and the flat functions that every provider takes.

use std::collections::HashMap;

use ferrodex_wire::id;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::Function;
use ferrodex_wire::model::event::ModelCall;
use ferrodex_wire::model::request::{Call, Request, Tool, ToolKind, ToolName};
use ferrodex_wire::protocols::responses::carries_agent_message;
use ferrodex_wire::schema::Schema;
use serde_json::json;

use super::arguments::{self, FREEFORM_PARAMETER};
use crate::log::record::Losses;

const MAX_NAME: usize = 64;

/// The grammar says this too, but a model that was not trained on the tool needs it in words.
const PATCH_GUIDE: &str = "The input starts with the line `*** Begin Patch` and ends with the line `*** End Patch`. \
    Between them, each file has one section: `*** Add File: PATH` followed by its lines, each starting with `+`; \
    `*** Delete File: PATH`; or `*** Update File: PATH` followed by hunks. A hunk starts with the line `@@`, and each \
    of its lines starts with a space (context), `-` (removed) or `+` (added). Use no line numbers.";

#[derive(Default)]
pub(crate) struct ToolMap {
    /// In the order first declared, each with its wire name.
    tools: Vec<(Text, Tool)>,
    by_name: HashMap<ToolName, usize>,
    by_wire_name: HashMap<Text, usize>,
}

impl ToolMap {
    pub(crate) fn of(request: &Request, losses: &mut Losses) -> Self {
        let mut toolbox = Self::default();
        for tool in request.callable_tools() {
            match toolbox.by_name.get(&tool.name) {
                _ if tool.kind == ToolKind::Hosted => losses.add("hosted tool left out"),
                Some(&index) => toolbox.tools[index].1 = tool.clone(),
                None => {
                    let wire_name = toolbox.wire_name(&tool.name);
                    toolbox.by_name.insert(tool.name.clone(), toolbox.tools.len());
                    toolbox.by_wire_name.insert(wire_name.clone(), toolbox.tools.len());
                    toolbox.tools.push((wire_name, tool.clone()));
                }
            }
        }
        toolbox
    }

    pub(crate) fn declares(&self, name: &ToolName) -> bool {
        self.by_name.contains_key(name)
    }

    /// Also for a tool that is no longer declared. No two tools share a wire name.
    pub(crate) fn wire_name(&self, name: &ToolName) -> Text {
        if let Some(&index) = self.by_name.get(name) {
            return self.tools[index].0.clone();
        }
        let joined = Text::join(name.namespace.iter().chain([&name.name]), "__");
        // Gemini wants a letter or `_` first.
        let starts_well = joined.escaped().first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_');
        if starts_well && id::is_plain(&joined, MAX_NAME) && !self.by_wire_name.contains_key(&joined) {
            return joined;
        }
        let identity = Text::join(name.namespace.iter().chain([&name.name]), "\n");
        let stem = if starts_well { joined } else { Text::from(format!("_{joined}")) };
        id::tagged(&stem, &identity.decoded_bytes(), MAX_NAME)
    }

    pub(crate) fn functions(&self) -> Vec<Function> {
        self.tools.iter().map(|(wire_name, tool)| function(wire_name, tool)).collect()
    }

    /// The call as the client declared its tool. One to an unknown tool still goes, so that the model is told.
    pub(crate) fn call(&self, made: &ModelCall, call_id: Text) -> Call {
        let unknown = || ToolName { namespace: None, name: id::fit(&Text::from(&*made.name), MAX_NAME) };
        let (tool, kind) =
            self.find(&made.name).map_or_else(|| (unknown(), ToolKind::Function), |it| (it.name.clone(), it.kind));
        let input = match kind {
            ToolKind::Freeform => arguments::freeform_input(&made.arguments),
            _ => arguments::for_client(&made.arguments),
        };
        Call { call_id, kind, marked_plain: carries_agent_message(&tool), tool, input }
    }

    /// Models also write `functions.name`, `namespace.name`, or a name without its namespace.
    fn find(&self, name: &str) -> Option<&Tool> {
        let exact = |name: &str| self.by_wire_name.get(&Text::from(name)).map(|&index| &self.tools[index].1);
        let name =
            ["functions.", "default_api.", "default_api:"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
        exact(name).or_else(|| exact(&name.replace('.', "__"))).or_else(|| {
            let mut bare = self.tools.iter().map(|(_, tool)| tool).filter(|tool| tool.name.name == name);
            bare.next().filter(|_| bare.next().is_none())
        })
    }
}

fn function(wire_name: &Text, tool: &Tool) -> Function {
    let description =
        tool.description.clone().filter(|text| !text.is_blank()).unwrap_or_else(|| tool.name.name.clone());
    if tool.kind != ToolKind::Freeform {
        let schema = tool.schema.clone().unwrap_or_else(|| Schema::made(&json!({"type": "object", "properties": {}})));
        return Function { name: wire_name.clone(), description, schema };
    }
    let how =
        Text::from(format!("Whatever is said above, pass the whole raw input as the string `{FREEFORM_PARAMETER}`."));
    let form = match &tool.grammar {
        _ if tool.name.name == "apply_patch" => Some(Text::from(PATCH_GUIDE)),
        grammar => grammar.as_ref().map(|it| Text::join([&Text::from("The input must match this grammar:"), it], "\n")),
    };
    let properties = json!({FREEFORM_PARAMETER: {"type": "string", "description": "The tool's raw input."}});
    Function {
        name: wire_name.clone(),
        description: Text::join([&description, &how].into_iter().chain(&form), "\n\n"),
        schema: Schema::made(&json!({"type": "object", "properties": properties, "required": [FREEFORM_PARAMETER]})),
    }
}
