//! Logins of each kind, and what can go wrong with them.

use futures::future::join_all;
use serde_json::{Value, json};
use slipway_driver::{CallLimits, Calls, ErrorKind};
use slipway_openstack::clouds::Surroundings;
use slipway_openstack::session::{Call, Fault, Service, Session};

use super::servers::config;
use super::{site_with_project, site_with_proxy};
use crate::harness::Site;
use crate::harness::cloud::{Project, endpoint};
use crate::harness::proxy::Mishap;

/// It sees the site's `clouds.yaml`, and nothing of this machine.
pub fn session(site: &Site, cloud: &str) -> Session {
    let surroundings = Surroundings { directories: vec![site.path("")], ..Surroundings::default() };
    Session::new_in(surroundings, Some(cloud.into()), None, Calls::new(CallLimits::default()))
}

pub fn change(site: &Site, project: &mut Project, key: &str, value: Value) {
    project.clouds["clouds"]["lab"][key] = value;
    project.install(site);
}

pub async fn limits(session: &Session) -> Result<Value, Fault> {
    session.send(Call::get(Service::Compute, &["limits"])).await
}

pub async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn passwords_application_credentials_and_tokens_log_in() {
    let (site, mut project, proxy) = site_with_proxy().await;
    project.add_application_credential(&site).await;
    project.set_quota("nova", json!({"instances": 7})).await;
    limits(&session(&site, "lab")).await.unwrap();
    // Without the version, as many files have it.
    let auth_url = endpoint("keystone").replace("/v3", "");
    let auth = json!({"auth_url": auth_url, "token": proxy.tokens().iter().next(), "project_id": project.id});
    project.clouds["clouds"]["lab-token"] =
        json!({"auth_type": "token", "interface": "internal", "auth": auth});
    project.clouds["clouds"]["lab-appcred"]["auth"]["project_name"] = json!("left over");
    project.install(&site);

    for cloud in ["lab", "lab-appcred", "lab-token"] {
        let limits = limits(&session(&site, cloud)).await.unwrap();
        assert_eq!(limits["limits"]["absolute"]["maxTotalInstances"], 7, "{cloud}");
    }
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_for_many_calls_and_a_mended_file_is_picked_up() {
    let (site, mut project, proxy) = site_with_proxy().await;
    let right = project.clouds["clouds"]["lab"]["auth"].clone();
    project.clouds["clouds"]["lab"]["auth"]["password"] = json!("hunter2");
    project.install(&site);
    let session = session(&site, "lab");
    for answer in join_all((0..20).map(|_| limits(&session))).await {
        let fault = answer.unwrap_err();
        assert_eq!((fault.kind(), fault.code()), (ErrorKind::Outage, None));
        let expected =
            format!("logging in to cloud lab at {}: Keystone refused the credentials (401)", proxy.url);
        assert!(fault.to_string().starts_with(&expected), "{fault}");
    }
    assert_eq!(proxy.calls(|_| true).len(), 1);

    change(&site, &mut project, "auth", right);
    limits(&session).await.unwrap();
}

#[tokio::test]
async fn slipways_own_secure_file_does_not_hide_openstacks() {
    let (mut site, mut project) = site_with_project().await;
    let password = project.clouds["clouds"]["lab"]["auth"]["password"].take();
    project.install(&site);
    std::fs::create_dir(site.path("openstack")).unwrap();
    let secure = json!({"clouds": {"lab": {"auth": {"password": password}}}});
    std::fs::write(site.path("openstack/secure.yaml"), secure.to_string()).unwrap();
    site.env.push(("XDG_CONFIG_HOME".into(), site.path("").display().to_string()));
    let own = site.write("secure.yaml", &site.zookeeper_settings());
    site.configure(&config("cloud: lab", "", &[("small", "")]));
    let (_, out, _) = site.run(&["-s", own.to_str().unwrap(), "doctor"]).await;
    assert!(out.contains("the cloud accepts it"), "{out}");
}

#[tokio::test]
async fn a_failed_login_names_its_cause() {
    let (site, mut project) = site_with_project().await;
    let refusal = limits(&session(&site, "lob")).await.unwrap_err().to_string();
    assert!(
        refusal.starts_with("there is no cloud lob;") && refusal.ends_with("are lab, lab-private"),
        "{refusal}"
    );

    let good = project.clouds.clone();
    let at = |url: String| json!({"auth_url": url, "token": "secret", "project_id": "p"});
    // Bound and not listening, so that nobody else can have the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    for (key, value, cause) in [
        ("region_name", json!("Mars"), "the catalog has no region Mars, only RegionOne"),
        ("interface", json!("admin"), "the catalog has no interface admin, only "),
        ("cacert", json!(site.path("absent.pem")), "absent.pem: No such file"),
        ("auth", at(format!("http://{}", closed.local_addr().unwrap())), "Connection refused"),
        ("auth", at(endpoint("keystone").replace("v3", "v2.0")), "Keystone answered (404)"),
    ] {
        project.clouds = good.clone();
        change(&site, &mut project, key, value);
        let refusal = limits(&session(&site, "lab")).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

/// The lab's OpenStack has no TLS, so the server is its Kubernetes, which refuses any login that reaches it.
#[tokio::test]
async fn a_certificate_is_checked_unless_the_file_says_otherwise() {
    use base64::Engine;
    let site = Site::new().await;
    let kubeconfig = kube::config::Kubeconfig::read_from(crate::harness::lab("KUBECONFIG")).unwrap();
    let cluster = kubeconfig.clusters[0].cluster.clone().unwrap();
    let pem = match cluster.certificate_authority_data {
        Some(data) => base64::prelude::BASE64_STANDARD.decode(data).unwrap(),
        None => std::fs::read(cluster.certificate_authority.unwrap()).unwrap(),
    };
    std::fs::write(site.path("ca.pem"), pem).unwrap();
    for (key, value, outcome) in [
        ("verify", json!(true), "fails the check against the system's trusted certificates"),
        ("verify", json!(false), "Keystone "),
        ("cacert", json!(site.path("ca.pem")), "Keystone "),
    ] {
        let auth = json!({"auth_url": cluster.server, "token": "secret", "project_id": "p"});
        site.write("clouds.yaml", &json!({"clouds": {"tls": {key: value, "auth": auth}}}).to_string());
        let refusal = limits(&session(&site, "tls")).await.unwrap_err().to_string();
        assert!(refusal.contains(outcome), "{key}: {refusal}");
    }
}

#[tokio::test]
async fn an_expired_token_is_replaced_once_for_many_calls() {
    let (site, _project, proxy) = site_with_proxy().await;
    let session = session(&site, "lab");
    limits(&session).await.unwrap();
    proxy.expire_tokens();
    assert!(join_all((0..10).map(|_| limits(&session))).await.iter().all(Result::is_ok));
    assert_eq!(proxy.calls(|call| call.is("POST", "/auth/tokens")).len(), 2);
}

#[tokio::test]
async fn a_token_is_renewed_before_its_end_and_kept_if_that_fails() {
    let (site, _project, proxy) = site_with_proxy().await;
    let session = session(&site, "lab");
    limits(&session).await.unwrap();
    let logins = || (proxy.calls(|call| call.is("POST", "/auth/tokens")).len(), proxy.tokens().len());

    skip(7 * 24 * 3600).await;
    proxy.plan("POST", "/auth/tokens", Mishap::Refuse { code: 500, message: "no database" });
    limits(&session).await.unwrap();
    limits(&session).await.unwrap();
    assert_eq!(logins(), (2, 1));

    skip(30).await;
    limits(&session).await.unwrap();
    assert_eq!(logins(), (3, 2));
}

#[tokio::test]
async fn an_image_is_found_by_a_name_with_a_colon_and_by_a_pattern() {
    let (site, project) = site_with_project().await;
    let fields = json!({"name": "ubuntu:22.04 LTS", "disk_format": "raw", "container_format": "bare"});
    let image = project.member.call("glance", "POST", "/images", Some(fields)).await.unwrap();
    project.member.upload(image["id"].as_str().unwrap()).await;
    for (name, is_found) in [("ubuntu:22.04 LTS", true), ("ubuntu:22.04*", true), ("ubuntu:24.04*", false)] {
        site.configure(
            &config("cloud: lab", "", &[("small", "")]).replace("lab-image", &format!("'{name}'")),
        );
        let (_, out, _) = site.run(&["doctor"]).await;
        assert_eq!(out.contains("the project has its flavor, image and networks"), is_found, "{name}: {out}");
    }
}
