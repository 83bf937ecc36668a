//! The values of `--for` and `--reason`, which `drain` and `hold` share.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const MAX_REASON_LENGTH: usize = 1000;

/// Reads such as `90m`, `1h30m` or `3 days`.
pub fn length(text: &str) -> Result<Duration, String> {
    let span =
        text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let length =
        span.ok().and_then(|length| Duration::try_from(length).ok()).filter(|length| length.as_secs() > 0);
    length.ok_or_else(|| {
        "give a time between a second and some years, with a unit of s, m, h, d or w, such as 90m".to_owned()
    })
}

pub fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=MAX_REASON_LENGTH => Ok(text.trim().to_owned()),
        _ => Err(format!("give between 1 and {MAX_REASON_LENGTH} characters")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_needs_a_unit() {
        let seconds = |text| length(text).ok().map(|length| length.as_secs());
        assert_eq!(
            ["2h", "1h30m", "1.5h", " 3 days", "1w"].map(seconds),
            [7200, 5400, 5400, 259_200, 604_800].map(Some)
        );
        assert_eq!(["120", "0s", "-2h", "1 month", "", "9999999999999h"].map(seconds), [None; 6]);
    }
}
