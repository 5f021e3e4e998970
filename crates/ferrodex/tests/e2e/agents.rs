//! Coding agents other than Codex and Claude Code, and the protocols and memory that they rely on.

mod continuation;
mod export;
mod gemini;
#[cfg(unix)]
mod launchers;
#[cfg(unix)]
mod real;
mod reasoning;
mod threads;
