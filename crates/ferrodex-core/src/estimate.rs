//! How many tokens a request has, without a tokenizer. `docs/clients.md` gives the error.
//!
//! Tokenizers first split text into words, numbers, spaces and punctuation, and most such runs are one token.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::Conversation;
use ferrodex_wire::model::request::{Content, Item, ItemKind, Request};
use ferrodex_wire::quirks::Quirks;
use ferrodex_wire::schema::Schema;

/// What a chat template puts around a message or a tool.
const FRAME: u64 = 4;
/// About what a screenshot costs.
const ATTACHMENT: u64 = 1500;

/// About how many bytes of English or code make one token.
const BYTES_PER_TOKEN: u64 = 4;

/// Estimates the request's tokens by reading all of its text.
pub(crate) fn input_tokens(request: &Request) -> u64 {
    let text = |text: &Text| tokens(&text.decoded_bytes());
    let schema = |schema: &Schema| tokens(schema.portable(&Quirks::default()).as_bytes());
    sum_over(request, text, schema)
}

/// Estimates the request's tokens from the lengths of its texts alone. It is less exact than [`input_tokens`], but
/// cheap enough to run on a worker, between the events of other streams.
pub(crate) fn rough_input_tokens(request: &Request) -> u64 {
    sum_over(request, |text| rough_tokens(text.escaped().len()), |schema| rough_tokens(schema.size()))
}

/// Estimates the tokens in this many bytes of text.
pub(crate) fn rough_tokens(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

/// Adds up all that a model reads. Reasoning is left out, since most models drop it from all but the latest turn.
fn sum_over(request: &Request, text_tokens: impl Fn(&Text) -> u64, schema_tokens: impl Fn(&Schema) -> u64) -> u64 {
    let mut total: u64 = request.instructions.iter().map(&text_tokens).sum();
    for tool in request.tools.iter().flatten() {
        total += FRAME + text_tokens(&tool.name.name);
        total += tool.description.as_ref().map_or(0, &text_tokens);
        total += tool.schema.as_ref().map_or(0, &schema_tokens);
    }
    total + sum_over_items(&request.items, text_tokens)
}

/// The same as [`rough_input_tokens`], for items alone.
pub(crate) fn rough_item_tokens(items: &[Item]) -> u64 {
    sum_over_items(items, |text| rough_tokens(text.escaped().len()))
}

fn sum_over_items(items: &[Item], text_tokens: impl Fn(&Text) -> u64) -> u64 {
    let mut total = 0;
    for item in items {
        total += FRAME;
        if let ItemKind::Call(call) = &item.kind {
            total += text_tokens(&call.tool.name) + text_tokens(&call.input);
        }
        for part in item.kind.parts() {
            total += match &part.content {
                Content::Text(text) => text_tokens(text),
                Content::Media(_) => ATTACHMENT,
                Content::Opaque(_) | Content::Other(_) => 0,
            };
        }
    }
    total
}

/// Estimates the tokens in the messages and tool results of `conversation` from a few excerpts, so that the cost does
/// not grow with the text. It errs on the low side, and is 0 for a short conversation.
pub(crate) fn sampled_tokens(conversation: &Conversation) -> u64 {
    const EXCERPT_COUNT: usize = 16;
    const EXCERPT_BYTES: usize = 96;
    const SHORT_BYTES: usize = 8 << 10;
    let mut total_bytes = 0;
    conversation.for_each_text(|text| total_bytes += text.escaped().len());
    if total_bytes < SHORT_BYTES {
        return 0;
    }

    let stride = total_bytes / EXCERPT_COUNT;
    let mut sampled_bytes = 0;
    let mut sampled_tokens = 0;
    let mut next_start = 0;
    conversation.for_each_text(|text| {
        while next_start < text.escaped().len() {
            let excerpt = text.excerpt(next_start, EXCERPT_BYTES);
            sampled_bytes += excerpt.escaped().len() as u64;
            // Tokenizers have single tokens for long runs of one character.
            let mut bytes = excerpt.decoded_bytes().into_owned();
            bytes.dedup();
            sampled_tokens += tokens(&bytes);
            next_start += stride;
        }
        next_start -= text.escaped().len();
    });
    total_bytes as u64 * sampled_tokens / sampled_bytes.max(1)
}

/// A kind of character. Neighbours of one kind form a run.
#[derive(PartialEq)]
enum RunKind {
    Word,
    Number,
    Space,
    Punctuation,
    /// Characters of three or four bytes: the scripts of Asia, symbols and emoji.
    Wide,
}

impl RunKind {
    /// `first_byte` is the first byte of a character.
    fn of(first_byte: u8) -> Self {
        match first_byte {
            b'a'..=b'z' | b'A'..=b'Z' | 0xc0..0xe0 => Self::Word,
            b'0'..=b'9' => Self::Number,
            0xe0.. => Self::Wide,
            _ if first_byte.is_ascii_whitespace() => Self::Space,
            _ => Self::Punctuation,
        }
    }

    /// The cost of `run`, in hundredths of a token.
    fn cost(&self, run: &[u8]) -> u64 {
        let bytes = run.len() as u64;
        match self {
            Self::Word => 100 + 15 * bytes.saturating_sub(7),
            Self::Number => 100 * bytes.div_ceil(3),
            // One space belongs to the word after it, and one punctuation mark often does.
            Self::Space if run == b" " => 0,
            Self::Space => 100,
            Self::Punctuation => 70 + 12 * (bytes - 1),
            Self::Wide => 25 * bytes,
        }
    }
}

fn tokens(utf8: &[u8]) -> u64 {
    let is_inside_character = |byte: u8| (0x80..0xc0).contains(&byte);
    let mut hundredths = 0;
    let mut rest = utf8;
    while let Some((&first, following)) = rest.split_first() {
        let kind = RunKind::of(first);
        let continuing = following.iter().take_while(|&&byte| is_inside_character(byte) || RunKind::of(byte) == kind);
        let (run, after) = rest.split_at(1 + continuing.count());
        hundredths += kind.cost(run);
        rest = after;
    }
    hundredths.div_ceil(100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_near_a_real_tokenizer() {
        // The counts are those of `o200k_base`.
        for (sample, real) in [
            ("Read the failing test first, then change as little of the parser as you can, and run it again.", 22),
            ("fn main() {\n    let total: u64 = (1..=100).sum();\n    println!(\"{total}\");\n}", 25),
            ("{\"path\":\"src/lib.rs\",\"lines\":[120,4096],\"follow\":true}", 18),
            ("Сначала прочитай тест, потом исправь ошибку.", 12),
            ("先阅读失败的测试，然后尽量少改动解析器，再运行一次。", 17),
        ] {
            let estimate = tokens(sample.as_bytes());
            assert!(estimate.abs_diff(real) * 4 <= real, "{estimate} for {real}: {sample}");
        }
    }
}
