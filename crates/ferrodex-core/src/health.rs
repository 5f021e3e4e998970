//! What all turns remember of targets and keys: how each has fared, which rest, and where each thread was last sent.
//!
//! It lives in memory, in tables of a fixed size; replicas tell each other of [`HealthUpdate`]. Time and the seed of its
//! randomness come from the caller.

mod peer;
mod recent;
mod strategy;
mod update;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use crate::custody::ledger::Issuer;
pub(crate) use peer::PeerHealth;
pub use peer::{Cooldown, HealthReport, HealthState};
use recent::Recent;
use strategy::Picker;
pub(crate) use strategy::{Candidate, Group, Strategy};
use update::What;
pub use update::{HealthKey, HealthUpdate};

/// How many keys and logins have their health kept, at least.
const ACCOUNTS: usize = 1024;

pub struct HealthTable(Mutex<Tables>);

pub(crate) struct Tables {
    standings: Recent<PeerHealth>,
    /// The seats that may have news, since it was last taken.
    touched: BTreeSet<HealthKey>,
    /// By provider, when its next send may start.
    starts: Recent<Timestamp>,
    pub(crate) picker: Picker,
}

impl HealthTable {
    pub fn new(seed: u64) -> Self {
        let (standings, starts) = (Recent::new(ACCOUNTS), Recent::new(ACCOUNTS));
        Self(Mutex::new(Tables { standings, touched: BTreeSet::new(), starts, picker: Picker::new(seed) }))
    }

    /// One row for each key or login that has had traffic, by provider and key.
    pub fn health(&self, now: Timestamp) -> Vec<HealthReport> {
        let mut rows: Vec<HealthReport> = self.lock().standings.values().map(|standing| standing.health(now)).collect();
        rows.sort_by(|a, b| (&a.provider, &a.key).cmp(&(&b.provider, &b.key)));
        rows
    }

    /// The rests that turns here have begun or ended since the last call, and the threads that they have moved.
    pub fn take_updates(&self) -> Vec<HealthUpdate> {
        let mut tables = self.lock();
        let (touched, mut news) = (std::mem::take(&mut tables.touched), std::mem::take(&mut tables.picker.news));
        news.extend(touched.into_iter().filter_map(|seat| tables.standings.get_mut(seat.0)?.take_news(seat)));
        news
    }

    /// Takes over what other replicas have seen, unless something later was seen here.
    pub fn adopt(&self, news: Vec<HealthUpdate>) {
        let mut tables = self.lock();
        for HealthUpdate { topic, changed_at, what } in news {
            match what {
                What::Rests { provider, key, rests } => {
                    tables.standings.entry(topic.0, || PeerHealth::new(&provider, key)).adopt(rests, changed_at);
                }
                What::Tie { to, was_on_plan } => tables.picker.adopt(topic, to, was_on_plan, changed_at),
            }
        }
    }

    /// No update leaves the tables unusable halfway, so a panic in one turn need not stop the others.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tables {
    pub(crate) fn standing(&self, provider: &str, issuer: Issuer) -> Option<&PeerHealth> {
        self.standings.get(HealthKey::seat(provider, issuer).0)
    }

    /// `key` gives the name to show for the key, if it is new here.
    pub(crate) fn standing_mut(
        &mut self,
        provider: &str,
        issuer: Issuer,
        key: impl FnOnce() -> Option<String>,
    ) -> &mut PeerHealth {
        let seat = HealthKey::seat(provider, issuer);
        self.touched.extend((self.touched.len() < ACCOUNTS).then_some(seat));
        self.standings.entry(seat.0, || PeerHealth::new(provider, key()))
    }

    /// Books the provider's next start, and returns the wait for it. One that is over `longest` is not booked.
    pub(crate) fn book_start(
        &mut self,
        provider: &str,
        interval: Duration,
        longest: Duration,
        now: Timestamp,
    ) -> Result<Duration, Duration> {
        let start = self.starts.entry(id(provider), || now);
        let wait = until(*start, now);
        if wait > longest {
            return Err(wait);
        }
        *start = now + wait + interval;
        Ok(wait)
    }
}

/// Stands for names of any length in a table. Builds may differ in it, which only costs a thread its tie.
pub(crate) fn id(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// Zero if `then` has passed.
pub(crate) fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}
