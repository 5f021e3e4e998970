//! Reads a Messages request from a client into the neutral model.

use http::HeaderMap;

use super::history::read_history;
use crate::ClientProtocol;
use crate::json::{Json, Text};
use crate::model::request::{
    OutputFormat, Request, RequestError, RequestOptions, Tool, ToolChoice, ToolKind, ToolName,
};
use crate::model::search::SearchOptions;
use crate::protocols::anthropic::HEADERS;
use crate::protocols::encoding::effort_of_budget;
use crate::schema::Schema;

/// The start of a system block that only Anthropic reads. The block varies between requests, so it is left out of
/// translations, where it would defeat the provider's prompt cache.
const BILLING_BLOCK_PREFIX: &str = "x-anthropic-billing-header:";
/// Claude Code declares this tool only to switch tool search on.
const PLACEHOLDER_TOOL: &str = "DeferredToolPlaceholder";

/// Reads a request body. A damaged content block in the history does not make this fail.
pub fn read_request(body: Json<'_>, headers: &HeaderMap) -> Result<Request, RequestError> {
    let request = Request::read_common(ClientProtocol::Anthropic, body)?;
    let system = body.get("system");
    let limit = body.get("max_tokens");
    if system.is_set() && !system.is_string() && !system.is_array() {
        return Err(RequestError::new("system", "must be a string or a list of text blocks"));
    }
    if limit.is_set() && limit.u64().is_none() {
        return Err(RequestError::new("max_tokens", "must be a whole number"));
    }
    let tools = read_tools(RequestError::check_list(body, "tools")?)?;
    let (items, envelopes) = read_history(RequestError::check_messages(body)?, &tools)?;
    let prompt = system.text().into_iter().chain(system.elements().filter_map(|block| block.get("text").text()));
    let header = |name: &str| {
        let values: Vec<&str> = headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect();
        (!values.is_empty()).then(|| Text::from(values.join(",")))
    };
    Ok(Request {
        instructions: prompt.filter(|text| text.strip_prefix(BILLING_BLOCK_PREFIX).is_none()).collect(),
        items,
        envelopes,
        tools: Some(tools),
        options: RequestOptions { cache_key: header("x-claude-code-session-id"), ..read_options(body) },
        metadata: HEADERS.into_iter().filter_map(|name| Some((name.into(), header(name)?))).collect(),
        ..request
    })
}

/// Reads the tool list. The client lists a deferred tool only once a search has found it, so it needs no special case.
fn read_tools(list: Json<'_>) -> Result<Vec<Tool>, RequestError> {
    let mut tools = Vec::new();
    for (index, tool) in list.elements().enumerate() {
        if tool.get("name").is(PLACEHOLDER_TOOL) {
            continue;
        }
        let type_name = tool.get("type");
        let runs_on_client = !type_name.is_set() || type_name.is("custom");
        let kind = if runs_on_client { ToolKind::Function } else { ToolKind::Hosted };
        // A hosted tool with no name is known by its type.
        let name = if runs_on_client { tool.get("name") } else { tool.get("name").or(type_name) };
        let Some(name) = name.text().filter(|name| !name.is_empty()) else {
            return Err(RequestError::new(format!("tools.{index}.name"), "must be a string"));
        };
        tools.push(Tool {
            description: tool.get("description").text(),
            schema: Schema::read(tool.get("input_schema")),
            is_strict: tool.get("strict").bool() == Some(true),
            ..Tool::named(name, kind)
        });
    }
    Ok(tools)
}

fn read_options(body: Json<'_>) -> RequestOptions {
    let choice = body.get("tool_choice");
    let format = body.get("output_config").get("format").or(body.get("output_format"));
    RequestOptions {
        tool_choice: match (&*choice.get("type").str().unwrap_or_default(), choice.get("name").text()) {
            ("none", _) => ToolChoice::None,
            ("any", _) => ToolChoice::Required,
            ("tool", Some(name)) => ToolChoice::Named(ToolName::plain(name)),
            _ => ToolChoice::Auto,
        },
        parallel_tool_calls: choice.get("disable_parallel_tool_use").bool().map(|disabled| !disabled),
        effort: read_effort(body),
        max_output_tokens: body.get("max_tokens").u64(),
        temperature: body.get("temperature").f64(),
        top_p: body.get("top_p").f64(),
        stop: body.get("stop_sequences").elements().filter_map(Json::text).collect(),
        format: format.get("schema").portable().map(|schema| OutputFormat::Schema { name: None, schema, strict: None }),
        search: SearchOptions::in_tools(body.get("tools")),
        ..RequestOptions::default()
    }
}

/// Reads the reasoning effort. A message in the history can change it, and the last such message wins. If there is only
/// a thinking budget, that is converted to an effort.
fn read_effort(body: Json<'_>) -> Option<String> {
    let thinking = body.get("thinking");
    if thinking.get("type").is("disabled") {
        return Some("none".into());
    }
    let sources = [body].into_iter().chain(body.get("messages").elements());
    let stated = sources.filter_map(|source| source.get("output_config").get("effort").string()).last();
    if stated.is_some() {
        return stated;
    }
    thinking.get("budget_tokens").u64().map(|budget| effort_of_budget(budget).into())
}
