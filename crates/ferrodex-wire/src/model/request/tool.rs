//! The tools that a request declares.

use crate::json::Text;
use crate::model::search::SEARCH_TOOL;
use crate::schema::Schema;

/// A tool's name as the client knows it. Only the Responses protocol has namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ToolName {
    pub namespace: Option<Text>,
    pub name: Text,
}

impl ToolName {
    /// Creates a name with no namespace.
    pub fn plain(name: Text) -> Self {
        Self { namespace: None, name }
    }
}

/// How a tool takes its input, which decides the form of its calls and outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolKind {
    /// The tool takes JSON arguments.
    Function,
    /// The tool takes raw text, such as a patch.
    Freeform,
    /// Codex's search for deferred tools. It takes JSON arguments.
    Search,
    /// The provider runs the tool, as with web search.
    Hosted,
}

/// A tool as the client declared it.
#[derive(Debug, Clone)]
pub struct Tool {
    pub name: ToolName,
    pub kind: ToolKind,
    pub description: Option<Text>,
    pub schema: Option<Schema>,
    /// The grammar of a freeform tool's input.
    pub grammar: Option<Text>,
    /// The client relies on every call matching the schema.
    pub is_strict: bool,
    /// Parameters whose schema says `encrypted`.
    pub encrypted_parameters: Vec<String>,
}

impl Tool {
    pub fn is_hosted_search(&self) -> bool {
        self.kind == ToolKind::Hosted && self.name.name == SEARCH_TOOL
    }

    pub fn named(name: Text, kind: ToolKind) -> Self {
        let name = ToolName::plain(name);
        Self {
            name,
            kind,
            description: None,
            schema: None,
            grammar: None,
            is_strict: false,
            encrypted_parameters: Vec::new(),
        }
    }
}
