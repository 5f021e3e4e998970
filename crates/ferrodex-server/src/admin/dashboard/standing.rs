//! How each provider is doing, judged only by what was seen: with no evidence, nothing is green.

use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::log::display;
use ferrodex_core::log::display::counted;
use ferrodex_core::log::record::SendRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::latest::Seen;
use ferrodex_store::totals::{Dimension, Selection};
use ferrodex_store::{Database, Error};
use ferrodex_wire::failure::FailureKind;
use jiff::{SignedDuration, Timestamp};

use super::Tone;
use crate::state::State;

/// A provider whose last send worked is unsteady if more than one in this many failed lately.
const UNSTEADY: u64 = 10;
const MAX_RESTS: usize = 5;
const LATELY: SignedDuration = SignedDuration::from_hours(24);

pub(super) struct ProviderStatus {
    pub(super) name: String,
    pub(super) tone: Tone,
    pub(super) label: &'static str,
    pub(super) detail: String,
    /// What it said when it last failed.
    pub(super) quote: Option<String>,
    /// Which of its keys and models are being avoided, why, and until when.
    pub(super) rests: Vec<String>,
}

/// For the providers of the config, and the presets that were used without being in it.
pub(super) async fn of_all(
    state: &State,
    config: &ResolvedConfig,
    database: &mut Database,
    now: Timestamp,
) -> Result<Vec<ProviderStatus>, Error> {
    state.health.adopt(database.latest_cooldowns().await?);
    let seats = state.health.health(now);
    let last_sends = database.last_sends().await?;
    let lately = Selection { since: Some(now - LATELY), ..Selection::default() };
    let lately = database.usage(&lately, &[Dimension::Provider]).await?;
    let last_send = |name: &str| last_sends.iter().find(|seen| seen.what.provider == name);
    let presets = config.presets.values().filter(|preset| preset.access.is_ok() && last_send(&preset.name).is_some());
    let serving = config.providers.values().chain(presets).map(|provider| {
        let name = &provider.name;
        let totals = lately.iter().find(|group| group.labels.contains(name)).map(|group| group.totals);
        match &provider.access {
            Ok(_) => {
                let seats = seats.iter().filter(|seat| seat.provider == *name);
                let rests =
                    seats.flat_map(|seat| seat.cooldowns.iter().map(|rest| rest.words(seat.key.as_deref(), now)));
                ProviderStatus::by_sends(name, last_send(name), &totals.unwrap_or_default(), now).with_rests(rests)
            }
            Err(why) => ProviderStatus::new(name, Tone::Bad, "Not usable", why.clone()),
        }
    });
    let disabled = config.disabled.iter().map(|(name, why)| ProviderStatus::new(name, Tone::Idle, "Off", why.clone()));
    Ok(serving.chain(disabled).collect())
}

impl ProviderStatus {
    fn new(name: &str, tone: Tone, label: &'static str, detail: String) -> Self {
        Self { name: name.to_owned(), tone, label, detail, quote: None, rests: Vec::new() }
    }

    /// One key may work while another rests, and then the provider is not simply well.
    fn with_rests(self, rests: impl Iterator<Item = String>) -> Self {
        let rests: Vec<String> = rests.take(MAX_RESTS).collect();
        match self.tone {
            Tone::Good if !rests.is_empty() => Self { rests, tone: Tone::Warn, label: "Partly resting", ..self },
            _ => Self { rests, ..self },
        }
    }

    fn by_sends(name: &str, last: Option<&Seen<SendRecord>>, lately: &Totals, now: Timestamp) -> Self {
        let Some(Seen { seen_at, what: last }) = last else {
            return Self::new(name, Tone::Idle, "Not used yet", String::new());
        };
        let when = display::relative(*seen_at, now);
        let share = match (lately.failed_sends, counted(lately.sends, "send")) {
            _ if lately.sends == 0 => String::new(),
            (0, sends) => format!(" · {sends} in 24 h"),
            (failed, sends) => format!(" · {} of {sends} failed in 24 h", display::number(failed)),
        };
        let Some(fault) = &last.error else {
            let (tone, label) = match lately.failed_sends * UNSTEADY {
                // Sends that the client gave up on are counted, but show nothing.
                _ if lately.sends == 0 || *seen_at < now - LATELY => (Tone::Idle, "Idle"),
                weight if weight > lately.sends => (Tone::Warn, "Unsteady"),
                _ => (Tone::Good, "Working"),
            };
            return Self::new(name, tone, label, format!("Answered {when}{share}"));
        };
        let (tone, label) = match fault.kind {
            FailureKind::RateLimited | FailureKind::PlanLimit => (Tone::Warn, "Limited"),
            FailureKind::Auth
            | FailureKind::Quota
            | FailureKind::Server
            | FailureKind::Unreachable
            | FailureKind::Cut
            | FailureKind::Stalled => (Tone::Bad, "Failing"),
            _ if lately.sends > 0 && lately.failed_sends == lately.sends => (Tone::Bad, "Failing"),
            // The fault may be that of one request.
            _ => (Tone::Warn, "Last send failed"),
        };
        let detail = format!("Last send {when}: {}{share}", fault.title());
        Self { quote: Some(fault.message.clone()), ..Self::new(name, tone, label, detail) }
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
        let last = Seen { seen_at: Timestamp::UNIX_EPOCH, what: serde_json::from_value(send).unwrap() };
        let lately = Totals { sends: 10, ..Totals::default() };
        let label = |hours| {
            ProviderStatus::by_sends("p", Some(&last), &lately, last.seen_at + SignedDuration::from_hours(hours)).label
        };
        assert_eq!([label(1), label(25)], ["Working", "Idle"]);
    }
}
