//! The certificates for ZooKeeper, and a handshake of our own, which tells more than the client's.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use slipway_model::config;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::TlsOptions;

use crate::x509::{names_a_host, not_after};

/// The files' contents, read afresh for each session so that rotated certificates are picked up.
pub struct Credentials {
    ca: String,
    cert: String,
    key: String,
    names: NameCheck,
    probe: Arc<ClientConfig>,
}

/// What a handshake has shown of a server.
pub struct Greeting {
    /// When its chain expires.
    pub expiry: Option<Timestamp>,
    pub name_was_checked: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the server's certificate does not name this host; use one of its names in zookeeper-servers, add this one to \
     its subjectAltName, or set zookeeper-tls.verify-hostname to false"
)]
pub struct WrongName;

/// `verify-hostname`.
#[derive(Clone, Copy, Debug)]
struct NameCheck(Option<bool>);

impl NameCheck {
    fn applies_to(self, certificate: &[u8]) -> bool {
        self.0.unwrap_or_else(|| names_a_host(certificate).unwrap_or(true))
    }
}

impl Credentials {
    pub fn load(tls: &config::Tls) -> anyhow::Result<Self> {
        let place = |key: &str, path: &Path| format!("zookeeper-tls.{key} ({})", path.display());
        let read = |key, path| {
            slipway_yaml::read_text(path).map_err(anyhow::Error::msg).with_context(|| place(key, path))
        };
        let (ca, cert, key) = (read("ca", &tls.ca)?, read("cert", &tls.cert)?, read("key", &tls.key)?);

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&ca).with_context(|| place("ca", &tls.ca))?);
        let roots = Arc::new(roots);
        let crypto = Arc::new(default_provider());
        let full = WebPkiServerVerifier::builder_with_provider(roots.clone(), crypto.clone())
            .build()
            .with_context(|| place("ca", &tls.ca))?;
        let names = NameCheck(tls.verify_hostname);
        let verifier = Arc::new(Verifier { full, roots, names });
        let chain = certificates(&cert).with_context(|| place("cert", &tls.cert))?;
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .ok()
            .with_context(|| format!("{}: no unencrypted PEM private key in it", place("key", &tls.key)))?;
        let probe = ClientConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_auth_cert(chain, private)
            .with_context(|| {
                format!("{} is no X.509 v3 certificate for the key", place("cert", &tls.cert))
            })?;
        Ok(Self { ca, cert, key, names, probe: Arc::new(probe) })
    }

    pub fn options(&self, checks_names: bool) -> anyhow::Result<TlsOptions> {
        let options = TlsOptions::new().with_pem_ca(&self.ca)?.with_pem_identity(&self.cert, &self.key)?;
        // SAFETY: no memory is at stake. The chain is still checked; only the name is not, because many
        // sites' ZooKeeper certificates name no host.
        #[expect(unsafe_code)]
        Ok(if checks_names { options } else { unsafe { options.with_no_hostname_verification() } })
    }

    /// When the file under each key of `zookeeper-tls` expires. A chain ends with its first certificate to go, and a
    /// bundle of CAs with its last.
    pub fn expiries(&self) -> impl Iterator<Item = (&'static str, Option<Timestamp>)> {
        let ends =
            |pem: &str| certificates(pem).unwrap_or_default().into_iter().filter_map(|it| not_after(&it));
        [("ca", ends(&self.ca).max()), ("cert", ends(&self.cert).min())].into_iter()
    }

    pub async fn shake_hands(&self, server: &config::Server, limit: Duration) -> anyhow::Result<Greeting> {
        let greeting = tokio::time::timeout(limit, self.greet(server)).await;
        greeting.ok().with_context(|| format!("no answer within {limit:?}"))?
    }

    async fn greet(&self, server: &config::Server) -> anyhow::Result<Greeting> {
        let socket = TcpStream::connect((server.host.as_str(), server.port)).await?;
        let name = ServerName::try_from(server.host.clone())?;
        let handshake = tokio_rustls::TlsConnector::from(self.probe.clone()).connect(name, socket);
        let mut stream = handshake.await.map_err(explain)?;
        // With TLS 1.3 the verdict on our certificate only comes with the first read.
        stream.write_all(b"srvr").await.map_err(explain)?;
        stream.read_u8().await.map_err(explain)?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        Ok(Greeting {
            expiry: chain.iter().filter_map(|it| not_after(it)).min(),
            name_was_checked: chain.first().is_none_or(|own| self.names.applies_to(own)),
        })
    }
}

fn explain(error: std::io::Error) -> anyhow::Error {
    use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
    use rustls::Error::{AlertReceived, InvalidCertificate};

    let meaning = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            return anyhow::Error::new(error).context(WrongName);
        }
        Some(InvalidCertificate(_)) => "the server's certificate fails the check against zookeeper-tls.ca",
        Some(AlertReceived(_)) => "the server refused the handshake; it may not trust zookeeper-tls.cert",
        _ => "the server ended the TLS handshake; it may not speak TLS here, or not trust zookeeper-tls.cert",
    };
    anyhow::Error::new(error).context(meaning)
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let Ok(found) = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() else {
        bail!("it is not valid PEM");
    };
    ensure!(!found.is_empty(), "no PEM certificate in it");
    Ok(found)
}

#[derive(Debug)]
struct Verifier {
    full: Arc<WebPkiServerVerifier>,
    roots: Arc<RootCertStore>,
    names: NameCheck,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.names.applies_to(certificate) {
            return self.full.verify_server_cert(certificate, intermediates, name, ocsp, now);
        }
        let algorithms = default_provider().signature_verification_algorithms.all;
        let parsed = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.full.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.full.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.full.supported_verify_schemes()
    }
}
