//! How many tokens a request has, without a tokenizer. `docs/clients.md` gives the error.
//!
//! Tokenizers first split text into words, numbers, spaces and punctuation, and most such runs are one token.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, ItemKind, Request};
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
/// cheap enough to run on the thread that serves every stream.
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
    for item in &request.items {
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

#[derive(PartialEq)]
enum Run {
    Word,
    Number,
    Space,
    Marks,
    /// Characters of three or four bytes: the scripts of Asia, symbols and emoji.
    Wide,
}

fn tokens(utf8: &[u8]) -> u64 {
    let run_of = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | 0xc0..0xe0 => Run::Word,
        b'0'..=b'9' => Run::Number,
        0xe0.. => Run::Wide,
        _ if byte.is_ascii_whitespace() => Run::Space,
        _ => Run::Marks,
    };
    let (mut rest, mut hundredths) = (utf8, 0);
    while let Some(run) = rest.first().copied().map(run_of) {
        let is_inside_character = |byte: u8| (0x80..0xc0).contains(&byte);
        let end = rest.iter().skip(1).take_while(|&&byte| is_inside_character(byte) || run_of(byte) == run).count() + 1;
        let bytes = end as u64;
        hundredths += match run {
            Run::Word => 100 + 15 * bytes.saturating_sub(7),
            Run::Number => 100 * bytes.div_ceil(3),
            // One space belongs to the word after it, and one mark often does.
            Run::Space if rest[..end] == *b" " => 0,
            Run::Space => 100,
            Run::Marks => 70 + 12 * (bytes - 1),
            Run::Wide => 25 * bytes,
        };
        rest = &rest[end..];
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
