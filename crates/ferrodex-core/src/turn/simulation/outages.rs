//! Providers and keys that are out of service for a while, and what the proxy owes a thread meanwhile.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::upstreams::{Fault, Wire};
use super::{COMBOS, KEYS, World};

/// A provider, and a key or an account there.
pub(super) type Seat = (&'static str, &'static str);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outage {
    /// The upstream says for how long.
    Limited,
    Broke,
    /// Every key of the provider.
    Down,
}

#[derive(Default)]
pub(super) struct Outages {
    current: HashMap<Seat, (Outage, Timestamp)>,
    /// Until when the running proxy has been asked to stay away.
    told: HashMap<Seat, Timestamp>,
    /// Where the last request for this model was answered, if nothing has happened since that may move the thread.
    warm: Option<(&'static str, Seat)>,
    /// Those that have failed this request since it last waited.
    failed: HashSet<Seat>,
    is_login_refused: bool,
}

impl Outages {
    pub(super) fn on_restart(&mut self) {
        (self.told, self.warm) = (HashMap::new(), None);
    }

    pub(super) fn on_request(&mut self) {
        (self.failed, self.is_login_refused) = (HashSet::new(), false);
    }

    pub(super) fn on_pause(&mut self) {
        self.failed.clear();
    }

    pub(super) fn set_warm(&mut self, warm: Option<(&'static str, Seat)>) {
        self.warm = warm;
    }
}

impl World {
    fn seats_at(&self, provider: &'static str) -> Vec<Seat> {
        match provider {
            "openai" => vec![(provider, self.codex.account)],
            "chat" => vec![(provider, KEYS[0])],
            _ => KEYS.map(|key| (provider, key)).into(),
        }
    }

    /// All that the thread's model may be served by.
    fn seats(&self) -> Vec<Seat> {
        let providers = match self.codex.model.split_once('/') {
            Some(("combo", id)) => COMBOS.iter().find(|(strategy, _)| *strategy == id).unwrap().1.into(),
            Some((provider, _)) => vec![provider],
            None => vec!["openai"],
        };
        providers.into_iter().flat_map(|provider| self.seats_at(provider)).collect()
    }

    fn outage(&self, seat: Seat) -> Option<(Outage, Timestamp)> {
        self.outages.current.get(&seat).copied().filter(|(_, until)| *until > self.now)
    }

    pub(super) fn can_be_served(&self) -> bool {
        self.seats().into_iter().any(|seat| self.outage(seat).is_none())
    }

    pub(super) fn begin_outage(&mut self) {
        let seat = self.rng.choice(self.seats()).unwrap();
        let outage = self.rng.choice([Outage::Limited, Outage::Limited, Outage::Broke, Outage::Down]).unwrap();
        let until = self.now + SignedDuration::from_secs(self.rng.choice([3, 90, 1200, 7200]).unwrap());
        for seat in if outage == Outage::Down { self.seats_at(seat.0) } else { vec![seat] } {
            if self.outage(seat).is_none() {
                self.outages.current.insert(seat, (outage, until));
            }
        }
    }

    /// Holds a send to `seat` against the rules of failover, and answers it if the seat is out of service.
    pub(super) fn turned_away(&mut self, seat: Seat, on_socket: bool) -> Option<Wire> {
        let (seats, outages) = (self.seats(), &mut self.outages);
        assert!(seats.contains(&seat), "{seat:?} is not among the model's targets");
        assert!(!outages.is_login_refused, "an expired login was failed over");
        assert!(!outages.failed.contains(&seat), "{seat:?} was tried again without a wait");
        let is_resting = outages.told.get(&seat).is_some_and(|until| *until > self.now);
        assert!(!is_resting || seats.len() == 1, "{seat:?} was sent to before the time that it named");
        if let Some((_, warm)) = outages.warm.take().filter(|(model, _)| *model == self.codex.model) {
            assert!(seat == warm || seat.0 == "openai", "the thread left {warm:?} for {seat:?} with no cause");
        }

        let (status, error) = match self.outage(seat) {
            _ if seat.0 == "openai" && self.fault == Some(Fault::Expired) => {
                self.outages.is_login_refused = true;
                (401, json!({"message": "Your token has expired."}))
            }
            None => return None,
            Some((Outage::Down, _)) => (503, json!({"message": "Down."})),
            Some((Outage::Broke, _)) => (402, json!({"message": "Insufficient Balance"})),
            Some((Outage::Limited, until)) => {
                self.outages.told.insert(seat, until);
                let left = until.duration_since(self.now).as_secs();
                match seat.0 {
                    "openai" => (429, json!({"type": "usage_limit_reached", "resets_at": until.as_second()})),
                    _ => (429, json!({"message": format!("Please try again in {left}s.")})),
                }
            }
        };
        self.outages.failed.extend(if status == 503 { self.seats_at(seat.0) } else { vec![seat] });
        let event = json!({"type": "error", "status": status, "error": error});
        Some(if on_socket { Wire::Event(event) } else { Wire::Status(status, json!({"error": error})) })
    }
}
