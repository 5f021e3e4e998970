//! Reads how much of a ChatGPT plan has been used, which the backend reports in headers and in an event.

use ferrodex_wire::model::event::RelayedEvent;
use ferrodex_wire::rate_limit::RateLimitStatus;
use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::issuer::Issuer;

/// The ChatGPT plan that served a request, and how much of it was used. This is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChatGptPlan {
    /// Six hexadecimal digits of the account's hash. They tell accounts apart without identifying anyone.
    pub account: String,
    /// The plan's limits, with the shortest period first. The list is empty if the reply reported none.
    pub windows: Vec<PlanWindow>,
}

/// The backend's names for a plan's two windows. Either one may be the shorter.
const WINDOW_NAMES: [&str; 2] = ["primary", "secondary"];

impl ChatGptPlan {
    /// Returns the plan of `issuer`'s account, with no windows yet.
    pub(crate) fn of(issuer: Issuer) -> Self {
        Self { account: format!("{:06x}", issuer.account & 0xff_ffff), windows: Vec::new() }
    }

    /// Returns the status of the window that is closest to its limit.
    pub(crate) fn rate_limit_status(&self) -> Option<RateLimitStatus> {
        let statuses = self
            .windows
            .iter()
            .map(|window| Some(RateLimitStatus { used_percent: window.used_percent, resets_at: window.resets_at? }));
        RateLimitStatus::tightest(statuses)
    }

    /// Updates the windows from headers such as `x-codex-primary-used-percent`.
    pub(crate) fn read_headers(&mut self, headers: &HeaderMap) {
        self.update_windows(|window, field| {
            let name = format!("x-codex-{window}-{}", field.replace('_', "-"));
            headers.get(name)?.to_str().ok()?.parse().ok()
        });
    }

    /// Updates the windows if `event` reports the plan's main limits, and ignores any other event.
    pub(crate) fn read_event(&mut self, event: &RelayedEvent) {
        if event.name.escaped() == "codex.rate_limits"
            && let Ok(report) = serde_json::from_slice::<serde_json::Value>(&event.data)
            && report["metered_limit_name"].as_str().is_none_or(|name| name == "codex")
        {
            self.update_windows(|window, field| report["rate_limits"][window][field].as_f64());
        }
    }

    /// Replaces the windows with those of a report, unless it has none. `read_field` returns a number of the report,
    /// given the name of a window and of a field.
    fn update_windows(&mut self, read_field: impl Fn(&str, &str) -> Option<f64>) {
        let mut windows: Vec<PlanWindow> =
            WINDOW_NAMES.into_iter().filter_map(|name| PlanWindow::read(|field| read_field(name, field))).collect();
        windows.sort_by_key(|window| window.minutes);
        if !windows.is_empty() {
            self.windows = windows;
        }
    }
}

/// One limit of a plan: a period, such as five hours or a week, and how much of its quota is used.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanWindow {
    pub minutes: u32,
    pub used_percent: f64,
    pub resets_at: Option<Timestamp>,
}

impl PlanWindow {
    /// Returns `None` if the window's length or its usage is missing or invalid.
    fn read(read_field: impl Fn(&str) -> Option<f64>) -> Option<Self> {
        let minutes = read_field("window_minutes").filter(|minutes| *minutes >= 1.0)?;
        let used_percent = read_field("used_percent").filter(|percent| percent.is_finite())?;
        let reset_seconds = read_field("reset_at").filter(|seconds| *seconds > 0.0);
        Some(Self {
            minutes: minutes as u32,
            used_percent: used_percent.clamp(0.0, 100.0),
            resets_at: reset_seconds.and_then(|seconds| Timestamp::from_second(seconds as i64).ok()),
        })
    }

    /// Whether a new period has begun since the report, so that `used_percent` is out of date.
    pub fn has_reset(&self, now: Timestamp) -> bool {
        self.resets_at.is_some_and(|reset| reset <= now)
    }
}
