//! Reads the `contents` of a `generateContent` request into items.

use std::collections::{HashMap, HashSet, VecDeque};

use super::fields::{field, one_or_many};
use crate::json::{Json, Text};
use crate::model::request::{
    Call, Content, Item, ItemKind, Media, MediaKind, MediaLocation, Output, Part, Reasoning, RequestError, Role,
    ToolKind, ToolName,
};

/// Reads every content. A part's `thoughtSignature` is left out, because ferrodex hands out none and so cannot know
/// who issued it.
pub(super) fn read_history(contents: Json<'_>) -> Result<Vec<Item>, RequestError> {
    let mut reader = HistoryReader::default();
    for (index, content) in one_or_many(contents).enumerate() {
        let role = match content.get("role").str().as_deref() {
            None | Some("" | "user" | "function" | "tool") => Role::User,
            Some("model") => Role::Assistant,
            Some(_) => return Err(RequestError::new(format!("contents[{index}].role"), "must be `user` or `model`")),
        };
        reader.read_content(content, role);
    }
    if reader.items.is_empty() {
        return Err(RequestError::new("contents", "must be a list of at least one content that has `parts`"));
    }
    Ok(reader.items)
}

#[derive(Default)]
struct HistoryReader {
    items: Vec<Item>,
    /// The ids of the calls of the model's latest response, in order, by the name of their function.
    calls_by_name: HashMap<Text, VecDeque<Text>>,
    /// Those of them that have no result yet.
    unanswered: HashSet<Text>,
}

impl HistoryReader {
    fn read_content(&mut self, content: Json<'_>, role: Role) {
        // Google's SDKs keep each chunk of a streamed response as a content of its own.
        let continues_response = self.items.last().is_some_and(|item| is_from_model(&item.kind));
        if role == Role::Assistant && !continues_response {
            self.calls_by_name = HashMap::new();
            self.unanswered = HashSet::new();
        }
        let mut run = Run::default();
        for part in one_or_many(content.get("parts")) {
            let (call, response) = (field(part, "functionCall"), field(part, "functionResponse"));
            if call.is_object() || response.is_object() {
                self.push_run(std::mem::take(&mut run), role);
                let kind = if call.is_object() { self.read_call(call) } else { self.read_response(response) };
                self.push(kind);
            } else if part.get("thought").bool() == Some(true) {
                run.thoughts.extend(part.get("text").text());
            } else {
                run.contents.extend(read_part(part));
            }
        }
        self.push_run(run, role);
    }

    fn push_run(&mut self, Run { thoughts, contents }: Run, role: Role) {
        if !thoughts.is_empty() {
            match self.items.last_mut().map(|item| &mut item.kind) {
                Some(ItemKind::Reasoning(reasoning)) => reasoning.summary.extend(thoughts),
                _ => self.push(ItemKind::Reasoning(Reasoning { summary: thoughts, ..Reasoning::default() })),
            }
        }
        if contents.is_empty() {
            return;
        }
        match self.items.last_mut().map(|item| &mut item.kind) {
            Some(ItemKind::Message { role: Role::Assistant, parts }) if role == Role::Assistant => {
                parts.extend(numbered(contents));
            }
            _ => self.push(ItemKind::Message { role, parts: numbered(contents) }),
        }
    }

    fn push(&mut self, kind: ItemKind) {
        self.items.push(Item::made(kind, self.items.len()));
    }

    fn read_call(&mut self, call: Json<'_>) -> ItemKind {
        let name = call.get("name").text().unwrap_or_default();
        // The id is optional. One that is made from the position stays the same as the history grows.
        let call_id = id_of(call).unwrap_or_else(|| format!("call_{}", self.items.len()).into());
        self.calls_by_name.entry(name.clone()).or_default().push_back(call_id.clone());
        self.unanswered.insert(call_id.clone());
        let input = if call.get("args").is_set() { call.get("args").source_text() } else { "{}".into() };
        ItemKind::Call(Call {
            call_id,
            kind: ToolKind::Function,
            tool: ToolName::plain(name),
            input,
            marked_plain: false,
        })
    }

    fn read_response(&mut self, response: Json<'_>) -> ItemKind {
        let body = response.get("response");
        let has_one_field = body.fields().nth(1).is_none();
        let text = if has_one_field { body.get("output").or(body.get("error")).or(body) } else { body };
        let media = one_or_many(response.get("parts")).filter_map(read_part);
        ItemKind::Output(Output {
            call_id: self.take_call_for(response),
            kind: ToolKind::Function,
            parts: numbered([Content::Text(text.source_text())].into_iter().chain(media).collect()),
            is_error: body.get("error").is_set() && !body.get("output").is_set(),
            tools: Vec::new(),
        })
    }

    /// The id of the call that `response` answers: the one with its id, or else the first unanswered one of its name.
    fn take_call_for(&mut self, response: Json<'_>) -> Text {
        let stated_id = id_of(response);
        if let Some(id) = stated_id.as_ref().and_then(|id| self.unanswered.take(id)) {
            return id;
        }
        if let Some(ids) = response.get("name").text().and_then(|name| self.calls_by_name.get_mut(&name)) {
            while let Some(id) = ids.pop_front() {
                if self.unanswered.remove(&id) {
                    return id;
                }
            }
        }
        stated_id.unwrap_or_else(|| format!("call_{}", self.items.len()).into())
    }
}

/// The parts of one content that come before its next call or result.
#[derive(Default)]
struct Run {
    thoughts: Vec<Text>,
    contents: Vec<Content>,
}

fn is_from_model(kind: &ItemKind) -> bool {
    kind.is_model_output() || matches!(kind, ItemKind::Reasoning(_))
}

/// Joins the pieces in which each message of the model was streamed, since a piece may end within a word.
pub(super) fn join_streamed_text(items: &mut [Item]) {
    fn text_of(part: &Part) -> Option<&Text> {
        if let Content::Text(text) = &part.content { Some(text) } else { None }
    }
    for item in items {
        if let ItemKind::Message { role: Role::Assistant, parts } = &mut item.kind
            && parts.len() > 1
        {
            let text = Content::Text(Text::join(parts.iter().filter_map(text_of), ""));
            let others = parts.drain(..).filter(|part| text_of(part).is_none()).map(|part| part.content);
            *parts = numbered([text].into_iter().chain(others).collect());
        }
    }
}

fn numbered(contents: Vec<Content>) -> Vec<Part> {
    contents.into_iter().enumerate().map(|(position, content)| Part::made(content, position)).collect()
}

fn id_of(call: Json<'_>) -> Option<Text> {
    call.get("id").text().filter(|id| !id.is_empty())
}

/// Returns `None` for a part that says nothing, such as the empty text that ends a stream.
fn read_part(part: Json<'_>) -> Option<Content> {
    if let Some(text) = part.get("text").text() {
        return (!text.is_empty()).then_some(Content::Text(text));
    }
    let (inline, file) = (field(part, "inlineData"), field(part, "fileData"));
    let media = inline.or(file);
    if !media.is_object() {
        let (key, _) = part.fields().find(|(_, value)| value.is_object())?;
        return Some(Content::Other(key.str()?.chars().take(64).collect()));
    }
    let media_type = field(media, "mimeType");
    let kind = match media_type.str().unwrap_or_default().split('/').next() {
        Some("image") => MediaKind::Image,
        Some(family @ ("audio" | "video")) => return Some(Content::Other(family.to_owned())),
        _ => MediaKind::Document,
    };
    let location = if inline.is_object() {
        with_standard_base64(MediaLocation::inline(media_type, inline.get("data")))
    } else {
        field(file, "fileUri").text().map_or(MediaLocation::Invalid, MediaLocation::from_url)
    };
    Some(Content::Media(Media { kind, location, label: None }))
}

/// Google's SDK for Python writes the URL-safe alphabet, which other providers refuse.
fn with_standard_base64(location: MediaLocation) -> MediaLocation {
    match location {
        MediaLocation::Inline { media_type, base64 } if memchr::memchr2(b'-', b'_', base64.escaped()).is_some() => {
            MediaLocation::Inline { media_type, base64: base64.decode().replace('-', "+").replace('_', "/").into() }
        }
        standard => standard,
    }
}
