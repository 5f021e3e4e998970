//! The routes at which providers tell an account's balance.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Provider;

/// One provider's route, under its base URL.
#[derive(Clone, Copy)]
pub struct BalanceRoute {
    preset: &'static str,
    pub path: &'static str,
    /// JSON pointers into the reply. The balance is `credit`, less `used`.
    credit: &'static str,
    used: Option<&'static str>,
    currency: Currency,
}

#[derive(Clone, Copy)]
enum Currency {
    Named(&'static str),
    StatedAt(&'static str),
}

const fn route(preset: &'static str, path: &'static str, credit: &'static str, currency: Currency) -> BalanceRoute {
    BalanceRoute { preset, path, credit, used: None, currency }
}

const USD: Currency = Currency::Named("USD");
const CNY: Currency = Currency::Named("CNY");
const ROUTES: [BalanceRoute; 6] = [
    BalanceRoute { used: Some("/data/total_usage"), ..route("openrouter", "/credits", "/data/total_credits", USD) },
    route(
        "deepseek",
        "/user/balance",
        "/balance_infos/0/total_balance",
        Currency::StatedAt("/balance_infos/0/currency"),
    ),
    route("moonshot", "/users/me/balance", "/data/available_balance", USD),
    route("siliconflow", "/user/info", "/data/totalBalance", USD),
    route("siliconflow-cn", "/user/info", "/data/totalBalance", CNY),
    route("vercel-ai-gateway", "/credits", "/balance", USD),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Balance {
    pub amount: f64,
    pub currency: String,
}

impl BalanceRoute {
    pub fn of(provider: &Provider) -> Option<Self> {
        let name = provider.preset?.name;
        ROUTES.into_iter().find(|route| route.preset == name)
    }

    pub fn read(&self, reply: &[u8]) -> Option<Balance> {
        let reply: Value = serde_json::from_slice(reply).ok()?;
        let number =
            |pointer| reply.pointer(pointer).and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        let currency = match self.currency {
            Currency::Named(name) => name,
            Currency::StatedAt(pointer) => reply.pointer(pointer)?.as_str().filter(|name| name.len() == 3)?,
        };
        Some(Balance {
            amount: number(self.credit)? - self.used.map_or(Some(0.0), number)?,
            currency: currency.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Preset;

    #[test]
    fn every_route_belongs_to_a_preset() {
        for name in ROUTES.map(|route| route.preset) {
            assert!(Preset::named(name).is_some(), "{name}");
        }
    }
}
