//! Failed calls, and what each kind means for a launch.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use slipway_driver::{Error, ErrorKind, ErrorScope};
use slipway_http::Overload;
use slipway_http::reply::{one_line, retry_after};

use super::Service;

/// How Nova, Neutron and Cinder say that a quota is used up. The last two are those of unified limits.
const FULL: [&str; 4] =
    ["number of ports exceeded", "volumelimitexceeded", "is over a limit for", "is over the limit"];
/// How Nova and Zun say that no machine has room. OpenStack has no code for that.
const NO_HOST: [&str; 2] = ["no valid host", "not enough hosts"];
/// How the services say that we may not make a call.
const DENIED: [&str; 4] = ["policy", "not authorized", "not allowed", "permission"];
/// How they say that a request is wrong, or names something that has gone.
const WRONG: [&str; 11] = [
    "invalid",
    "not found",
    "not be found",
    "not find",
    "unable to find",
    "too small",
    "smaller than",
    "minimum",
    "maximum",
    "must be",
    "multiple possible networks",
];

fn says(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|words| message.contains(words))
}

/// What another pool's servers may do without.
const OPTIONAL: [&str; 3] = ["volume", "gigabyte", "floating"];

fn is_quota(message: &str) -> bool {
    (says(message, &["quota"]) && says(message, &["exceed"])) || says(message, &FULL)
}

/// Recognises a used-up quota or a lack of machines by its words, whichever call or server reports it.
pub fn classify(error: Error) -> Error {
    match error.kind {
        _ if says(&error.message, &NO_HOST) => {
            error.with_kind(ErrorKind::Outage).with_scope(ErrorScope::Zone)
        }
        // A gateway's limit on calls can be worded as a quota too.
        ErrorKind::Outage => error,
        _ if is_quota(&error.message) && says(&error.message, &OPTIONAL) => {
            error.with_kind(ErrorKind::NoRoom)
        }
        // A quota is the project's, and so all pools'.
        _ if is_quota(&error.message) => error.with_kind(ErrorKind::NoRoom).with_scope(ErrorScope::Provider),
        _ => error,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The service answered with an error.
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    /// Something on the way answered in the service's place, so its status says nothing of the resource.
    Intercepted { code: u16, message: String },
    /// There is no login, no connection or no answer. The call may still have taken effect.
    Unreachable(String),
    /// The answer makes no sense.
    Garbled(String),
    /// The cloud lacks the service, or the request cannot be put into a URL.
    Unsendable(String),
}

impl Fault {
    pub(super) fn refused(service: Service, code: StatusCode, headers: &HeaderMap, text: &str) -> Self {
        let body = serde_json::from_str(text).unwrap_or_default();
        let (words, retry_after) = (words(&body).map(one_line), retry_after(code, headers));
        let is_believed = match code {
            StatusCode::NOT_FOUND => is_own_not_found(service, &body),
            // A demand for a login or a pause holds whoever sends it.
            _ => is_openstacks(&body) || code == StatusCode::UNAUTHORIZED || retry_after.is_some(),
        };
        if !is_believed {
            let message = one_line(&format!("the {service} service did not answer itself: {code} {text}"));
            return Self::Intercepted { code: code.as_u16(), message };
        }
        let message = words.unwrap_or_else(|| one_line(&format!("{code} {text}")));
        Self::Refused { code: code.as_u16(), message, retry_after }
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
            Self::Unreachable(_) | Self::Intercepted { .. } | Self::Garbled(_) => ErrorKind::Outage,
            Self::Unsendable(_) => ErrorKind::Never,
            Self::Refused { code, message, .. } => match code {
                401 | 429 | 502..=504 => ErrorKind::Outage,
                _ if is_quota(message) => ErrorKind::NoRoom,
                403 if says(message, &DENIED) => ErrorKind::Never,
                405 | 406 | 415 | 422 => ErrorKind::Never,
                // An id may just have gone stale.
                400 | 403 if says(message, &WRONG) => ErrorKind::TryAgain,
                404 => ErrorKind::TryAgain,
                // This includes the 400 for a full subnet.
                _ => ErrorKind::Outage,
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
        Self::from_cause(fault.kind(), fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused { message, .. }
        | Self::Intercepted { message, .. }
        | Self::Unreachable(message)
        | Self::Garbled(message)
        | Self::Unsendable(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Fault {}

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

/// Whether the body has a shape of OpenStack's. Gateways send a bare `message`, or wrap one in `error`.
fn is_openstacks(body: &Value) -> bool {
    let mut entries = body.as_object().into_iter().flatten();
    entries.any(|(kind, inner)| kind != "error" && inner["message"].is_string())
        || body["errors"][0]["title"].is_string()
        || ["message", "code", "title"].iter().all(|key| body[key].is_string())
}

/// Whether the body is the one with which this service says that a resource does not exist.
fn is_own_not_found(service: Service, body: &Value) -> bool {
    let has_text = |pointer| body.pointer(pointer).and_then(Value::as_str).is_some_and(|it| !it.is_empty());
    match service {
        Service::Compute | Service::Volume => has_text("/itemNotFound/message"),
        Service::Network => has_text("/NeutronError/message"),
        Service::Image => has_text("/message") && body["code"] == "404 Not Found",
        Service::Container => has_text("/errors/0/detail") && body["errors"][0]["request_id"].is_string(),
    }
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
                403,
                r#"{"forbidden": {"message": "$"}}"#,
                "Project 1 is over a limit for [Resource servers]",
                NoRoom,
            ),
            (409, r#"{"NeutronError": {"message": "$"}}"#, "Resource floatingip is over the limit", NoRoom),
            (403, r#"{"forbidden": {"message": "$"}}"#, "Something new", Outage),
            (
                400,
                r#"{"badRequest": {"message": "$"}}"#,
                "No fixed IP addresses available for network: 1",
                Outage,
            ),
            (
                409,
                r#"{"NeutronError": {"message": "$", "detail": ""}}"#,
                "Quota exceeded for resources",
                NoRoom,
            ),
            (400, r#"{"errors": [{"title": "Invalid", "detail": "$"}]}"#, "Invalid input", TryAgain),
            (404, r#"{"itemNotFound": {"message": "$"}}"#, "Instance 1 could not be found.", TryAgain),
            (401, r#"{"error": {"message": "$"}}"#, "It requires authentication.", Outage),
            (500, r#"{"computeFault": {"message": "$"}}"#, "Unexpected API Error", Outage),
        ] {
            let status = StatusCode::from_u16(code).unwrap();
            let fault =
                Fault::refused(Service::Compute, status, &HeaderMap::new(), &body.replace('$', message));
            assert_eq!((fault.code(), &*fault.to_string(), fault.kind()), (Some(code), message, kind));
        }
    }

    #[test]
    fn only_the_services_own_body_says_that_there_is_none() {
        use Service::*;
        for (body, believed_from) in [
            (r#"{"itemNotFound": {"code": 404, "message": "m"}}"#, &[Compute, Volume][..]),
            (r#"{"NeutronError": {"type": "PortNotFound", "message": "m"}}"#, &[Network]),
            (r#"{"message": "m", "code": "404 Not Found", "title": "Not Found"}"#, &[Image]),
            (r#"{"errors": [{"request_id": "", "status": 404, "detail": "m"}]}"#, &[Container]),
            ("404 page not found", &[]),
            ("", &[]),
            (r#"{"message": "no Route matched with those values"}"#, &[]),
            (r#"{"error": {"code": 404, "message": "m"}}"#, &[]),
        ] {
            for service in Service::ALL {
                let fault = Fault::refused(service, StatusCode::NOT_FOUND, &HeaderMap::new(), body);
                let expected = match believed_from.contains(&service) {
                    true => (Some(404), ErrorKind::TryAgain),
                    false => (None, ErrorKind::Outage),
                };
                assert_eq!((fault.code(), fault.kind()), expected, "{service}: {body}");
            }
        }
    }

    #[test]
    fn a_gateways_json_is_an_outage_whatever_its_status() {
        for body in [r#"{"message": "Forbidden"}"#, r#"{"error": {"code": 403, "message": "Forbidden"}}"#] {
            for status in [StatusCode::FORBIDDEN, StatusCode::NOT_IMPLEMENTED] {
                let fault = Fault::refused(Service::Network, status, &HeaderMap::new(), body);
                assert_eq!((fault.code(), fault.kind()), (None, ErrorKind::Outage), "{status} {body}");
            }
        }
    }

    #[test]
    fn quota_errors_are_seen_through_their_disguises() {
        for (message, expected) in [
            ("Quota exceeded for cores: Requested 8, but already used 16 of 20 cores", true),
            ("Maximum number of ports exceeded", true),
            ("Quota exceeded for resources: ['floatingip'].", true),
            (
                "VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed gigabytes quota",
                true,
            ),
            (
                "VolumeLimitExceeded: Maximum number of volumes allowed (1) exceeded for quota 'volumes'.",
                true,
            ),
            ("Exceeded maximum number of retries. Exhausted all hosts available for retrying build", false),
            ("Maximum number of metadata items exceeds 128", false),
        ] {
            let error = classify(Error::new(ErrorKind::TryAgain, message));
            assert_eq!(error.kind == ErrorKind::NoRoom, expected, "{message}");
            assert_eq!(
                error.scope == ErrorScope::Provider,
                expected && !says(message, &["volume", "floatingip"]),
                "{message}"
            );
        }
        let throttled = Error::new(ErrorKind::Outage, "API quota exceeded");
        assert_eq!(classify(throttled.clone()), throttled);
        let no_host = classify(Error::new(ErrorKind::TryAgain, "No valid host was found."));
        assert_eq!((no_host.kind, no_host.scope), (ErrorKind::Outage, ErrorScope::Zone));
    }

    #[test]
    fn a_proxys_page_is_an_outage_whatever_its_status() {
        for status in [StatusCode::FORBIDDEN, StatusCode::INTERNAL_SERVER_ERROR, StatusCode::BAD_GATEWAY] {
            let fault =
                Fault::refused(Service::Network, status, &HeaderMap::new(), "<p>down</p>\n<p>sorry</p>");
            assert_eq!((fault.code(), fault.kind()), (None, ErrorKind::Outage));
            assert!(fault.to_string().ends_with(&format!("{status} <p>down</p> <p>sorry</p>")), "{fault}");
        }
    }
}
