//! Checks that ferrodex never makes a prompt miss its provider's cache.

use std::collections::HashMap;

use serde_json::Value;

use super::outages::SimulatedPeer;
use crate::notes;

#[derive(Default)]
pub(super) struct PromptCache {
    /// For each peer, the client's history and the upstream's input in the last request that it answered.
    answered: HashMap<SimulatedPeer, (Vec<Value>, Vec<Value>)>,
    /// What a rejection has left out is tried again later, which changes the prompt with good cause.
    has_met_rejection: bool,
    pub(super) comparison_count: usize,
}

impl PromptCache {
    pub(super) fn on_rejection(&mut self) {
        self.has_met_rejection = true;
    }

    /// If the client has only added to its history, the upstream's input must only have been added to.
    pub(super) fn on_answer(&mut self, peer: SimulatedPeer, history: &[Value], mut input: Vec<Value>) {
        for blocks in input.iter_mut().filter_map(|message| message.get_mut("content")?.as_array_mut()) {
            blocks.retain(|block| block.get("cachePoint").is_none());
        }
        if let Some((earlier_history, earlier_input)) = self.answered.get(&peer)
            && history.starts_with(earlier_history)
            && !self.has_met_rejection
        {
            self.comparison_count += 1;
            let changed = earlier_input.iter().zip(&input).find(|(earlier, item)| earlier != item);
            assert!(
                input.starts_with(earlier_input),
                "ferrodex changed the start of a prompt for {peer:?}: {changed:?}"
            );
        }
        // A history that leaves nothing to answer is sent with a note at its end, which no later request has.
        input.pop_if(|last| last.to_string().contains(&format!("\"{}\"", notes::CONTINUE)));
        self.answered.insert(peer, (history.to_vec(), input));
    }
}
