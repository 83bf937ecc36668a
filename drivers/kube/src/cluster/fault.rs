//! Failed calls, and what each kind means for a launch.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use slipway_driver::{Awaited, Error, ErrorKind, ErrorScope, quantity};
use slipway_http::Overload;
use slipway_http::reply::{one_line, retry_after, root_cause};

/// An API server that has just started refuses everyone until it has read its roles.
pub const ROLES_ARRIVE_WITHIN: Duration = Duration::from_secs(2);
/// The controllers that furnish a new namespace work through a queue, which a burst makes long.
const NAMESPACE_SETTLES_WITHIN: Duration = Duration::from_secs(60);
/// Admission reads namespaces from a cache, which can still show the terminating one that had the same name.
const ADMISSION_LAGS_BY: Duration = Duration::from_secs(5);
/// The accounts that Kubernetes or OpenShift put into every new namespace.
pub const STOCK_ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];

/// How the API server and its admission say that an object is wrong, or not allowed. Any other refusal may be a
/// component's own trouble, such as OpenShift's "caches not synchronized".
const VERDICTS: [&str; 18] = [
    "denied the request",
    "denied request",
    "violates PodSecurity",
    "unable to validate against any",
    "exceeded quota",
    "failed quota",
    "insufficient quota to match",
    " usage per ",
    " ratio per ",
    "no PriorityClass",
    "RuntimeClass",
    "error looking up service account",
    "is not allowed because service account",
    "cannot be handled as a",
    "strict decoding error",
    "does not match the",
    "cannot set blockOwnerDeletion",
    "cannot set an ownerRef",
];

/// Whether the message has any of the [`VERDICTS`].
pub(crate) fn is_verdict(message: &str) -> bool {
    VERDICTS.iter().any(|words| message.contains(words))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The API server answered with an error, in a Status object.
    Refused { code: StatusCode, reason: String, message: String, retry_after: Option<Duration> },
    /// An error without a Status. It may come from a proxy, and so says nothing about any object.
    ErrorPage { code: StatusCode, message: String, retry_after: Option<Duration> },
    /// There are no credentials, no connection or no answer that makes sense.
    Unreachable(String),
    /// The request cannot be put into a URL.
    Unsendable(String),
}

impl Fault {
    pub(super) fn refused(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let retry_after = retry_after(code, headers);
        let in_full = || one_line(&format!("{code} {}", String::from_utf8_lossy(body)));
        let status = serde_json::from_slice::<Value>(body).ok().filter(|body| body["kind"] == "Status");
        let Some(status) = status else { return Self::ErrorPage { code, message: in_full(), retry_after } };
        let message =
            status["message"].as_str().filter(|text| !text.is_empty()).map_or_else(in_full, one_line);
        let reason = status["reason"].as_str().unwrap_or_default().to_owned();
        Self::Refused { code, reason, message, retry_after }
    }

    pub(super) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable(root_cause(error))
    }

    /// Whether the API server itself gave this code.
    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == "AlreadyExists")
    }

    /// Whether the server, or a proxy before it, doesn't know who we are.
    pub(super) fn is_about_login(&self) -> bool {
        matches!(self, Self::ErrorPage { code: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. })
            || self.is(StatusCode::UNAUTHORIZED)
            || self.says(r#"User "system:anonymous""#)
    }

    /// Whether we are logged in but may not make this call.
    pub fn is_denied(&self) -> bool {
        let lacks_right =
            (self.says("User \"") && self.says(" cannot ")) || self.says("may not request a new project");
        self.is(StatusCode::METHOD_NOT_ALLOWED)
            || self.is_escalation()
            || (self.is(StatusCode::FORBIDDEN) && lacks_right && !self.is_about_login())
    }

    /// Whether a Role or binding would grant what we do not hold ourselves.
    pub fn is_escalation(&self) -> bool {
        self.is(StatusCode::FORBIDDEN) && self.says("attempting to grant RBAC permissions")
    }

    /// Whether a quota is full now. What is larger than the whole quota would wait for ever.
    fn is_full_quota(&self) -> bool {
        let message = self.to_string();
        let (requested, limited) = (amounts(&message, ", requested: "), amounts(&message, ", limited: "));
        let fits =
            requested.iter().all(|(name, amount)| limited.get(name).is_none_or(|limit| amount <= limit));
        self.says("exceeded quota") && fits
    }

    /// How long a create that failed like this is worth repeating at once.
    pub fn passes_within(&self) -> Duration {
        match self {
            _ if self.is_unsettled_namespace() => NAMESPACE_SETTLES_WITHIN,
            // Creates made together race to update the namespace's ResourceQuota.
            Self::Refused { reason, .. } if reason == "Conflict" => NAMESPACE_SETTLES_WITHIN,
            _ if self.is_denied() && self.says(" cannot create resource ") => ROLES_ARRIVE_WITHIN,
            _ if self.is_terminating_namespace() => ADMISSION_LAGS_BY,
            // An operator may be about to add it.
            _ if self.missing_account().is_some() => ROLES_ARRIVE_WITHIN,
            _ => Duration::ZERO,
        }
    }

    pub fn is_terminating_namespace(&self) -> bool {
        self.is(StatusCode::FORBIDDEN) && self.says("is being terminated")
    }

    fn is_unsettled_namespace(&self) -> bool {
        let awaits_account = self.missing_account().is_some_and(|name| STOCK_ACCOUNTS.contains(&name));
        let lacks = ["status unknown for quota", "unable to find annotation openshift.io/"];
        awaits_account || (self.is(StatusCode::FORBIDDEN) && lacks.iter().any(|words| self.says(words)))
    }

    fn missing_account(&self) -> Option<&str> {
        let Self::Refused { message, .. } = self else { return None };
        let (_, account) = message.split_once("error looking up service account ")?.1.split_once('/')?;
        account.split(':').next()
    }

    fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains(words))
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unreachable(_) | Self::ErrorPage { .. } => ErrorKind::Outage,
            Self::Unsendable(_) => ErrorKind::Never,
            Self::Refused { code, message, .. } => match code.as_u16() {
                403 if self.is_full_quota() || self.is_project_limit() => ErrorKind::NoRoom,
                403 if self.is_unsettled_namespace() => ErrorKind::Outage,
                403 if self.is_terminating_namespace() => ErrorKind::TryAgain,
                404 if self.says("not found") => ErrorKind::TryAgain,
                403 | 405 if self.is_denied() => ErrorKind::Never,
                400 | 403 if is_verdict(message) => ErrorKind::Never,
                413 | 415 | 422 => ErrorKind::Never,
                // This includes the 500 of a fail-closed admission webhook that is down.
                _ => ErrorKind::Outage,
            },
        }
    }

    /// What a launch that waits for this to pass is waiting for.
    pub fn awaited(&self) -> Awaited {
        if self.kind() == ErrorKind::Outage { Awaited::Backend } else { Awaited::Node }
    }

    /// Names the step that failed, such as "creating Pod lint".
    pub fn during(self, step: impl fmt::Display) -> Error {
        let scope = if self.is_project_limit() { ErrorScope::Provider } else { ErrorScope::Pool };
        Error::from_cause(self.kind(), self).with_scope(scope).during(step)
    }

    /// Whether the user has as many projects as OpenShift allows each.
    fn is_project_limit(&self) -> bool {
        self.says("cannot create more than")
    }
}

impl std::error::Error for Fault {}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused { message, .. }
        | Self::ErrorPage { message, .. }
        | Self::Unreachable(message)
        | Self::Unsendable(message)) = self;
        f.write_str(message)
    }
}

impl Overload for Fault {
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } | Self::ErrorPage { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

impl From<kube::core::request::Error> for Fault {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Unsendable(error.to_string())
    }
}

/// A list such as `pods=1,requests.cpu=500m` in a quota's refusal.
fn amounts<'a>(message: &'a str, heading: &str) -> HashMap<&'a str, f64> {
    let list = message.split_once(heading).and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
    let entries = list.split(',').filter_map(|entry| entry.split_once('='));
    entries.filter_map(|(name, amount)| Some((name, quantity::parse(amount)?))).collect()
}

#[cfg(test)]
mod tests {
    use http::header::RETRY_AFTER;
    use serde_json::json;
    use slipway_http::reply::MAX_MESSAGE_LENGTH;

    use super::*;

    fn refusal(code: u16, retry_after: Option<&str>, body: &str) -> Fault {
        let headers = retry_after.map(|value| (RETRY_AFTER, value.parse().unwrap())).into_iter().collect();
        Fault::refused(StatusCode::from_u16(code).unwrap(), &headers, body.as_bytes())
    }

    #[test]
    fn refusals_tell_the_core_what_to_do() {
        use ErrorKind::*;
        for (code, message, kind, repeated) in [
            (401, "Unauthorized", Outage, false),
            (403, r#"User "system:anonymous" cannot create resource "pods""#, Outage, false),
            (403, r#"User "launcher" cannot create resource "pods""#, Never, true),
            (403, "exceeded quota: small, requested: pods=1, used: pods=1, limited: pods=1", NoRoom, false),
            (
                403,
                "exceeded quota: q, requested: cpu=900m,pods=1, used: cpu=1,pods=1, limited: cpu=1,pods=1",
                NoRoom,
                false,
            ),
            (
                403,
                "exceeded quota: q, requested: cpu=1,memory=2Gi, used: cpu=1, limited: cpu=1,memory=900Mi",
                Never,
                false,
            ),
            (403, "user launcher cannot create more than 2 project(s).", NoRoom, false),
            (403, "failed quota: small: must specify limits.cpu for: lint", Never, false),
            (403, "status unknown for quota: small, resources: pods", Outage, true),
            (403, "error looking up service account ci-1/default", Outage, true),
            (403, "unable to find annotation openshift.io/sa.scc.uid-range", Outage, true),
            (
                403,
                "unable to validate against any security context constraint: [provider restricted]",
                Never,
                false,
            ),
            (403, "securitycontextconstraints.security.openshift.io: caches not synchronized", Outage, false),
            (403, "not yet ready to handle request", Outage, false),
            (400, r#"admission webhook "policy.example" denied the request: no root"#, Never, false),
            (400, "something new", Outage, false),
            (409, "something new", Outage, false),
            (403, "error looking up service account ci-1/typo: not found", Never, true),
            (403, "unable to create new content in ci-1 because it is being terminated", TryAgain, true),
            (403, r#"violates PodSecurity "baseline:latest": privileged"#, Never, false),
            (422, r#"Pod "Lint" is invalid"#, Never, false),
            (404, r#"namespaces "ci-1" not found"#, TryAgain, false),
            (500, "failed calling webhook", Outage, false),
            (507, "etcd is full", Outage, false),
            (503, "shutting down", Outage, false),
        ] {
            let fault = refusal(code, None, &json!({"kind": "Status", "message": message}).to_string());
            assert_eq!((fault.kind(), !fault.passes_within().is_zero()), (kind, repeated), "{message}");
            assert_eq!(fault.to_string(), message);
        }
    }

    #[test]
    fn only_an_overloaded_server_is_asked_again() {
        for (code, header, seconds) in [
            (429, Some("7"), Some(7)),
            (429, None, Some(1)),
            (429, Some("soon"), Some(1)),
            (503, Some("3"), Some(3)),
            (503, Some("Sun, 06 Nov 1994 08:49:37 GMT"), Some(0)),
            (503, None, None),
            (403, Some("3"), None),
        ] {
            assert_eq!(
                refusal(code, header, "").retry_after(),
                seconds.map(Duration::from_secs),
                "{header:?}"
            );
        }
    }

    #[test]
    fn an_error_without_a_status_is_the_backends_fault_whatever_its_code() {
        for code in [400, 403, 404, 405, 409, 413] {
            for body in
                ["404 page not found", "", r#"{"message": "no Route matched", "reason": "AlreadyExists"}"#]
            {
                let fault = refusal(code, None, body);
                assert_eq!(fault.kind(), ErrorKind::Outage, "{code} {body}");
                assert!(!fault.is(StatusCode::NOT_FOUND) && !fault.is_denied() && !fault.is_already_exists());
            }
        }
    }

    #[test]
    fn a_proxys_page_becomes_one_short_line() {
        let text = refusal(502, None, &"<p>down</p>\n".repeat(1000)).to_string();
        assert!(text.starts_with("502 Bad Gateway <p>down</p> <p>"), "{text}");
        assert_eq!(text.len(), MAX_MESSAGE_LENGTH);
    }

    #[test]
    fn only_the_limit_on_projects_is_known_to_hold_for_all_pools() {
        let scope = |message: &str| {
            let (code, reason) = (StatusCode::FORBIDDEN, String::new());
            Fault::Refused { code, reason, message: message.to_owned(), retry_after: None }
                .during("creating")
                .scope
        };
        assert_eq!(scope("user launcher cannot create more than 2 project(s)."), ErrorScope::Provider);
        assert_eq!(
            scope("exceeded quota: small, requested: pods=1, used: pods=1, limited: pods=1"),
            ErrorScope::Pool
        );
    }
}
