//! A plan's list price, from the `costs` that Open Service Brokers put into its metadata.

use serde::Serialize;
use serde_json::Value;

use crate::api::{Fields, RawJson};

/// A larger amount is no price, and totals of such would overflow.
const MAX_AMOUNT: f64 = 1e15;

/// One charge, in one currency.
#[derive(Clone, Serialize)]
pub struct Cost {
    pub amount: f64,
    pub currency: String,
    /// What it is charged for, such as `month`.
    pub unit: String,
}

/// The costs that can be read. A charge in several currencies gives one for each.
pub fn costs(metadata: &RawJson<'_>) -> Vec<Cost> {
    let fields = metadata.get().and_then(|json| serde_json::from_str::<Fields>(json.get()).ok());
    let listed: Vec<Value> = fields.and_then(|fields| fields.get("costs")).unwrap_or_default();
    let mut costs = Vec::new();
    for cost in &listed {
        for (currency, amount) in cost["amount"].as_object().into_iter().flatten() {
            let amount = amount.as_f64().or_else(|| amount.as_str()?.parse().ok());
            costs.extend(amount.filter(|amount| amount.abs() < MAX_AMOUNT).map(|amount| Cost {
                amount,
                currency: currency.to_uppercase(),
                unit: unit(cost["unit"].as_str().unwrap_or_default()),
            }));
        }
    }
    costs
}

/// Brokers write one period in several ways, and totals need one.
fn unit(written: &str) -> String {
    let lower = written.to_lowercase();
    match lower.strip_prefix("per ").unwrap_or(&lower) {
        "hourly" | "hour" => "hour",
        "daily" | "day" => "day",
        "weekly" | "week" => "week",
        "monthly" | "month" => "month",
        "yearly" | "year" => "year",
        _ => written,
    }
    .into()
}

/// With two decimals, or up to six if it has them.
pub fn amount(value: f64) -> String {
    let text = format!("{value:.6}");
    text[..text.trim_end_matches('0').len().max(text.len() - 4)].into()
}

/// The price in words. Amounts in different currencies for one unit are alternatives.
pub fn words(costs: &[Cost], is_free: bool) -> String {
    if costs.iter().all(|cost| cost.amount == 0.0) {
        return if is_free || !costs.is_empty() { "free" } else { "not stated" }.into();
    }
    let charges =
        costs.chunk_by(|one, other| one.unit == other.unit && one.currency != other.currency);
    let charges = charges.map(|charge| {
        let amounts: Vec<_> = charge
            .iter()
            .map(|cost| format!("{} {}", amount(cost.amount), cost.currency))
            .collect();
        [amounts.join(" or "), charge[0].unit.clone()].join("/").trim_end_matches('/').to_owned()
    });
    charges.collect::<Vec<_>>().join(" + ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_are_read_as_brokers_write_them() {
        for (metadata, wanted) in [
            (r#"{"costs": [{"amount": {"usd": 99}, "unit": "MONTHLY"}]}"#, "99.00 USD/month"),
            (
                r#"{"costs": [{"amount": {"eur": 0.0125, "usd": "0.02"}, "unit": "per hour"}, {"amount": {"usd": 1}, "unit": "1GB"}]}"#,
                "0.0125 EUR or 0.02 USD/hour + 1.00 USD/1GB",
            ),
            (r#"{"costs": [{"amount": {"usd": 0}, "unit": "MONTHLY"}]}"#, "free"),
            (r#"{"costs": [7, {"amount": {"usd": "NaN"}}, {"amount": 3}]}"#, "not stated"),
            (r#"{"costs": [{"amount": {"usd": 1e308}}]}"#, "not stated"),
            ("[]", "not stated"),
        ] {
            assert_eq!(words(&costs(&serde_json::from_str(metadata).unwrap()), false), wanted);
        }
    }
}
