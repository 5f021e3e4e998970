//! Which peers a failure puts on cooldown, and for how long. This is one half of [`super::retry::decide`].

use std::time::Duration;

use ferrodex_wire::failure::FailureKind;
use jiff::Timestamp;

use super::retry::FailedSend;
use crate::health::Cooldown;
use crate::log::record::Transport;
use crate::time::until;

const DEFAULT_COOLDOWN: Duration = Duration::from_mins(1);
/// A wrong key or an empty balance lasts until somebody fixes it, so it is retried less often.
const ACCOUNT_COOLDOWN: Duration = Duration::from_mins(10);
/// If a provider states a wrong delay, or lifts a limit early, the peer is lost for at most this long.
const LONGEST_COOLDOWN: Duration = Duration::from_hours(24);
/// Clients choose model ids. A longer one names no real model, and is cut before it is kept.
const MAX_MODEL_BYTES: usize = 256;

/// What is at fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    /// The key is wrong, or its balance is empty.
    KeyForAllModels,
    /// The key has met a rate limit, for example.
    KeyForThisModel,
    /// This model at this provider, with every key: a server error, for example.
    Target,
}

#[derive(Debug, Clone)]
pub(super) struct Penalty {
    pub(super) blame: Blame,
    pub(super) cooldown: Cooldown,
}

/// Returns `None` if the fault lies with the request, the client or the transport, so that no peer is to be avoided.
pub(super) fn penalty(send: &FailedSend<'_>, now: Timestamp) -> Option<Penalty> {
    let blame = blame(send)?;
    Some(Penalty { blame, cooldown: cooldown(send, blame, now) })
}

fn blame(send: &FailedSend<'_>) -> Option<Blame> {
    let failure = send.failure;
    if send.unusable_reply.is_some() || failure.is_one_off() {
        return None;
    }
    if failure.kind == FailureKind::Auth && failure.status == Some(403) {
        // The key is valid, but may not use this model.
        return Some(Blame::KeyForThisModel);
    }
    if send.peer.is_callers_own() && (failure.kind == FailureKind::Auth || failure.status == Some(401)) {
        // The client refreshes its own login when it sees this error. A failover would hide it, and spend paid keys.
        return None;
    }
    match failure.kind {
        FailureKind::Auth | FailureKind::Quota => Some(Blame::KeyForAllModels),
        FailureKind::RateLimited | FailureKind::PlanLimit => Some(Blame::KeyForThisModel),
        FailureKind::Server => Some(Blame::Target),
        FailureKind::Cut | FailureKind::Unreachable | FailureKind::Stalled => match send.transport {
            // The same target may well work over HTTP.
            Transport::Websocket => None,
            Transport::Http => Some(Blame::Target),
        },
        // With one target, the model id came from the client, and may be a typing mistake.
        FailureKind::UnknownModel => (send.alternatives.target_count > 1).then_some(Blame::Target),
        FailureKind::Rejected
        | FailureKind::Overflow
        | FailureKind::UnknownContinuation
        | FailureKind::Policy
        | FailureKind::Invalid
        | FailureKind::SocketUnusable
        | FailureKind::Unknown => None,
    }
}

/// The length is the one that the provider asked for, else the combo's `cooldownMs`, else a default.
fn cooldown(send: &FailedSend<'_>, blame: Blame, now: Timestamp) -> Cooldown {
    let kind = send.failure.kind;
    let is_limit = matches!(kind, FailureKind::RateLimited | FailureKind::PlanLimit);
    let (stated_length, default_length) = match blame {
        Blame::KeyForAllModels => (send.combo_cooldown, ACCOUNT_COOLDOWN),
        Blame::KeyForThisModel | Blame::Target => {
            (providers_delay(send, is_limit, now).or(send.combo_cooldown), DEFAULT_COOLDOWN)
        }
    };
    let length = stated_length.unwrap_or(default_length).min(LONGEST_COOLDOWN);
    let model = send.peer.model();
    let model = &model[..model.floor_char_boundary(MAX_MODEL_BYTES)];
    Cooldown {
        model: (blame != Blame::KeyForAllModels).then(|| model.to_owned()),
        since: now,
        until: now + length,
        must_wait_out: is_limit || (stated_length.is_some() && kind.is_transient()),
        is_end_known: is_limit && providers_delay(send, is_limit, now).is_some(),
        cause: send.logged_error.clone(),
    }
}

/// The delay in the error or its `Retry-After`, or else the time until the limit that was hit resets.
fn providers_delay(send: &FailedSend<'_>, is_limit: bool, now: Timestamp) -> Option<Duration> {
    let used_up = send.rate_limit.filter(|status| is_limit && status.used_percent >= 100.0);
    let resets_at = send.failure.resets_at().or(used_up.map(|status| status.resets_at));
    send.failure.retry_after.or(resets_at.map(|resets_at| until(resets_at, now)))
}
