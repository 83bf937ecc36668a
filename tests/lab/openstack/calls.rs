//! What a session does with each call: endpoints, paging, overload and rate limits.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use slipway_driver::ErrorKind;
use slipway_openstack::session::{Call, Service};

use super::login::{change, limits, session, skip};
use super::servers::config;
use super::{site_with_project, site_with_proxy};
use crate::harness::proxy::Mishap;

#[tokio::test]
async fn every_service_is_found_with_its_microversions() {
    let (site, _project) = site_with_project().await;
    let session = session(&site, "lab");
    for (service, key, least) in [
        (Service::Compute, "servers", Some((2, 67))),
        (Service::Volume, "volumes", Some((3, 60))),
        (Service::Container, "capsules", None),
        (Service::Network, "ports", None),
        (Service::Image, "images", None),
    ] {
        let (_, date) = session.pages_dated(Call::get(service, &[key]), key).await.unwrap();
        let most = session.max_microversion(service).await.unwrap();
        assert!(date.is_some() && most >= least, "{service}: {most:?}");
    }
    let too_new =
        session.send(Call::get(Service::Compute, &["limits"]).microversion(2, 255)).await.unwrap_err();
    assert!(too_new.to_string().starts_with("Version 2.255 is not supported"), "{too_new}");
}

#[tokio::test]
async fn an_override_replaces_a_service_that_the_catalog_lacks() {
    let (site, mut project, proxy) = site_with_proxy().await;
    proxy.hide("nova");
    let refusal = limits(&session(&site, "lab")).await.unwrap_err();
    assert_eq!(refusal.to_string(), "cloud lab has no compute service");
    change(&site, &mut project, "compute_endpoint_override", json!(format!("{}/nova", proxy.url)));
    assert!(session(&site, "lab").max_microversion(Service::Compute).await.unwrap().is_some());
}

#[tokio::test]
async fn a_listing_has_all_its_pages_or_fails() {
    let (site, project, proxy) = site_with_proxy().await;
    proxy.set_page_size(1);
    let session = session(&site, "lab");
    for name in ["one", "two"] {
        let image = json!({"name": name, "visibility": "private"});
        project.member.call("glance", "POST", "/images", Some(image)).await.unwrap();
    }
    for (name, service, key, query) in [
        ("nova", Service::Compute, "flavors", ("minRam", "0")),
        ("neutron", Service::Network, "networks", ("status", "ACTIVE")),
        ("glance", Service::Image, "images", ("visibility", "private")),
    ] {
        let whole = project.member.list(name, &format!("/{key}?{}={}", query.0, query.1)).await;
        let paged = session.pages(Call::get(service, &[key]).query(query.0, query.1), key).await.unwrap();
        assert!(whole.len() > 1 && paged.len() == whole.len(), "{paged:#?}");
        assert!(whole.iter().all(|one| paged.iter().any(|other| one["id"] == other["id"])), "{paged:#?}");
    }

    // This call ignores markers.
    let things =
        async || session.pages(Call::get(Service::Compute, &["limits"]), "things").await.unwrap_err();
    assert_eq!(things().await.to_string(), "the reply has no list of things");
    proxy.always("GET", "/limits", || {
        Mishap::MutateReply(|it| *it = json!({"things": [], "next": "?marker=1"}))
    });
    assert_eq!(things().await.to_string(), "the list of things does not end");
}

#[tokio::test]
async fn only_a_call_that_had_no_effect_is_repeated() {
    let (site, project, proxy) = site_with_proxy().await;
    let session = session(&site, "lab");
    let create =
        async || session.send(Call::post(Service::Network, &["networks"], json!({"network": {}}))).await;
    let posts = || proxy.calls(|call| call.is("POST", "/networks"));

    proxy.plan("POST", "/networks", Mishap::Overload { code: 429, retry_after: 1 });
    create().await.unwrap();
    assert!(posts()[1].at - posts()[0].at >= Duration::from_secs(1));

    proxy.plan("POST", "/networks", Mishap::Refuse { code: 500, message: "the database\nis gone" });
    let fault = create().await.unwrap_err();
    assert_eq!((fault.kind(), &*fault.to_string()), (ErrorKind::Outage, "the database is gone"));

    proxy.plan("POST", "/networks", Mishap::HangUp);
    assert_eq!(create().await.unwrap_err().kind(), ErrorKind::Outage);
    let made = project.member.list("neutron", &format!("/networks?project_id={}", project.id)).await;
    assert_eq!((posts().len(), made.len()), (4, 2));
}

#[tokio::test]
async fn a_silent_call_ends_at_the_api_timeout_and_delays_no_other() {
    let (site, mut project, proxy) = site_with_proxy().await;
    change(&site, &mut project, "api_timeout", json!(600));
    let session = session(&site, "lab");
    let _held = proxy.hold("GET", "/limits");
    let (silent, ()) = tokio::join!(limits(&session), async {
        proxy.wait_for("the held call", |call| call.is("GET", "/limits")).await;
        limits(&session).await.unwrap();
        skip(600).await;
    });
    let expected = format!("the compute service at {}: no answer within 600 s", proxy.url);
    assert_eq!(silent.unwrap_err().to_string(), expected);
}

#[tokio::test]
async fn a_providers_call_timeout_comes_before_the_api_timeout() {
    let (site, mut project, proxy) = site_with_proxy().await;
    change(&site, &mut project, "api_timeout", json!(600));
    let _held = proxy.hold("POST", "/auth/tokens");
    let launcher = site.start(&config("cloud: lab, call-timeout: 2", "", &[("small", "")])).await;
    launcher.wait_for_log("no answer within 2 s").await;
}

#[tokio::test]
async fn a_services_rate_limit_holds_back_that_service_alone() {
    let (site, mut project) = site_with_project().await;
    change(&site, &mut project, "rate_limit", json!({"compute": 2, "image": 0.001}));
    let session = session(&site, "lab");
    let images = || session.send(Call::get(Service::Image, &["images"]));
    images().await.unwrap();
    let start = std::time::Instant::now();
    tokio::select! {
        _ = images() => panic!("the second call to Glance was not held back"),
        answers = join_all((0..5).map(|_| limits(&session))) => assert!(answers.iter().all(Result::is_ok)),
    }
    assert!(start.elapsed() >= Duration::from_secs(2));
}
