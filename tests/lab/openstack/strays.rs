//! What a deletion or the sweep takes along, and what it leaves.

use std::time::Duration;

use serde_json::{Value, json};
use zookeeper_client::CreateMode;

use super::servers::{config, server_of};
use super::*;
use crate::harness::cloud::id;
use crate::harness::proxy::Mishap;
use crate::harness::{eventually, until};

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

/// The tags of a node that this site has made and forgotten.
pub async fn leak_tags(site: &Site) -> Value {
    const SITE: &str = "/slipway/v1/site/id";
    if site.zuul.raw(SITE).await.is_none() {
        site.zuul.create(SITE, br#"{"id": "this"}"#, CreateMode::Persistent).await;
    }
    let record = site.zuul.create("/nodepool/nodes/", b"", CreateMode::PersistentSequential).await;
    site.zuul.delete(&record).await;
    json!({
        "nodepool_provider_name": site.name, "nodepool_node_id": record.rsplit('/').next(),
        "slipway_site": site.zuul.read(SITE).await.unwrap()["id"], "slipway_record": "1",
    })
}

pub async fn floating_ip(project: &Project, mut fields: Value) -> Value {
    fields["floating_network_id"] = project.member.id_of("neutron", "network", "public").await.into();
    project.member.create("neutron", "floatingip", fields).await
}

/// Gives its path.
async fn port(project: &Project, mut fields: Value) -> String {
    fields["network_id"] = project.member.id_of("neutron", "network", "lab-net").await.into();
    format!("/ports/{}", id(&project.member.create("neutron", "port", fields).await))
}

/// All that the project has, sorted.
pub async fn paths(project: &Project) -> Vec<String> {
    sorted(project.leftovers().await.into_iter().map(|(_, path)| path).collect())
}

fn sorted(mut paths: Vec<String>) -> Vec<String> {
    paths.sort();
    paths
}

async fn until_gone(project: &Project, service: &str, path: &str) {
    until(&format!("{path} to go"), async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        project.member.get(service, path).await.is_none()
    })
    .await;
}

/// Updates the project's only port or floating IP. Gives what it was.
async fn update_the(project: &Project, kind: &str, fields: Value) -> Value {
    let it = project.member.list("neutron", &format!("/{kind}s")).await.remove(0);
    project
        .member
        .call("neutron", "PUT", &format!("/{kind}s/{}", id(&it)), Some(json!({kind: fields})))
        .await;
    it
}

#[tokio::test]
async fn leaks_are_swept_and_what_others_use_is_not() {
    let (site, project) = site_with_project().await;
    let (user, labels) = (&project.member, [("volume", "boot-from-volume: true, volume-size: 1")]);
    let launcher = site.start(&config("cloud: lab", "", &labels)).await;
    let lease = site.zuul.get(&["volume"]).await;
    launcher.stop().await;

    // The record and the server go, and leave a port, an address and a volume that is still attached.
    site.zuul.give_back(&lease).await;
    let record = format!("/nodepool/nodes/{}", lease.ids[0]);
    site.zuul.delete(&format!("{record}/lock")).await;
    site.zuul.delete(&record).await;
    let address = update_the(&project, "floatingip", json!({"port_id": null})).await;
    let own_port = update_the(&project, "port", json!({"device_id": ""})).await;
    let boot_volume = user.list("cinder", "/volumes/detail").await.remove(0);
    let server = lease.nodes[0]["external_id"].as_str().unwrap();
    user.call("nova", "DELETE", &format!("/servers/{server}"), None).await.unwrap();
    until_gone(&project, "nova", &format!("/servers/{server}")).await;
    until_gone(&project, "cinder", &format!("/volumes/{}", id(&boot_volume))).await;
    let marked_volume = async || {
        let fields = json!({"size": 1, "metadata": boot_volume["metadata"]});
        id(&user.create("cinder", "volume", fields).await)
    };
    let (volume, restored_backup) = (marked_volume().await, marked_volume().await);
    let path = format!("/volumes/{volume}");
    until("the volume", async || user.get("cinder", &path).await.unwrap()["volume"]["status"] == "available")
        .await;
    let own_id = json!({"metadata": {"slipway_volume": volume}});
    user.call("cinder", "POST", &format!("{path}/metadata"), Some(own_id)).await.unwrap();
    user.create("cinder", "attachment", json!({"volume_uuid": volume, "instance_uuid": server})).await;

    let theirs = format!("Node {} of provider {}, site other, record 1", lease.ids[0], site.name);
    let unclaimed = id(&floating_ip(&project, json!({"description": theirs})).await);
    let reserved = format!("/floatingips/{}", id(&floating_ip(&project, json!({})).await));
    let kept = sorted(vec![
        port(&project, json!({})).await,
        port(
            &project,
            json!({"device_id": uuid::Uuid::new_v4().to_string(), "device_owner": "compute:nova"}),
        )
        .await,
        format!("/volumes/{restored_backup}"),
        format!("/floatingips/{unclaimed}"),
        reserved.clone(),
    ]);

    let report: Value = serde_json::from_str(&site.run(&["leaks", "--json"]).await.1).unwrap();
    let names =
        |list: &str| Value::from_iter(report[list].as_array().unwrap().iter().map(|it| it["name"].clone()));
    assert_eq!(names("leaks"), json!([own_port["id"], address["id"], volume]));
    assert_eq!(names("unclaimed"), json!([unclaimed]));

    let launcher = site.start(&config("cloud: lab", "", &labels)).await;
    until_gone(&project, "cinder", &path).await;
    for kind in ["ports", "floatingips", "volumes"] {
        let line = format!("slipway_leaks_swept_total{{provider=\"{}\",kind=\"{kind}\"}} 1\n", site.name);
        until(&line, async || launcher.get("/metrics").await.body.contains(&line)).await;
    }
    assert_eq!(paths(&project).await, kept);

    site.configure(&config("cloud: lab, clean-floating-ips: true", "", &labels));
    launcher.wait_for_log("Deleted the unattached floating IP").await;
    assert_eq!(paths(&project).await, Vec::from_iter(kept.into_iter().filter(|path| *path != reserved)));
}

#[tokio::test]
async fn a_server_goes_while_neutron_is_away_and_then_takes_only_its_own_ports_and_addresses() {
    let (site, project, proxy) = site_with_proxy().await;
    let launcher = site.start(&config("cloud: lab", "", &[("small", "")])).await;
    let lease = site.zuul.get(&["small"]).await;
    let own = update_the(&project, "floatingip", json!({"port_id": null})).await;
    let admins = id(&floating_ip(&project, json!({"port_id": own["port_id"]})).await);

    proxy.always("GET", "/ports", || Mishap::BareNotFound);
    proxy.always("GET", "/floatingips", || Mishap::BareNotFound);
    site.zuul.give_back(&lease).await;
    launcher.wait_for_log("Deletion attempt 1 failed").await;
    assert_eq!(server_of(&project, &lease.nodes[0]).await, None);

    // Nova would have failed to delete the one, and to detach the other.
    let server = &lease.nodes[0]["external_id"];
    port(&project, json!({"device_id": server, "device_owner": "compute:nova"})).await;
    let lent = port(&project, json!({"device_id": server, "name": "lent"})).await;
    proxy.mend();
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(paths(&project).await, [format!("/floatingips/{admins}"), lent.clone()]);

    // A build that was cut short can make its port later still. A new session lists at once.
    let late = port(&project, json!({"device_id": server, "device_owner": "compute:nova"})).await;
    site.configure(&(config("cloud: lab", "", &[("small", "")]) + "zookeeper-timeout: 20"));
    until_gone(&project, "neutron", &late).await;
    assert!(project.member.get("neutron", &lent).await.is_some());
}

#[tokio::test]
async fn a_soft_deleted_server_is_forced_to_give_up_its_port_and_volume() {
    let (site, project) = site_with_project().await;
    let label = "boot-from-volume: true, volume-size: 1, instance-properties: {lab-soft-delete: 'yes'}";
    let launcher = site.start(&config("cloud: lab-private", "", &[("soft", label)])).await;
    let lease = site.zuul.get(&["soft"]).await;
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(server_of(&project, &lease.nodes[0]).await, None);
    assert_eq!(launcher.lines_with("Forcing the deletion").len(), 1);
    project.wait_until_empty().await;
}

#[tokio::test]
async fn leaks_says_when_one_service_cannot_be_listed() {
    let (site, _project, proxy) = site_with_proxy().await;
    site.start(&config("cloud: lab", "", &[("small", "")])).await.wait_for_log("Registered pool").await;
    proxy.always("GET", "/floatingips", || Mishap::Refuse { code: 500, message: "the database is away" });
    let (code, _, errors) = site.run(&["leaks"]).await;
    assert!(code == 1 && errors.contains("the database is away"), "{errors}");
}
