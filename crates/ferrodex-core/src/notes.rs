//! Every word that ferrodex adds to a conversation. The words are fixed, so a history always translates alike.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, Item, ItemKind, Part};

pub(crate) const PART_WITHHELD: &str = "[Encrypted content that this model cannot read was left out.]";
pub(crate) const PART_REFUSED: &str = "[Content that the provider refused was left out.]";
pub(crate) const PART_UNSUPPORTED: &str = "[An attachment of a kind that this model cannot take was left out.]";
pub(crate) const IMAGE_UNSUPPORTED: &str = "[An image was left out, because this model takes only text.]";
pub(crate) const MEDIA_INVALID: &str = "[An attachment that is not valid was left out.]";
pub(crate) const COMPACTION_WITHHELD: &str = "[The earlier part of this conversation was compacted into a form that \
    this model cannot read. Tell the user that earlier context is missing, and ask for whatever you need of it.]";
pub(crate) const NO_OUTPUT: &str = "[No result was recorded for this call. It may not have run.]";
pub(crate) const EMPTY_OUTPUT: &str = "[The call gave no output.]";
pub(crate) const START: &str = "[The conversation starts here.]";
pub(crate) const GO_ON: &str = "Continue.";
pub(crate) const SHORTENED: &str = "[Part of the conversation was left out here, to fit the context window.]";

pub(crate) const SUMMARISE: &str = "Stop the work here and write a hand-over note. It will replace this conversation, \
    and the model that reads it will see nothing else but the user's own messages. State the goal, the user's rules \
    and preferences, what is done and what was learned, the files, names and commands that matter, and the next \
    steps. Carry over whatever still holds from any earlier summary. Call no tool, and reply with the note alone.";

pub(crate) const UNREADABLE_TASK: &str = "unreadable_encrypted_agent_task: this agent's task was encrypted by OpenAI, \
    and its model is served by another provider, which cannot read it. Nothing was sent. Spawn the agent on a native \
    model, or do the task yourself. To use routed agents, the user can set \"multiAgentMode\": \"v1\" in ferrodex's \
    config and start a new thread, or set \"plaintextV2AgentMessages\": true.";

pub(crate) const HOSTED_TOOL: &str = "`tools.0` is a tool that only Anthropic has, such as its web search, and this \
    model is served by another provider. Use another tool, or a Claude model.";

pub(crate) const STORED_AT_OPENAI: &str = "`conversation` and `prompt` name what OpenAI stores, and this model is \
    served by another provider. Send the whole history and the instructions in the request.";

/// The log's words for reasoning that does not go.
pub(crate) const REASONING_LOSS: &str = "reasoning left out";

const SUMMARY_LEAD: &str = "The earlier part of this conversation was compacted. This is its summary; go on from it.";

/// The message that a summary becomes.
pub fn summary(summary: &Text, position: usize) -> Item {
    Item::note(vec![Part::text(Text::join([&SUMMARY_LEAD.into(), summary], "\n\n"), 0)], position)
}

pub(crate) fn is_summary(item: &Item) -> bool {
    matches!(item.kind.parts(), [Part { content: Content::Text(text), .. }] if text.strip_prefix(SUMMARY_LEAD).is_some())
}

/// A message with what can be read of an item that cannot go as it is. `None` if nothing of it is worth a note.
pub(crate) fn instead_of(item: &Item) -> Option<Item> {
    let (lead, text) = match &item.kind {
        ItemKind::Call(call) => (format!("[You called the tool `{}` with:]", call.tool.name), Some(&call.input)),
        ItemKind::Output(_) => ("[A tool call gave this result:]".to_owned(), None),
        ItemKind::AgentMessage(_) => ("[Another agent wrote:]".to_owned(), None),
        ItemKind::Other { kind, readable } if kind.is_empty() => {
            ("[The history has this text:]".to_owned(), Some(readable.as_ref()?))
        }
        ItemKind::Other { kind, readable } => {
            (format!("[The history has an item of type `{kind}`.]"), readable.as_ref())
        }
        _ => return None,
    };
    let texts = [Text::from(lead)].into_iter().chain(text.cloned()).map(|text| Part::text(text, usize::MAX));
    let parts = item.kind.parts().iter().map(|part| match &part.content {
        Content::Text(text) => Part::text(text.clone(), part.position),
        Content::Opaque(_) => Part::text(PART_WITHHELD, part.position),
        Content::Media(_) | Content::Other(_) => part.clone(),
    });
    Some(Item::note(texts.chain(parts).collect(), item.position))
}

/// The result of a tool search.
pub(crate) fn found_tools(wire_names: &[Text]) -> Text {
    match wire_names {
        [] => Text::from("No tool was found."),
        names => Text::from(format!("You can now call these tools: {}.", Text::join(names, ", "))),
    }
}
