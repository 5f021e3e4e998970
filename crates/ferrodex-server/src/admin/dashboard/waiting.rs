//! The list of the turns that are waiting for a limit to end.

use askama::Template;
use ferrodex_core::display;
use ferrodex_core::thread::short_id;
use jiff::Timestamp;

use super::page::local_time;
use crate::open_turns::OpenTurn;
use crate::state::State;

#[derive(Template)]
#[template(path = "waiting.html")]
pub(super) struct WaitingTurns {
    /// Each with the end of its wait, oldest first.
    turns: Vec<(OpenTurn, Timestamp)>,
    now: Timestamp,
}

impl askama::filters::HtmlSafe for WaitingTurns {}

impl WaitingTurns {
    pub(super) fn of(state: &State) -> Self {
        let now = Timestamp::now();
        let with_end = |turn: OpenTurn| turn.waiting_until(now).map(|until| (turn, until));
        Self { turns: state.open_turns.list().into_iter().filter_map(with_end).collect(), now }
    }
}
