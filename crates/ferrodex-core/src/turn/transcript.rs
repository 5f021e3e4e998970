//! What a client's socket remembers, so that a request with only new items can be made whole.

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::request::{Item, Request};
use ferrodex_wire::protocols::responses;

use super::Peer;
use crate::custody::ledger::Issuer;

/// The history and output of the socket's last response. Forgetting it costs the client a resend, never context.
#[derive(Default)]
pub struct Transcript {
    id: Option<String>,
    items: Vec<Item>,
    chain: Option<Chain>,
    /// The bytes of the messages that `items` keep in memory.
    weight: usize,
}

/// Stands for a history as an upstream's socket holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Chain {
    issuer: Issuer,
    model: String,
    edits: [u8; 32],
}

impl Chain {
    /// For the client's first `covered` items, which went as `items`.
    pub(super) fn of(to: &Peer, items: &[Item], covered: usize) -> Self {
        Self { issuer: to.issuer, model: to.target.profile.model.clone(), edits: responses::edits(items, covered) }
    }
}

impl Transcript {
    pub(super) fn new(
        id: String,
        mut items: Vec<Item>,
        output: Vec<Item>,
        chain: Option<Chain>,
        weight: usize,
        cap: usize,
    ) -> Self {
        let weight = weight + output.iter().map(Item::size).sum::<usize>();
        items.extend(output);
        if weight <= cap { Self { id: Some(id), items, chain, weight } } else { Self::default() }
    }

    pub fn size(&self) -> usize {
        self.weight
    }

    /// Puts the remembered items before those of a request that continues them, and returns their chain and weight.
    pub(super) fn resume(self, request: &mut Request) -> Result<(Option<Chain>, usize), Failure> {
        if request.previous_response_id.is_none() {
            return Ok((None, 0));
        }
        if request.previous_response_id != self.id {
            let words = "ferrodex does not have the response that `previous_response_id` names; send the whole history";
            return Err(Failure::new(FailureKind::UnknownContinuation, words));
        }
        request.follow(self.items);
        Ok((self.chain, self.weight))
    }
}
