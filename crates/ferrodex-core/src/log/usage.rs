//! Computes the tokens and the cost of one request. [`Totals`] sums many requests, and [`ChatGptPlan`] tracks the limits of a
//! ChatGPT plan.

mod plan;
mod totals;

use ferrodex_wire::model::event::Usage;

use crate::config::file::Price;
pub use plan::{ChatGptPlan, PlanWindow};
pub use totals::Totals;

/// A cost of this many dollars or more is taken for an error.
const MAX_COST: f64 = 1e9;

/// Returns the cost of `usage` in US dollars, or `None` if it is unknown.
///
/// The cost that the provider reported is used if it is plausible. Otherwise the tokens are counted at `price`.
pub fn cost(usage: &Usage, price: Option<Price>) -> Option<f64> {
    let is_plausible = |dollars: f64| (0.0..MAX_COST).contains(&dollars);
    if let Some(reported) = usage.cost
        && is_plausible(reported)
    {
        return Some(reported);
    }
    let computed = cost_at_price(usage, price?);
    is_plausible(computed).then_some(computed)
}

/// Prices are for a million tokens. Cache reads and writes cost as much as other input unless they have their own.
fn cost_at_price(usage: &Usage, price: Price) -> f64 {
    let uncached_input = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write);
    let tokens_and_prices = [
        (uncached_input, price.input),
        (usage.cached, price.cache_read.unwrap_or(price.input)),
        (usage.cache_write, price.cache_write.unwrap_or(price.input)),
        (usage.output, price.output),
    ];
    tokens_and_prices.into_iter().map(|(tokens, dollars)| tokens as f64 * dollars).sum::<f64>() / 1e6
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
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: Usage = Usage { input: 1000, cached: 600, cache_write: 100, output: 50, reasoning: 20, cost: None };
    const PRICE: Price = Price { input: 10.0, output: 100.0, cache_read: Some(1.0), cache_write: Some(20.0) };

    #[test]
    fn each_token_is_priced_once() {
        assert_eq!(cost(&USAGE, Some(PRICE)), Some(0.0106));
        assert_eq!(cost(&USAGE, Some(Price { cache_read: None, cache_write: None, ..PRICE })), Some(0.015));
    }

    #[test]
    fn a_reported_cost_is_used_unless_it_is_implausible() {
        assert_eq!(cost(&Usage { cost: Some(0.0), ..USAGE }, Some(PRICE)), Some(0.0));
        assert_eq!(cost(&Usage { cost: Some(-1.0), ..USAGE }, Some(PRICE)), Some(0.0106));
        assert_eq!(cost(&USAGE, None), None);
    }
}
