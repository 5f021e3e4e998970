//! Whose fault a failure is, and for how long that one is left alone.

use std::time::Duration;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::rate_limit::RateLimitStatus;
use jiff::Timestamp;

use super::Attempt;
use crate::health::{Cooldown, until};
use crate::log::record::{LoggedError, Transport};

/// A client that was told to wait longer than this would seem to hang, so it is told to stop.
pub(super) const LONGEST_CLIENT_WAIT: Duration = Duration::from_mins(2);

const COOLDOWN: Duration = Duration::from_mins(1);
/// A wrong key or an empty balance lasts until somebody sees to it.
const ACCOUNT_COOLDOWN: Duration = Duration::from_mins(10);
/// A delay that is wrong, or a limit that is lifted early, costs at most this.
const LONGEST_REST: Duration = Duration::from_hours(24);
/// A longer id names no model, and is not worth its memory.
const MAX_MODEL_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    /// The key, whatever the model.
    Account,
    /// The key, for this model.
    Key,
    /// The model, whatever the key.
    Target,
}

impl Blame {
    /// `None` if the fault is the request's, the client's or the transport's. `is_chosen` if the config named the model.
    pub(super) fn of(failure: &Failure, attempt: &Attempt, is_chosen: bool) -> Option<Self> {
        match failure.kind {
            FailureKind::Auth if failure.status == Some(403) => Some(Self::Key),
            // The client mends its own login, and an expired one must not spend paid keys.
            _ if attempt.to.is_own_login() && (failure.kind == FailureKind::Auth || failure.status == Some(401)) => {
                None
            }
            FailureKind::Auth | FailureKind::Quota => Some(Self::Account),
            FailureKind::RateLimited | FailureKind::PlanLimit => Some(Self::Key),
            FailureKind::Cut | FailureKind::Unreachable | FailureKind::Stalled
                if attempt.transport == Transport::Websocket =>
            {
                None
            }
            FailureKind::Server | FailureKind::Cut | FailureKind::Unreachable | FailureKind::Stalled => {
                Some(Self::Target)
            }
            FailureKind::UnknownModel => is_chosen.then_some(Self::Target),
            FailureKind::Rejected
            | FailureKind::Overflow
            | FailureKind::UnknownContinuation
            | FailureKind::Policy
            | FailureKind::Invalid => None,
            FailureKind::SocketUnusable | FailureKind::Unknown => None,
        }
    }

    /// The provider's own word on the length comes first, then the combo's `cooldown`.
    pub(super) fn rest(
        self,
        failure: &Failure,
        cause: &LoggedError,
        model: &str,
        cooldown: Option<Duration>,
        allowance: Option<RateLimitStatus>,
        now: Timestamp,
    ) -> Cooldown {
        let is_limit = matches!(failure.kind, FailureKind::RateLimited | FailureKind::PlanLimit);
        let spent = allowance.filter(|allowance| is_limit && allowance.used_percent >= 100.0);
        let reset = failure.resets_at().or(spent.map(|allowance| allowance.resets_at)).map(|at| until(at, now));
        let asked = failure.retry_after.or(reset).filter(|_| self != Self::Account).or(cooldown);
        let length = asked.unwrap_or(if self == Self::Account { ACCOUNT_COOLDOWN } else { COOLDOWN });
        Cooldown {
            model: (self != Self::Account).then(|| model[..model.floor_char_boundary(MAX_MODEL_BYTES)].to_owned()),
            since: now,
            until: now + length.min(LONGEST_REST),
            is_required: is_limit || (asked.is_some() && failure.kind.is_transient()),
            cause: cause.clone(),
        }
    }
}
