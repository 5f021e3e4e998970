//! Reads a Responses request from a client into the neutral model.

use crate::ClientProtocol;
use crate::json::Json;
use crate::model::request::{Item, OutputFormat, Part, Request, RequestError, RequestOptions, ToolChoice, ToolName};
use crate::model::search::SearchOptions;
use crate::protocols::responses::item::read_item;
use crate::protocols::responses::tool::{hosted_name, read_name, read_tools};

/// Reads an HTTP body or a `response.create` message. A damaged item in the history does not make this fail.
pub fn read_request(body: Json<'_>) -> Result<Request, RequestError> {
    let request = Request::read_common(ClientProtocol::Responses, body)?;
    let input = body.get("input");
    let tools = RequestError::check_list(body, "tools")?;
    let items = match input.text() {
        Some(text) => vec![Item::note(vec![Part::text(text, 0)], 0)],
        None if input.is_array() => {
            // Items are large. Collecting the elements first gives their count, so the list never has to grow.
            let elements: Vec<Json<'_>> = input.elements().collect();
            elements.into_iter().enumerate().map(|(position, item)| read_item(item, position)).collect()
        }
        None if input.is_set() => return Err(RequestError::new("input", "must be a string or a list of items")),
        None => Vec::new(),
    };
    let metadata = body.get("client_metadata").fields();
    Ok(Request {
        instructions: body.get("instructions").text().into_iter().collect(),
        items,
        tools: tools.is_array().then(|| read_tools(tools)),
        options: read_options(body),
        warm_up: body.get("generate").bool() == Some(false),
        previous_response_id: body.get("previous_response_id").string().filter(|id| !id.is_empty()),
        metadata: metadata.filter_map(|(key, value)| Some((key.text()?, value.text()?))).collect(),
        ..request
    })
}

fn read_options(body: Json<'_>) -> RequestOptions {
    let format = body.get("text").get("format");
    let allowed = body.get("tool_choice").get("tools");
    RequestOptions {
        tool_choice: read_choice(body.get("tool_choice")),
        allowed_tools: allowed.is_array().then(|| allowed.elements().filter_map(read_chosen_tool).collect()),
        parallel_tool_calls: body.get("parallel_tool_calls").bool(),
        effort: body.get("reasoning").get("effort").string(),
        max_output_tokens: body.get("max_output_tokens").u64(),
        temperature: body.get("temperature").f64(),
        top_p: body.get("top_p").f64(),
        format: OutputFormat::read(format, format),
        cache_key: body.get("prompt_cache_key").text(),
        search: SearchOptions::in_tools(body.get("tools")),
        ..RequestOptions::default()
    }
}

fn read_choice(choice: Json<'_>) -> ToolChoice<ToolName> {
    match choice.get("mode").or(choice).str().as_deref() {
        Some("none") => ToolChoice::None,
        Some("required") => ToolChoice::Required,
        None if !choice.get("tools").is_set() => read_chosen_tool(choice).map_or(ToolChoice::Auto, ToolChoice::Named),
        _ => ToolChoice::Auto,
    }
}

fn read_chosen_tool(tool: Json<'_>) -> Option<ToolName> {
    let named = tool.get("function").or(tool);
    if named.get("name").is_string() {
        return Some(read_name(tool.get("namespace"), named));
    }
    Some(ToolName::plain(hosted_name(&tool.get("type").str()?)))
}
