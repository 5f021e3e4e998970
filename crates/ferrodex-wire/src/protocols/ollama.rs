//! Ollama's own protocol, `/api/chat`.
//!
//! Ollama also serves Chat Completions, but there it cuts a prompt that does not fit and answers as if nothing had
//! happened. Only here can it be told to refuse such a prompt, and be given the size of the context window.

mod upstream;

pub(super) use upstream::{CHAT_OPTIONS, decoder, encode};
