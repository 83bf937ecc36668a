//! Logins that keep state or run a program, and proxies. `test_logins.py` has the shapes of files.

use std::sync::{Arc, Mutex};

use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http_body_util::BodyExt;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::trust::start_front;
use super::*;
use crate::harness::Relay;

/// An OIDC provider that takes each refresh token once. Gives its address, and the tokens that it has been sent.
async fn start_issuer(
    own_url: Arc<Mutex<String>>,
) -> (String, Arc<Mutex<Vec<String>>>, AbortOnDropHandle<()>) {
    let (listener, seen) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (address, log) = (listener.local_addr().unwrap().to_string(), seen.clone());
    let answer = move |request: http::Request<hyper::body::Incoming>| {
        let (url, log) = (own_url.lock().unwrap().clone(), log.clone());
        async move {
            let form = request.into_body().collect().await?.to_bytes();
            let sent = url::form_urlencoded::parse(&form).find(|(key, _)| key == "refresh_token");
            let (mut log, mut reply) =
                (log.lock().unwrap(), json!({"token_endpoint": format!("{url}/token")}));
            if let Some((_, sent)) = sent {
                let is_current = sent == format!("refresh-{}", log.len());
                log.push(sent.into_owned());
                reply = json!({"refresh_token": format!("refresh-{}", log.len()), "id_token": is_current.then(|| Access::admin().token)});
            }
            Ok::<_, hyper::Error>(http::Response::new(reply.to_string()))
        }
    };
    let serve = async move {
        loop {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(stream, service_fn(answer.clone())),
            );
        }
    };
    (address, seen, AbortOnDropHandle::new(tokio::spawn(serve)))
}

#[tokio::test]
async fn an_oidc_login_outlasts_a_lost_connection_and_spends_no_refresh_token_twice() {
    let (mut site, relay, own_url) =
        (Site::new().await, Relay::to(Access::admin().port()).await, Arc::default());
    let (address, seen, _issuer) = start_issuer(Arc::clone(&own_url)).await;
    let (issuer, _front) = start_front(&site, &address).await;
    *own_url.lock().unwrap() = issuer.clone();
    let expired = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let mut kubeconfig = Access::admin().kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://127.0.0.1:{}", relay.port));
    let oidc = json!({"idp-issuer-url": issuer, "client-id": "ci", "id-token": expired, "refresh-token": "refresh-0"});
    kubeconfig["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": oidc}});
    install_kubeconfig(&mut site, &kubeconfig.to_string());
    let launcher = site.start(&config("")).await;
    launcher.wait_for_log("refreshing the OIDC token").await;
    assert_eq!(seen.lock().unwrap().len(), 0, "an issuer that cannot be verified has had the token");

    kubeconfig["users"][0]["user"]["auth-provider"]["config"]["idp-certificate-authority"] =
        json!("front.pem");
    install_kubeconfig(&mut site, &kubeconfig.to_string());
    site.zuul.get(&["bare"]).await;
    relay.cut();
    let request = site.zuul.submit(&["bare"]).await;
    launcher.wait_for_log("Launch attempt").await;
    relay.mend();
    site.zuul.take(&request).await;
    assert_eq!(*seen.lock().unwrap(), ["refresh-0"]);
}

#[tokio::test]
async fn a_plugin_that_hangs_is_ended_with_its_children_before_the_next_starts() {
    let mut site = Site::new().await;
    let script =
        format!("echo open a browser >&2; sleep 600 & echo $! >>{}; wait", site.path("pids").display());
    let mut kubeconfig = Access::admin().kubeconfig();
    kubeconfig["users"][0]["user"] = json!({"exec": {"command": "/bin/sh", "args": ["-c", script], "env": [{"name": "PATH", "value": "/bin"}]}});
    install_kubeconfig(&mut site, &kubeconfig.to_string());
    let launcher = site.start(&config("call-timeout: 1")).await;
    let pids = || {
        Vec::from_iter(
            std::fs::read_to_string(site.path("pids")).unwrap_or_default().lines().map(str::to_owned),
        )
    };
    // A zombie has no command line.
    let runs =
        |pid: &String| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    until("a third start", async || pids().len() >= 3).await;
    assert!(!pids()[..2].iter().any(runs));
    launcher
        .wait_for_log(r#"plugin /bin/sh, which had not finished. Its error output: "open a browser""#)
        .await;
    launcher.stop().await;
    until("the last to end", async || !pids().iter().any(runs)).await;

    site.configure(&config(""));
    let (before, mut doctor) = (pids().len(), site.spawn(&["-c", "nodepool.yaml", "doctor"]));
    until("the command's plugin", async || pids().len() > before).await;
    doctor.signal("INT");
    assert_eq!(doctor.exit_code().await, Some(130));
    until("that to end", async || !pids().iter().any(runs)).await;
}

#[tokio::test]
async fn a_proxy_is_named_when_it_is_in_the_way() {
    let (mut site, proxy) = (Site::new().await, Relay::to(Access::admin().port()).await);
    proxy.cut();
    let mut kubeconfig = Access::admin().kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["server"] = json!("https://cluster.invalid");
    install_kubeconfig(&mut site, &kubeconfig.to_string());
    site.env.push(("HTTPS_PROXY".into(), format!("http://ci:hunter2@127.0.0.1:{}", proxy.port)));
    site.env.push(("NO_PROXY".into(), "example.org,".into()));
    site.configure(&config(""));
    let (code, out, _) = site.run(&["doctor"]).await;
    let named = format!("through the proxy http://127.0.0.1:{} that HTTPS_PROXY names", proxy.port);
    assert!(code == 1 && out.contains(&named) && !out.contains("hunter2"), "{out}");
}
