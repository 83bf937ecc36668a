//! Failed calls, and what each kind means for a launch.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use slipway_driver::refusal::{one_line, retry_after};
use slipway_driver::{Error, ErrorKind, Overload};

/// Whether Nova, Neutron or Cinder says, in a refusal or a server's fault, that a quota of the project is used up.
pub fn is_quota(message: &str) -> bool {
    let message = message.to_lowercase();
    (message.contains("quota") && message.contains("exceed"))
        || ["number of ports exceeded", "volumelimitexceeded"].iter().any(|words| message.contains(words))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The service answered with an error.
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    /// There is no login, no connection or no answer. The call may still have taken effect.
    Unreachable(String),
    /// The answer makes no sense.
    Garbled(String),
    /// The cloud lacks the service, or the request cannot be put into a URL.
    Unsendable(String),
}

impl Fault {
    pub(super) fn refused(code: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let words = serde_json::from_str(body).ok().as_ref().and_then(words).map(one_line);
        let message = words.unwrap_or_else(|| one_line(&format!("{code} {body}")));
        Self::Refused { code: code.as_u16(), message, retry_after: retry_after(code, headers) }
    }

    /// The status with which the service itself refused the call. A failed login has none.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unreachable(_) => ErrorKind::Unreachable,
            Self::Garbled(_) => ErrorKind::TryAgain,
            Self::Unsendable(_) => ErrorKind::Never,
            Self::Refused { code, message, .. } => match code {
                401 | 429 | 502..=504 => ErrorKind::Unreachable,
                _ if is_quota(message) => ErrorKind::NoRoom,
                // Not 400: Nova also gives that for a full subnet, and for an id that has just gone stale.
                403 | 405 | 406 | 415 | 422 => ErrorKind::Never,
                _ => ErrorKind::TryAgain,
            },
        }
    }

    /// Names the step that failed, such as "creating server np0000000042".
    pub fn during(self, step: impl fmt::Display) -> Error {
        Error::from(self).during(step)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind(), fault.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused { message, .. }
        | Self::Unreachable(message)
        | Self::Garbled(message)
        | Self::Unsendable(message)) = self;
        f.write_str(message)
    }
}

impl Overload for Fault {
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

/// Zun lists its errors, Glance has one at the top, and the others wrap it in a key that names its kind.
fn words(body: &Value) -> Option<&str> {
    let wrapped = body.as_object()?.values().filter_map(|inner| inner.get("message"));
    let zun = &body["errors"][0];
    let places = [&zun["detail"], &zun["title"], &body["message"]].into_iter().chain(wrapped);
    places.filter_map(Value::as_str).find(|text| !text.trim().is_empty())
}

/// The outer layers of an HTTP client say nothing useful.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| one_line(&error.to_string()), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_services_refusal_gives_its_words_and_tells_the_core_what_to_do() {
        use ErrorKind::*;
        for (code, body, message, kind) in [
            (403, r#"{"forbidden": {"code": 403, "message": "$"}}"#, "Quota exceeded for cores", NoRoom),
            (403, r#"{"forbidden": {"message": "$"}}"#, "Maximum number of ports exceeded", NoRoom),
            (403, r#"{"forbidden": {"message": "$"}}"#, "Policy doesn't allow it", Never),
            (
                409,
                r#"{"NeutronError": {"message": "$", "detail": ""}}"#,
                "Quota exceeded for resources",
                NoRoom,
            ),
            (400, r#"{"errors": [{"title": "Invalid", "detail": "$"}]}"#, "Invalid input", TryAgain),
            (404, r#"{"message": "$", "code": "404 Not Found"}"#, "No image found", TryAgain),
            (401, r#"{"error": {"message": "$"}}"#, "It requires authentication.", Unreachable),
            (502, "<p>down</p>\n<p>sorry</p>", "502 Bad Gateway <p>down</p> <p>sorry</p>", Unreachable),
            (500, "", "500 Internal Server Error", TryAgain),
        ] {
            let status = StatusCode::from_u16(code).unwrap();
            let fault = Fault::refused(status, &HeaderMap::new(), &body.replace('$', message));
            assert_eq!((fault.code(), &*fault.to_string(), fault.kind()), (Some(code), message, kind));
        }
    }
}
