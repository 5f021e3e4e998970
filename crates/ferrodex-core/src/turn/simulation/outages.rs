//! Providers and keys that are out of service for a while, and what the proxy owes a thread meanwhile.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::upstreams::{Fault, Wire};
use super::{COMBOS, INSIDE_THE_FENCE, KEYS, REDIRECTED, World, malformed_token};

/// A provider, and a key or an account there.
pub(super) type SimulatedPeer = (&'static str, &'static str);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outage {
    /// The upstream says for how long.
    Limited,
    OutOfCredit,
    /// Every key of the provider.
    Down,
}

#[derive(Default)]
pub(super) struct Outages {
    current: HashMap<SimulatedPeer, (Outage, Timestamp)>,
    /// Until when the running proxy has been asked to stay away.
    retry_at: HashMap<SimulatedPeer, Timestamp>,
    /// Where the last request for this model was answered, if nothing has happened since that may move the thread.
    affinity: Option<(&'static str, SimulatedPeer)>,
    /// Those that have failed this request since it last waited.
    failed: HashSet<SimulatedPeer>,
    is_login_refused: bool,
}

impl Outages {
    pub(super) fn on_restart(&mut self) {
        (self.retry_at, self.affinity) = (HashMap::new(), None);
    }

    pub(super) fn on_request(&mut self) {
        (self.failed, self.is_login_refused) = (HashSet::new(), false);
    }

    pub(super) fn on_pause(&mut self) {
        self.failed.clear();
    }

    pub(super) fn set_affinity(&mut self, affinity: Option<(&'static str, SimulatedPeer)>) {
        self.affinity = affinity;
    }
}

impl World {
    fn peers_at(&self, provider: &'static str) -> Vec<SimulatedPeer> {
        match provider {
            "openai" => vec![(provider, self.codex.account)],
            "chat" | "bedrock" | "vertex" => vec![(provider, KEYS[0])],
            _ => KEYS.map(|key| (provider, key)).into(),
        }
    }

    /// All that the thread's model may be served by.
    fn peers(&self) -> Vec<SimulatedPeer> {
        let model = if self.codex.model == REDIRECTED.0 { REDIRECTED.1 } else { self.codex.model };
        let providers = match model.split_once('/') {
            Some(("combo", id)) => COMBOS.iter().find(|(strategy, _)| *strategy == id).unwrap().1.into(),
            Some((provider, _)) => vec![provider],
            None => vec!["openai"],
        };
        let allowed = providers.into_iter().filter(|provider| self.is_allowed(provider));
        allowed.flat_map(|provider| self.peers_at(provider)).collect()
    }

    fn is_allowed(&self, provider: &str) -> bool {
        !self.is_fenced || INSIDE_THE_FENCE.contains(&provider)
    }

    fn outage(&self, peer: SimulatedPeer) -> Option<(Outage, Timestamp)> {
        self.outages.current.get(&peer).copied().filter(|(_, until)| *until > self.now)
    }

    pub(super) fn can_be_served(&self) -> bool {
        self.peers().into_iter().any(|peer| self.outage(peer).is_none())
    }

    pub(super) fn begin_outage(&mut self) {
        let Some(peer) = self.rng.choice(self.peers()) else { return };
        let outage = self.rng.choice([Outage::Limited, Outage::Limited, Outage::OutOfCredit, Outage::Down]).unwrap();
        let until = self.now + SignedDuration::from_secs(self.rng.choice([3, 90, 1200, 7200]).unwrap());
        for peer in if outage == Outage::Down { self.peers_at(peer.0) } else { vec![peer] } {
            if self.outage(peer).is_none() {
                self.outages.current.insert(peer, (outage, until));
            }
        }
    }

    /// Checks a send to `peer` against the rules of failover, and answers it if the peer is out of service.
    pub(super) fn check_send(&mut self, peer: SimulatedPeer, on_socket: bool) -> Option<Wire> {
        assert!(self.is_allowed(peer.0), "a send to {peer:?} crossed the fence");
        let (peers, outages) = (self.peers(), &mut self.outages);
        assert!(peers.contains(&peer), "{peer:?} is not among the model's targets");
        assert!(!outages.is_login_refused, "an expired login was failed over");
        assert!(!outages.failed.contains(&peer), "{peer:?} was tried again without a wait");
        let is_on_cooldown = outages.retry_at.get(&peer).is_some_and(|until| *until > self.now);
        assert!(!is_on_cooldown || peers.len() == 1, "{peer:?} was sent to before the time that it named");
        if let Some((_, affinity)) = outages.affinity.take().filter(|(model, _)| *model == self.codex.model) {
            // A thread moves to a target that may read its compaction. A gateway may read one that is not OpenAI's in form.
            let mut compactions = self.codex.history.iter().filter(|item| item["type"] == "compaction");
            let may_read_more = compactions
                .any(|item| peer.0 == "api" || (peer.0 == "gateway" && item["encrypted_content"] == malformed_token()));
            assert!(
                peer == affinity || peer.0 == "openai" || may_read_more,
                "the thread left {affinity:?} for {peer:?} with no cause"
            );
        }

        let (status, error) = match self.outage(peer) {
            _ if peer.0 == "openai" && self.fault == Some(Fault::Expired) => {
                self.outages.is_login_refused = true;
                (401, json!({"message": "Your token has expired."}))
            }
            None => return None,
            Some((Outage::Down, _)) => (503, json!({"message": "Down."})),
            Some((Outage::OutOfCredit, _)) => (402, json!({"message": "Insufficient Balance"})),
            Some((Outage::Limited, until)) => {
                self.outages.retry_at.insert(peer, until);
                let left = until.duration_since(self.now).as_secs();
                match peer.0 {
                    "openai" => (429, json!({"type": "usage_limit_reached", "resets_at": until.as_second()})),
                    _ => (429, json!({"message": format!("Please try again in {left}s.")})),
                }
            }
        };
        self.outages.failed.extend(if status == 503 { self.peers_at(peer.0) } else { vec![peer] });
        let event = json!({"type": "error", "status": status, "error": error});
        Some(if on_socket { Wire::Event(event) } else { Wire::Status(status, json!({"error": error})) })
    }
}
