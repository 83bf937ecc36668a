//! Which of the keys that a host shows are given to jobs.

use slipway_driver::{HostAddress, Result};
use slipway_keyscan::HostKey;

use crate::unusable::unusable_host;

/// How the file says that a host's keys are verified.
#[derive(Debug)]
pub(crate) enum Trust {
    /// The keys that `host-key` names are trusted.
    Pinned {
        keys: Vec<HostKey>,
        /// Its lines that no host could match.
        unreadable: Vec<String>,
    },
    /// Against the keys that the site saw first.
    FirstSeen,
    /// Any key is trusted, by `accept-changed-host-key`.
    Any,
}

impl Trust {
    pub fn pinned(&self) -> &[HostKey] {
        if let Self::Pinned { keys, .. } = self { keys } else { &[] }
    }

    /// The configured keys, for a host that is not probed.
    pub fn as_written(&self) -> Vec<String> {
        let Self::Pinned { keys, unreadable } = self else { return Vec::new() };
        [texts(keys), unreadable.clone()].concat()
    }

    /// Checks the keys that the host has shown. `None` if the keys have to be remembered first.
    pub fn verify(
        &self,
        address: &HostAddress,
        shown: &[HostKey],
        known: Option<&[String]>,
    ) -> Option<Result<Vec<String>>> {
        Some(match self {
            Self::Any => Ok(texts(shown)),
            Self::FirstSeen => verify_known(address, shown, known?),
            Self::Pinned { unreadable, .. } if !unreadable.is_empty() => Err(unusable_host(format!(
                "host-key holds something other than public keys; the host has {}",
                HostKey::fingerprints(shown)
            ))),
            Self::Pinned { keys, .. } => match keys.iter().find(|key| !shown.contains(key)) {
                None => Ok(texts(keys)),
                Some(missing) => Err(unusable_host(format!(
                    "the host key does not match: host-key is {}, but the host has {}",
                    missing.fingerprint(),
                    HostKey::fingerprints(shown)
                ))),
            },
        })
    }
}

/// A host may drop a type of key, or add one that jobs then don't get. It may not replace a key.
fn verify_known(address: &HostAddress, shown: &[HostKey], known: &[String]) -> Result<Vec<String>> {
    let known = Vec::from_iter(known.iter().flat_map(|text| HostKey::find_in(text)));
    let (kept, new): (Vec<_>, Vec<_>) = shown.iter().cloned().partition(|key| known.contains(key));
    if !kept.is_empty() && !new.iter().any(|new| known.iter().any(|old| old.has_type_of(new))) {
        return Ok(texts(&kept));
    }
    Err(unusable_host(format!(
        "its host key has changed. If that is as it should be, run `slipway accept-key {}`. It has {}, and had {}",
        address.name,
        HostKey::fingerprints(shown),
        HostKey::fingerprints(&known),
    )))
}

pub(crate) fn texts(keys: &[HostKey]) -> Vec<String> {
    keys.iter().map(HostKey::to_string).collect()
}
