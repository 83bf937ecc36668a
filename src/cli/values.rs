//! The values of options that several commands share.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use slipway_model::time::Time;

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

/// Reads a [`length`] as that long ago, or a date with or without a time. It is in UTC unless it has an offset.
pub fn moment(text: &str) -> Result<Time, String> {
    // Slipway's own output has the zone's name.
    let in_utc = |_| {
        text.trim()
            .trim_end_matches(" UTC")
            .parse::<DateTime>()
            .and_then(|time| TimeZone::UTC.to_timestamp(time))
    };
    let date = text
        .trim()
        .parse::<Timestamp>()
        .or_else(in_utc)
        .map(|it| Time::from_seconds(it.as_duration().as_secs_f64()));
    let time = length(text).map(|length| Time::now().before(length).max(Time::EPOCH)).or(date);
    time.map_err(|_| {
        "give a length with a unit of s, m, h, d or w, such as 30d, or a date such as 2031-04-01".to_owned()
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
    fn a_time_is_read_as_it_is_printed() {
        let time = Time::from_seconds(1_800_000_000.0);
        assert_eq!(moment(&time.with_date()), Ok(time));
    }

    #[test]
    fn a_length_needs_a_unit() {
        let seconds = |text| length(text).ok().map(|length| length.as_secs());
        assert_eq!(
            ["2h", "1h30m", "1.5h", " 3 days", "1w"].map(seconds),
            [7200, 5400, 5400, 259_200, 604_800].map(Some)
        );
        assert_eq!(["120", "0s", "-2h", "1 month", "", "9999999999999h"].map(seconds), [None; 6]);
    }

    #[test]
    fn a_date_is_in_utc_unless_it_says_otherwise() {
        let seconds = |text| moment(text).ok().map(Time::seconds);
        let texts = ["1970-01-02", "1970-01-02 01:00", "1970-01-02T01:00+01:00", "30", "yesterday"];
        assert_eq!(texts.map(seconds), [Some(86_400.0), Some(90_000.0), Some(86_400.0), None, None]);
    }
}
