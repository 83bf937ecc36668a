//! How a job verifies the API server.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Ends TLS with `front.pem`, which the cluster's CA did not sign, and passes on to the plain HTTP server `behind`.
/// Gives its URL.
pub(super) async fn start_front(site: &Site, behind: &str) -> (String, AbortOnDropHandle<()>) {
    let (cert, key) = (site.path("front.pem"), site.path("front.key"));
    let mut openssl = std::process::Command::new("openssl");
    openssl.args(["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]);
    openssl.args(["-subj", "/CN=front", "-addext", "subjectAltName=IP:127.0.0.1"]);
    openssl.args(["-addext", "basicConstraints=CA:FALSE", "-out"]).arg(&cert).arg("-keyout").arg(&key);
    assert!(openssl.output().unwrap().status.success());
    let (cert, key) =
        (CertificateDer::from_pem_file(cert).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
    let tls =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, behind) =
        (format!("https://{}", listener.local_addr().unwrap()), behind.replace("http://", ""));
    let serve = async move {
        loop {
            let (handshake, behind) = (acceptor.accept(listener.accept().await.unwrap().0), behind.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(behind).await?)
                    .await
            });
        }
    };
    (url, AbortOnDropHandle::new(tokio::spawn(serve)))
}

#[tokio::test]
async fn behind_a_front_a_job_gets_the_trust_that_the_launcher_has() {
    let cases = [("kubernetes", "data"), ("openshiftpods", "file"), ("kubernetes", "system")];
    join_all(cases.map(async |(driver, source)| {
        let (mut site, proxy) = (Site::new().await, Cluster::proxy().await);
        let (server, _front) = start_front(&site, &proxy.url).await;
        let file = site.path("front.pem").display().to_string();
        let ca = BASE64_STANDARD.encode(std::fs::read(&file).unwrap());
        let mut kubeconfig = Access::admin().kubeconfig();
        kubeconfig["clusters"][0]["cluster"] = match source {
            "data" => json!({"server": server, "certificate-authority-data": ca}),
            "file" => json!({"server": server, "certificate-authority": file}),
            _ => {
                site.env.push(("SSL_CERT_FILE".into(), file));
                json!({"server": server})
            }
        };
        install_kubeconfig(&mut site, &kubeconfig.to_string());
        let _launcher = site.start(&pod_config(&site, driver, "").await).await;
        let node = site.zuul.get(&["custom"]).await.nodes.remove(0);

        let job = Access::of_job(&node);
        assert_eq!((&job.server, &node["connection_port"]["skiptls"]), (&server, &json!(false)));
        assert_eq!(job.ca, Some(ca).filter(|_| source != "system"), "{source}");
        if job.ca.is_some() {
            job.client().apiserver_version().await.unwrap();
        }
    }))
    .await;
}

#[tokio::test]
async fn a_spare_pod_is_handed_over_with_the_trust_of_that_moment() {
    join_all(["kubernetes", "openshiftpods"].map(async |driver| {
        let mut site = Site::new().await;
        Access { ca: None, ..Access::admin() }.install(&mut site);
        let config =
            pod_config(&site, driver, "").await.replace("{name: custom}", "{name: custom, min-ready: 1}");
        let launcher = site.start(&config).await;
        let spare = site.zuul.wait_for_spares(1).await;
        launcher.stop().await;

        Access::admin().install(&mut site);
        let _launcher = site.start(&config).await;
        let lease = site.zuul.get(&["custom"]).await;
        assert_eq!((&lease.ids, &lease.nodes[0]["connection_port"]["skiptls"]), (&spare, &json!(false)));
        assert_eq!(Access::of_job(&lease.nodes[0]).ca, Access::admin().ca);
    }))
    .await;
}

#[tokio::test]
async fn a_server_that_only_its_tls_server_name_can_verify_gets_no_jobs() {
    let (mut site, proxy) = (Site::new().await, Cluster::proxy().await);
    let (server, _front) = start_front(&site, &proxy.url).await;
    site.configure(&pod_config(&site, "kubernetes", "").await);
    for (host, is_usable) in [("127.0.0.1", true), ("localhost", false)] {
        let mut kubeconfig = Access::admin().kubeconfig();
        kubeconfig["clusters"][0]["cluster"] = json!({
            "server": server.replace("127.0.0.1", host),
            "certificate-authority": site.path("front.pem"),
            "tls-server-name": "127.0.0.1",
        });
        install_kubeconfig(&mut site, &kubeconfig.to_string());
        let (code, out, _) = site.run(&["doctor"]).await;
        assert_eq!((code == 0, !out.contains("no job could verify")), (is_usable, is_usable), "{out}");
    }
}
