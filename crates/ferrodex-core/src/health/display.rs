//! Formats the health of a peer and its cooldowns.

use jiff::Timestamp;

use crate::display::{NONE, relative};
use crate::health::{Cooldown, HealthReport, HealthState};

impl HealthReport {
    /// Describes the state: `healthy`, `failing`, or `on cooldown` with each model and when it will be available.
    pub fn state_text(&self, now: Timestamp) -> String {
        match self.state {
            HealthState::Healthy => "healthy".to_owned(),
            HealthState::Failing => "failing".to_owned(),
            HealthState::OnCooldown => {
                let describe = |cooldown: &Cooldown| {
                    let model = cooldown.model.as_deref().unwrap_or("all");
                    format!("{model} back {}", relative(cooldown.until, now))
                };
                let cooldowns: Vec<String> = self.cooldowns.iter().map(describe).collect();
                format!("on cooldown ({})", cooldowns.join(", "))
            }
        }
    }

    /// Describes the last error: `rate limited (429) 5 min ago: Slow down.`
    pub fn last_error_text(&self, now: Timestamp) -> String {
        match (&self.last_error, self.last_failure_at) {
            (Some(error), Some(time)) => format!("{} {}: {}", error.title(), relative(time, now), error.message),
            _ => NONE.to_owned(),
        }
    }
}

impl Cooldown {
    /// Describes the cooldown: `MODEL on key #2: rate limited (429), back in 5 min`.
    pub fn description(&self, key: Option<&str>, now: Timestamp) -> String {
        let key = key.map(|key| format!(" on key {key}")).unwrap_or_default();
        let model = self.model.as_deref().unwrap_or("Every model");
        format!("{model}{key}: {}, back {}", self.cause.title(), relative(self.until, now))
    }
}
