//! Compaction on a routed model: asks the model for a summary, and returns that in the form that the client demands.

use ferrodex_wire::id;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{Conversation, ConversationEntry};
use ferrodex_wire::model::request::{Item, ItemKind, Part, Request, Role, ToolChoice};
use ferrodex_wire::profile::Profile;

use crate::custody::envelope;
use crate::log::record::Losses;
use crate::tools::ToolMap;
use crate::{history, notes};

/// `/responses/compact` keeps the latest user messages, up to this many bytes.
const KEPT_USER_BYTES: usize = 80_000;

/// The conversation that asks for a summary of all of `items`.
pub(super) fn summary_request(
    request: &Request,
    mut items: Vec<Item>,
    tools: &ToolMap,
    profile: &Profile,
    losses: &mut Losses,
) -> Conversation {
    items.push(Item::note(vec![Part::text(notes::SUMMARISE, 0)], request.items.len()));
    let mut conversation = history::conversation(request, &items, tools, profile, losses);
    // The tools may not be called, but they stay declared, since they are part of the cached prefix.
    conversation.choice = ToolChoice::None;
    conversation.options.format = None;
    conversation
}

/// Makes the request for the summary a part of the user's message before it, for a server whose roles must alternate.
pub(super) fn join_instruction(conversation: &mut Conversation) {
    let follows_compaction = conversation.compactions.iter().any(|(next, _)| next + 1 == conversation.entries.len());
    if !follows_compaction
        && let [.., ConversationEntry::User(message), ConversationEntry::User(instruction)] =
            &mut conversation.entries[..]
    {
        message.append(instruction);
        conversation.entries.pop();
    }
}

/// The items that the client keeps in place of its history. `unread` is what the summariser could not read.
pub(super) fn replacement_history(request: &Request, summary: &Text, unread: &[Item]) -> Vec<Item> {
    if !request.compact_route {
        // Here Codex demands a compaction item, so the summary goes in an envelope.
        let compaction = ItemKind::Compaction(envelope::encode(summary, unread));
        return vec![Item { id: Some(id::mint("cmp_")), ..Item::made(compaction, 0) }];
    }
    // `/responses/compact` accepts plain messages, which a client can replay without ferrodex.
    let mut items = latest_user_messages(request);
    items.extend_from_slice(unread);
    items.push(notes::summary(summary, 0));
    items
}

/// As many of the user's latest messages as fit [`KEPT_USER_BYTES`], oldest first.
fn latest_user_messages(request: &Request) -> Vec<Item> {
    let mut kept = Vec::new();
    let mut kept_bytes = 0;
    for item in request.items.iter().rev() {
        if !matches!(item.kind, ItemKind::Message { role: Role::User, .. }) || notes::is_summary(item) {
            continue;
        }
        kept_bytes += item.size();
        if kept_bytes > KEPT_USER_BYTES {
            break;
        }
        kept.push(item.clone());
    }
    kept.reverse();
    kept
}
