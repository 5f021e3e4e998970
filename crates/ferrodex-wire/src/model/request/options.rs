//! The settings in a client's request that control how the model answers.

use serde_json::{Map, Value};

use super::ToolName;
use crate::json::{Json, Raw, Text};
use crate::model::search::SearchOptions;

/// The client's settings. `None` means that the client left a setting out.
#[derive(Debug, Clone, Default)]
pub struct RequestOptions {
    pub tool_choice: ToolChoice<ToolName>,
    /// If set, the model may call only these of the declared tools.
    pub allowed_tools: Option<Vec<ToolName>>,
    pub parallel_tool_calls: Option<bool>,
    /// The reasoning effort, normally one of `none minimal low medium high xhigh max ultra`.
    pub effort: Option<String>,
    pub max_output_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<Text>,
    pub format: Option<OutputFormat>,
    pub cache_key: Option<Text>,
    /// Set if the request declares the hosted search tool.
    pub search: Option<SearchOptions>,
    /// The remaining fields of a Chat request, such as `seed`. They are sent only to a Chat upstream.
    pub chat_fields: Map<String, Value>,
}

/// Whether the model may, must or must not call a tool.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ToolChoice<Name> {
    #[default]
    Auto,
    None,
    Required,
    Named(Name),
}

/// The structured output that the client asks for.
#[derive(Debug, Clone)]
pub enum OutputFormat {
    AnyJson,
    Schema { name: Option<Text>, schema: Raw, strict: Option<bool> },
}

impl OutputFormat {
    /// Reads a format in OpenAI's protocols. `format` has the type, and `details` has the schema.
    pub(crate) fn read(format: Json<'_>, details: Json<'_>) -> Option<Self> {
        match &*format.get("type").str()? {
            "json_object" => Some(Self::AnyJson),
            "json_schema" => Some(Self::Schema {
                name: details.get("name").text(),
                schema: details.get("schema").portable()?,
                strict: details.get("strict").bool(),
            }),
            _ => None,
        }
    }
}
