//! The items of a Responses history. Both sides read and write them: they appear in requests and in replies.

mod read;
mod write;

pub use read::read_item;
pub use write::write_item;
pub(super) use write::{type_name, write_item_fields, write_text_part};

/// A field of Codex's items that only the ChatGPT backend accepts.
pub(super) const PASSTHROUGH: &str = "internal_chat_message_metadata_passthrough";
