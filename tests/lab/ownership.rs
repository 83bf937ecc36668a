//! A site touches only what it made: beside other sites, after a loss of data, and on an admin's word.

mod takeover;
mod tree;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use zookeeper_client::CreateMode;

use crate::harness::{Launcher, Site, now, until};
use crate::scheduling::{config, provider};

const SPARE: &str = "labels: [{name: small, min-ready: 1}, {name: big}, {name: pod}, {name: stuck}]";

fn name(node: &Value) -> String {
    node["external_id"].as_str().unwrap().to_owned()
}

/// `None` once the namespace is on its way out.
async fn uid(site: &Site, name: &str) -> Option<String> {
    let namespace = Api::<Namespace>::all(site.cluster.client.clone()).get_opt(name).await.unwrap()?;
    namespace.uid().filter(|_| namespace.metadata.deletion_timestamp.is_none())
}

/// The names in the three lists of `slipway leaks`.
async fn leaks(site: &Site) -> [Vec<String>; 3] {
    let (code, out, errors) = site.run(&["leaks", "--json"]).await;
    assert_eq!(code, 0, "{errors}");
    let report: Value = serde_json::from_str(&out).unwrap();
    let name = |it: &Value| it["name"].as_str().unwrap().to_owned();
    ["leaks", "unclaimed", "records"].map(|list| report[list].as_array().unwrap().iter().map(name).collect())
}

async fn wait_for_unclaimed(site: &Site, launcher: &Launcher, count: usize) {
    let line = format!("slipway_unclaimed_resources{{provider=\"{}\"}} {count}.0\n", site.name);
    until(&line, async || launcher.get("/metrics").await.body.contains(&line)).await;
}

#[tokio::test]
async fn a_copy_of_a_site_with_another_chroot_destroys_nothing_and_both_serve_jobs() {
    let (site, copy) = (Site::new().await, Site::new().await);
    let file = config("", "", "").replace("SITE", &site.name);
    let _launcher = site.start(&file).await;
    let (running, held) = (site.zuul.get(&["small"]).await, site.zuul.get(&["small"]).await);
    site.zuul.give_back_as(&held, json!({"state": "hold"})).await;
    let names = [name(&running.nodes[0]), name(&held.nodes[0])];
    let uids = async || [uid(&site, &names[0]).await.unwrap(), uid(&site, &names[1]).await.unwrap()];
    let before = uids().await;

    copy.configure(&file);
    let (code, out, _) = copy.run(&["doctor"]).await;
    assert!(code == 1 && out.contains(&format!("ZooKeeper has no chroot /{}", copy.name)), "{out}");
    assert!(copy.zuul.raw("/").await.is_none());

    let second = copy.start(&file).await;
    wait_for_unclaimed(&site, &second, 2).await;
    let status: Value = serde_json::from_str(&second.get("/status.json").await.body).unwrap();
    assert_eq!(status["unclaimed"], json!([{"provider": site.name, "count": 2, "names": names}]));
    let (code, out, _) = copy.run(&["doctor"]).await;
    assert!(code == 0 && out.contains(&format!("2 unclaimed, such as {}", names[0])), "{out}");

    // The copy's first two ids give names that are taken, and then the original's next one does.
    let theirs = copy.zuul.get(&["small"]).await;
    let ours = site.zuul.get(&["small"]).await;
    assert_eq!([&*theirs.ids[0], &*ours.ids[0]], ["0000000002", "0000000003"]);
    for (site, lease) in [(&copy, theirs), (&site, ours)] {
        site.zuul.give_back(&lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
    }
    assert_eq!(site.cluster.namespaces().await, names);
    assert_eq!(uids().await, before);
}

#[tokio::test]
async fn after_a_wipe_old_jobs_keep_their_nodes_until_the_admin_deletes_them() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let old = site.zuul.get(&["small", "small"]).await;
    let names = Vec::from_iter(old.nodes.iter().map(name));
    launcher.stop().await;
    tree::wipe(&site.zuul).await;

    let launcher = site.start(&config("", "", "")).await;
    let new = site.zuul.take(&site.zuul.submit_for("other", &["small"]).await).await;
    assert!(!names.contains(&name(&new.nodes[0])), "{:#}", new.nodes[0]);
    wait_for_unclaimed(&site, &launcher, 2).await;
    launcher.stop().await;
    assert_eq!(leaks(&site).await, [vec![], names.clone(), vec![]]);

    // Nobody answers the question, and a name with a record is not for this command.
    for arguments in [&[&*names[0]][..], &[&names[0], &name(&new.nodes[0]), "--force"]] {
        let (code, _, errors) = site.run(&[&["leaks", "--delete"], arguments].concat()).await;
        assert!(code == 1 && errors.contains("nothing was deleted"), "{errors}");
    }
    assert_eq!(site.cluster.namespaces().await.len(), 3);
    let (code, out, errors) = site.run(&["leaks", "--delete", &names[0], "--force"]).await;
    assert_eq!((code, out), (0, format!("Deleted {}\n", names[0])), "{errors}");
    assert_eq!(site.cluster.namespaces().await, [names[1].clone(), name(&new.nodes[0])]);
}

#[tokio::test]
async fn after_a_restore_no_spare_that_a_job_may_have_used_is_handed_out() {
    let site = Site::new().await;
    let file = format!("{SPARE}\nproviders: [{}]", provider("SITE", "", ""));
    let launcher = site.start(&file).await;
    let spare = site.zuul.wait_for_spares(1).await;
    until("the spare's request to go", async || site.zuul.children("/nodepool/requests").await.is_empty())
        .await;
    let snapshot = tree::snapshot(&site.zuul).await;
    let used = site.zuul.get(&["small"]).await;
    assert_eq!(used.ids, spare);
    let forgotten = name(&site.zuul.get(&["big"]).await.nodes[0]);
    let before = uid(&site, &forgotten).await.unwrap();
    site.zuul.wait_for_spares(1).await;
    launcher.stop().await;
    tree::wipe(&site.zuul).await;
    tree::restore(&site.zuul, &snapshot).await;

    let request = site.zuul.submit(&["small"]).await;
    let launcher = site.start(&file).await;
    let lease = site.zuul.take(&request).await;
    assert_ne!(name(&lease.nodes[0]), name(&used.nodes[0]));
    site.zuul.wait_until_gone(&spare[0]).await;
    assert_eq!(uid(&site, &name(&used.nodes[0])).await, None);
    launcher.wait_for_log("ZooKeeper has gone back in time").await;

    // A job may be running on a node that the snapshot does not know, so no later sweep takes it.
    launcher.stop().await;
    let [swept, unclaimed, _] = leaks(&site).await;
    assert!(swept.is_empty() && unclaimed.contains(&forgotten), "{swept:?} {unclaimed:?}");
    assert_eq!(uid(&site, &forgotten).await, Some(before));
}

#[tokio::test]
async fn a_leak_is_listed_without_a_change_and_then_swept() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let lease = site.zuul.get(&["small", "small"]).await;
    site.zuul.give_back_as(&lease, json!({"state": "hold"})).await;
    launcher.stop().await;
    let (lost, kept) = (name(&lease.nodes[0]), name(&lease.nodes[1]));
    for path in ["/lock", ""] {
        site.zuul.delete(&format!("/nodepool/nodes/{}{path}", lease.ids[0])).await;
    }
    let stranded = json!({"state": "ready", "state_time": now(), "provider": "retired", "type": ["small"]});
    site.zuul
        .create("/nodepool/nodes/0000000099", stranded.to_string().as_bytes(), CreateMode::Persistent)
        .await;

    let before = tree::snapshot(&site.zuul).await;
    assert_eq!(leaks(&site).await, [vec![lost.clone()], vec![], vec!["0000000099".to_owned()]]);
    assert_eq!(tree::snapshot(&site.zuul).await, before);
    assert_eq!(site.cluster.namespaces().await.len(), 2);

    let launcher = site.start(&config("", "", "")).await;
    launcher.wait_for_log(&format!("Deleted {lost}")).await;
    assert!(launcher.lines_with(&lost)[0].contains("Deleting"), "{}", launcher.log());
    assert_eq!(site.cluster.namespaces().await, [kept]);
    assert_eq!(site.run(&["leaks", "--delete", "0000000099", "--force"]).await.0, 0);
    assert_eq!(leaks(&site).await, [[""; 0]; 3]);
}

#[tokio::test]
async fn a_tree_copied_to_another_chroot_leaves_the_originals_nodes_alone() {
    let (site, copy) = (Site::new().await, Site::new().await);
    let file = config("", "", "").replace("SITE", &site.name);
    let _launcher = site.start(&file).await;
    let running = site.zuul.get(&["small"; 2]).await;
    tree::restore(&copy.zuul, &tree::snapshot(&site.zuul).await).await;

    copy.configure(&file);
    let (code, _, errors) = copy.run(&["delete", "--now", &running.ids[0]]).await;
    assert!(code == 0 && errors.contains("is a copy from another chroot"), "{errors}");
    let _second = copy.start(&file).await;
    copy.zuul.wait_until_gone(&running.ids[1]).await;
    for node in &running.nodes {
        assert!(uid(&site, &name(node)).await.is_some());
    }
}
