//! What a release left behind is taken over whole.
//!
//! `931651f.json` has the persistent znodes and the objects of a launcher of that commit, which was killed with
//! nodes in use, held, used, spare and building. Credentials and all that the cluster fills in are left out.

use std::process::Stdio;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, PostParams};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{leaks, name, tree, uid};
use crate::harness::{Site, lab, now, until};
use crate::scheduling::config;

const PENDING: &str = "200-0000000005";

async fn restore(site: &Site) -> Value {
    let left: Value =
        serde_json::from_str(&include_str!("931651f.json").replace("SITE", &site.name)).unwrap();
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": left["objects"]});
    let file = site.write("objects.json", &objects.to_string());
    let create = Command::new(lab("KUBECTL")).args(["create", "-f"]).arg(file).stdout(Stdio::null()).status();
    assert!(create.await.unwrap().success());
    let data = |record: &Value| if record.is_null() { Vec::new() } else { record.to_string().into_bytes() };
    let znodes =
        left["znodes"].as_object().unwrap().iter().map(|(path, record)| (path.clone(), data(record)));
    tree::restore(&site.zuul, &znodes.collect()).await;
    left["znodes"].clone()
}

#[tokio::test]
async fn a_tree_and_pods_of_the_last_release_are_used_and_deleted() {
    let site = Site::new().await;
    let znodes = restore(&site).await;
    let [in_use, held, used, spare, building] = [0, 1, 2, 3, 4].map(|number| format!("{number:010}"));
    let path = |id: &str| format!("/nodepool/nodes/{id}");
    let namespace = |id: &str| name(&znodes[path(id)]);
    let pods = |id: &str| Api::<Pod>::namespaced(site.cluster.client.clone(), &namespace(id));
    let lock = site.zuul.lock(&format!("{}/lock", path(&in_use))).await;
    // A failure is kept for a week.
    site.zuul.patch("/slipway/v1/failures/200-0000000004", json!({"time": now()})).await;
    let is_ready =
        |pod: Pod| pod.status?.conditions?.into_iter().find(|it| it.type_ == "Ready" && it.status == "True");
    until("the spare pod to run", async || is_ready(pods(&spare).get("pod").await.unwrap()).is_some()).await;
    let before = [uid(&site, &namespace(&spare)).await, uid(&site, &namespace(&building)).await];

    let _launcher = site.start(&config("", "", "max-servers: 20")).await;
    site.zuul.wait_until_gone(&used).await;
    let lease = site.zuul.get(&["pod"]).await;
    assert_eq!(lease.ids, [&*spare]);

    // The launch carries on from the pod that exists, which no scheduler has taken.
    let binding = json!({"metadata": {"name": "stuck"}, "target": {"name": lease.nodes[0]["host_id"]}});
    let _: Value = pods(&building)
        .create_subresource("binding", "stuck", &PostParams::default(), &binding)
        .await
        .unwrap();
    let adopted = site.zuul.take(PENDING).await;
    assert_eq!(adopted.ids, [&*building]);
    assert_eq!([uid(&site, &namespace(&spare)).await, uid(&site, &namespace(&building)).await], before);

    for id in [&in_use, &held] {
        assert_eq!(site.zuul.node(id).await.unwrap(), znodes[path(id)]);
        assert_eq!(pods(id).list(&ListParams::default()).await.unwrap().items.len(), 1);
    }
    assert_eq!(leaks(&site).await, [[""; 0]; 3]);
    assert!(site.run(&["explain", "200-0000000004"]).await.1.contains("does not offer label nothing"));

    site.zuul.give_back(&lease).await;
    site.zuul.give_back(&adopted).await;
    site.zuul.delete(&lock).await;
    assert_eq!(site.run(&["delete", &held]).await.0, 0);
    until("all nodes to go", async || site.zuul.nodes().await.is_empty()).await;
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}
