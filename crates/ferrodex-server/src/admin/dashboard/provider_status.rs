//! The status of each provider. It is judged only by past sends, so a provider is never shown as working without one.

use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::display;
use ferrodex_core::display::counted;
use ferrodex_core::log::record::SendRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::latest::Observed;
use ferrodex_store::log::LogFilter;
use ferrodex_store::totals::{UsageDimension, UsageFilter};
use ferrodex_store::{Database, Error};
use ferrodex_wire::failure::FailureKind;
use jiff::{SignedDuration, Timestamp};

use super::page::{Tone, error_text};
use crate::state::State;

/// A provider whose last send succeeded is shown as unsteady if more than one in this many recent sends failed.
const UNSTEADY_RATIO: u64 = 10;
const MAX_COOLDOWNS: usize = 5;
/// This many of a provider's latest failed requests, and of those sent again, are searched for failures to excuse.
const MAX_EXCUSED_REQUESTS: u32 = 50;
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
        let mut totals = totals.unwrap_or_default();
        let changed_at = state.provider_changes.changed_at(name);
        let mut status = match last_send(name) {
            // The log's times are in whole milliseconds.
            Some(last) if changed_at.is_some_and(|time| last.seen_at.as_millisecond() + 1 < time.as_millisecond()) => {
                let detail = "No send since it was added, turned on, or given another key or address";
                ProviderStatus::new(name, Tone::Idle, "Not used yet", detail.to_owned())
            }
            last => {
                if totals.failed_sends > 0 {
                    let excused = count_excused_failures(name, changed_at, database, now).await?;
                    totals.failed_sends = totals.failed_sends.saturating_sub(excused);
                }
                ProviderStatus::from_sends(name, last, &totals, now)
            }
        };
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

/// Counts the recent failed sends that say nothing of the provider as it is now: those that were refused for what the
/// request held and then sent in another form, and those from before `changed_at`.
async fn count_excused_failures(
    provider: &str,
    changed_at: Option<Timestamp>,
    database: &mut Database,
    now: Timestamp,
) -> Result<u64, Error> {
    let of_provider = LogFilter { provider: Some(provider.to_owned()), ..LogFilter::default() };
    let resent = LogFilter { resent: true, ..of_provider.clone() };
    let mut rows = Vec::new();
    if changed_at.is_some_and(|time| time > now - RECENT) {
        rows = database.requests(&LogFilter { failed: true, ..of_provider }, MAX_EXCUSED_REQUESTS).await?;
        rows.retain(|row| row.record.send_count == 1);
        rows.extend(database.requests_by_any_send(&resent, MAX_EXCUSED_REQUESTS).await?);
    } else {
        rows.extend(database.requests(&resent, MAX_EXCUSED_REQUESTS).await?);
    }
    let mut count = 0;
    for record in rows.iter().map(|row| &row.record).filter(|record| record.started_at > now - RECENT) {
        for (index, send) in record.sends.iter().enumerate().filter(|(_, send)| send.provider == provider) {
            let Some(error) = &send.error else { continue };
            let is_requests_fault = matches!(
                error.kind,
                FailureKind::Rejected | FailureKind::Invalid | FailureKind::Overflow | FailureKind::UnknownContinuation
            );
            let was_repaired =
                record.sends.get(index + 1).is_some_and(|next| is_requests_fault || next.reason.is_repair());
            count += u64::from(was_repaired || changed_at > Some(record.started_at));
        }
    }
    Ok(count)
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
        Self { error_message: Some(error_text(error)), ..Self::new(name, tone, label, detail) }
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
