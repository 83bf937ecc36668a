//! The sweeps of servers, ports and floating IPs.

use std::time::Duration;

use serde_json::{Value, json};

use super::servers::config;
use super::*;
use crate::harness::cloud::id;
use crate::harness::eventually;

/// A server that no launcher made. Gives its id and its port's, once it runs.
pub async fn foreign_server(project: &Project, flavor: &str, metadata: Value) -> (String, String) {
    let user = &project.member;
    let fields = json!({
        "name": "foreign", "metadata": metadata,
        "flavorRef": user.id_of("nova", "flavor", flavor).await,
        "imageRef": user.id_of("glance", "image", "lab-image").await,
        "networks": [{"uuid": user.id_of("neutron", "network", "lab-net").await}],
    });
    let server = id(&user.create("nova", "server", fields).await);
    until_running(project, &server).await;
    let port = id(&user.list("neutron", &format!("/ports?device_id={server}")).await[0]);
    (server, port)
}

pub async fn until_running(project: &Project, server: &str) {
    let user = &project.member;
    eventually("the server to run", async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        (user.get("nova", &format!("/servers/{server}")).await?["server"]["status"] == "ACTIVE").then_some(())
    })
    .await;
}

#[tokio::test]
async fn leaks_are_swept_and_what_others_use_is_not() {
    let (site, project) = site_with_project().await;
    let tags = |provider: &str| json!({"nodepool_provider_name": provider, "nodepool_node_id": "0000000099"});
    let ((leak, leak_port), (other, other_port)) = tokio::join!(
        foreign_server(&project, "lab.small", tags(&site.name)),
        foreign_server(&project, "lab.small", tags("another")),
    );
    let user = &project.member;
    let public = user.id_of("neutron", "network", "public").await;
    let mut addresses = Vec::new();
    for port in [Some(&other_port), Some(&leak_port), None] {
        let fields = json!({"floating_network_id": public, "port_id": port});
        addresses.push(id(&user.create("neutron", "floatingip", fields).await));
    }
    let network = user.id_of("neutron", "network", "lab-net").await;
    let mut ports = Vec::new();
    for device in [&*other, "", "5c0ffee0-0000-4000-8000-000000000000"] {
        let fields = json!({"network_id": network, "device_id": device, "device_owner": "compute:nova"});
        let port = user.create("neutron", "port", fields).await;
        assert_eq!(port["status"], "DOWN");
        ports.push(id(&port));
    }
    let fields = json!({"network_id": project.add_network("own").await, "device_owner": "compute:nova"});
    let guests = id(&project.admin.create("neutron", "port", fields).await);

    let provider = "cloud: lab, clean-floating-ips: true, port-cleanup-interval: 1";
    let launcher = site.start(&config(provider, "", &[("small", "")])).await;
    launcher.wait_for_log(&format!("Deleted {leak}, a leak")).await;
    launcher.wait_for_log("Deleted the unattached floating IP").await;
    assert_eq!(Vec::from_iter(user.list("neutron", "/floatingips").await.iter().map(id)), addresses[..1]);
    // Ports go in the second round, a minute after the first.
    launcher.wait_for_logs("which is down and has no server", 2).await;

    let mut left = Vec::from_iter(project.leftovers().await.into_iter().map(|(_, path)| path));
    let mut kept = [
        ("servers", &other),
        ("floatingips", &addresses[0]),
        ("ports", &other_port),
        ("ports", &ports[0]),
        ("ports", &guests),
    ]
    .map(|(kind, id)| format!("/{kind}/{id}"));
    left.sort();
    kept.sort();
    assert_eq!(left, kept);
}
