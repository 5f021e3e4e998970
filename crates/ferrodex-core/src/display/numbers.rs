//! Formats counts, amounts of money and percentages.

/// Shown in place of a value that does not exist.
pub const NONE: &str = "–";

/// Formats a count with its noun: `1 request`, `1,200 requests`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Formats a number with thousands separators: `1,234,567`.
pub fn number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// Formats a number in few characters: `950`, `12.3k`, `1.2M`.
pub fn brief(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1}M", number as f64 / 1e6),
        _ => format!("{:.1}B", number as f64 / 1e9),
    }
}

/// Formats US dollars. A small amount gets more digits, so that only a cost of exactly zero is shown as `$0.00`.
pub fn dollars(amount: f64) -> String {
    match amount {
        0.0 => "$0.00".to_owned(),
        ..0.0001 => "<$0.0001".to_owned(),
        ..0.1 => format!("${amount:.4}"),
        _ => {
            let cents = (amount * 100.0).round() as u64;
            format!("${}.{:02}", number(cents / 100), cents % 100)
        }
    }
}

/// Formats the known part of a cost, and adds `+ unknown` if any request had no price.
pub(crate) fn known_cost(amount: f64, unpriced_requests: u64) -> String {
    let suffix = if unpriced_requests == 0 { "" } else { " + unknown" };
    format!("{}{suffix}", dollars(amount))
}

/// Formats a share from 0 to 1 as a percentage.
pub fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| NONE.to_owned(), |share| format!("{:.0}%", share * 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_into_the_next_unit() {
        assert_eq!([999, 1000, 999_949, 999_950].map(brief), ["999", "1.0k", "999.9k", "1.0M"]);
        assert_eq!(number(1_002_003), "1,002,003");
    }
}
