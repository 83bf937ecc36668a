//! One entry of `nodes`, and what a probe's result means for it.

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Connection, Details, Error, ErrorKind, HostId, Name, Result};
use slipway_keyscan::{Answer, Depth, HostKey, Target};

#[derive(Debug)]
pub(crate) struct Host {
    pub id: HostId,
    pub pool: Name,
    pub offer: slipway_driver::Host,
    pub connection_type: String,
    pub depth: Depth,
    /// From `host-key`.
    pub keys: Vec<HostKey>,
    /// The lines of `host-key` that no host could match.
    pub unreadable_keys: Vec<String>,
    pub timeout: Duration,
    pub python_path: String,
    pub shell_type: Option<String>,
}

/// What goes into the records of a host's slots, or why it should have none.
pub(crate) type Verdict = Result<Arc<Details>>;

impl Host {
    pub fn target(&self) -> Target {
        Target { host: self.id.name.clone(), port: self.id.port, depth: self.depth }
    }

    pub fn is_probed(&self) -> bool {
        self.depth != Depth::Address
    }

    pub fn judge(&self, probed: &Result<Answer, slipway_keyscan::Error>) -> Verdict {
        let Answer { address, keys } = probed.as_ref().map_err(|error| bad(error.to_string()))?;
        let name = Some(self.id.name.to_string());
        Ok(Arc::new(Details {
            external_id: name.clone(),
            hostname: name.clone(),
            interface_ip: name,
            public_ipv4: address.is_ipv4().then(|| address.to_string()),
            public_ipv6: address.is_ipv6().then(|| address.to_string()),
            username: Some(self.id.username.to_string()),
            host_keys: Some(self.keys_for_zuul(keys)?),
            connection_type: Some(self.connection_type.clone()),
            connection_port: Some(Connection::Port(self.id.port)),
            python_path: Some(self.python_path.clone()),
            shell_type: self.shell_type.clone(),
            ..Details::default()
        }))
    }

    fn keys_for_zuul(&self, shown: &[HostKey]) -> Result<Vec<String>> {
        let texts = |keys: &[HostKey]| Vec::from_iter(keys.iter().map(HostKey::to_string));
        match (self.depth, self.keys.iter().find(|key| !shown.contains(key))) {
            (Depth::Address, _) => Ok([texts(&self.keys), self.unreadable_keys.clone()].concat()),
            (Depth::Port, _) => Ok(Vec::new()),
            (Depth::Keys, _) if !self.unreadable_keys.is_empty() => Err(bad(format!(
                "host-key holds something other than public keys; the host has {}",
                fingerprints(shown)
            ))),
            (Depth::Keys, Some(missing)) => Err(bad(format!(
                "the host key does not match: host-key is {}, but the host has {}",
                missing.fingerprint(),
                fingerprints(shown)
            ))),
            (Depth::Keys, None) => Ok(texts(shown)),
        }
    }
}

pub(crate) fn bad(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::TryAgain, message)
}

pub(crate) fn fingerprints(keys: &[HostKey]) -> String {
    Vec::from_iter(keys.iter().map(HostKey::fingerprint)).join(", ")
}
