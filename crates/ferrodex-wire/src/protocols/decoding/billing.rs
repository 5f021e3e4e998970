//! Reads what a reply says of its bill, in the forms that providers add to any protocol.

use crate::json::Json;
use crate::model::event::ServiceTier;

const TICKS_PER_DOLLAR: f64 = 1e10;

/// Reads the cost in US dollars from a `usage` object.
pub(crate) fn cost(usage: Json<'_>) -> Option<f64> {
    let stated = usage.get("cost").f64().or_else(|| usage.get("cost").get("total_cost").f64());
    // Azure writes 0 ticks for a model that is not free.
    let in_ticks = usage.get("cost_in_usd_ticks").f64().filter(|ticks| *ticks > 0.0);
    let mut cost = stated.or(in_ticks.map(|ticks| ticks / TICKS_PER_DOLLAR))?;
    // With the user's own key at the vendor, a gateway's cost is only its fee.
    if usage.get("is_byok").bool() == Some(true) {
        cost += usage.get("cost_details").get("upstream_inference_cost").f64()?;
    }
    (cost.is_finite() && cost >= 0.0).then_some(cost)
}

/// The output tokens that `total_tokens` implies. Some providers count reasoning there, and not in their output count.
pub(crate) fn output_by_total(usage: Json<'_>, input: u64) -> u64 {
    usage.get("total_tokens").u64().unwrap_or(0).saturating_sub(input)
}

/// Reads the name of the tier that served the request.
pub(crate) fn service_tier(name: Json<'_>) -> Option<ServiceTier> {
    match &*name.str()? {
        "default" | "standard" => Some(ServiceTier::Standard),
        "priority" | "fast" => Some(ServiceTier::Priority),
        "flex" => Some(ServiceTier::Flex),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::document;

    #[test]
    fn a_cost_is_read_in_each_form_and_only_if_it_is_the_whole_bill() {
        let details = json!({"upstream_inference_cost": 2.0});
        for (usage, expected) in [
            (json!({"cost": 0.5, "is_byok": false, "cost_details": details}), Some(0.5)),
            (json!({"cost": 0.5, "is_byok": true, "cost_details": details}), Some(2.5)),
            (json!({"cost": 0, "is_byok": true}), None),
            (json!({"cost": {"total_cost": 0.25}}), Some(0.25)),
            (json!({"cost_in_usd_ticks": 5_000_000_000_u64}), Some(0.5)),
            (json!({"cost_in_usd_ticks": 0}), None),
        ] {
            assert_eq!(cost(document(&usage.to_string()).root()), expected, "{usage}");
        }
    }
}
