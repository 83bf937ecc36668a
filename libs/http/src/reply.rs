//! What all drivers read from an HTTP error in the same way.

use std::time::Duration;

use http::StatusCode;
use http::header::{HeaderMap, RETRY_AFTER};
use jiff::Timestamp;

/// A proxy's error page can be of any length.
pub const MAX_MESSAGE_LENGTH: usize = 1000;

/// A backend's words, made fit for a log or a report.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(MAX_MESSAGE_LENGTH).collect()
}

/// When to repeat the call, if the reply says that the backend is overloaded and has done nothing.
pub fn retry_after(code: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?));
    match code {
        StatusCode::TOO_MANY_REQUESTS => asked.or(Some(Duration::from_secs(1))),
        StatusCode::SERVICE_UNAVAILABLE => asked,
        _ => None,
    }
}

/// The header gives seconds or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Some(Timestamp::now().duration_until(until).try_into().unwrap_or_default())
    })
}

/// The innermost cause, since the outer layers of an HTTP client say nothing useful.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| one_line(&error.to_string()), root_cause)
}
