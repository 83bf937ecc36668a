//! Whose fault each of Azure's errors is.

use serde_json::Value;
use slipway_cloud::rest::{Refusal, Service, items};
use slipway_driver::{ErrorKind, ErrorScope};

use super::login::ResourceManager;

/// The subscription's quota, or the subnet, is full.
const NO_ROOM: [&str; 4] =
    ["QuotaExceeded", "ContainerGroupQuotaReached", "SubnetIsFull", "PublicIPCountLimitReached"];
/// The starts of the codes for what only an admin can mend.
const MISTAKES: [&str; 15] = [
    "InvalidParameter",
    "InvalidResourceReference",
    "InvalidRequestContent",
    "InvalidTag",
    "InvalidContainer",
    "InaccessibleImage",
    "ImageNotFound",
    "PlatformImageNotFound",
    "GalleryImageNotFound",
    "SkuNotAvailable",
    "RequestDisallowedByPolicy",
    "MissingSubscriptionRegistration",
    "OsVersionNotSupported",
    "SubnetMissingRequiredDelegation",
    "LinkedInvalidPropertyId",
];

impl Service for ResourceManager {
    /// The outer error may only say that there are details.
    fn error_in(body: &Value) -> Option<(String, String)> {
        let error = &body["error"];
        let parts = || [error].into_iter().chain(items(&error["details"]));
        let code = parts()
            .filter_map(|it| it["code"].as_str())
            .find(|code| is_known(code))
            .or(error["code"].as_str())?;
        Some((code.to_owned(), Vec::from_iter(parts().filter_map(|it| it["message"].as_str())).join(" ")))
    }

    fn classify(Refusal { code, message, .. }: &Refusal) -> Option<(ErrorKind, ErrorScope)> {
        let says = |words: &str| message.to_lowercase().contains(words);
        Some(match code.as_str() {
            // Most quotas are one family's, and the probe that follows tells which is full.
            code if NO_ROOM.contains(&code) || (code == "OperationNotAllowed" && says("quota")) => {
                (ErrorKind::NoRoom, ErrorScope::Label)
            }
            code if is_shortage(code) || (code == "SkuNotAvailable" && says("capacity")) => {
                (ErrorKind::Outage, ErrorScope::Label)
            }
            "ServiceUnavailable" | "RegistryErrorResponse" => (ErrorKind::Outage, ErrorScope::Label),
            "InternalServerError" | "InternalExecutionError" | "InternalOperationError" => {
                (ErrorKind::Outage, ErrorScope::Pool)
            }
            "NotFound" if says("the image") => (ErrorKind::Never, ErrorScope::Label),
            code if is_mistake(code) => (ErrorKind::Never, ErrorScope::Label),
            _ => return None,
        })
    }
}

/// Azure has no such machine free, for now.
fn is_shortage(code: &str) -> bool {
    code.ends_with("AllocationFailed") || code.starts_with("Overconstrained")
}

fn is_mistake(code: &str) -> bool {
    MISTAKES.iter().any(|start| code.starts_with(start))
}

fn is_known(code: &str) -> bool {
    NO_ROOM.contains(&code) || is_shortage(code) || is_mistake(code)
}
