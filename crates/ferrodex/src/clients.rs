//! Codex and Claude Code, and how each is pointed at a proxy.

pub(crate) mod claude;
pub(crate) mod codex;
pub(crate) mod edit_record;
pub(crate) mod gateway;
