//! Host keys and their types.

use std::fmt;

use russh::keys::{Algorithm, EcdsaCurve, HashAlg, PublicKey};

/// The types that a scan asks for, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeyType {
    Ed25519,
    P256,
    P384,
    P521,
    Rsa,
}

impl KeyType {
    pub(crate) const ALL: [Self; 5] = [Self::Ed25519, Self::P256, Self::P384, Self::P521, Self::Rsa];

    /// The ways in which a host can sign with such a key.
    pub(crate) fn algorithms(self) -> &'static [Algorithm] {
        match self {
            Self::Ed25519 => &[Algorithm::Ed25519],
            Self::P256 => &[Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 }],
            Self::P384 => &[Algorithm::Ecdsa { curve: EcdsaCurve::NistP384 }],
            Self::P521 => &[Algorithm::Ecdsa { curve: EcdsaCurve::NistP521 }],
            Self::Rsa => &[
                Algorithm::Rsa { hash: Some(HashAlg::Sha512) },
                Algorithm::Rsa { hash: Some(HashAlg::Sha256) },
                Algorithm::Rsa { hash: None },
            ],
        }
    }
}

/// A public key. It is displayed as Zuul wants it: a type, a space and Base64.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostKey {
    key_type: Option<KeyType>,
    text: String,
    fingerprint: String,
}

impl HostKey {
    pub(crate) fn new(key: &PublicKey) -> Option<Self> {
        let algorithm = key.algorithm();
        Some(Self {
            key_type: KeyType::ALL.into_iter().find(|it| it.algorithms().contains(&algorithm)),
            text: PublicKey::from(key.key_data().clone()).to_openssh().ok()?,
            fingerprint: format!("{algorithm} {}", key.fingerprint(HashAlg::Sha256)),
        })
    }

    /// The keys in a line of a `.pub` file, of `known_hosts` or of `ssh-keyscan`'s output. There can be
    /// several where YAML has folded lines into one.
    pub fn find_in(line: &str) -> Vec<Self> {
        // `@revoked` and `@cert-authority` mark keys that are not the host's.
        let words = Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('@')));
        words
            .windows(2)
            .filter_map(|pair| Self::new(&PublicKey::from_openssh(&pair.join(" ")).ok()?))
            .collect()
    }

    /// The type, and the hash that `ssh-keygen -l` prints.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The keys' fingerprints, for a message.
    pub fn fingerprints(keys: &[Self]) -> String {
        Vec::from_iter(keys.iter().map(Self::fingerprint)).join(", ")
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        self.key_type == other.key_type
    }

    pub(crate) fn key_type(&self) -> Option<KeyType> {
        self.key_type
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
