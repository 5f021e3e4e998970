//! Sums of the tokens, costs and timings of requests.

use std::ops::AddAssign;

/// The sums over a set of requests.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub requests: u64,
    pub failed: u64,
    /// In totals by target, each send counts for the target that received it. Every other figure of a request counts
    /// for the target of its last send.
    pub sends: u64,
    pub failed_sends: u64,
    /// This field and the next four count tokens.
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
    /// The cost of the `priced` requests, in US dollars.
    pub dollars: f64,
    /// Requests whose cost is known.
    pub priced: u64,
    /// Requests that a model worked on, whose cost is not known.
    pub unpriced: u64,
    /// Requests with no price that a ChatGPT plan paid for.
    pub on_plan: u64,
    /// Requests that produced output.
    pub answered: u64,
    /// The sum of the times to first output of the `answered` requests.
    pub first_output_ms: u64,
}

impl Totals {
    /// Returns the cost of the `priced` requests, or `None` if models did work and none of it has a known cost.
    pub fn cost(&self) -> Option<f64> {
        (self.priced > 0 || self.unpriced + self.on_plan == 0).then_some(self.dollars)
    }

    /// Returns the share of input tokens that came from the provider's cache, from 0 to 1.
    pub fn cache_hit_rate(&self) -> Option<f64> {
        (self.input > 0).then(|| self.cached as f64 / self.input as f64)
    }

    pub fn mean_first_output_ms(&self) -> Option<u64> {
        self.first_output_ms.checked_div(self.answered)
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        self.requests += other.requests;
        self.failed += other.failed;
        self.sends += other.sends;
        self.failed_sends += other.failed_sends;
        self.input += other.input;
        self.cached += other.cached;
        self.cache_write += other.cache_write;
        self.output += other.output;
        self.reasoning += other.reasoning;
        self.dollars += other.dollars;
        self.priced += other.priced;
        self.unpriced += other.unpriced;
        self.on_plan += other.on_plan;
        self.answered += other.answered;
        self.first_output_ms += other.first_output_ms;
    }
}

impl<'a> std::iter::Sum<&'a Self> for Totals {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}
