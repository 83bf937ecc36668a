//! Clouds that are full, whether or not they say so beforehand.

use serde_json::json;

use super::servers::config;
use super::strays::foreign_server;
use super::*;
use crate::harness::until;

#[tokio::test]
async fn what_others_use_is_taken_from_the_limits_of_a_cloud_without_cinder() {
    let (site, project, proxy) = site_with_proxy().await;
    proxy.hide("cinder");
    proxy.set_page_size(2);
    project.set_quota("nova", json!({"cores": 3})).await;
    foreign_server(&project, "lab.medium", json!({})).await;
    let labels = [("small", ""), ("volume", "boot-from-volume: true")];
    let _launcher = site.start(&config("cloud: lab-private", "", &labels)).await;

    let first = site.zuul.get(&["small"]).await;
    let second = site.zuul.submit(&["small"]).await;
    until("the pool to pause", async || site.zuul.pools().await[0]["paused"] == true).await;
    site.zuul.give_back(&first).await;
    site.zuul.wait_for(&second, "fulfilled").await;
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 2, "Nova had to refuse one");
}

#[tokio::test]
async fn quota_errors_in_disguise_make_the_request_wait() {
    let (site, project) = site_with_project().await;
    project.set_quota("neutron", json!({"port": 0})).await;
    project.set_quota("cinder", json!({"gigabytes": 1})).await;
    let labels = [("volume", "boot-from-volume: true, volume-size: 2")];
    let config = config("cloud: lab, launch-retries: 1", "ignore-provider-quota: true", &labels);
    let launcher = site.start(&config).await;
    let request = site.zuul.submit(&["volume"]).await;

    for (words, service, more) in [
        ("number of ports exceeded", "neutron", json!({"port": 5})),
        ("exceeds allowed gigabytes quota", "cinder", json!({"gigabytes": 10})),
    ] {
        launcher.wait_for_log(words).await;
        project.set_quota(service, more).await;
    }
    let lease = site.zuul.take(&request).await;
    until("the dead nodes to go", async || site.zuul.nodes().await.len() == 1).await;
    let servers = project.member.list("nova", "/servers").await;
    assert_eq!(Vec::from_iter(servers.iter().map(|it| &it["id"])), [&lease.nodes[0]["external_id"]]);
}

#[tokio::test]
async fn a_run_of_no_valid_host_pauses_the_pool_and_keeps_even_an_old_request() {
    let (site, project) = site_with_project().await;
    let launcher = site
        .start(&config("cloud: lab-private", "", &[("huge", "flavor-name: lab.nohost, console-log: true")]))
        .await;
    let old = json!({"created_time": crate::harness::now() - 3600.0});
    let request = site.zuul.submit_with("200", &["huge"], old).await;
    assert!(launcher.wait_for_log("The circuit breaker for label huge").await.contains("No valid host"));
    assert_eq!(launcher.lines_with("Launch attempt 2"), [""; 0]);
    launcher.wait_for_log("has no console log").await;
    until("the pool to pause", async || site.zuul.pools().await[0]["paused"] == true).await;
    assert_eq!(site.zuul.request(&request).await["declined_by"].as_array().map_or(0, Vec::len), 0);
    site.zuul.cancel(&request).await;
    until("its nodes to go", async || site.zuul.nodes().await.is_empty()).await;
    project.wait_until_empty().await;
}

#[tokio::test]
async fn no_server_boots_without_room_for_its_floating_ip() {
    let (site, project, proxy) = site_with_proxy().await;
    project.set_quota("neutron", json!({"floatingip": 0})).await;
    let launcher = site.start(&config("cloud: lab, launch-retries: 1", "", &[("small", "")])).await;
    let requests = [site.zuul.submit(&["small"]).await, site.zuul.submit(&["small"]).await];
    assert!(launcher.wait_for_log("The circuit breaker").await.ends_with("is at 0 of 0"));
    project.set_quota("neutron", json!({"floatingip": 1})).await;
    launcher.wait_for_log("is at 1 of 1").await;
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 1);
    let is_served = async |id| site.zuul.request(id).await["state"] == "fulfilled";
    until("one to be served", async || is_served(&requests[0]).await || is_served(&requests[1]).await).await;
    let first = usize::from(!is_served(&requests[0]).await);
    site.zuul.give_back(&site.zuul.take(&requests[first]).await).await;
    site.zuul.take(&requests[1 - first]).await;
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 2);
}
