//! Reads a Chat Completions request from a client into the neutral model.

use crate::ClientProtocol;
use crate::json::{Json, Text};
use crate::model::request::{
    Call, Content, Item, ItemKind, Media, MediaKind, MediaLocation, Output, OutputFormat, Part, Reasoning, Request,
    RequestError, RequestOptions, Role, Tool, ToolChoice, ToolKind, ToolName,
};
use crate::schema::Schema;

/// The fields that the neutral model represents, or that are not for the upstream. Any other field is passed on to a
/// Chat upstream as it is.
const KNOWN_FIELDS: [&str; 20] = [
    "model",
    "messages",
    "stream",
    "stream_options",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "stop",
    "response_format",
    "prompt_cache_key",
    "n",
    "logprobs",
    "modalities",
    "store",
    "user",
];

/// Reads a request body.
pub fn read_request(body: Json<'_>) -> Result<Request, RequestError> {
    let request = Request::read_common(ClientProtocol::Chat, body)?;
    check_supported(body)?;
    let mut items = Vec::new();
    for (index, message) in RequestError::check_messages(body)?.elements().enumerate() {
        let kinds = read_message(message).ok_or_else(|| {
            let problem = "must be `system`, `developer`, `user`, `assistant` or `tool`";
            RequestError::new(format!("messages[{index}].role"), problem)
        })?;
        for kind in kinds {
            items.push(Item::made(kind, items.len()));
        }
    }
    let tools =
        RequestError::check_list(body, "tools")?.elements().enumerate().map(read_tool).collect::<Result<_, _>>()?;
    Ok(Request { items, tools: Some(tools), options: read_options(body), ..request })
}

/// Refuses a request for something that ferrodex cannot provide.
fn check_supported(body: Json<'_>) -> Result<(), RequestError> {
    if body.get("n").u64() > Some(1) {
        return Err(RequestError::new("n", "must be 1; send one request for each answer"));
    }
    if body.get("logprobs").bool() == Some(true) {
        return Err(RequestError::new("logprobs", "is not supported; leave it out"));
    }
    if body.get("modalities").elements().any(|modality| !modality.is("text")) {
        return Err(RequestError::new("modalities", "can hold only `text`"));
    }
    if body.get("functions").is_set() {
        return Err(RequestError::new("functions", "is not supported; use `tools`"));
    }
    Ok(())
}

/// Reads one message into its items: any reasoning, the message itself, and its calls. Returns `None` if the role is
/// unknown.
fn read_message(message: Json<'_>) -> Option<Vec<ItemKind>> {
    let parts = read_parts(message.get("content").or(message.get("refusal")));
    let role = match &*message.get("role").str()? {
        "system" => Role::System,
        "developer" => Role::Developer,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" | "function" => {
            let call_id = message.get("tool_call_id").text().unwrap_or_default();
            let kind = ToolKind::Function;
            return Some(vec![ItemKind::Output(Output { call_id, kind, parts, is_error: false, tools: Vec::new() })]);
        }
        _ => return None,
    };
    let text = message.get("reasoning_content").or(message.get("reasoning")).text().filter(|text| !text.is_empty());
    let reasoning = text.map(|text| ItemKind::Reasoning(Reasoning { summary: vec![text], ..Reasoning::default() }));
    let calls = message.get("tool_calls").elements().map(|call| {
        let (kind, details) = unwrap_tool(call);
        ItemKind::Call(Call {
            call_id: call.get("id").text().unwrap_or_default(),
            kind,
            tool: ToolName::plain(details.get("name").text().unwrap_or_default()),
            input: details.get("arguments").or(details.get("input")).source_text(),
            marked_plain: false,
        })
    });
    Some(reasoning.into_iter().chain([ItemKind::Message { role, parts }]).chain(calls).collect())
}

/// A tool, a call and a tool choice each nest their fields in a `function` or a `custom` object. Returns the kind of
/// tool, and that object.
fn unwrap_tool(wrapper: Json<'_>) -> (ToolKind, Json<'_>) {
    match wrapper.get("custom") {
        custom if custom.is_object() => (ToolKind::Freeform, custom),
        _ => (ToolKind::Function, wrapper.get("function").or(wrapper)),
    }
}

fn read_parts(content: Json<'_>) -> Vec<Part> {
    if !content.is_array() {
        return content.is_set().then(|| Part::text(content.source_text(), 0)).into_iter().collect();
    }
    content.elements().enumerate().map(|(position, part)| Part::made(read_content(part), position)).collect()
}

fn read_content(part: Json<'_>) -> Content {
    let media = |kind, url: Json<'_>, label: Json<'_>| {
        let location = url.text().map_or(MediaLocation::Invalid, MediaLocation::from_url);
        Content::Media(Media { kind, location, label: label.text() })
    };
    let image = part.get("image_url");
    let file = part.get("file");
    match part.get("text").or(part.get("refusal")).or(part).text() {
        Some(text) => Content::Text(text),
        None if image.is_set() => media(MediaKind::Image, image.get("url").or(image), image.get("detail")),
        None if file.get("file_data").is_set() => {
            media(MediaKind::Document, file.get("file_data"), file.get("filename"))
        }
        None => Content::Other(part.get("type").str().unwrap_or_default().chars().take(64).collect()),
    }
}

fn read_tool((index, declared): (usize, Json<'_>)) -> Result<Tool, RequestError> {
    let (kind, tool) = unwrap_tool(declared);
    let name = tool.get("name").text().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| RequestError::new(format!("tools[{index}].function.name"), "must be a string"))?;
    Ok(Tool {
        description: tool.get("description").text(),
        schema: Schema::read(tool.get("parameters")),
        grammar: tool.get("format").get("grammar").get("definition").text(),
        is_strict: tool.get("strict").bool() == Some(true),
        ..Tool::named(name, kind)
    })
}

fn read_tool_name(wrapper: Json<'_>) -> Option<ToolName> {
    let (_, tool) = unwrap_tool(wrapper);
    tool.get("name").text().map(ToolName::plain)
}

fn read_options(body: Json<'_>) -> RequestOptions {
    let choice = body.get("tool_choice");
    let allowed = choice.get("allowed_tools").get("tools").or(choice.get("tools"));
    let stop = body.get("stop");
    let format = body.get("response_format");
    let mut chat_fields = serde_json::Map::new();
    for (key, value) in body.fields() {
        let is_extra = value.is_set() && !KNOWN_FIELDS.iter().any(|name| key.is(name));
        if is_extra
            && let Some(key) = key.string()
            && let Ok(value) = serde_json::from_slice(value.bytes())
        {
            chat_fields.insert(key, value);
        }
    }
    RequestOptions {
        tool_choice: match choice.get("allowed_tools").get("mode").or(choice.get("mode")).or(choice).str().as_deref() {
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            _ => read_tool_name(choice).map_or(ToolChoice::Auto, ToolChoice::Named),
        },
        allowed_tools: allowed.is_array().then(|| allowed.elements().filter_map(read_tool_name).collect()),
        parallel_tool_calls: body.get("parallel_tool_calls").bool(),
        effort: body.get("reasoning_effort").string(),
        max_output_tokens: body.get("max_completion_tokens").or(body.get("max_tokens")).u64(),
        temperature: body.get("temperature").f64(),
        top_p: body.get("top_p").f64(),
        stop: stop.elements().chain([stop]).filter_map(Json::text).collect::<Vec<Text>>(),
        format: OutputFormat::read(format, format.get("json_schema")),
        cache_key: body.get("prompt_cache_key").text(),
        search: None,
        chat_fields,
    }
}
