//! Reads a client's request.

use http::HeaderMap;

use crate::ClientProtocol;
use crate::json::{Json, Text};
use crate::model::request::{Format, Options, Request, RequestError, Tool, ToolChoice, ToolKind, ToolName};
use crate::protocols::anthropic::HEADERS;
use crate::protocols::anthropic::blocks::read_history;
use crate::protocols::encoding::thinking_budget;
use crate::schema::Schema;

/// Starts a system block that only Anthropic reads. It varies, which would spoil anyone else's prefix cache.
const BILLING: &str = "x-anthropic-billing-header:";
/// Claude Code declares this tool only to switch tool search on.
const PLACEHOLDER: &str = "DeferredToolPlaceholder";

/// No block of the history, however damaged, makes it fail.
pub fn read_request(body: Json<'_>, headers: &HeaderMap) -> Result<Request, RequestError> {
    let request = Request::bare(ClientProtocol::Anthropic, body)?;
    let (system, limit) = (body.get("system"), body.get("max_tokens"));
    if system.is_set() && !system.is_string() && !system.is_array() {
        return Err(RequestError::new("system", "must be a string or a list of text blocks"));
    }
    if limit.is_set() && limit.u64().is_none() {
        return Err(RequestError::new("max_tokens", "must be a whole number"));
    }
    let tools = read_tools(RequestError::list(body, "tools")?)?;
    let (items, envelopes) = read_history(RequestError::messages(body)?, &tools)?;
    let prompt = system.text().into_iter().chain(system.elements().filter_map(|block| block.get("text").text()));
    let said = |name: &str| {
        let values: Vec<&str> = headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect();
        (!values.is_empty()).then(|| Text::from(values.join(",")))
    };
    Ok(Request {
        instructions: prompt.filter(|text| text.strip_prefix(BILLING).is_none()).collect(),
        items,
        envelopes,
        tools: Some(tools),
        options: Options { cache_key: said("x-claude-code-session-id"), ..read_options(body) },
        metadata: HEADERS.into_iter().filter_map(|name| Some((name.into(), said(name)?))).collect(),
        ..request
    })
}

/// A deferred tool is listed only once a search has found it, so it is declared like any other.
fn read_tools(list: Json<'_>) -> Result<Vec<Tool>, RequestError> {
    let read = |(index, tool): (usize, Json<'_>)| {
        let (name, type_name) = (tool.get("name"), tool.get("type"));
        let is_own = !type_name.is_set() || type_name.is("custom");
        let name = if is_own { name } else { name.or(type_name) }.text().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| RequestError::new(format!("tools.{index}.name"), "must be a string"))?;
        let kind = if is_own { ToolKind::Function } else { ToolKind::Hosted };
        let (description, schema) = (tool.get("description").text(), Schema::read(tool.get("input_schema")));
        Ok(Tool { description, schema, ..Tool::named(name, kind) })
    };
    list.elements().enumerate().filter(|(_, tool)| !tool.get("name").is(PLACEHOLDER)).map(read).collect()
}

fn read_options(body: Json<'_>) -> Options {
    let choice = body.get("tool_choice");
    let format = body.get("output_config").get("format").or(body.get("output_format"));
    Options {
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
        format: format.get("schema").portable().map(|schema| Format::Schema { name: None, schema, strict: None }),
        ..Options::default()
    }
}

/// A message in mid-conversation may change the effort, and the last one counts. A budget is read as an effort.
fn read_effort(body: Json<'_>) -> Option<String> {
    let thinking = body.get("thinking");
    if thinking.get("type").is("disabled") {
        return Some("none".into());
    }
    let holders = [body].into_iter().chain(body.get("messages").elements());
    holders.filter_map(|holder| holder.get("output_config").get("effort").string()).last().or_else(|| {
        let budget = thinking.get("budget_tokens").u64()?;
        Some(["low", "medium"].into_iter().find(|effort| budget <= thinking_budget(effort)).unwrap_or("high").into())
    })
}
