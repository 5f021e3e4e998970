//! Points Codex and Claude Code at a proxy, and undoes that.
//!
//! A client reaches a proxy in one of three ways:
//!
//! - `ferrodex codex` and `ferrodex claude` pass flags or variables for one run, and edit no file. See [`launcher`].
//! - `ferrodex start` *wires* Codex: it edits Codex's config to name the proxy, for as long as the proxy runs.
//! - `ferrodex connect` edits both clients' files to name a team's [`gateway`], until `ferrodex disconnect`.
//!
//! [`codex`] and [`claude`] know each client's settings, and an [`edit_record`] lets any later process undo an edit.

pub(crate) mod claude;
pub(crate) mod codex;
pub(crate) mod edit_record;
pub(crate) mod endpoint;
pub(crate) mod files;
pub(crate) mod gateway;
pub(crate) mod launcher;
