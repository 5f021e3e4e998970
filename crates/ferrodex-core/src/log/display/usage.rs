//! Formats totals, and the limits of a ChatGPT plan.

use jiff::Timestamp;

use crate::display::{NONE, known_cost, number, relative};
use crate::log::usage::{PlanWindow, Totals};

impl Totals {
    /// Formats the cost. If no request has a price, the text is `unknown`, or `plan` if a ChatGPT plan paid for all.
    pub fn cost_text(&self) -> String {
        if self.priced > 0 {
            known_cost(self.dollars, self.unpriced)
        } else if self.unpriced > 0 {
            "unknown".to_owned()
        } else if self.on_plan > 0 {
            "plan".to_owned()
        } else {
            NONE.to_owned()
        }
    }

    /// Formats the token counts: `1,000 in (600 cached), 50 out (20 reasoning)`.
    pub fn tokens_text(&self) -> String {
        let [input, cached, output, reasoning] = [self.input, self.cached, self.output, self.reasoning].map(number);
        format!("{input} in ({cached} cached), {output} out ({reasoning} reasoning)")
    }
}

impl PlanWindow {
    /// Names the limit by its period: `5-hour limit`.
    pub fn name(&self) -> String {
        match self.minutes {
            10_080 => "Weekly limit".to_owned(),
            minutes if minutes % 1440 == 0 => format!("{}-day limit", minutes / 1440),
            minutes if minutes % 60 == 0 => format!("{}-hour limit", minutes / 60),
            minutes => format!("{minutes}-minute limit"),
        }
    }

    /// Describes the state of the limit: `40% used, resets in 2 h 10 min`.
    pub fn description(&self, now: Timestamp) -> String {
        let used = format!("{:.0}% used", self.used_percent);
        match self.resets_at.map(|reset| relative(reset, now)) {
            Some(when) if self.has_reset(now) => format!("reset {when}"),
            Some(when) => format!("{used}, resets {when}"),
            None => used,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_that_is_unknown_or_tiny_never_reads_as_zero() {
        let cost_text = |dollars, priced, unpriced, on_plan| {
            Totals { dollars, priced, unpriced, on_plan, ..Totals::default() }.cost_text()
        };
        assert_eq!(cost_text(0.0, 0, 1, 1), "unknown");
        assert_eq!(cost_text(0.0, 0, 0, 1), "plan");
        assert_eq!(cost_text(1234.567, 1, 1, 0), "$1,234.57 + unknown");
        assert_eq!(cost_text(0.000_01, 1, 0, 0), "<$0.0001");
        assert_eq!(cost_text(0.0, 1, 0, 0), "$0.00");
    }
}
