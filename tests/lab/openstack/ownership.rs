//! The ownership of servers: beside another site, after Nodepool, and after a change of region.

use serde_json::{Value, json};
use zookeeper_client::CreateMode;

use super::capsules::{self, SMALL, with_servers};
use super::login::change;
use super::servers::{config, server_of};
use super::strays::{floating_ip, foreign_server, paths};
use super::*;
use crate::harness::now;

#[tokio::test]
async fn two_sites_share_a_project_and_a_providers_name() {
    let (site, project) = site_with_project().await;
    let mut copy = Site::new().await;
    copy.env.push(("OS_CLIENT_CONFIG_FILE".into(), project.install(&copy).display().to_string()));
    let file = with_servers(&capsules::config("", SMALL)).replace("SITE", &site.name);
    let both = async |site: &Site| {
        let requests = [site.zuul.submit(&["server"]).await, site.zuul.submit(&["capsule"]).await];
        [site.zuul.take(&requests[0]).await, site.zuul.take(&requests[1]).await]
    };
    let _first = site.start(&file).await;
    let running = both(&site).await;
    let before = paths(&project).await;

    let second = copy.start(&file).await;
    second.wait_for_log("has unclaimed resources (2)").await;
    for (lease, namesake) in both(&copy).await.iter().zip(&running) {
        assert_eq!(lease.ids, namesake.ids);
        assert_ne!(lease.nodes[0]["external_id"], namesake.nodes[0]["external_id"]);
        copy.zuul.give_back(lease).await;
    }
    for lease in &running {
        copy.zuul.wait_until_gone(&lease.ids[0]).await;
    }
    assert_eq!(paths(&project).await, before);
}

#[tokio::test]
async fn a_server_without_a_stamp_is_used_and_deleted_only_by_a_record_without_one() {
    let (site, project) = site_with_project().await;
    let tags = |node: &str| json!({"nodepool_provider_name": site.name, "nodepool_node_id": node});
    let ((old, port), (stranger, strangers_port)) = tokio::join!(
        foreign_server(&project, "lab.small", tags("0000000000")),
        foreign_server(&project, "lab.small", tags("0000000001")),
    );
    let nodepools = floating_ip(&project, json!({"port_id": port})).await;
    floating_ip(&project, json!({"description": format!("Node 0000000000 of provider {}", site.name)})).await;
    let record = |state: &str, server: &str, site_id: Value| {
        json!({
            "state": state, "state_time": now(), "created_time": now(), "type": ["small"], "external_id": server,
            "provider": site.name, "pool": site.name, "cloud": "lab", "slipway_site": site_id,
            "public_ipv4": nodepools["floating_ip_address"],
        })
    };
    for record in [record("ready", &old, Value::Null), record("used", &stranger, json!("this"))] {
        let data = record.to_string();
        site.zuul.create("/nodepool/nodes/", data.as_bytes(), CreateMode::PersistentSequential).await;
    }

    let _launcher = site.start(&config("cloud: lab", "", &[("small", "")])).await;
    let lease = site.zuul.get(&["small"]).await;
    assert_eq!(lease.nodes[0]["external_id"], old);
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone("0000000000").await;
    site.zuul.wait_until_gone("0000000001").await;
    assert_eq!(paths(&project).await, [format!("/ports/{strangers_port}"), format!("/servers/{stranger}")]);
}

#[tokio::test]
async fn a_region_must_be_chosen_and_a_node_is_deleted_in_its_own() {
    let (site, mut project, proxy) = site_with_proxy().await;
    proxy.add_second_region();
    change(&site, &mut project, "region_name", Value::Null);
    let file = config("cloud: lab", "auto-floating-ip: false", &[("small", "")]);
    change(&site, &mut project, "private", json!(true));
    let launcher = site.start(&file).await;
    launcher.wait_for_log("the catalog has the regions RegionOne, Two; choose one").await;
    assert!(proxy.calls(|call| !call.path.starts_with("/keystone")).is_empty());

    change(&site, &mut project, "region_name", json!("RegionOne"));
    let lease = site.zuul.get(&["small"]).await;
    assert_eq!(lease.nodes[0]["region"], "RegionOne");
    launcher.stop().await;

    change(&site, &mut project, "region_name", json!("Two"));
    let launcher = site.start(&file).await;
    site.zuul.give_back(&lease).await;
    launcher.wait_for_log("the node is in cloud lab, region RegionOne").await;
    assert_eq!(server_of(&project, &lease.nodes[0]).await.unwrap()["status"], "ACTIVE");

    change(&site, &mut project, "regions", json!(["Two", "RegionOne"]));
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    let deletions = proxy.calls(|call| call.method == "DELETE");
    assert!(deletions.iter().all(|call| call.path.starts_with("/nova")), "{deletions:?}");
    assert_eq!(project.leftovers().await, []);
}
