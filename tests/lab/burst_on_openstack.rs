//! Fifty servers at once. Tests start in the order of their names, so this one has OpenStack to itself while the
//! Kubernetes tests run, and keeps few others waiting.

use std::time::Duration;

use serde_json::json;

use crate::harness::cloud::Project;
use crate::harness::cloud_proxy::CloudProxy;
use crate::harness::{Site, within};
use crate::openstack::servers::config;

#[tokio::test]
async fn fifty_launches_share_one_listing_a_second() {
    let mut site = Site::new().await;
    let mut project = Project::alone(&mut site).await;
    let proxy = CloudProxy::install(&mut project, &site).await;
    project.set_quota("nova", json!({"instances": 50, "cores": 50})).await;
    // The lab's Nova is one process, and takes its time over fifty.
    let provider = "cloud: lab-private, call-timeout: 300";
    let _launcher = site.start(&config(provider, "", &[("small", "")])).await;
    for _ in 0..50 {
        site.zuul.submit(&["small"]).await;
    }
    // The first is ready only once Nova has taken nearly all of them.
    let mut ready = 0;
    while ready < 50 {
        ready = within(Duration::from_secs(300), "another ready node", async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let count = site.zuul.nodes().await.iter().filter(|(_, node)| node["state"] == "ready").count();
            (count > ready).then_some(count)
        })
        .await;
    }

    let listings = proxy.calls(|call| call.is("GET", "/servers/detail"));
    assert!(listings.iter().any(|call| call.query.contains("changes-since")), "{listings:?}");
    for pair in listings.windows(2) {
        assert!(pair[1].at - pair[0].at >= Duration::from_secs(1), "{pair:?}");
    }
    let whole = listings.iter().filter(|call| !call.query.contains("changes-since")).count();
    let seconds = listings[0].at.elapsed().as_secs();
    assert!(whole as u64 <= 1 + seconds / 45, "{whole} whole listings in {seconds} s");
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 50);
    let direct = proxy.calls(|call| call.is("GET", "/servers/*") && !call.is("GET", "/detail"));
    assert!(direct.is_empty(), "{direct:?}");
}
