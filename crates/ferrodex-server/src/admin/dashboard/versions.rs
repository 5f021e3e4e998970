//! Versions of the config's entries. A form sends back the one that it showed, so that a stale page overwrites nothing.

use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::redact;
use serde_json::json;

use crate::discovery::digest;

/// Secrets are left out, because a hash on the page would let a short one be guessed.
pub(super) fn of_provider(draft: &Draft, name: &str) -> String {
    let mut entry = json!(draft.get(&["providers", name]));
    redact(&mut entry);
    digest([entry.to_string().as_str()])
}

pub(super) fn of_combo(draft: &Draft, id: &str) -> String {
    digest([json!(draft.get(&["combos", id])).to_string().as_str()])
}
