//! What all turns remember of targets and keys: how each has fared, which rest, and where each thread was last sent.
//!
//! It lives in memory, in tables of a fixed size; replicas tell each other of [`Rests`]. Time and the seed of its
//! randomness come from the caller.

mod recent;
mod standing;
mod strategy;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::custody::ledger::{Issuer, Key};
use recent::Recent;
pub(crate) use standing::Standing;
pub use standing::{Health, Rest, Rests, State};
use strategy::Picker;
pub(crate) use strategy::{Candidate, Group, Strategy};

/// How many keys and logins have their health kept, at least.
const ACCOUNTS: usize = 1024;

/// Stands for one key or login at one provider, alike on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SeatId(u64);

impl SeatId {
    pub fn of(provider: &str, issuer: Issuer) -> Self {
        let fields = [provider.as_bytes(), &issuer.endpoint.to_le_bytes(), &issuer.account.to_le_bytes()];
        Self(Key::derive("seat", fields).short().unsigned_abs() >> 1)
    }
}

pub struct Roster(Mutex<Tables>);

pub(crate) struct Tables {
    standings: Recent<Standing>,
    /// The seats that may have news, since it was last taken.
    touched: BTreeSet<SeatId>,
    /// By provider, when its next send may start.
    starts: Recent<Timestamp>,
    pub(crate) picker: Picker,
}

impl Roster {
    pub fn new(seed: u64) -> Self {
        let (standings, starts) = (Recent::new(ACCOUNTS), Recent::new(ACCOUNTS));
        Self(Mutex::new(Tables { standings, touched: BTreeSet::new(), starts, picker: Picker::new(seed) }))
    }

    /// One row for each key or login that has had traffic, by provider and key.
    pub fn health(&self, now: Timestamp) -> Vec<Health> {
        let mut rows: Vec<Health> = self.lock().standings.values().map(|standing| standing.health(now)).collect();
        rows.sort_by(|a, b| (&a.provider, &a.key).cmp(&(&b.provider, &b.key)));
        rows
    }

    /// The rests that turns here have begun or ended since the last call.
    pub fn take_news(&self) -> Vec<Rests> {
        let mut tables = self.lock();
        let touched = std::mem::take(&mut tables.touched);
        touched.into_iter().filter_map(|seat| tables.standings.get_mut(seat.0)?.take_news(seat)).collect()
    }

    /// Takes over what other replicas have seen, unless something later was seen here.
    pub fn adopt(&self, news: Vec<Rests>) {
        let mut tables = self.lock();
        for rests in news {
            tables.standings.entry(rests.seat.0, || Standing::new(&rests.provider, rests.key.clone())).adopt(rests);
        }
    }

    /// No update leaves the tables unusable halfway, so a panic in one turn need not stop the others.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tables {
    pub(crate) fn standing(&self, provider: &str, issuer: Issuer) -> Option<&Standing> {
        self.standings.get(SeatId::of(provider, issuer).0)
    }

    /// `key` gives the name to show for the key, if it is new here.
    pub(crate) fn standing_mut(
        &mut self,
        provider: &str,
        issuer: Issuer,
        key: impl FnOnce() -> Option<String>,
    ) -> &mut Standing {
        let seat = SeatId::of(provider, issuer);
        self.touched.extend((self.touched.len() < ACCOUNTS).then_some(seat));
        self.standings.entry(seat.0, || Standing::new(provider, key()))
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

/// Stands for names of any length in a table.
pub(crate) fn id(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// Zero if `then` has passed.
pub(crate) fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}
