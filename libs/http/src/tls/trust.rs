//! Verifying a server's certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::x509;

/// When a server's certificate has to name its host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameCheck {
    Always,
    /// Only if it names any host.
    IfNamed,
    Never,
}

impl NameCheck {
    pub fn applies_to(self, certificate: &[u8]) -> bool {
        self == Self::Always || (self == Self::IfNamed && x509::names_a_host(certificate).unwrap_or(true))
    }
}

/// The servers that we believe.
#[derive(Clone, Debug)]
pub struct Trust {
    /// Where the anchors come from, for messages.
    pub source: String,
    pub names: NameCheck,
    /// `None` if any server is believed.
    anchors: Option<Arc<Anchors>>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Anchors {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// Believes these certificates, and those that they have signed.
    pub fn only(source: impl Into<String>, certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self {
            source: source.into(),
            anchors: Some(Arc::new(Anchors { roots, certificates })),
            ..Self::anyone()
        }
    }

    /// Believes the system's certificates. It reads files.
    pub fn system() -> Self {
        Self::only("the system's trusted certificates", rustls_native_certs::load_native_certs().certs)
    }

    /// Believes the system's certificates, and those in a file or a directory that `key` names.
    pub fn system_and(key: &str, path: &Path) -> Result<Self, String> {
        let (source, is_directory) = (format!("{key} {}", path.display()), path.is_dir());
        let mut own = rustls_native_certs::load_certs_from_paths(
            (!is_directory).then_some(path),
            is_directory.then_some(path),
        );
        if own.certs.is_empty() {
            let why = own.errors.first().map(|error| crate::reply::root_cause(error));
            return Err(format!(
                "cannot read {source}: {}",
                why.as_deref().unwrap_or("no PEM certificate in it")
            ));
        }
        own.certs.extend(rustls_native_certs::load_native_certs().certs);
        Ok(Self::only(source, own.certs))
    }

    /// Verifies nothing.
    pub fn anyone() -> Self {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { source: String::new(), names: NameCheck::Always, anchors: None, algorithms }
    }

    fn check_signature(
        &self,
        check: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        // The signature proves nothing of a certificate that nobody has verified, and that may be unreadable.
        if self.anchors.is_some() { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (start, end) = x509::validity(certificate).ok_or(CertificateError::BadEncoding)?;
    match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
        now if now < start.as_second() => Err(CertificateError::NotValidYet),
        now if now > end.as_second() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(anchors) = &self.anchors else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // `openssl req -x509` marks its certificate as a CA's, which rustls refuses for a server.
        if anchors.certificates.contains(certificate) {
            check_dates(certificate, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &anchors.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.names.applies_to(certificate) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_signature(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_signature(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
