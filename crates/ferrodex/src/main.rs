//! Run any model in Codex and Claude Code, beside your own ChatGPT login.

fn main() {}
