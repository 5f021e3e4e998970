//! Gets the descriptions of a request's images, before its first send to a model that takes only text.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::selector::PeerId;
use super::send::DueSend;
use super::{Action, Lookup, Phase, SideTurn, Turn};
use crate::config::VisionSidecar;
use crate::custody::ledger::{LedgerQuery, LedgerView};
use crate::log::record::SendReason;
use crate::sidecar::vision::{Descriptions, Image};

const MAX_AT_ONCE: usize = 4;

/// A send that waits for descriptions.
pub(super) struct Describing {
    peer: PeerId,
    reason: SendReason,
    /// The images that have not been asked about yet, newest first.
    waiting: Vec<Image>,
    /// By the id of the side turn.
    running: BTreeMap<usize, Image>,
    /// What the store has on these images.
    stored: LedgerView,
    descriptions: Descriptions,
}

impl Turn {
    pub(super) fn vision_sidecar(&self) -> Option<&VisionSidecar> {
        let vision = self.sidecars()?.vision.as_ref();
        vision.filter(|vision| !vision.model.needs_login || self.request.client.has_chatgpt_login())
    }

    /// If the send to `peer` needs descriptions that the turn lacks, starts to get them, and returns true.
    ///
    /// The images are hashed and looked up only here, so a model that takes images pays nothing for the sidecar.
    pub(super) fn start_describing(&mut self, peer: PeerId, reason: SendReason, now: Timestamp) -> bool {
        let request = &self.request;
        let has_undescribed_images = request.has_images && request.descriptions.is_none() && !request.parsed.warm_up;
        if !has_undescribed_images || self.vision_sidecar().is_none() || !self.preparer(peer, now).takes_only_text() {
            return false;
        }
        let images = Image::all_in(&request.parsed.items);
        let ledger = LedgerQuery { marks: images.iter().map(Image::ledger_key).collect(), ..LedgerQuery::default() };
        self.queued.push_back(Action::Lookup(Box::new(Lookup {
            ledger,
            health: Vec::new(),
            counts_toward_limits: false,
            spend: None,
        })));
        self.phase = Phase::Describing(Box::new(Describing {
            peer,
            reason,
            waiting: images,
            running: BTreeMap::new(),
            stored: LedgerView::default(),
            descriptions: Descriptions::default(),
        }));
        true
    }

    pub(super) fn on_stored_descriptions(&mut self, mut describing: Describing, stored: LedgerView, now: Timestamp) {
        let Describing { waiting, descriptions, .. } = &mut describing;
        waiting.retain(|image| match image.stored_description(&stored) {
            Some(description) => {
                descriptions.insert(image, &description);
                false
            }
            None => image.may_be_tried(&stored, now),
        });
        waiting.truncate(self.vision_sidecar().map_or(0, |vision| vision.max_descriptions));
        self.ask_for_descriptions(Describing { stored, ..describing }, now);
    }

    pub(super) fn on_described(&mut self, mut describing: Describing, id: usize, reply: &[u8], now: Timestamp) {
        if let Some(image) = describing.running.remove(&id) {
            let (description, entry) = image.on_reply(reply, &describing.stored, now);
            self.downstream.ledger_write.facts.push(entry);
            if let Some(description) = description {
                describing.descriptions.insert(&image, &description);
            }
        }
        self.ask_for_descriptions(describing, now);
    }

    /// Starts as many side turns as may run. Once none is left, the send is due again.
    fn ask_for_descriptions(&mut self, mut describing: Describing, now: Timestamp) {
        while describing.running.len() < MAX_AT_ONCE
            && let Some(sidecar) = self.vision_sidecar()
            && let Some(image) = describing.waiting.pop()
        {
            let id = describing.waiting.len();
            self.ask(id, SideTurn::description(&image, sidecar, &self.request.client, now));
            describing.running.insert(id, image);
        }
        if describing.running.is_empty() {
            self.request.descriptions = Some(describing.descriptions);
            self.phase = Phase::Due(DueSend::to_peer(describing.peer, describing.reason, now));
        } else {
            self.phase = Phase::Describing(Box::new(describing));
        }
    }
}
