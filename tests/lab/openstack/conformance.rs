//! Nova and Zun keep the promises of a `Cloud`. What follows from those is tested on the fake cloud.

use std::sync::Arc;

use slipway_cloud::conformance;
use slipway_driver::LaunchSpec;
use slipway_openstack::config::Provider;
use slipway_openstack::region::clouds;

use super::capsules::SMALL;
use super::login::session;
use super::servers::config;
use super::{site_with_project, site_with_proxy};

#[tokio::test]
async fn nova_and_zun_conform() {
    let (site, project) = site_with_project().await;
    let text = format!(
        "cloud: lab
cloud-images: [{{name: lab-image}}]
pools:
  - name: main
    host-key-checking: false
    networks: [lab-net]
    auto-floating-ip: false
    labels: [{{name: server, cloud-image: lab-image, flavor-name: lab.small}}, {{name: capsule, type: capsule, {SMALL}}}]"
    );
    let (provider, findings) = slipway_yaml::read("f", &text, |root| Provider::read(&"sky".into(), root));
    let provider = Arc::new(provider.unwrap_or_else(|| panic!("{findings:?}")));
    let (nova, zun, _) = clouds(&provider, &Arc::new(session(&site, "lab-private")));
    let launch = |label: &str| LaunchSpec::sample(&"main".into(), &label.into());
    conformance::check(nova, launch("server")).await.unwrap();
    conformance::check(zun, launch("capsule")).await.unwrap();
    project.wait_until_empty().await;
}

#[tokio::test]
async fn launches_follow_their_servers_by_novas_list_of_changes() {
    let (site, _project, proxy) = site_with_proxy().await;
    let _launcher = site.start(&config("cloud: lab-private", "", &[("small", "")])).await;
    site.zuul.get(&["small"; 3]).await;
    let listings = proxy.calls(|call| call.is("GET", "/servers/detail"));
    assert!(listings.iter().any(|call| call.query.contains("changes-since")), "{listings:?}");
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 3);
    let direct = proxy.calls(|call| call.is("GET", "/servers/*") && !call.is("GET", "/detail"));
    assert!(direct.is_empty(), "{direct:?}");
}
