//! What proves who we are, for a time.

use std::time::Duration;

use jiff::Timestamp;
use slipway_driver::Secret;
use slipway_http::tls::Pem;

/// For a credential that does not say when it ends. It is dropped when the server refuses it.
const UNLIMITED: Duration = Duration::from_secs(365 * 86_400);

#[derive(Default)]
pub(super) struct Credential {
    pub token: Option<Secret>,
    /// A client certificate and its key.
    pub key_pair: Option<(Pem, Pem)>,
    pub expiry: Option<Timestamp>,
}

impl Credential {
    pub fn bearer(token: String, expiry: Option<Timestamp>) -> Self {
        Self { token: Some(token.into()), key_pair: None, expiry }
    }

    pub fn lifetime(&self) -> Duration {
        self.expiry.map_or(UNLIMITED, |it| Timestamp::now().duration_until(it).try_into().unwrap_or_default())
    }
}
