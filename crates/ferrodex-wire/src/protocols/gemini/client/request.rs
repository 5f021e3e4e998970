//! Reads a `generateContent` or `countTokens` request from a client into the neutral model.

use super::fields::{field, is_named, one_or_many, same_name};
use super::history::{join_streamed_text, read_history};
use super::schema::to_json_schema;
use crate::json::{Json, Raw};
use crate::model::request::{
    ClientProtocol, OutputFormat, Request, RequestError, RequestOptions, Tool, ToolChoice, ToolKind, ToolName,
};
use crate::model::search::{SEARCH_TOOL, SearchOptions};
use crate::protocols::encoding::effort_of_budget;
use crate::schema::Schema;

const GENERATION_CONFIG: &str = "generationConfig";
const READ_FIELDS: [&str; 6] = ["model", "contents", "systemInstruction", "tools", "toolConfig", GENERATION_CONFIG];
/// The fields of `generationConfig` that are read.
const READ_SETTINGS: [&str; 10] = [
    "maxOutputTokens",
    "temperature",
    "topP",
    "stopSequences",
    "responseMimeType",
    "responseSchema",
    "responseJsonSchema",
    "responseModalities",
    "candidateCount",
    "thinkingConfig",
];

pub(crate) fn read_request(body: Json<'_>) -> Result<Request, RequestError> {
    // A count may wrap a whole request.
    let body = field(body, "generateContentRequest").or(body);
    let request = Request::read_common(ClientProtocol::Gemini, body)?;
    check_supported(body)?;
    let mut items = read_history(body.get("contents"))?;
    join_streamed_text(&mut items);
    let system = field(body, "systemInstruction");
    let system_parts = one_or_many(system.get("parts")).filter_map(|part| part.get("text").text());
    let tools = read_tools(body.get("tools"))?;
    let search = tools.iter().any(Tool::is_hosted_search).then(SearchOptions::default);
    Ok(Request {
        instructions: system.text().into_iter().chain(system_parts).collect(),
        items,
        tools: Some(tools),
        options: RequestOptions { search, ..read_options(body) },
        ..request
    })
}

/// Refuses a request for something that ferrodex cannot provide.
fn check_supported(body: Json<'_>) -> Result<(), RequestError> {
    let config = field(body, GENERATION_CONFIG);
    let refuse = |name: &str, problem| Err(RequestError::new(format!("{GENERATION_CONFIG}.{name}"), problem));
    if field(config, "candidateCount").u64() > Some(1) {
        return refuse("candidateCount", "must be 1; send one request for each answer");
    }
    if field(config, "responseLogprobs").bool() == Some(true) {
        return refuse("responseLogprobs", "is not supported; leave it out");
    }
    let is_text = |modality: Json<'_>| modality.str().is_some_and(|name| name.eq_ignore_ascii_case("text"));
    if !field(config, "responseModalities").elements().all(is_text) {
        return refuse("responseModalities", "can hold only `TEXT`");
    }
    if !matches!(
        field(config, "responseMimeType").str().as_deref(),
        None | Some("" | "text/plain" | "application/json")
    ) {
        return refuse("responseMimeType", "must be `text/plain` or `application/json`");
    }
    if field(body, "cachedContent").is_set() {
        return Err(RequestError::new("cachedContent", "is not supported; send that content in `contents`"));
    }
    Ok(())
}

/// Each element of `tools` declares functions, or switches on tools that Google runs.
fn read_tools(groups: Json<'_>) -> Result<Vec<Tool>, RequestError> {
    if groups.is_set() && !groups.is_array() && !groups.is_object() {
        return Err(RequestError::new("tools", "must be a list"));
    }
    let mut tools = Vec::new();
    for (group_index, group) in one_or_many(groups).enumerate() {
        for (key, value) in group.fields().filter(|(_, value)| value.is_set()) {
            if is_named(key, "functionDeclarations") {
                for (index, function) in one_or_many(value).enumerate() {
                    let name_field = || format!("tools[{group_index}].functionDeclarations[{index}].name");
                    tools.push(
                        read_function(function).ok_or_else(|| RequestError::new(name_field(), "must be a string"))?,
                    );
                }
            } else if is_named(key, "googleSearch") || is_named(key, "googleSearchRetrieval") {
                tools.push(Tool::named(SEARCH_TOOL.into(), ToolKind::Hosted));
            } else {
                tools.push(Tool::named(key.text().unwrap_or_default(), ToolKind::Hosted));
            }
        }
    }
    Ok(tools)
}

fn read_function(function: Json<'_>) -> Option<Tool> {
    let name = function.get("name").text().filter(|name| !name.is_empty())?;
    let schema = to_json_schema(field(function, "parametersJsonSchema").or(function.get("parameters")));
    Some(Tool {
        description: function.get("description").text(),
        schema: schema.and_then(|schema| Schema::read(schema.reopen().root())),
        ..Tool::named(name, ToolKind::Function)
    })
}

fn read_options(body: Json<'_>) -> RequestOptions {
    let config = field(body, GENERATION_CONFIG);
    let calling = field(field(body, "toolConfig"), "functionCallingConfig");
    let allowed = field(calling, "allowedFunctionNames").elements().filter_map(Json::text);
    let allowed: Vec<ToolName> = allowed.map(ToolName::plain).collect();
    let mode = calling.get("mode").string().unwrap_or_default().to_ascii_uppercase();
    let tool_choice = match (&*mode, &allowed[..]) {
        ("NONE", _) => ToolChoice::None,
        ("ANY", [only]) => ToolChoice::Named(only.clone()),
        ("ANY", _) => ToolChoice::Required,
        _ => ToolChoice::Auto,
    };
    let limits_tools = !allowed.is_empty() && !matches!(tool_choice, ToolChoice::Named(_));
    RequestOptions {
        tool_choice,
        allowed_tools: limits_tools.then_some(allowed),
        effort: read_effort(field(config, "thinkingConfig")),
        max_output_tokens: field(config, "maxOutputTokens").u64(),
        temperature: config.get("temperature").f64(),
        top_p: field(config, "topP").f64(),
        stop: field(config, "stopSequences").elements().filter_map(Json::text).collect(),
        format: read_format(config),
        ..RequestOptions::default()
    }
}

/// A budget of -1 lets the model choose, as no budget does.
fn read_effort(thinking: Json<'_>) -> Option<String> {
    let level = field(thinking, "thinkingLevel").string().map(|level| level.to_ascii_lowercase());
    if let Some(level) = level.filter(|level| !level.ends_with("unspecified")) {
        return Some(level);
    }
    match field(thinking, "thinkingBudget").u64()? {
        0 => Some("none".into()),
        budget => Some(effort_of_budget(budget).into()),
    }
}

fn read_format(config: Json<'_>) -> Option<OutputFormat> {
    match to_json_schema(field(config, "responseJsonSchema").or(field(config, "responseSchema"))) {
        Some(schema) => Some(OutputFormat::Schema { name: None, schema, strict: None }),
        None => field(config, "responseMimeType").is("application/json").then_some(OutputFormat::AnyJson),
    }
}

fn generation_config(request: &Request) -> Option<&Raw> {
    request.fields.iter().find(|(key, _)| same_name(&key.decode(), GENERATION_CONFIG)).map(|(_, config)| config)
}

/// Whether the client asks to see the model's reasoning.
pub(super) fn includes_thoughts(request: &Request) -> bool {
    let Some(config) = generation_config(request).map(Raw::reopen) else { return false };
    field(field(config.root(), "thinkingConfig"), "includeThoughts").bool() == Some(true)
}

/// The names of the fields of `request` that have no effect, such as `generationConfig.topK`.
pub(crate) fn unread_fields(request: &Request) -> Vec<String> {
    let is_among = |key: &str, names: &[&str]| names.iter().any(|name| same_name(key, name));
    let is_set = request.fields.iter().filter(|(_, value)| value.as_bytes() != "null");
    let mut names: Vec<String> =
        is_set.map(|(key, _)| key.to_string()).filter(|key| !is_among(key, &READ_FIELDS)).collect();
    if let Some(config) = generation_config(request).map(Raw::reopen) {
        let keys = config.root().fields().filter(|(_, value)| value.is_set()).filter_map(|(key, _)| key.string());
        names.extend(keys.filter(|key| !is_among(key, &READ_SETTINGS)).map(|key| format!("{GENERATION_CONFIG}.{key}")));
    }
    names
}
