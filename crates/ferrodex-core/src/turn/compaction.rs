//! Compaction on a routed model: asks the model for a summary, and returns that in the form that the client demands.

use ferrodex_wire::id;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{Block, Conversation, ConversationEntry, Positioned, UserContent};
use ferrodex_wire::model::request::{Item, ItemKind, ItemPosition, Part, Request, Role, ToolChoice};
use ferrodex_wire::profile::Profile;

use crate::custody::envelope;
use crate::log::record::Losses;
use crate::tools::ToolMap;
use crate::{history, notes};

/// How often a history is shortened before its compaction fails.
pub(super) const MAX_SHRINKS: usize = 5;
/// After the first overflow the history is cut to a half, after the second to a fifth, and so on.
const SHRINK_DIVISORS: [usize; MAX_SHRINKS] = [2, 5, 15, 60, 250];
/// This is lower than for prose, because code takes more tokens and the summary needs room too.
const BYTES_PER_TOKEN: usize = 2;
/// A passage that is cut shorter than this says too little, so whole passages are dropped instead.
const SHORTEST_PASSAGE: usize = 256;
/// The user's messages, which include any earlier summary, may stay this many times longer than other passages.
const USER_WEIGHT: usize = 8;
/// `/responses/compact` keeps the latest user messages, up to this many bytes.
const KEPT_USER_BYTES: usize = 80_000;

/// The conversation that asks for a summary of `items`, after the target has overflowed `shrink_count` times.
pub(super) fn summary_request(
    request: &Request,
    mut items: Vec<Item>,
    tools: &ToolMap,
    profile: &Profile,
    shrink_count: usize,
    losses: &mut Losses,
) -> Conversation {
    items.push(Item::note(vec![Part::text(notes::SUMMARISE, 0)], request.items.len()));
    let mut conversation = history::conversation(request, &items, tools, profile, losses);
    // The tools may not be called, but they stay declared, since they are part of the cached prefix.
    conversation.choice = ToolChoice::None;
    conversation.options.format = None;
    conversation.options.max_output_tokens = None;
    if shrink_count == 0 {
        return conversation;
    }
    losses.add("history shortened for its summary");
    let divisor = SHRINK_DIVISORS[shrink_count.min(MAX_SHRINKS) - 1];
    shrink(conversation, divisor, profile, ItemPosition { item: request.items.len(), part: None })
}

/// Replaces all but the last entry, which asks for the summary, with one message that holds a shortened transcript.
fn shrink(mut conversation: Conversation, divisor: usize, profile: &Profile, position: ItemPosition) -> Conversation {
    let instruction = conversation.entries.pop();
    let passages = passages(&conversation.entries);
    let history_bytes: usize = passages.iter().map(|passage| passage.text.len()).sum();
    // If the window is known, the first step already fits it, however long the history is.
    let window_bytes =
        profile.context_window.map_or(usize::MAX, |tokens| (tokens as usize).saturating_mul(BYTES_PER_TOKEN));
    let budget = history_bytes.min(window_bytes.saturating_mul(SHRINK_DIVISORS[0])) / divisor;

    let transcript = Positioned { value: UserContent::Text(shorten(&passages, budget)), position };
    let mut entries = vec![ConversationEntry::User(vec![transcript])];
    entries.extend(instruction);
    let compactions = conversation.compactions.into_iter().map(|(_, blob)| (0, blob)).collect();
    Conversation { entries, compactions, options: conversation.options, ..Conversation::default() }
}

/// One message, call or result, as plain text.
struct Passage {
    text: String,
    /// How many times longer than the common limit it may stay.
    weight: usize,
}

/// The conversation as plain text, which stays valid wherever it is cut.
fn passages(entries: &[ConversationEntry]) -> Vec<Passage> {
    let mut passages = Vec::new();
    let mut add = |text: String, weight| passages.push(Passage { text, weight });
    for entry in entries {
        match entry {
            ConversationEntry::User(contents) => {
                for content in contents {
                    match &content.value {
                        UserContent::Text(text) => add(format!("User: {text}"), USER_WEIGHT),
                        UserContent::Media(_) => add("User: [an attachment]".to_owned(), 1),
                    }
                }
            }
            ConversationEntry::Model { blocks, results } => {
                for block in blocks {
                    match &block.value {
                        Block::Text { text, .. } => add(format!("You: {text}"), 1),
                        Block::Call(call) => add(format!("You called {}: {}", call.name, call.arguments), 1),
                        Block::Reasoning { .. } => {}
                    }
                }
                for result in results {
                    add(format!("Result: {}", Text::join(result.value.texts(), "\n")), 1);
                }
            }
        }
    }
    passages
}

/// Joins the passages into about `budget` bytes. It cuts the middle out of the longest ones, and then out of the whole.
fn shorten(passages: &[Passage], budget: usize) -> Text {
    let budget_for_whole = budget.max(SHORTEST_PASSAGE);
    let kept_bytes = |passage: &Passage, limit: usize| passage.text.len().min(limit.saturating_mul(passage.weight));
    let total_bytes = |limit: usize| passages.iter().map(|passage| kept_bytes(passage, limit)).sum::<usize>();

    let mut limit = budget_for_whole;
    while limit > SHORTEST_PASSAGE && total_bytes(limit) > budget {
        limit = limit * 3 / 4;
    }
    let shortened: Vec<String> =
        passages.iter().map(|passage| without_middle(&passage.text, kept_bytes(passage, limit), "[…]")).collect();
    Text::from(without_middle(&shortened.join("\n\n"), budget_for_whole, notes::SHORTENED))
}

/// Keeps `keep` bytes of `text`, a third from its start and two thirds from its end, with `marker` between them.
fn without_middle(text: &str, keep: usize, marker: &str) -> String {
    if text.len() <= keep {
        return text.to_owned();
    }
    let head_end = text.floor_char_boundary(keep / 3);
    let tail_start = text.ceil_char_boundary(text.len() - keep * 2 / 3);
    format!("{} {marker} {}", &text[..head_end], &text[tail_start..])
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
