//! The check of ZooKeeper's host name. The lab's certificate names no host, so other ones are put in front of it.

use std::process::Stdio;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{copy_bidirectional, join};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Site, lab};
use crate::scheduling::config;

const REFUSAL: &str = "does not name this host; use one of its names in zookeeper-servers";

/// Makes `NAME.pem` and `NAME.key`.
async fn certificate(site: &Site, name: &str, options: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
         -out {name}.pem {options}"
    );
    let made =
        Command::new("openssl").args(arguments.split_whitespace()).current_dir(site.path("")).output().await;
    assert!(made.unwrap().status.success());
}

async fn site() -> Site {
    let site = Site::new().await;
    site.zuul.create("/made", b"", zookeeper_client::CreateMode::Persistent).await;
    certificate(&site, "ca", "").await;
    site
}

async fn naming(site: &Site, names: &str) -> TlsAcceptor {
    let options =
        format!("-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={names}");
    certificate(site, "front", &options).await;
    acceptor(site, "front")
}

fn acceptor(site: &Site, name: &str) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_file(site.path(&format!("{name}.pem"))).unwrap()];
    let key = PrivateKeyDer::from_pem_file(site.path(&format!("{name}.key"))).unwrap();
    let server = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(server.with_single_cert(chain, key).unwrap()).into()
}

/// The lab's ZooKeeper on another port, with another certificate.
struct Front {
    port: u16,
    /// Replacing it ends all connections.
    acceptor: watch::Sender<TlsAcceptor>,
    _listener: AbortOnDropHandle<()>,
}

impl Front {
    async fn new(acceptor: TlsAcceptor) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, acceptor) = (listener.local_addr().unwrap().port(), watch::Sender::new(acceptor));
        let acceptors = acceptor.clone();
        let accept = async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(pass_on(client, acceptors.subscribe()));
            }
        };
        Self { port, acceptor, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }
}

async fn pass_on(client: TcpStream, mut acceptors: watch::Receiver<TlsAcceptor>) -> std::io::Result<()> {
    let handshake = acceptors.borrow().accept(client);
    let mut client = handshake.await?;
    let [host, port, cert, key] = ["ZK_HOST", "ZK_PORT", "ZK_CERT", "ZK_KEY"].map(lab);
    let mut openssl = Command::new("openssl");
    openssl.args(["s_client", "-quiet", "-connect", &format!("{host}:{port}"), "-cert", &cert, "-key", &key]);
    openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = openssl.kill_on_drop(true).spawn()?;
    let mut server = join(child.stdout.take().unwrap(), child.stdin.take().unwrap());
    tokio::select! {
        result = copy_bidirectional(&mut client, &mut server) => result.map(drop),
        _ = acceptors.changed() => Ok(()),
    }
}

fn configure(site: &Site, ports: &[u16], verify: Option<bool>) {
    let server = |port| json!({"host": "127.0.0.1", "port": port, "chroot": "/SITE"});
    let servers = Value::from_iter(ports.iter().map(server));
    let tls =
        json!({"ca": "ca.pem", "cert": lab("ZK_CERT"), "key": lab("ZK_KEY"), "verify-hostname": verify});
    site.write(
        "nodepool.yaml",
        &config(&format!("zookeeper-servers: {servers}\nzookeeper-tls: {tls}"), "", ""),
    );
}

#[tokio::test]
async fn a_certificate_that_names_any_host_has_to_name_this_one() {
    let site = site().await;
    for (names, verify, is_accepted) in [
        ("DNS:zk.example.org,IP:127.0.0.1", None, true),
        ("DNS:zk.example.org", None, false),
        ("IP:192.0.2.1", None, false),
        ("DNS:zk.example.org", Some(false), true),
        ("email:ci@example.org", None, true),
        ("email:ci@example.org", Some(true), false),
    ] {
        let front = Front::new(naming(&site, names).await).await;
        configure(&site, &[front.port], verify);
        let (code, _, errors) = site.run(&["list"]).await;
        let expected = (i32::from(!is_accepted), !is_accepted);
        assert_eq!((code, errors.contains(REFUSAL)), expected, "{names} {verify:?}: {errors}");
    }
}

#[tokio::test]
async fn a_cas_own_certificate_is_refused_with_the_remedy() {
    let site = site().await;
    certificate(&site, "ca", "-addext subjectAltName=IP:127.0.0.1").await;
    let front = Front::new(acceptor(&site, "ca")).await;
    configure(&site, &[front.port], None);
    let (code, _, errors) = site.run(&["list"]).await;
    assert!(
        code == 1 && errors.contains("is a CA's own; issue one with basicConstraints=CA:FALSE"),
        "{errors}"
    );
}

#[tokio::test]
async fn beside_a_server_without_a_name_one_with_the_wrong_name_is_left_out() {
    let site = site().await;
    let wrong = Front::new(naming(&site, "DNS:zk.example.org").await).await;
    let nameless = Front::new(naming(&site, "email:ci@example.org").await).await;
    configure(&site, &[wrong.port, nameless.port], None);
    let (code, _, errors) = site.run(&["list"]).await;
    let warning = format!("Not using the ZooKeeper server 127.0.0.1:{}", wrong.port);
    assert!(code == 0 && errors.contains(&warning) && errors.contains(REFUSAL), "{errors}");
}

#[tokio::test]
async fn the_name_is_checked_again_on_a_reconnect() {
    let site = site().await;
    let front = Front::new(naming(&site, "IP:127.0.0.1").await).await;
    configure(&site, &[front.port], None);
    let launcher = site.spawn(&["launcher", "-f", "--no-webapp", "-c", "nodepool.yaml"]);
    launcher.wait_for_log("Registered pool").await;
    front.acceptor.send_replace(naming(&site, "DNS:zk.example.org").await);
    launcher.wait_for_log(REFUSAL).await;
}
