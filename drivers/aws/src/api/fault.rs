//! AWS's errors, and whose fault each is.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use slipway_driver::{Error, ErrorKind, ErrorScope};
use slipway_http::Overload;
use slipway_http::reply::one_line;

use super::wire;

/// AWS sends no `Retry-After`. Its buckets refill within a second.
const AFTER_THROTTLING: Duration = Duration::from_secs(1);
const THROTTLING: [&str; 5] =
    ["RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException", "SlowDown"];
const LOGIN: [&str; 7] = [
    "AuthFailure",
    "RequestExpired",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
/// The account's quota, or the subnet, is full.
const NO_ROOM: [&str; 7] = [
    "VcpuLimitExceeded",
    "InstanceLimitExceeded",
    "VolumeLimitExceeded",
    "HostLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "MaxIOPSLimitExceeded",
    "InsufficientFreeAddressesInSubnet",
];
/// AWS has no such instance in the zone, now or ever.
const SHORTAGE: [&str; 7] = [
    "InsufficientInstanceCapacity",
    "InsufficientHostCapacity",
    "InsufficientCapacity",
    "UnfulfillableCapacity",
    "SpotMaxPriceTooLow",
    "SpotInstanceTermination",
    "Unsupported",
];
/// The starts of the codes for what only an admin can mend.
const MISTAKES: [&str; 16] = [
    "InvalidAMIID.",
    "InvalidInstanceType",
    "InvalidKeyPair.",
    "InvalidSubnetID.",
    "InvalidSubnetId.",
    "InvalidGroup.",
    "InvalidGroupId.",
    "InvalidParameter",
    "InvalidBlockDeviceMapping",
    "InvalidUserData.",
    "UnauthorizedOperation",
    "MissingParameter",
    "InvalidFleetConfig",
    "AuthFailure.ServiceLinkedRole",
    "TagLimitExceeded",
    "VPCIdNotSpecified",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// AWS has said no, under this code. The call has had no effect, unless `is_internal`.
    Refused { code: String, message: String, is_internal: bool },
    /// The call was not made, as for a lack of credentials.
    Unsent(String),
    /// No answer came that makes sense. The call may have had its effect.
    Lost(String),
}

impl Fault {
    pub(super) fn of_reply(status: StatusCode, body: &[u8]) -> Self {
        let of_xml = || {
            let error = wire::parse(body, "Response")
                .and_then(|it| wire::items(&it["Errors"]["Error"]).next().cloned());
            let error = error.or_else(|| wire::parse(body, "Error"))?;
            Some((error["Code"].as_str()?.to_owned(), error["Message"].clone()))
        };
        let of_json = || {
            let error: Value = serde_json::from_slice(body).ok()?;
            let message = error.get("message").unwrap_or(&error["Message"]).clone();
            Some((error["__type"].as_str()?.rsplit('#').next()?.to_owned(), message))
        };
        match of_xml().or_else(of_json) {
            Some((code, message)) => Self::refused(&code, &message, status.is_server_error()),
            None => Self::Lost(one_line(&format!("{status} {}", String::from_utf8_lossy(body)))),
        }
    }

    /// For a refusal within an answer that is no error.
    pub fn within(code: &Value, message: &Value) -> Self {
        Self::refused(code.as_str().unwrap_or("Unknown"), message, false)
    }

    fn refused(code: &str, message: &Value, is_5xx: bool) -> Self {
        // A shortage is a 500, and throttling a 503.
        let is_internal = is_5xx && !SHORTAGE.contains(&code) && !THROTTLING.contains(&code);
        // These quote the request that was signed, with its session token.
        let message =
            message.as_str().unwrap_or_default().split("The Canonical String").next().unwrap_or_default();
        Self::Refused { code: one_line(code), message: one_line(message), is_internal }
    }

    pub(super) fn garbled() -> Self {
        Self::Lost("the answer is none of AWS's".to_owned())
    }

    pub(super) fn endless(action: &str) -> Self {
        Self::Lost(format!("the pages of {action} do not end"))
    }

    /// AWS's code, or nothing.
    pub fn code(&self) -> &str {
        if let Self::Refused { code, .. } = self { code } else { "" }
    }

    pub fn may_have_had_effect(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Refused { is_internal: true, .. })
    }

    pub(super) fn is_about_login(&self) -> bool {
        LOGIN.contains(&self.code())
    }

    /// Whether the account's policy forbids the call.
    pub fn is_denied(&self) -> bool {
        matches!(self.code(), "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException")
    }

    pub fn is_not_found(&self) -> bool {
        self.code().contains(".NotFound")
    }

    /// Whether another zone or subnet may have what this one lacks.
    pub fn is_local(&self) -> bool {
        SHORTAGE.contains(&self.code()) || self.code() == "InsufficientFreeAddressesInSubnet"
    }

    pub fn during(self, step: impl fmt::Display) -> Error {
        Error::from(self).during(step)
    }
}

/// An error that we do not know is the backend's.
fn response_to(code: &str, error: Error) -> Error {
    if NO_ROOM.contains(&code) {
        error.with_kind(ErrorKind::NoRoom).with_scope(ErrorScope::Label)
    } else if SHORTAGE.contains(&code) {
        error.with_kind(ErrorKind::Outage).with_scope(ErrorScope::Zone).counted_as("capacity")
    } else if MISTAKES.iter().any(|start| code.starts_with(start)) {
        error.with_kind(ErrorKind::Never)
    } else {
        error
    }
}

/// Sorts the error of an instance that EC2 has accepted and then ended, by the code in its reason.
pub fn classify(error: Error) -> Error {
    let words = error.message.split([' ', ':']);
    let code = words.filter_map(|word| word.strip_prefix("Server.").or(word.strip_prefix("Client."))).next();
    match code.map(str::to_owned).filter(|_| error.kind == ErrorKind::TryAgain) {
        Some(code) => response_to(&code, error),
        None => error,
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let code = fault.code().to_owned();
        response_to(&code, Self::from_cause(ErrorKind::Outage, fault))
    }
}

impl Overload for Fault {
    fn retry_after(&self) -> Option<Duration> {
        THROTTLING.contains(&self.code()).then_some(AFTER_THROTTLING)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { code, message, .. } => write!(f, "{code}: {message}"),
            Self::Unsent(why) | Self::Lost(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Fault {}

#[cfg(test)]
mod tests {
    use ErrorKind::*;

    use super::*;

    fn fault(status: u16, code: &str) -> Fault {
        let body = format!(
            "<Response><Errors><Error><Code>{code}</Code><Message>why</Message></Error></Errors></Response>"
        );
        Fault::of_reply(status.try_into().unwrap(), body.as_bytes())
    }

    #[test]
    fn each_code_has_its_response() {
        for (status, code, kind, may_have_had_effect) in [
            (400, "VcpuLimitExceeded", NoRoom, false),
            (500, "InsufficientInstanceCapacity", Outage, false),
            (400, "InvalidKeyPair.NotFound", Never, false),
            (401, "AuthFailure", Outage, false),
            (500, "InternalError", Outage, true),
            (400, "SomethingNew", Outage, false),
        ] {
            let fault = fault(status, code);
            assert_eq!(
                (fault.may_have_had_effect(), Error::from(fault).kind),
                (may_have_had_effect, kind),
                "{code}"
            );
        }
        let page = Fault::of_reply(StatusCode::NOT_FOUND, b"<html>InvalidInstanceID.NotFound</html>");
        assert!(!page.is_not_found() && page.may_have_had_effect());
    }

    #[test]
    fn a_late_refusal_counts_as_an_early_one() {
        let kind = |reason: &str| {
            classify(Error::new(TryAgain, format!("instance i-1: EC2 has ended it: {reason}: why"))).kind
        };
        let reasons =
            ["Server.InsufficientInstanceCapacity", "Client.VolumeLimitExceeded", "Server.InternalError"];
        assert_eq!(reasons.map(kind), [Outage, NoRoom, TryAgain]);
    }
}
