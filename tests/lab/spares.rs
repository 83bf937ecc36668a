//! Spare nodes that follow demand.

use serde_json::json;

use crate::changes::json_of;
use crate::harness::{Site, eventually};
use crate::scheduling::config;

#[tokio::test]
async fn two_launchers_keep_one_target_which_quota_and_the_status_page_show() {
    let site = Site::new().await;
    let file =
        config("", "", "").replace("{name: small},", "{name: small, max-ready: 2, idle-budget: 1000},");
    let launchers = [site.start(&file).await, site.start_as("second.yaml", &file).await];
    eventually("a target", async || site.zuul.read("/slipway/v1/targets/small").await).await;
    assert_eq!(site.zuul.nodes().await, []);

    let _lease = site.zuul.get(&["small"; 5]).await;
    site.zuul.wait_for_spares(2).await;
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.nodes().await.len(), 7);
    let spares = &json_of(&site, &["quota"]).await["spares"][0];
    assert_eq!(json!([spares["label"], spares["target"], spares["bound"]]), json!(["small", 2, "max-ready"]));
    assert!(
        launchers[0].get("/metrics").await.body.contains("slipway_label_spare_target{label=\"small\"} 2")
    );
    for text in [site.run(&["quota"]).await.1, launchers[1].get("/status.json").await.body] {
        assert!(text.contains("max-ready allows no more"), "{text}");
    }
}
