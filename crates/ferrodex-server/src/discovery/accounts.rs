//! Asks a provider what is left of an account. Only a command or a button does this.

use ferrodex_core::catalog::balance::{Balance, BalanceRoute};
use ferrodex_core::config::Provider;
use ferrodex_core::log::usage::PlanWindow;
use ferrodex_core::routing::{self, Caller};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Discovery;

/// The balance behind one key.
#[derive(Serialize, Deserialize)]
pub struct KeyBalance {
    pub provider: String,
    /// The key's id in the pool.
    pub key: Option<String>,
    pub balance: Option<Balance>,
    pub error: Option<String>,
}

impl KeyBalance {
    /// The amount with its currency, or why it is not known.
    pub fn text(&self) -> String {
        let amount = self.balance.as_ref().map(|Balance { amount, currency }| format!("{amount:.2} {currency}"));
        amount.or_else(|| self.error.clone()).unwrap_or_default()
    }
}

impl Discovery {
    /// One for each of the provider's keys.
    pub async fn balances(&self, provider: &Provider) -> Vec<KeyBalance> {
        let row = |key: Option<String>, outcome: Result<Balance, String>| KeyBalance {
            provider: provider.name.clone(),
            key,
            error: outcome.as_ref().err().cloned(),
            balance: outcome.ok(),
        };
        let Some(route) = BalanceRoute::of(provider) else {
            return vec![row(
                None,
                Err("ferrodex knows no route for its balance; see the provider's own site".to_owned()),
            )];
        };
        let target = match routing::endpoint(&self.config.load(), provider, &Caller::default()) {
            Ok(target) => target,
            Err(failure) => return vec![row(None, Err(failure.message))],
        };
        let mut rows = Vec::new();
        for key in target.credentials.iter() {
            let reply =
                self.get(&target, key, target.base_url.join(route.path)).await.map_err(|failure| failure.message);
            let balance =
                reply.and_then(|reply| route.read(&reply).ok_or_else(|| "the reply holds no balance".to_owned()));
            rows.push(row(key.id.clone(), balance));
        }
        rows
    }

    /// The usage windows of a named ChatGPT login.
    pub async fn plan_windows(&self, login: &Provider) -> Result<Vec<PlanWindow>, String> {
        let target =
            routing::endpoint(&self.config.load(), login, &Caller::default()).map_err(|failure| failure.message)?;
        let url = format!("{}/wham/usage", login.address.as_str().trim_end_matches("/codex"));
        let url = Url::parse(&url).map_err(|error| error.to_string())?;
        let reply = self.get(&target, target.first_credential(), url).await.map_err(|failure| failure.message)?;
        let reply: serde_json::Value = serde_json::from_slice(&reply).unwrap_or_default();
        let read = |name: &str| {
            let window = &reply["rate_limit"][name];
            Some(PlanWindow {
                minutes: (window["limit_window_seconds"].as_u64()? / 60).try_into().ok()?,
                used_percent: window["used_percent"].as_f64()?,
                resets_at: window["reset_at"].as_i64().and_then(|second| Timestamp::from_second(second).ok()),
            })
        };
        Ok(["primary_window", "secondary_window"].into_iter().filter_map(read).collect())
    }
}
