//! Summarises a history that does not fit the model's context window, one piece after another.
//!
//! The history becomes plain text, which stays valid wherever it is cut. Each send has the summary so far and the next
//! piece, and its answer is the new summary so far. Text is left out only if even [`MAX_PIECES`] could not hold it, and
//! the summary then says how much.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{Block, Conversation, ConversationEntry, Positioned, UserContent};
use ferrodex_wire::model::request::ItemPosition;
use ferrodex_wire::profile::Profile;

use crate::notes;

/// How often the pieces are made smaller before the compaction fails.
pub(super) const MAX_SHRINKS: usize = 5;
/// After the first overflow a piece is half of the history, after the second a fifth, and so on.
const SHRINK_DIVISORS: [usize; MAX_SHRINKS] = [2, 5, 15, 60, 250];
/// The most answers that one compaction asks of a target.
const MAX_PIECES: usize = 64;
/// This is lower than for prose, because code takes more tokens and the summary needs room too.
const BYTES_PER_TOKEN: usize = 2;
/// A passage that is cut shorter than this says too little, so whole passages are dropped instead.
const SHORTEST_PASSAGE: usize = 256;
/// The user's messages, which include any earlier summary, may stay this many times longer than other passages.
const USER_WEIGHT: usize = 8;

/// How far a target has come.
#[derive(Debug, Clone, Default)]
pub(super) struct SummaryProgress {
    /// The summary of the first `covered_bytes` of the history's text.
    summary: Text,
    covered_bytes: usize,
    piece_count: usize,
    /// How many of the covered bytes the model did not get.
    cut_bytes: usize,
}

/// The part of the history that one send summarises.
#[derive(Debug, Clone, Copy)]
pub(super) struct Piece {
    /// Where it ends in the history's text.
    end: usize,
    total_bytes: usize,
    /// The bytes that were left out of this piece and the earlier ones.
    cut_bytes: usize,
    /// The attachments of the whole history, none of which plain text can hold.
    attachment_count: usize,
}

impl Piece {
    pub(super) fn is_last(&self) -> bool {
        self.end == self.total_bytes
    }

    /// The line with which the final summary starts, if the model did not get the whole history.
    pub(super) fn omission_note(&self) -> Option<String> {
        let cut_percent = (100 * self.cut_bytes).div_ceil(self.total_bytes.max(1));
        (cut_percent > 0 || self.attachment_count > 0)
            .then(|| notes::summary_omissions(cut_percent, self.attachment_count))
    }
}

impl SummaryProgress {
    /// Takes in the model's `summary` of everything up to the end of `piece`.
    pub(super) fn advance(&mut self, piece: Piece, summary: Text) {
        *self =
            Self { summary, covered_bytes: piece.end, piece_count: self.piece_count + 1, cut_bytes: piece.cut_bytes };
    }

    /// Turns `whole`, whose last entry asks for the summary, into the request for the next piece. With a `shrink_count`
    /// of 0, that piece is the entire history.
    pub(super) fn next_request(
        &self,
        mut whole: Conversation,
        shrink_count: usize,
        profile: &Profile,
    ) -> (Conversation, Piece) {
        let instruction = whole.entries.pop();
        let (passages, attachment_count) = passages(&whole.entries);
        let total_bytes = passages.iter().map(|passage| passage.text.len()).sum();
        let piece_bytes = piece_bytes(total_bytes, shrink_count, profile);

        // If the remaining pieces cannot hold the rest, each covers more of it, and is shortened to fit.
        let start = self.covered_bytes.min(total_bytes);
        let pieces_left = MAX_PIECES.saturating_sub(self.piece_count).max(1);
        let span_bytes = piece_bytes.max((total_bytes - start).div_ceil(pieces_left));
        let must_shorten = span_bytes > piece_bytes;
        let span = take_span(passages, start, span_bytes, !must_shorten && pieces_left > 1);
        let covered: usize = span.iter().map(|passage| passage.text.len()).sum();
        let text = if must_shorten { shorten(&span, piece_bytes) } else { join(&span) };
        let cut_bytes = self.cut_bytes + covered.saturating_sub(text.len());
        let piece = Piece { end: start + covered, total_bytes, cut_bytes, attachment_count };

        let mut texts = Vec::new();
        if self.piece_count > 0 {
            texts.push(Text::join([&notes::SUMMARY_SO_FAR.into(), &self.summary], "\n\n"));
        }
        texts.push(Text::from(format!("{}\n\n{text}", notes::TRANSCRIPT_PIECE)));
        // No item of the client's has this position, so an error about this message marks none.
        let position = ItemPosition { item: usize::MAX, part: None };
        let contents = texts.into_iter().map(|text| Positioned { value: UserContent::Text(text), position }).collect();
        let entries = [ConversationEntry::User(contents)].into_iter().chain(instruction).collect();
        // A compaction that this server can read stands for the very start of the history.
        let compactions =
            whole.compactions.into_iter().filter(|_| self.piece_count == 0).map(|(_, blob)| (0, blob)).collect();
        (Conversation { entries, compactions, options: whole.options, ..Conversation::default() }, piece)
    }
}

fn piece_bytes(total_bytes: usize, shrink_count: usize, profile: &Profile) -> usize {
    let Some(step) = shrink_count.min(MAX_SHRINKS).checked_sub(1) else { return total_bytes };
    // If the window is known, the first step already fits it, however long the history is.
    let window_bytes =
        profile.context_window.map_or(usize::MAX, |tokens| (tokens as usize).saturating_mul(BYTES_PER_TOKEN));
    let basis = total_bytes.min(window_bytes.saturating_mul(SHRINK_DIVISORS[0]));
    basis.div_ceil(SHRINK_DIVISORS[step]).max(SHORTEST_PASSAGE)
}

/// One message, call or result, as plain text.
struct Passage {
    text: String,
    /// How many times longer than the common limit it may stay.
    weight: usize,
}

/// The conversation as plain text, and the number of attachments that this leaves out.
fn passages(entries: &[ConversationEntry]) -> (Vec<Passage>, usize) {
    let mut passages = Vec::new();
    let mut attachment_count = 0;
    let mut add = |text: String, weight| passages.push(Passage { text: text + "\n\n", weight });
    for entry in entries {
        match entry {
            ConversationEntry::User(contents) => {
                for content in contents {
                    match &content.value {
                        UserContent::Text(text) => add(format!("User: {text}"), USER_WEIGHT),
                        UserContent::Media(_) => attachment_count += 1,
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
                    attachment_count += result.value.media().count();
                    add(format!("Result: {}", notes::enclosed(&Text::join(result.value.texts(), "\n"))), 1);
                }
            }
        }
    }
    (passages, attachment_count)
}

/// The `length` bytes of the passages that follow `start`. With `ends_at_space`, no word is cut in two.
fn take_span(passages: Vec<Passage>, start: usize, length: usize, ends_at_space: bool) -> Vec<Passage> {
    let mut span = Vec::new();
    let mut to_skip = start;
    let mut room = length;
    for Passage { text, weight } in passages {
        if to_skip >= text.len() {
            to_skip -= text.len();
            continue;
        }
        let rest = &text[text.floor_char_boundary(to_skip)..];
        to_skip = 0;
        if rest.len() <= room {
            room -= rest.len();
            span.push(Passage { text: rest.to_owned(), weight });
            continue;
        }
        let mut part = &rest[..rest.ceil_char_boundary(room)];
        if ends_at_space && let Some(space) = part.rfind([' ', '\n']).filter(|space| part.len() - space < 100) {
            part = &part[..=space];
        }
        span.push(Passage { text: part.to_owned(), weight });
        break;
    }
    span
}

fn join(passages: &[Passage]) -> String {
    passages.iter().map(|passage| passage.text.as_str()).collect()
}

/// Joins the passages into about `budget` bytes. It cuts the middle out of the longest ones, and then out of the whole.
fn shorten(passages: &[Passage], budget: usize) -> String {
    let kept_bytes = |passage: &Passage, limit: usize| passage.text.len().min(limit.saturating_mul(passage.weight));
    let total_bytes = |limit: usize| passages.iter().map(|passage| kept_bytes(passage, limit)).sum::<usize>();

    let mut limit = budget;
    while limit > SHORTEST_PASSAGE && total_bytes(limit) > budget {
        limit = limit * 3 / 4;
    }
    let shortened: String =
        passages.iter().map(|passage| without_middle(&passage.text, kept_bytes(passage, limit), "[…]")).collect();
    without_middle(&shortened, budget, notes::SHORTENED)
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
