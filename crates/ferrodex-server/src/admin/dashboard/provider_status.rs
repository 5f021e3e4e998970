//! The status of each provider. It is judged only by past sends, so a provider is never shown as working without one.

use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::display;
use ferrodex_core::display::counted;
use ferrodex_core::log::record::SendRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::latest::Observed;
use ferrodex_store::totals::{UsageDimension, UsageFilter};
use ferrodex_store::{Database, Error};
use ferrodex_wire::failure::FailureKind;
use jiff::{SignedDuration, Timestamp};

use super::page::Tone;
use crate::state::State;

/// A provider whose last send succeeded is shown as unsteady if more than one in this many recent sends failed.
const UNSTEADY_RATIO: u64 = 10;
const MAX_COOLDOWNS: usize = 5;
/// Sends count as recent for this long.
const RECENT: SignedDuration = SignedDuration::from_hours(24);

/// What the overview and the providers page say about one provider.
pub(super) struct ProviderStatus {
    pub(super) name: String,
    pub(super) tone: Tone,
    pub(super) label: &'static str,
    pub(super) detail: String,
    /// The provider's error message, if its last send failed.
    pub(super) error_message: Option<String>,
    /// One sentence for each key or model that is on cooldown, with the cause and the end.
    pub(super) cooldowns: Vec<String>,
}

/// Returns the status of each provider in the config, and of each preset that was used without being in it.
pub(super) async fn load_all(
    state: &State,
    config: &ResolvedConfig,
    database: &mut Database,
    now: Timestamp,
) -> Result<Vec<ProviderStatus>, Error> {
    // Other replicas may have started cooldowns that no turn of this one has looked up yet.
    state.health.adopt(database.latest_cooldowns().await?);
    let peers = state.health.health(now);
    let last_sends = database.last_sends().await?;
    let recent = UsageFilter { since: Some(now - RECENT), ..UsageFilter::default() };
    let recent_usage = database.usage(&recent, &[UsageDimension::Provider]).await?;
    let last_send = |name: &str| last_sends.iter().find(|seen| seen.value.provider == name);
    let used_presets =
        config.presets.values().filter(|preset| preset.access.is_ok() && last_send(&preset.name).is_some());

    let mut statuses = Vec::new();
    for provider in config.providers.values().chain(used_presets) {
        let name = &provider.name;
        if let Err(reason) = &provider.access {
            statuses.push(ProviderStatus::new(name, Tone::Bad, "Not usable", reason.clone()));
            continue;
        }
        let totals = recent_usage.iter().find(|group| group.labels.contains(name)).map(|group| group.totals);
        let mut status = ProviderStatus::from_sends(name, last_send(name), &totals.unwrap_or_default(), now);
        for peer in peers.iter().filter(|peer| peer.provider == *name) {
            for cooldown in &peer.cooldowns {
                status.add_cooldown(cooldown.description(peer.key.as_deref(), now));
            }
        }
        statuses.push(status);
    }
    for (name, reason) in &config.disabled {
        statuses.push(ProviderStatus::new(name, Tone::Idle, "Off", reason.clone()));
    }
    Ok(statuses)
}

impl ProviderStatus {
    fn new(name: &str, tone: Tone, label: &'static str, detail: String) -> Self {
        Self { name: name.to_owned(), tone, label, detail, error_message: None, cooldowns: Vec::new() }
    }

    /// Lists a cooldown. One key may work while another is on cooldown, so a working provider becomes a warning.
    fn add_cooldown(&mut self, description: String) {
        if self.cooldowns.len() < MAX_COOLDOWNS {
            self.cooldowns.push(description);
        }
        if self.tone == Tone::Good {
            self.tone = Tone::Warn;
            self.label = "Partly on cooldown";
        }
    }

    /// Judges a provider by its last send and by the totals of its recent sends.
    fn from_sends(name: &str, last: Option<&Observed<SendRecord>>, recent: &Totals, now: Timestamp) -> Self {
        let Some(last) = last else { return Self::new(name, Tone::Idle, "Not used yet", String::new()) };
        let when = display::relative(last.seen_at, now);
        let counts = describe_counts(recent);
        let Some(error) = &last.value.error else {
            // Cancelled sends are in the totals but prove nothing, so the last answer must itself be recent.
            let (tone, label) = if recent.sends == 0 || last.seen_at < now - RECENT {
                (Tone::Idle, "Idle")
            } else if recent.failed_sends * UNSTEADY_RATIO > recent.sends {
                (Tone::Warn, "Unsteady")
            } else {
                (Tone::Good, "Working")
            };
            return Self::new(name, tone, label, format!("Answered {when}{counts}"));
        };
        let (tone, label) = match error.kind {
            FailureKind::RateLimited | FailureKind::PlanLimit => (Tone::Warn, "Limited"),
            FailureKind::Auth
            | FailureKind::Quota
            | FailureKind::Server
            | FailureKind::Unreachable
            | FailureKind::Cut
            | FailureKind::Stalled => (Tone::Bad, "Failing"),
            // Any other failure may be the fault of one request, unless every recent send has failed.
            _ if recent.sends > 0 && recent.failed_sends == recent.sends => (Tone::Bad, "Failing"),
            _ => (Tone::Warn, "Last send failed"),
        };
        let detail = format!("Last send {when}: {}{counts}", error.title());
        Self { error_message: Some(error.message.clone()), ..Self::new(name, tone, label, detail) }
    }
}

/// Returns the end of the detail line, such as ` · 2 of 40 sends failed in 24 h`. It is empty if there were no sends.
fn describe_counts(recent: &Totals) -> String {
    let sends = counted(recent.sends, "send");
    if recent.sends == 0 {
        String::new()
    } else if recent.failed_sends == 0 {
        format!(" · {sends} in 24 h")
    } else {
        format!(" · {} of {sends} failed in 24 h", display::number(recent.failed_sends))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sends_that_were_all_cancelled_do_not_make_an_old_answer_green() {
        let send = json!({"reason": "first", "provider": "p", "model": "m", "transport": "http", "atMs": 0,
            "outcome": "completed", "marked": 0});
        let last = Observed { seen_at: Timestamp::UNIX_EPOCH, value: serde_json::from_value(send).unwrap() };
        let recent = Totals { sends: 10, ..Totals::default() };
        let label = |hours| {
            ProviderStatus::from_sends("p", Some(&last), &recent, last.seen_at + SignedDuration::from_hours(hours))
                .label
        };
        assert_eq!([label(1), label(25)], ["Working", "Idle"]);
    }
}
