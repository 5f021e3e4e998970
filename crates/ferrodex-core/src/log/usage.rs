//! Computes the tokens and the cost of one request. [`Totals`] sums many requests, and [`ChatGptPlan`] tracks the limits of a
//! ChatGPT plan.

mod plan;
mod totals;

use ferrodex_wire::model::event::Usage;

use crate::price::Price;
pub use plan::{ChatGptPlan, PlanWindow};
pub use totals::Totals;

/// A cost of this many dollars or more is taken for an error.
const MAX_COST: f64 = 1e9;

/// Returns the cost of `usage` in US dollars, or `None` if it is unknown.
///
/// The cost that the provider reported is used if it is plausible. Otherwise the tokens are counted at `price`.
pub fn cost(usage: &Usage, price: Option<&Price>) -> Option<f64> {
    let is_plausible = |dollars: f64| (0.0..MAX_COST).contains(&dollars);
    if let Some(reported) = usage.cost
        && is_plausible(reported)
    {
        return Some(reported);
    }
    let computed = price?.of(usage);
    is_plausible(computed).then_some(computed)
}

/// Adds up the usage of two sends of one request. The sum has a reported cost only if both have one.
pub(crate) fn sum(first: Usage, second: Usage) -> Usage {
    Usage {
        input: first.input.saturating_add(second.input),
        cached: first.cached.saturating_add(second.cached),
        cache_write: first.cache_write.saturating_add(second.cache_write),
        output: first.output.saturating_add(second.output),
        reasoning: first.reasoning.saturating_add(second.reasoning),
        cost: first.cost.zip(second.cost).map(|(first, second)| first + second),
        cache_write_1h: first.cache_write_1h.saturating_add(second.cache_write_1h),
        side_input: first.side_input.saturating_add(second.side_input),
        side_output: first.side_output.saturating_add(second.side_output),
        tier: second.tier,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(cost: Option<f64>) -> Usage {
        Usage { input: 1000, cached: 600, cache_write: 100, output: 50, reasoning: 20, cost, ..Usage::default() }
    }

    fn price() -> Price {
        Price { input: 10.0, output: 100.0, cache_read: Some(1.0), cache_write: Some(20.0), ..Price::default() }
    }

    #[test]
    fn each_token_is_priced_once() {
        assert_eq!(cost(&usage(None), Some(&price())), Some(0.0106));
        assert_eq!(cost(&usage(None), Some(&Price { cache_read: None, cache_write: None, ..price() })), Some(0.015));
    }

    #[test]
    fn a_reported_cost_is_used_unless_it_is_implausible() {
        assert_eq!(cost(&usage(Some(0.0)), Some(&price())), Some(0.0));
        assert_eq!(cost(&usage(Some(-1.0)), Some(&price())), Some(0.0106));
        assert_eq!(cost(&usage(None), None), None);
    }
}
