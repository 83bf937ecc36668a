//! A PEM file, wherever it came from.

use std::path::Path;

use rustls::pki_types::CertificateDer;

/// It has no `Debug`, since it may hold a private key.
#[derive(Clone, PartialEq)]
pub struct Pem {
    /// What messages call it.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Pem {
    /// Reads the file that the setting `key` names.
    pub fn read(key: &str, path: &Path) -> Result<Self, String> {
        let name = format!("{key} {}", path.display());
        let bytes = slipway_yaml::read_bytes(path).map_err(|why| format!("cannot read {name}: {why}"))?;
        Ok(Self { name, bytes })
    }

    /// Its certificates. There is at least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        super::certificates(&self.bytes).map_err(|why| format!("{}: {why}", self.name))
    }
}
