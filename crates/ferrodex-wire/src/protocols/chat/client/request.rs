//! Reads a client's request.

use crate::ClientProtocol;
use crate::json::{Json, Text};
use crate::model::request::{
    Call, Content, Format, Item, ItemKind, Location, Media, MediaKind, Options, Output, Part, Reasoning, Request,
    RequestError, Role, Tool, ToolChoice, ToolKind, ToolName,
};
use crate::schema::Schema;

/// The members that the neutral model has a form for, or that mean nothing beyond ferrodex.
const READ: [&str; 20] = [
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

pub fn read_request(body: Json<'_>) -> Result<Request, RequestError> {
    let request = Request::bare(ClientProtocol::Chat, body)?;
    let unserved = [
        ("n", body.get("n").u64() > Some(1), "must be 1; send one request for each answer"),
        ("logprobs", body.get("logprobs").bool() == Some(true), "is not supported; leave it out"),
        ("modalities", body.get("modalities").elements().any(|it| !it.is("text")), "can hold only `text`"),
        ("functions", body.get("functions").is_set(), "is not supported; use `tools`"),
    ];
    if let Some((field, _, problem)) = unserved.into_iter().find(|(_, is_asked, _)| *is_asked) {
        return Err(RequestError::new(field, problem));
    }
    let mut items = Vec::new();
    for (index, message) in RequestError::messages(body)?.elements().enumerate() {
        let kinds = read_message(message).ok_or_else(|| {
            let problem = "must be `system`, `developer`, `user`, `assistant` or `tool`";
            RequestError::new(format!("messages[{index}].role"), problem)
        })?;
        kinds.into_iter().for_each(|kind| items.push(Item::made(kind, items.len())));
    }
    let tools = RequestError::list(body, "tools")?.elements().enumerate().map(read_tool).collect::<Result<_, _>>()?;
    Ok(Request { items, tools: Some(tools), options: read_options(body), ..request })
}

/// `None` if its role is unknown.
fn read_message(message: Json<'_>) -> Option<Vec<ItemKind>> {
    let parts = read_parts(message.get("content").or(message.get("refusal")));
    let role = match &*message.get("role").str()? {
        "system" => Role::System,
        "developer" => Role::Developer,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" | "function" => {
            let (call_id, kind) = (message.get("tool_call_id").text().unwrap_or_default(), ToolKind::Function);
            return Some(vec![ItemKind::Output(Output { call_id, kind, parts, is_error: false, tools: Vec::new() })]);
        }
        _ => return None,
    };
    let thought = message.get("reasoning_content").or(message.get("reasoning")).text().filter(|it| !it.is_empty());
    let thought = thought.map(|text| ItemKind::Reasoning(Reasoning { summary: vec![text], ..Reasoning::default() }));
    let calls = message.get("tool_calls").elements().map(|call| {
        let (kind, made) = inner(call);
        ItemKind::Call(Call {
            call_id: call.get("id").text().unwrap_or_default(),
            kind,
            tool: ToolName::plain(made.get("name").text().unwrap_or_default()),
            input: made.get("arguments").or(made.get("input")).source_text(),
            marked_plain: false,
        })
    });
    Some(thought.into_iter().chain([ItemKind::Message { role, parts }]).chain(calls).collect())
}

/// A tool, a call and a choice each keep their members in an object that is named after their kind.
fn inner(holder: Json<'_>) -> (ToolKind, Json<'_>) {
    match holder.get("custom") {
        custom if custom.is_object() => (ToolKind::Freeform, custom),
        _ => (ToolKind::Function, holder.get("function").or(holder)),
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
        let location = url.text().map_or(Location::Invalid, Location::from_url);
        Content::Media(Media { kind, location, label: label.text() })
    };
    let (image, file) = (part.get("image_url"), part.get("file"));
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
    let (kind, tool) = inner(declared);
    let name = tool.get("name").text().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| RequestError::new(format!("tools[{index}].function.name"), "must be a string"))?;
    Ok(Tool {
        description: tool.get("description").text(),
        schema: Schema::read(tool.get("parameters")),
        grammar: tool.get("format").get("grammar").get("definition").text(),
        ..Tool::named(name, kind)
    })
}

fn read_options(body: Json<'_>) -> Options {
    let (choice, stop, format) = (body.get("tool_choice"), body.get("stop"), body.get("response_format"));
    let is_extra = |(key, value): &(Json<'_>, Json<'_>)| value.is_set() && !READ.iter().any(|name| key.is(name));
    let extra = body.fields().filter(is_extra);
    Options {
        tool_choice: match choice.get("allowed_tools").get("mode").or(choice).str().as_deref() {
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            _ => inner(choice).1.get("name").text().map(ToolName::plain).map_or(ToolChoice::Auto, ToolChoice::Named),
        },
        parallel_tool_calls: body.get("parallel_tool_calls").bool(),
        effort: body.get("reasoning_effort").string(),
        max_output_tokens: body.get("max_completion_tokens").or(body.get("max_tokens")).u64(),
        temperature: body.get("temperature").f64(),
        top_p: body.get("top_p").f64(),
        stop: stop.elements().chain([stop]).filter_map(Json::text).collect::<Vec<Text>>(),
        format: Format::read(format, format.get("json_schema")),
        cache_key: body.get("prompt_cache_key").text(),
        chat_members: extra.filter_map(|(key, it)| key.string().zip(serde_json::from_slice(it.bytes()).ok())).collect(),
    }
}
