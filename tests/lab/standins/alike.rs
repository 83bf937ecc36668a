//! What machines, container groups and instances all do.

use serde_json::json;

use super::{Kind, Setup};
use crate::harness::Site;
use crate::harness::sshd::Sshd;

async fn is_reached_and_leaves_nothing(mut it: Setup) {
    let sshd = Sshd::start(&["ed25519"]).await;
    it.set_access(json!({"connection-port": sshd.port}));
    it.pool["host-key-checking"] = json!(true);
    let _launcher = it.start().await;
    // Three fill more than a page.
    let lease = it.site.zuul.get(&["node"; 3]).await;
    for (id, node) in lease.ids.iter().zip(&lease.nodes) {
        assert_eq!(
            json!([node["external_id"], node["interface_ip"], node["host_keys"], node["resources"]["cores"]]),
            json!([format!("np{id}"), "127.0.0.1", sshd.keys, 2])
        );
        assert!(it.account.has(&format!("np{id}")).await);
    }
    it.site.zuul.give_back(&lease).await;
    it.until_nothing_is_left().await;
}

async fn loses_no_job_and_leaks_nothing_to_faults(it: Setup) {
    let (method, path) = it.creation();
    let error = json!({"error": {"code": "InternalServerError", "message": "oops"}});
    it.account
        .inject(json!([
            {"method": method, "path": path, "times": 1, "status": 429, "headers": {"Retry-After": "1"}},
            {"method": method, "path": path, "times": 2, "lose": true},
            {"method": method, "path": path, "times": 1, "status": 500, "body": error},
            {"method": "GET", "path": "/np[0-9]+$", "times": 1, "status": 200, "body": "<html>a proxy</html>"},
            {"method": "DELETE", "path": "", "times": 1, "status": 502, "body": "bad gateway"},
            {"method": "DELETE", "path": "", "times": 1, "lose": true},
        ]))
        .await;
    let _launcher = it.start().await;
    for _ in 0..2 {
        let lease = it.site.zuul.get(&["node"]).await;
        it.site.zuul.give_back(&lease).await;
    }
    it.until_nothing_is_left().await;
}

async fn fails_with_the_clouds_reason_and_leaves_nothing(it: Setup) {
    it.account.set(json!({"fail": {"code": "Unheard", "message": "the host is on fire"}})).await;
    let _launcher = it.start().await;
    let reason = it.reason_for_failing("node").await;
    assert!(reason.contains("3 times") && reason.contains("the host is on fire"), "{reason}");
    it.until_nothing_is_left().await;
}

async fn waits_within_the_regions_quota(it: Setup) {
    let quota = match it.kind {
        Kind::Machine => "standardDSv3Family",
        Kind::Group => "StandardCores",
        Kind::Instance => "N2_CPUS",
    };
    it.account.set(json!({"limits": {quota: 3}})).await;
    let launcher = it.start().await;
    let (first, waiting) = (it.site.zuul.get(&["node"]).await, it.site.zuul.submit(&["node"]).await);
    launcher.wait_for_log(&format!("{quota} is at 2 of 3")).await;
    it.site.zuul.give_back(&first).await;
    it.site.zuul.take(&waiting).await;
    assert_eq!(it.creations().await.len(), 2);
}

/// Each site's first node has the same name.
async fn leaves_another_sites_namesake_alone(it: Setup) {
    let other = Setup::in_account(it.kind, &it.site.name, Site::new().await);
    let _launchers = tokio::join!(it.start(), other.start());
    let theirs = other.site.zuul.get(&["node"]).await;
    let before = it.account.resources().await;
    let ours = it.site.zuul.get(&["node"]).await;
    assert_ne!(ours.ids, theirs.ids);
    it.site.zuul.give_back(&ours).await;
    it.site.zuul.wait_until_gone(&ours.ids[0]).await;
    assert_eq!(it.account.resources().await, before);
    let made = it.creations().await.into_iter().filter(|call| call["status"].as_u64() < Some(300));
    assert_eq!(made.count(), 2);
}

async fn is_deleted_where_it_was_made(mut it: Setup) {
    let launcher = it.start().await;
    let lease = it.site.zuul.get(&["node"]).await;
    launcher.stop().await;
    let key = if it.kind == Kind::Instance { "project" } else { "subscription-id" };
    it.provider[key] = json!(format!("{}-new", it.site.name));
    let _launcher = it.start().await;
    it.site.zuul.give_back(&lease).await;
    it.until_nothing_is_left().await;
}

macro_rules! for_each_kind {
    ($($test:ident),*) => {
        $(mod $test {
            use super::{Kind, Setup};

            #[tokio::test]
            async fn azure_machine() {
                super::$test(Setup::new(Kind::Machine).await).await;
            }

            #[tokio::test]
            async fn azure_group() {
                super::$test(Setup::new(Kind::Group).await).await;
            }

            #[tokio::test]
            async fn gce_instance() {
                super::$test(Setup::new(Kind::Instance).await).await;
            }
        })*
    };
}

for_each_kind!(
    is_reached_and_leaves_nothing,
    loses_no_job_and_leaks_nothing_to_faults,
    fails_with_the_clouds_reason_and_leaves_nothing,
    waits_within_the_regions_quota,
    leaves_another_sites_namesake_alone,
    is_deleted_where_it_was_made
);
