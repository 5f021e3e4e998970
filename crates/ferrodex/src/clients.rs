//! Points Codex, Claude Code and other coding agents at a proxy, and undoes that.
//!
//! A client reaches a proxy in one of three ways:
//!
//! - `ferrodex codex` and `ferrodex claude` pass flags or variables for one run. See [`launcher`].
//! - `ferrodex start` *wires* the clients: it edits their settings to name the proxy, for as long as the proxy runs.
//! - `ferrodex connect` edits their settings to name a team's [`gateway`], until `ferrodex disconnect`.
//!
//! [`codex`] and [`claude`] know each client's settings. The [`editor`] makes and undoes every edit, and keeps the
//! user's [`picks`] of a routed model. A [`watcher`] has it undo them after a crash, and [`wiring`] reports on them.
//!
//! The other [`agents`] are launched too, or get their settings from `ferrodex export`, through the same editor.

pub(crate) mod agents;
pub(crate) mod claude;
pub(crate) mod codex;
pub(crate) mod edit_record;
pub(crate) mod editor;
pub(crate) mod endpoint;
pub(crate) mod files;
pub(crate) mod formats;
pub(crate) mod gateway;
pub(crate) mod launcher;
pub(crate) mod no_proxy;
pub(crate) mod picks;
pub(crate) mod settings;
pub(crate) mod watcher;
pub(crate) mod wiring;
