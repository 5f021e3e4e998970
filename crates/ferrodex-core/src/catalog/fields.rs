//! Reads and checks the fields that providers' lists and models.dev have in common. Neither source is trusted.

use ferrodex_wire::profile::EFFORTS;
use serde_json::Value;

const MAX_ID_BYTES: usize = 256;
const MAX_NAME_CHARS: usize = 100;

/// A model whose id has one of these words is not a chat model.
const NON_CHAT_WORDS: [&str; 14] = [
    "dall",
    "embed",
    "embedding",
    "embeddings",
    "imagen",
    "moderation",
    "realtime",
    "rerank",
    "reranker",
    "sora",
    "transcribe",
    "tts",
    "veo",
    "whisper",
];

/// Whether `id` has a sensible length, no control characters and no white space around it.
pub(super) fn is_valid_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.trim() == id && !id.contains(char::is_control)
}

/// Whether `id` has none of the [`NON_CHAT_WORDS`].
pub(super) fn may_be_chat_model_id(id: &str) -> bool {
    !id.to_lowercase().split(|c: char| !c.is_ascii_alphanumeric()).any(|word| NON_CHAT_WORDS.contains(&word))
}

/// Whether `list` contains `word`. Returns `None` if it is not an array.
pub(super) fn list_contains(list: &Value, word: &str) -> Option<bool> {
    Some(list.as_array()?.iter().any(|item| item == word))
}

/// Reads a number of tokens. Returns `None` for zero, or for a number that is too large to be real.
pub(super) fn token_count(count: &Value) -> Option<u64> {
    count.as_u64().filter(|count| (1..=u32::MAX.into()).contains(count))
}

/// Reads a name, without control characters and cut to [`MAX_NAME_CHARS`]. Returns `None` if nothing is left.
pub(super) fn display_name(name: &Value) -> Option<String> {
    let name: String = name.as_str()?.trim().chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect();
    (!name.is_empty()).then_some(name)
}

/// Returns the efforts that ferrodex knows among `efforts`, once each and from the lowest to the highest.
pub(crate) fn sorted_efforts(efforts: Vec<String>) -> Vec<String> {
    EFFORTS.into_iter().filter(|known| efforts.iter().any(|effort| effort == known)).map(str::to_owned).collect()
}
