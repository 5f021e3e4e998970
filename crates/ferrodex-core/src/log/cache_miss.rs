//! Input that the thread had sent before, and that the provider did not read from its prompt cache.

use serde::{Deserialize, Serialize};

use crate::display;

/// This is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CacheMiss {
    pub cause: CacheMissCause,
    /// What changed, such as "the tool `lint` was added". It holds no conversation text.
    pub detail: String,
    /// How many more tokens a hit would have read from the cache.
    pub tokens: u64,
    /// How many dollars a hit would have saved. `None` if the price is not known.
    pub cost: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheMissCause {
    Model,
    Account,
    Instructions,
    Tools,
    History,
    Idle,
    /// Nothing else explains it. This also stands for a cause that a later version wrote.
    #[serde(other)]
    Provider,
}

impl CacheMissCause {
    /// The name under which it is serialised.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Account => "account",
            Self::Instructions => "instructions",
            Self::Tools => "tools",
            Self::History => "history",
            Self::Idle => "idle",
            Self::Provider => "provider",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Model => "The thread changed its model",
            Self::Account => "The thread changed its key or login",
            Self::Instructions => "The instructions or the effort changed",
            Self::Tools => "The tools changed",
            Self::History => "Earlier history changed, as in a compaction",
            Self::Idle => "The thread was idle until the cache expired",
            Self::Provider => "The provider missed, although nothing changed",
        }
    }
}

/// The sums over the misses that have one cause.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheMissTotals {
    pub cause: CacheMissCause,
    pub requests: u64,
    pub tokens: u64,
    /// The cost of those that have a price, or `None` if none has.
    pub cost: Option<f64>,
    pub unpriced_requests: u64,
}

impl CacheMissTotals {
    pub fn cost_text(&self) -> String {
        match self.cost {
            None => "unknown".to_owned(),
            Some(cost) if self.unpriced_requests > 0 => format!("{} + unknown", display::dollars(cost)),
            Some(cost) => display::dollars(cost),
        }
    }
}
