//! Whether the launcher's own token will last as long as a job.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;
use slipway_driver::Secret;

/// How the token ends, if it says so. Only a JWT does.
pub(crate) fn ending(token: &Secret) -> Option<&'static str> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    if claims["kubernetes.io"]["pod"].is_object() {
        return Some("ends with the launcher's own pod");
    }
    claims["exp"].is_number().then_some("expires")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_jwt_tells_how_it_ends() {
        let jwt = |claims: Value| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        for (token, expected) in [
            (jwt(json!({"exp": 1, "kubernetes.io": {"pod": {}}})), Some("ends with the launcher's own pod")),
            (jwt(json!({"exp": 1, "kubernetes.io": {"namespace": "ci"}})), Some("expires")),
            (jwt(json!({"iss": "kubernetes/serviceaccount"})), None),
            (jwt(json!([])), None),
            ("sha256~opaque".to_owned(), None),
            ("not.base 64".to_owned(), None),
        ] {
            assert_eq!(ending(&token.into()), expected);
        }
    }
}
