//! The certificates for ZooKeeper, and a handshake of our own, which tells more than the client's.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use slipway_http::tls::{self, Identity, NameCheck, Pem, Trust, certificates, x509};
use slipway_model::config;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout_at};
use zookeeper_client::TlsOptions;

const CA_KEY: &str = "zookeeper-tls.ca";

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
    /// The address that answered first, if the host's name has several.
    pub one_of_several: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the server's certificate does not name this host; use one of its names in zookeeper-servers, add this one to \
     its subjectAltName, or set zookeeper-tls.verify-hostname to false"
)]
pub struct WrongName;

impl Credentials {
    pub fn load(tls: &config::Tls) -> anyhow::Result<Self> {
        let place = |key: &str, path: &Path| format!("zookeeper-tls.{key} ({})", path.display());
        let read = |key, path| {
            slipway_yaml::read_text(path).map_err(anyhow::Error::msg).with_context(|| place(key, path))
        };
        let (ca, cert, key) = (read("ca", &tls.ca)?, read("cert", &tls.cert)?, read("key", &tls.key)?);

        let anchors =
            certificates(ca.as_bytes()).map_err(anyhow::Error::msg).with_context(|| place("ca", &tls.ca))?;
        let mut trust = Trust::only(CA_KEY, anchors);
        let names = tls
            .verify_hostname
            .map_or(NameCheck::IfNamed, |is_on| if is_on { NameCheck::Always } else { NameCheck::Never });
        trust.names = names;
        let pem = |key, path, text: &str| Pem { name: place(key, path), bytes: text.into() };
        let identity = Identity::new(&pem("cert", &tls.cert, &cert), &pem("key", &tls.key, &key));
        let probe =
            identity.and_then(|it| tls::client_config(trust, Some(&it))).map_err(anyhow::Error::msg)?;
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
        let ends = |pem: &str| {
            certificates(pem.as_bytes()).unwrap_or_default().into_iter().filter_map(|it| not_after(&it))
        };
        [("ca", ends(&self.ca).max()), ("cert", ends(&self.cert).min())].into_iter()
    }

    /// Greets all of the host's addresses at once, since one may take connections and yet not serve.
    pub async fn shake_hands(&self, server: &config::Server, limit: Duration) -> anyhow::Result<Greeting> {
        let (deadline, late) = (Instant::now() + limit, |_| anyhow!("no answer within {limit:?}"));
        let name = ServerName::try_from(server.host.clone())?;
        let addresses = Vec::from_iter(
            timeout_at(deadline, lookup_host((server.host.as_str(), server.port))).await.map_err(late)??,
        );
        let greet = async |address: SocketAddr| {
            let greeting = timeout_at(deadline, self.greet(name.clone(), address)).await.map_err(late)??;
            Ok(Greeting { one_of_several: (addresses.len() > 1).then_some(address), ..greeting })
        };
        let (mut handshakes, mut errors) =
            (FuturesUnordered::from_iter(addresses.iter().copied().map(greet)), Vec::new());
        while let Some(outcome) = handshakes.next().await {
            match outcome {
                Err(error) => errors.push(error),
                greeting => return greeting,
            }
        }
        // A refused connection fails soonest, and tells least.
        errors.sort_by_key(anyhow::Error::is::<WrongName>);
        Err(errors.pop().unwrap_or_else(|| anyhow!("the name has no address")))
    }

    async fn greet(&self, name: ServerName<'static>, address: SocketAddr) -> anyhow::Result<Greeting> {
        let socket = TcpStream::connect(address).await?;
        let handshake = tokio_rustls::TlsConnector::from(self.probe.clone()).connect(name, socket);
        let mut stream = handshake.await.map_err(explain)?;
        // With TLS 1.3 the verdict on our certificate only comes with the first read.
        stream.write_all(b"srvr").await.map_err(explain)?;
        stream.read_u8().await.map_err(explain)?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        // zookeeper-client verifies by rules of its own, which have no exception for a CA that is its own server.
        ensure!(
            !chain.first().is_some_and(|own| x509::is_a_ca(own)),
            "the server's certificate is a CA's own; issue one with basicConstraints=CA:FALSE, which may be self-signed"
        );
        Ok(Greeting {
            expiry: chain.iter().filter_map(|it| not_after(it)).min(),
            name_was_checked: chain.first().is_none_or(|own| self.names.applies_to(own)),
            one_of_several: None,
        })
    }
}

fn not_after(certificate: &[u8]) -> Option<Timestamp> {
    Some(x509::validity(certificate)?.1)
}

fn explain(error: std::io::Error) -> anyhow::Error {
    let meaning = match tls::cause(&error) {
        Some(cause) if tls::is_wrong_name(cause) => return anyhow::Error::new(error).context(WrongName),
        Some(cause @ rustls::Error::InvalidCertificate(_)) => return anyhow!(tls::explain(cause, CA_KEY)),
        Some(rustls::Error::AlertReceived(_)) => {
            "the server refused the handshake; it may not trust zookeeper-tls.cert"
        }
        _ => "the server ended the TLS handshake; it may not speak TLS here, or not trust zookeeper-tls.cert",
    };
    anyhow::Error::new(error).context(meaning)
}
