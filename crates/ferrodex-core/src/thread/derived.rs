//! Derives the id of a thread from the start of its conversation, for an agent that sends no id.
//!
//! The system prompt is not used, since it has the date and changes with the agent's mode. Two conversations that begin
//! with the same words in the same folder get the same id. Signatures are stored by call, so they cannot mix even then.

use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, Item, ItemKind, Request, Role};

use crate::digest::Digest;
use crate::project;

/// The user's first prompt is among this many items.
const MAX_ITEMS_SEARCHED: usize = 32;
/// How the texts start that an agent sends in the user's role before the first prompt. They change within a thread.
const CONTEXT_OPENINGS: [&str; 8] = [
    // Gemini CLI.
    "<session_context>",
    // Aider.
    "Here are summaries of some files",
    "I am working with you on code in a git repository",
    "Here are some READ ONLY files",
    "I have *added these files to the chat*",
    "I am not sharing ",
    "Don't try and edit any existing code",
    END_OF_EXAMPLES,
];
/// Aider sends example conversations first, and then this.
const END_OF_EXAMPLES: &str = "I switched to a new code base.";

/// Returns `None` for a client that is not known to be an agent, and for a request that has no prompt of the user's.
/// `folder` is the project, if a launcher has named it.
pub fn derived_id(
    client: ClientKind,
    request: &Request,
    key_name: Option<&str>,
    folder: Option<&str>,
) -> Option<String> {
    // Gemini CLI streams its turns, and none of its side requests.
    let is_side_request = client == ClientKind::GeminiCli && !request.stream;
    if !client.is_other_agent() || is_side_request || request.previous_response_id.is_some() {
        return None;
    }
    let prompt = first_prompt(&request.items)?.decode();
    // Aider appends a reminder to the prompt, and only while that is the last message.
    let prompt = if client == ClientKind::Aider { prompt.split("\n\n").next()? } else { &prompt };
    let folder = folder.map(str::to_owned).or_else(|| project::folder_in(request)).unwrap_or_default();
    let digest =
        Digest::derive("opening", [client.name(), key_name.unwrap_or_default(), &folder, prompt].map(str::as_bytes));
    Some(format!("{}-{:016x}", client.name(), digest.short()))
}

fn first_prompt(items: &[Item]) -> Option<&Text> {
    let messages = items.iter().take(MAX_ITEMS_SEARCHED).filter_map(|item| match &item.kind {
        ItemKind::Message { role: Role::User, parts } => Some(parts),
        _ => None,
    });
    let mut texts = messages.flatten().filter_map(|part| match &part.content {
        Content::Text(text) if !text.is_blank() => Some(text),
        _ => None,
    });
    let starts_with = |text: &Text, opening: &str| text.escaped().starts_with(opening.as_bytes());
    let example_count = texts.clone().position(|text| starts_with(text, END_OF_EXAMPLES)).unwrap_or(0);
    texts.by_ref().skip(example_count).find(|text| !CONTEXT_OPENINGS.iter().any(|opening| starts_with(text, opening)))
}
