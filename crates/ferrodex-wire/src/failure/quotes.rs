//! Finds the conversation text that an upstream quotes in an error.

use memchr::memmem::Finder;

use crate::json::Text;
use crate::model::request::{Content, ItemKind, Request};

/// A word this long is a key, a token or some other data.
const LONGEST_WORD: usize = 64;

/// Providers quote the request in their errors. This drops long words, and each quoted word or run of three words
/// that the conversation has too.
pub(super) fn without_echoes(message: &str, request: &Request) -> String {
    let words: Vec<&str> = message.split_whitespace().collect();
    let is_in_conversation = |phrase: &str| {
        let phrase = Text::from(phrase.trim_matches(|c: char| !c.is_alphanumeric()));
        let finder = Finder::new(phrase.escaped());
        phrase.escaped().len() >= 4 && conversation(request).any(|text| finder.find(text.escaped()).is_some())
    };
    let is_quoted = |word: &str| word.contains(['\'', '"', '`']);
    let quotes = |word: &str| word.split(['\'', '"', '`', '\\']).any(is_in_conversation);
    let is_data = |word: &&str| word.len() > LONGEST_WORD || ((is_quoted(word) || word.len() >= 16) && quotes(word));
    let mut is_echo: Vec<bool> = words.iter().map(is_data).collect();
    for (index, _) in words.windows(3).enumerate().filter(|(_, run)| is_in_conversation(&run.join(" "))) {
        is_echo[index..index + 3].fill(true);
    }
    let mut kept: Vec<&str> =
        words.iter().zip(is_echo).map(|(word, is_echo)| if is_echo { "[…]" } else { word }).collect();
    kept.dedup_by(|next, last| next == last && *last == "[…]");
    kept.join(" ")
}

fn conversation(request: &Request) -> impl Iterator<Item = &Text> {
    let items = request.items.iter().flat_map(|item| {
        let own = match &item.kind {
            ItemKind::Call(call) => std::slice::from_ref(&call.input),
            ItemKind::Reasoning(reasoning) => &reasoning.summary,
            ItemKind::Other { readable, .. } => readable.as_slice(),
            _ => &[],
        };
        own.iter().chain(item.kind.parts().iter().filter_map(|part| match &part.content {
            Content::Text(text) | Content::Opaque(text) => Some(text),
            _ => None,
        }))
    });
    request.instructions.iter().chain(items)
}
