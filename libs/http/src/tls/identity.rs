//! A client certificate of any version. rustls cannot read X.509 v1, but only the server has to.

use std::sync::Arc;

use rustls::crypto::{KeyProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

use super::{Pem, x509};

#[derive(Clone, Debug)]
pub struct Identity(pub(super) Arc<CertifiedKey>);

impl Identity {
    pub fn new(cert: &Pem, Pem { name: key_name, bytes: key }: &Pem) -> Result<Self, String> {
        let (cert_name, chain) = (&cert.name, cert.certificates()?);
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| format!("{key_name}: no unencrypted PEM private key in it"))?;
        let key = aws_lc_rs::sign::any_supported_type(&key)
            .map_err(|_| format!("{key_name}: the key must be RSA of 2048 bits or more, ECDSA or Ed25519"))?;
        if key.public_key().is_some_and(|it| x509::public_key(&chain[0]).as_deref() != Some(&*it)) {
            return Err(format!("{cert_name} is no certificate for the key in {key_name}"));
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }
}

/// Loads keys that hide their public half, so that rustls does not parse the certificate to compare the two.
/// [`Identity::new`] compares them instead.
#[derive(Debug)]
pub(super) struct UncheckedKeys;

#[derive(Debug)]
struct UncheckedKey(Arc<dyn SigningKey>);

impl KeyProvider for UncheckedKeys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncheckedKey(aws_lc_rs::sign::any_supported_type(&key)?)))
    }
}

impl SigningKey for UncheckedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
