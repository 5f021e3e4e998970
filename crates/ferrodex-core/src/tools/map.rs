//! Gives each of a client's tools a *wire name*, a flat name that every provider accepts, and maps calls back.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use ferrodex_wire::id;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::Function;
use ferrodex_wire::model::event::ModelCall;
use ferrodex_wire::model::request::{Call, ItemKind, Request, Tool, ToolChoice, ToolKind, ToolName};
use ferrodex_wire::profile::Profile;
use ferrodex_wire::protocols::responses::carries_agent_message;

use super::{arguments, function};
use crate::notes::losses::Losses;

/// The longest function name that every provider accepts.
const MAX_NAME_LENGTH: usize = 64;

/// The tools of one request, which can be looked up by the client's name or by wire name.
#[derive(Default)]
pub(crate) struct ToolMap {
    /// In the order in which they were first declared. The two maps hold indices into this list.
    tools: Vec<MappedTool>,
    by_name: HashMap<ToolName, usize>,
    by_wire_name: HashMap<Text, usize>,
}

struct MappedTool {
    wire_name: Text,
    tool: Tool,
    /// False if the request's `allowed_tools` leaves it out.
    is_allowed: bool,
}

/// Whether the model gets a function in place of the client's hosted search tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SearchOffer {
    None,
    Offered,
    /// The model has gone on searching past the limit, so it is made to answer.
    Withdrawn,
}

/// The tools of a request, split by whether the model is given them.
pub(crate) struct DeclaredTools {
    pub(crate) functions: Vec<Function>,
    /// The names of those that the client offered and the target cannot take.
    pub(crate) missing: Vec<Text>,
}

impl ToolMap {
    /// Maps the tools of `request`. Hosted tools are left out, because only their own provider can run them, unless
    /// ferrodex runs the search. A tool that is declared twice keeps its first position and takes its last definition.
    pub(crate) fn of(request: &Request, search: SearchOffer, losses: &mut Losses) -> Self {
        let mut map = Self::default();
        let allowed: Option<HashSet<&ToolName>> =
            request.options.allowed_tools.as_ref().map(|names| names.iter().collect());
        for tool in request.callable_tools() {
            let own_search = (tool.is_hosted_search() && search != SearchOffer::None).then(function::search_tool);
            let is_withdrawn = own_search.is_some() && search == SearchOffer::Withdrawn;
            let tool = own_search.as_ref().unwrap_or(tool);
            if tool.kind == ToolKind::Hosted && own_search.is_none() {
                losses.add("hosted tool left out");
            } else if let Some(&index) = map.by_name.get(&tool.name) {
                map.tools[index].tool = tool.clone();
            } else {
                let wire_name = map.wire_name(&tool.name);
                map.by_name.insert(tool.name.clone(), map.tools.len());
                map.by_wire_name.insert(wire_name.clone(), map.tools.len());
                let is_allowed = !is_withdrawn && allowed.as_ref().is_none_or(|allowed| allowed.contains(&tool.name));
                map.tools.push(MappedTool { wire_name, tool: tool.clone(), is_allowed });
            }
        }
        map
    }

    pub(crate) fn declares(&self, name: &ToolName) -> bool {
        self.by_name.get(name).is_some_and(|&index| self.tools[index].is_allowed)
    }

    /// Whether the client declared this tool, and then ruled it out for this request.
    pub(crate) fn rules_out(&self, name: &ToolName) -> bool {
        self.by_name.contains_key(name) && !self.declares(name)
    }

    /// Whether the request forces a call that the model cannot make.
    pub(crate) fn lacks_forced_tool(&self, request: &Request) -> bool {
        match &request.options.tool_choice {
            ToolChoice::Named(name) => !self.declares(name),
            ToolChoice::Required => !self.tools.iter().any(|mapped| mapped.is_allowed),
            ToolChoice::Auto | ToolChoice::None => false,
        }
    }

    /// Returns the wire name of a tool, even of one that is called in the history but is not declared.
    ///
    /// The wire name is `namespace__name`. If that is invalid or belongs to another tool, it is made valid and unique
    /// with a hash.
    pub(crate) fn wire_name(&self, name: &ToolName) -> Text {
        if let Some(&index) = self.by_name.get(name) {
            return self.tools[index].wire_name.clone();
        }
        let joined = Text::join(name.namespace.iter().chain([&name.name]), "__");
        // Gemini requires a name to start with a letter or `_`.
        let has_valid_start =
            joined.escaped().first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_');
        if has_valid_start && id::is_plain(&joined, MAX_NAME_LENGTH) && !self.by_wire_name.contains_key(&joined) {
            return joined;
        }
        let hash_input = Text::join(name.namespace.iter().chain([&name.name]), "\n");
        let stem = if has_valid_start { joined } else { Text::from(format!("_{joined}")) };
        id::tagged(&stem, &hash_input.decoded_bytes(), MAX_NAME_LENGTH)
    }

    /// Returns the functions to declare to the provider, and the names of the tools that it cannot be given.
    pub(crate) fn declare(&self, request: &Request, profile: &Profile, losses: &mut Losses) -> DeclaredTools {
        let hosted =
            request.callable_tools().filter(|tool| tool.kind == ToolKind::Hosted && !self.declares(&tool.name));
        let mut missing: Vec<Text> = hosted.map(|tool| id::fit(&tool.name.name, MAX_NAME_LENGTH)).collect();
        let mut kept: Vec<usize> = (0..self.tools.len()).filter(|&index| self.tools[index].is_allowed).collect();
        if let Some(max_tools) = profile.quirks.max_tools
            && kept.len() > max_tools
        {
            losses.add("tools over the provider's limit left out");
            let last_use = self.last_use_of_each(request);
            kept.sort_by_key(|&index| Reverse(last_use[index]));
            let mut dropped = kept.split_off(max_tools);
            // The declared order is restored, so that the prompt cache survives a change of rank.
            kept.sort_unstable();
            dropped.sort_unstable();
            missing.extend(dropped.into_iter().map(|index| self.tools[index].wire_name.clone()));
        }
        let describe = |index: usize| function::describe(&self.tools[index].wire_name, &self.tools[index].tool);
        DeclaredTools { functions: kept.into_iter().map(describe).collect(), missing }
    }

    /// For each tool, the position of the last item that called it or found it in a search. A forced tool counts as
    /// the latest of all.
    fn last_use_of_each(&self, request: &Request) -> Vec<Option<usize>> {
        let mut last_use = vec![None; self.tools.len()];
        let mut record = |name: &ToolName, position: usize| {
            if let Some(&index) = self.by_name.get(name) {
                last_use[index] = Some(position);
            }
        };
        for item in &request.items {
            match &item.kind {
                ItemKind::Call(call) => record(&call.tool, item.position),
                ItemKind::Output(output) => output.tools.iter().for_each(|tool| record(&tool.name, item.position)),
                _ => {}
            }
        }
        if let ToolChoice::Named(name) = &request.options.tool_choice {
            record(name, usize::MAX);
        }
        last_use
    }

    /// Converts a model's call into a call of the tool that the client declared.
    ///
    /// A call of an unknown function is passed on too, so that the client can tell the model about the mistake.
    pub(crate) fn call(&self, model_call: &ModelCall, call_id: Text) -> Call {
        let declared = self.with_wire_name(&model_call.name);
        let tool = match declared {
            Some(declared) => declared.name.clone(),
            None => ToolName { namespace: None, name: id::fit(&Text::from(&*model_call.name), MAX_NAME_LENGTH) },
        };
        let kind = declared.map_or(ToolKind::Function, |declared| declared.kind);
        let input = if kind == ToolKind::Freeform {
            arguments::freeform_input(&model_call.arguments)
        } else {
            arguments::for_client(&model_call.arguments)
        };
        Call { call_id, kind, marked_plain: carries_agent_message(&tool), tool, input }
    }

    /// Whether the model calls the search tool, which it no longer has.
    pub(crate) fn is_withdrawn_search(&self, model_call: &ModelCall) -> bool {
        self.with_wire_name(&model_call.name).is_some_and(|tool| tool.is_hosted_search() && !self.declares(&tool.name))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tools.is_empty()
    }

    pub(crate) fn with_wire_name(&self, wire_name: &str) -> Option<&Tool> {
        let index = *self.by_wire_name.get(&Text::from(wire_name))?;
        Some(&self.tools[index].tool)
    }

    /// Finds the one tool that a model can mean by `name`. Besides the wire name, models write `namespace.name`, or the
    /// name without its namespace, or get the case or the word breaks wrong.
    pub(crate) fn meant_by(&self, name: &str) -> Option<&Tool> {
        let letters = |name: &str| name.to_lowercase().replace(['_', '-', '.'], "");
        let wanted = letters(name);
        self.with_wire_name(name)
            .or_else(|| self.with_wire_name(&name.replace('.', "__")))
            .or_else(|| self.only_one(|mapped| mapped.tool.name.name == name))
            .or_else(|| self.only_one(|mapped| letters(&mapped.wire_name.decode()) == wanted))
    }

    fn only_one(&self, matches: impl Fn(&MappedTool) -> bool) -> Option<&Tool> {
        let mut matching = self.tools.iter().filter(|mapped| matches(mapped));
        match (matching.next(), matching.next()) {
            (Some(only_match), None) => Some(&only_match.tool),
            _ => None,
        }
    }
}
