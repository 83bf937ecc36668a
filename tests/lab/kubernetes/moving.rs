//! A provider that is pointed at another cluster while it has nodes.

use super::proxy::Mishap;
use super::*;

fn install_contexts(site: &mut Site, contexts: &[(&str, &Proxy)]) {
    let context = |(name, _): &(&str, _)| json!({"name": name, "context": {"cluster": name, "user": "own"}});
    let cluster = |(name, proxy): &(&str, &Proxy)| json!({"name": name, "cluster": {"server": proxy.url}});
    let file = json!({
        "contexts": Vec::from_iter(contexts.iter().map(context)),
        "clusters": Vec::from_iter(contexts.iter().map(cluster)),
        "users": [{"name": "own", "user": {"token": site.account.token}}],
    });
    install_kubeconfig(site, &file.to_string());
}

#[tokio::test]
async fn a_node_is_deleted_in_the_cluster_that_its_record_names_or_not_at_all() {
    join_all([("kubernetes", "/namespaces/*"), ("openshiftpods", "/pods/*")].map(async |(driver, nodes)| {
        let mut site = Site::new().await;
        // Both lead to the lab's cluster, but the new one denies having any node.
        let (old, new) = (Cluster::proxy().await, Cluster::proxy().await);
        new.always("GET", nodes, || Mishap::Refuse { code: 404, message: "not found" });
        install_contexts(&mut site, &[("old", &old), ("new", &new)]);
        let launcher = site.start(&pod_config(&site, driver, "context: old").await).await;
        let leases = join_all([0; 3].map(|_| site.zuul.get(&["custom"]))).await;
        launcher.stop().await;
        let launcher = site.start(&pod_config(&site, driver, "context: new").await).await;
        // Zuul wipes the connection after a job.
        let used = || json!({"state": "used", "connection_port": null});
        let is_deleted = async |site: &Site, index: usize| {
            site.zuul.wait_until_gone(&leases[index].ids[0]).await;
            get(site, &pod_of_node(&leases[index].nodes[0])).await.is_none()
        };

        site.zuul.give_back_as(&leases[0], used()).await;
        assert!(is_deleted(&site, 0).await, "{driver}");

        install_contexts(&mut site, &[("new", &new)]);
        site.zuul.give_back_as(&leases[1], used()).await;
        launcher.wait_for_log(&format!("the kubeconfig needs a context for {}", old.url)).await;
        assert_eq!(site.zuul.node(&leases[1].ids[0]).await.unwrap()["state"], "deleting");
        install_contexts(&mut site, &[("renamed", &old), ("new", &new)]);
        assert!(is_deleted(&site, 1).await, "{driver}");

        // Now it is one cluster, whose URL has changed.
        new.mend();
        install_contexts(&mut site, &[("new", &new)]);
        site.zuul.give_back_as(&leases[2], used()).await;
        assert!(is_deleted(&site, 2).await, "{driver}");
    }))
    .await;
}

#[tokio::test]
async fn a_launch_that_is_adopted_after_a_move_leaves_nothing_in_the_old_cluster() {
    // Under another context's name the label has another recipe, so the launch starts again with a new node.
    let cases = [
        ("kubernetes", "/namespaces/*", "ci", "0000000000"),
        ("openshiftpods", "/pods/*", "ci", "0000000000"),
        ("kubernetes", "/namespaces/*", "new", "0000000001"),
    ];
    join_all(cases.map(async |(driver, nodes, context, id)| {
        let mut site = Site::new().await;
        let (old, new) = (Cluster::proxy().await, Cluster::proxy().await);
        install_contexts(&mut site, &[("ci", &old)]);
        let _held = old.hold("POST", "/secrets");
        let launcher = site.start(&pod_config(&site, driver, "context: ci").await).await;
        let request = site.zuul.submit(&["custom"]).await;
        old.wait_for("the token", |call| call.is("POST", "/secrets")).await;
        launcher.stop().await;

        install_contexts(&mut site, &[("old", &old), (context, &new)]);
        let _launcher = site.start(&pod_config(&site, driver, &format!("context: {context}")).await).await;
        let lease = site.zuul.take(&request).await;
        assert_eq!((&*lease.ids[0], &lease.nodes[0]["cluster_url"]), (id, &json!(new.url)));
        until("only that node to be left", async || site.zuul.nodes().await.len() == 1).await;
        assert_eq!(old.calls(|call| call.is("DELETE", nodes)).len(), 1, "{driver}");
    }))
    .await;
}
