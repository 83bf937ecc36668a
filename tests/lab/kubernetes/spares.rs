//! Ready pods that die before a job wants them.

use super::*;
use crate::harness::Launcher;

async fn start_with_spare(site: &Site) -> (Launcher, String) {
    let launcher = site.start(&config("").replace("{name: plain}", "{name: plain, min-ready: 1}")).await;
    (launcher, site.zuul.wait_for_spares(1).await.remove(0))
}

fn pod_of(site: &Site, node: &str) -> String {
    pod_path(&format!("{}-{node}", site.name), "plain")
}

async fn evict(site: &Site, node: &str) {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "plain"}});
    create(site, &format!("{}/eviction", pod_of(site, node)), eviction).await;
}

#[tokio::test]
async fn a_spare_that_is_evicted_is_replaced_unasked() {
    let site = Site::new().await;
    let (launcher, spare) = start_with_spare(&site).await;
    evict(&site, &spare).await;
    site.zuul.wait_until_gone(&spare).await;
    assert_ne!(site.zuul.wait_for_spares(1).await, [spare]);
    launcher.wait_for_log("EvictionByEvictionAPI").await;
}

/// Without a watch, only the look before the hand-over can notice.
#[tokio::test]
async fn a_spare_that_died_unseen_is_never_handed_out() {
    let (site, _account, _proxy) = permissions::site_with_rights(&[permissions::escalate()]).await;
    let (_launcher, spare) = start_with_spare(&site).await;
    call(&site, "DELETE", &pod_of(&site, &spare), None).await.unwrap();
    assert_ne!(site.zuul.get(&["plain"]).await.ids[0], spare);
    site.zuul.wait_until_gone(&spare).await;
}

#[tokio::test]
async fn a_live_spare_is_read_and_handed_out() {
    let (site, proxy) = site_with_proxy().await;
    let (_launcher, spare) = start_with_spare(&site).await;
    let reads = || proxy.calls(|call| call.is("GET", &pod_of(&site, &spare))).len();
    let before = reads();
    assert_eq!(site.zuul.get(&["plain"]).await.ids[0], spare);
    assert!(reads() > before);
}

#[tokio::test]
async fn a_spare_namespace_that_was_deleted_by_hand_is_never_handed_out() {
    let site = Site::new().await;
    let _launcher = site.start(&config("").replace("{name: bare}", "{name: bare, min-ready: 1}")).await;
    let spare = site.zuul.wait_for_spares(1).await.remove(0);
    call(&site, "DELETE", &namespace_path(&format!("{}-{spare}", site.name)), None).await.unwrap();
    assert_ne!(site.zuul.get(&["bare"]).await.ids[0], spare);
    site.zuul.wait_until_gone(&spare).await;
}
