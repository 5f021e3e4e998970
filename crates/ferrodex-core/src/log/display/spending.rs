//! Formats what a client key has spent.

use crate::access::Spending;
use crate::display::known_cost;

impl Spending {
    pub fn today_text(&self) -> String {
        known_cost(self.spent_today, self.unpriced_today)
    }

    pub fn month_text(&self) -> String {
        known_cost(self.spent_this_month, self.unpriced_this_month)
    }
}
