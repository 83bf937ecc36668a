//! Whom we trust and who we are, for ZooKeeper, clusters and clouds alike.

mod identity;
mod pem;
#[cfg(test)]
mod tests;
mod trust;
pub mod x509;

use std::error::Error;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig};

pub use self::identity::Identity;
pub use self::pem::Pem;
pub use self::trust::{NameCheck, Trust};

fn crypto() -> CryptoProvider {
    CryptoProvider { key_provider: &identity::UncheckedKeys, ..aws_lc_rs::default_provider() }
}

/// Sets the cryptography of libraries that make their own TLS settings, so that they too can send a v1 certificate.
pub fn install_default() {
    let _ = crypto().install_default();
}

/// The certificates in a PEM file. There is at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|_| "it is not valid PEM")?;
    if found.is_empty() { Err("no PEM certificate in it".to_owned()) } else { Ok(found) }
}

pub fn client_config(trust: Trust, identity: Option<&Identity>) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust));
    Ok(match identity {
        Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it.0.clone()))),
        None => builder.with_no_client_auth(),
    })
}

/// The TLS error among the causes, if there is one.
pub fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // An I/O error does not count what it wraps as its source.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|it| Some(it.get_ref()? as &dyn Error));
    error.downcast_ref().or_else(|| cause(wrapped.or(error.source())?))
}

pub fn is_wrong_name(error: &rustls::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(error, rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
}

/// Why a handshake has failed, and the remedy. `anchors` says where the trusted certificates come from.
pub fn explain(error: &rustls::Error, anchors: &str) -> String {
    use CertificateError::*;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

    // rustls keeps the type of these two private.
    let is = |name| format!("{error:?}").contains(name);
    let certificate = match error {
        InvalidCertificate(_) if is("UnsupportedCertVersion") => {
            "is X.509 v1; issue it again with a subjectAltName, which makes it v3".to_owned()
        }
        InvalidCertificate(_) if is("CaUsedAsEndEntity") => {
            format!("is a CA's own; add it to {anchors}, or issue one with basicConstraints=CA:FALSE")
        }
        InvalidCertificate(_) if is_wrong_name(error) => {
            "does not name this host; use one of its names, or add this one to its subjectAltName".to_owned()
        }
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            format!("fails the check against {anchors}; add the CA that has signed it")
        }
        InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "has expired; renew it, or set this host's clock".to_owned()
        }
        InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "is not valid yet; check this host's clock".to_owned()
        }
        InvalidCertificate(InvalidPurpose | InvalidPurposeContext { .. }) => {
            "is not meant for a server; issue it again with extendedKeyUsage=serverAuth".to_owned()
        }
        InvalidCertificate(other) => {
            format!("cannot be verified ({other}); it needs SHA-256 or better, and an RSA key 2048 bits")
        }
        AlertReceived(alert) => {
            return format!(
                "the server refused the handshake ({alert:?}); it may want another client certificate, or lack TLS 1.2"
            );
        }
        InvalidMessage(_) => return "the server does not speak TLS on this port".to_owned(),
        other => return other.to_string(),
    };
    format!("the server's certificate {certificate}")
}
