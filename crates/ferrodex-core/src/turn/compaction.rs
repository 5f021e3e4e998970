//! Compaction on a routed model: asks it for a summary, and hands that back in the form that the client demands.

use ferrodex_wire::id;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{Block, Conversation, ConversationEntry, Positioned, UserContent};
use ferrodex_wire::model::request::{Item, ItemKind, ItemPosition, Part, Request, Role, ToolChoice};
use ferrodex_wire::profile::Profile;

use crate::custody::envelope;
use crate::log::record::Losses;
use crate::tools::ToolMap;
use crate::{history, notes};

/// After each overflow, the history is cut to one part in this many.
const SHRINK_TO: [usize; MAX_SHRINKS] = [2, 5, 15, 60, 250];
pub(super) const MAX_SHRINKS: usize = 5;
/// Code takes more tokens than prose, and the summary needs room too.
const BYTES_PER_TOKEN: usize = 2;
/// Shorter than this, a passage says too little, so whole passages go instead.
const SHORTEST_PASSAGE: usize = 256;
/// The user's words, an earlier summary among them, may be this many times longer than the rest.
const USER_WEIGHT: usize = 8;
/// `/responses/compact` keeps the latest user messages up to this size.
const KEPT_USER_BYTES: usize = 80_000;

pub(super) fn dialogue(
    request: &Request,
    mut items: Vec<Item>,
    toolbox: &ToolMap,
    profile: &Profile,
    shrinks: usize,
    losses: &mut Losses,
) -> Conversation {
    items.push(Item::note(vec![Part::text(notes::SUMMARISE, 0)], request.items.len()));
    let mut dialogue = history::conversation(request, &items, toolbox, profile, losses);
    // The tools stay declared, since they are part of the cached prefix.
    (dialogue.choice, dialogue.options.format, dialogue.options.max_output_tokens) = (ToolChoice::None, None, None);
    let Some(share) = shrinks.checked_sub(1).and_then(|at| SHRINK_TO.get(at)) else { return dialogue };

    losses.add("history shortened for its summary");
    let ask = dialogue.entries.pop();
    let passages = passages(&dialogue.entries);
    let size: usize = passages.iter().map(|passage| passage.text.len()).sum();
    let window = profile.context_window.map_or(usize::MAX, |tokens| (tokens as usize).saturating_mul(BYTES_PER_TOKEN));
    let transcript = shortened(&passages, size.min(window.saturating_mul(2)) / share);
    let transcript = Positioned {
        value: UserContent::Text(transcript),
        position: ItemPosition { item: request.items.len(), part: None },
    };
    let entries = [ConversationEntry::User(vec![transcript])].into_iter().chain(ask).collect();
    let compactions = dialogue.compactions.into_iter().map(|(_, blob)| (0, blob)).collect();
    Conversation { entries, compactions, options: dialogue.options, ..Conversation::default() }
}

struct Passage {
    text: String,
    weight: usize,
}

/// The conversation as plain text, which can be cut anywhere and stay valid.
fn passages(entries: &[ConversationEntry]) -> Vec<Passage> {
    let mut passages = Vec::new();
    let mut add = |text: String, weight| passages.push(Passage { text, weight });
    for entry in entries {
        match entry {
            ConversationEntry::User(said) => said.iter().for_each(|said| match &said.value {
                UserContent::Text(text) => add(format!("User: {text}"), USER_WEIGHT),
                UserContent::Media(_) => add("User: [an attachment]".to_owned(), 1),
            }),
            ConversationEntry::Model { blocks, results } => {
                blocks.iter().for_each(|block| match &block.value {
                    Block::Text { text, .. } => add(format!("You: {text}"), 1),
                    Block::Call(call) => add(format!("You called {}: {}", call.name, call.arguments), 1),
                    Block::Reasoning { .. } => {}
                });
                results.iter().for_each(|it| add(format!("Result: {}", Text::join(it.value.texts(), "\n")), 1));
            }
        }
    }
    passages
}

/// Cuts the middle out of the longest passages, and then out of the whole, to leave about `budget` bytes.
fn shortened(passages: &[Passage], budget: usize) -> Text {
    let size_at =
        |cap: usize| passages.iter().map(|it| it.text.len().min(cap.saturating_mul(it.weight))).sum::<usize>();
    let mut cap = budget.max(SHORTEST_PASSAGE);
    while cap > SHORTEST_PASSAGE && size_at(cap) > budget {
        cap = cap * 3 / 4;
    }
    let cut: Vec<String> =
        passages.iter().map(|it| without_middle(&it.text, cap.saturating_mul(it.weight), "[…]")).collect();
    Text::from(without_middle(&cut.join("\n\n"), budget.max(SHORTEST_PASSAGE), notes::SHORTENED))
}

/// Keeps twice as much of the end as of the start.
fn without_middle(text: &str, keep: usize, gap: &str) -> String {
    if text.len() <= keep {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(keep / 3), text.ceil_char_boundary(text.len() - keep * 2 / 3));
    format!("{} {gap} {}", &text[..head], &text[tail..])
}

/// What the client keeps in place of its history. `carried` is what the summariser could not read.
pub(super) fn output(request: &Request, summary: &Text, carried: &[Item]) -> Vec<Item> {
    if !request.compact_route {
        let compaction = ItemKind::Compaction(envelope::seal(summary, carried));
        return vec![Item { id: Some(id::mint("cmp_")), ..Item::made(compaction, 0) }];
    }
    // This route takes plain messages, which need no ferrodex to open them.
    let mut room = KEPT_USER_BYTES;
    let is_kept =
        |item: &&Item| matches!(item.kind, ItemKind::Message { role: Role::User, .. }) && !notes::is_summary(item);
    let fits = |item: &&Item| room.checked_sub(item.size()).inspect(|left| room = *left).is_some();
    let mut kept: Vec<Item> = request.items.iter().rev().filter(is_kept).take_while(fits).cloned().collect();
    kept.reverse();
    kept.into_iter().chain(carried.iter().cloned()).chain([notes::summary(summary, 0)]).collect()
}
