//! Where the launcher's credentials come from.

use super::*;
use crate::harness::Launcher;

#[tokio::test]
async fn a_faulty_kubeconfig_pauses_the_provider_until_it_is_mended() {
    let mut site = Site::new().await;
    let admin = Access::admin();
    install_kubeconfig(&mut site, &format!("users:\n- user:\n    token: {}\n   oops: [\n", admin.token));
    let launcher = site.start(&config("context: own")).await;
    let request = site.zuul.submit(&["bare"]).await;
    let paused = launcher.wait_for_log("is paused").await;
    assert!(paused.contains("kubeconfig: ") && paused.contains("line 4"), "{paused}");

    install_kubeconfig(&mut site, "{}");
    launcher.wait_for_log(r#"there is no context named "own""#).await;
    Access { token: "expired".into(), ..admin.clone() }.install(&mut site);
    launcher.wait_for_log("refuses the login: Unauthorized").await;
    admin.install(&mut site);
    site.zuul.take(&request).await;
    assert!(!launcher.log().contains(&admin.token[..12]));
}

#[tokio::test]
async fn a_plugin_can_supply_the_token_and_its_output_is_never_logged() {
    let mut site = Site::new().await;
    let admin = Access::admin();
    let credential = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": admin.token},
    });
    site.write("credential", &credential.to_string());
    let script = "cat credential; test -e logged-in || { echo please log in >&2; exit 1; }";
    let mut kubeconfig = admin.kubeconfig();
    kubeconfig["users"][0]["user"] = json!({"exec": {
        "apiVersion": credential["apiVersion"], "command": "sh", "args": ["-c", script], "interactiveMode": "Never",
    }});
    install_kubeconfig(&mut site, &kubeconfig.to_string());
    let launcher = site.start(&config("")).await;
    launcher.wait_for_log("the credential plugin failed (exit status: 1): please log in").await;

    site.write("logged-in", "");
    site.zuul.get(&["bare"]).await;
    assert!(!launcher.log().contains(&admin.token));
}

#[tokio::test]
async fn a_job_skips_certificate_checks_if_the_launcher_does() {
    let mut site = Site::new().await;
    Access { ca: None, ..Access::admin() }.install(&mut site);
    let _launcher = site.start(&config("")).await;
    let lease = site.zuul.get(&["bare"]).await;
    let connection = &lease.nodes[0]["connection_port"];
    assert_eq!((&connection["skiptls"], connection.get("ca_crt")), (&json!(true), None));
}

/// Like the real kubelet, this needs root: the files go into a mount namespace of the launcher's own.
#[tokio::test]
async fn without_a_kubeconfig_the_account_that_a_kubelet_mounts_is_used() {
    let (site, admin) = (Site::new().await, Access::admin());
    std::fs::create_dir(site.path("account")).unwrap();
    for (file, text) in [("token", &*admin.token), ("ca.crt", &admin.ca_pem()), ("namespace", "default")] {
        std::fs::write(site.path("account").join(file), text).unwrap();
    }
    let script = r#"mount -t tmpfs tmpfs /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$1" launcher -f --no-webapp -c "$2""#;
    let mut command = tokio::process::Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(site.path("account"))
        .arg(env!("CARGO_BIN_EXE_slipway"));
    command.arg(site.configure(&config("context: ignored"))).env("KUBECONFIG", site.path("absent"));
    command
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", admin.port().to_string());
    command.kill_on_drop(true);
    let _launcher = Launcher::spawn(command, site.path("log"));
    let job = Access::of_job(&site.zuul.get(&["bare"]).await.nodes[0]);
    assert_eq!((job.server, job.ca), (admin.server, admin.ca));
}
