//! What a model's tokens cost, by the size of the input and by the tier that serves the request.

use ferrodex_wire::model::event::{ServiceTier, Usage};
use serde::{Deserialize, Serialize};

/// A cache write that is kept for an hour costs this many times the input price, unless it has a price of its own.
const HOUR_CACHE_FACTOR: f64 = 2.0;

/// US dollars per million tokens.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    /// For a cache write that is kept for an hour. The default is twice `input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<f64>,
    /// The prices of a request with a long input. The one with the highest `above` that the input exceeds applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<LongInputPrice>,
}

/// US dollars per million tokens, for a request with a long input.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct LongInputPrice {
    /// It applies to a request with more input tokens than this.
    pub above: u64,
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

impl LongInputPrice {
    pub(crate) fn new(above: u64, price: &Price) -> Self {
        let Price { input, output, cache_read, cache_write, .. } = *price;
        Self { above, input, output, cache_read, cache_write }
    }

    fn price(&self) -> Price {
        let Self { input, output, cache_read, cache_write, .. } = *self;
        Price { input, output, cache_read, cache_write, ..Price::default() }
    }
}

impl Price {
    /// Cache reads and writes cost as much as other input unless they have prices of their own.
    pub(crate) fn of(&self, usage: &Usage) -> f64 {
        let exceeded = self.tiers.iter().filter(|tier| usage.input > tier.above);
        let long_input_price = exceeded.max_by_key(|tier| tier.above).map(LongInputPrice::price);
        let price = long_input_price.as_ref().unwrap_or(self);
        let uncached_input = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write);
        let tokens_and_prices = [
            (uncached_input.saturating_add(usage.side_input), price.input),
            (usage.cached, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write.saturating_sub(usage.cache_write_1h), price.cache_write.unwrap_or(price.input)),
            (usage.cache_write_1h, price.cache_write_1h.unwrap_or(HOUR_CACHE_FACTOR * price.input)),
            (usage.output.saturating_add(usage.side_output), price.output),
        ];
        tokens_and_prices.into_iter().map(|(tokens, dollars)| tokens as f64 * dollars).sum::<f64>() / 1e6
    }

    pub(crate) fn has_negative_part(&self) -> bool {
        let parts = [Some(self.input), Some(self.output), self.cache_read, self.cache_write, self.cache_write_1h];
        parts.into_iter().flatten().any(|dollars| dollars < 0.0)
            || self.tiers.iter().any(|tier| tier.price().has_negative_part())
    }

    pub(crate) fn scaled(&self, factor: f64) -> Self {
        let scale = |dollars: f64| dollars * factor;
        Self {
            input: scale(self.input),
            output: scale(self.output),
            cache_read: self.cache_read.map(scale),
            cache_write: self.cache_write.map(scale),
            cache_write_1h: self.cache_write_1h.map(scale),
            tiers: self
                .tiers
                .iter()
                .map(|tier| LongInputPrice::new(tier.above, &tier.price().scaled(factor)))
                .collect(),
        }
    }
}

/// A model's price in each service tier, where that is known.
#[derive(Debug, Clone, Default)]
pub(crate) struct TierPrices {
    pub(crate) standard: Option<Price>,
    pub(crate) priority: Option<Price>,
    pub(crate) flex: Option<Price>,
}

impl TierPrices {
    pub(crate) fn get(&self, tier: ServiceTier) -> Option<&Price> {
        match tier {
            ServiceTier::Standard => self.standard.as_ref(),
            ServiceTier::Priority => self.priority.as_ref(),
            ServiceTier::Flex => self.flex.as_ref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLION: u64 = 1_000_000;

    fn flat(input: f64) -> Price {
        Price { input, output: 10.0 * input, ..Price::default() }
    }

    #[test]
    fn the_size_of_the_input_picks_the_price_of_the_whole_request() {
        let tiers = vec![LongInputPrice::new(2 * MILLION, &flat(3.0)), LongInputPrice::new(MILLION, &flat(2.0))];
        let price = Price { tiers, ..flat(1.0) };
        let cost = |millions| price.of(&Usage { input: millions * MILLION, output: MILLION, ..Usage::default() });
        assert_eq!([1, 2, 3].map(cost), [11.0, 24.0, 39.0]);
    }

    #[test]
    fn an_hours_cache_write_and_an_advisors_tokens_are_priced_too() {
        let price = Price { cache_write: Some(1.25), ..flat(1.0) };
        let written =
            Usage { input: 2 * MILLION, cache_write: 2 * MILLION, cache_write_1h: MILLION, ..Usage::default() };
        assert_eq!(price.of(&written), 3.25);
        assert_eq!(price.of(&Usage { side_input: MILLION, side_output: MILLION, ..Usage::default() }), 11.0);
    }
}
