//! The warnings at the top of every page, which say why it may be behind.

use askama::Template;
use ferrodex_core::display;

use crate::state::State;

#[derive(Template)]
#[template(path = "banners.html")]
pub(super) struct Banners {
    /// Why the config file is not the one in use.
    config_error: Option<String>,
    /// Why nothing is being saved.
    store_error: Option<String>,
    /// How many requests have ended that the database does not have.
    missing_requests: u64,
}

impl askama::filters::HtmlSafe for Banners {}

impl Banners {
    pub(super) fn of(state: &State) -> Self {
        let store = state.store.health();
        Self {
            config_error: state.config_error.load().as_deref().cloned(),
            missing_requests: store.unsaved_requests as u64 + store.dropped_requests,
            store_error: store.error,
        }
    }
}
