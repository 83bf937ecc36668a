//! Pods that never start or never go, and what is said of them.

use super::*;

#[tokio::test]
async fn a_pod_with_a_finalizer_gives_its_room_back_and_moves_to_the_leaks() {
    join_all(["kubernetes", "openshiftpods"].map(async |driver| {
        let site = Site::new().await;
        let config = pod_config(&site, driver, "").await.replace("pools: [{", "pools: [{max-servers: 1, ");
        let launcher = site.start(&config).await;
        let lease = site.zuul.get(&["custom"]).await;
        let (pod, finalizers) =
            (pod_of_node(&lease.nodes[0]), |all: &[&str]| json!({"metadata": {"finalizers": all}}));
        call(&site, "PATCH", &pod, Some(finalizers(&["example.org/keep"]))).await.unwrap();
        // Its five minutes are over, so only the driver's one minute is left.
        site.zuul.give_back_as(&lease, json!({"state": "deleting", "state_time": 1000.5})).await;
        site.zuul.get(&["custom"]).await;

        let cause = "is still terminating on machine lab, with finalizers example.org/keep";
        assert!(launcher.wait_for_log("Gave its room back").await.contains(cause), "{driver}");
        let stuck = async || {
            serde_json::from_str::<Value>(&site.run(&["leaks", "--json"]).await.1).unwrap()["stuck"].take()
        };
        let found = eventually("the stuck pod", async || stuck().await.get(0).cloned()).await;
        assert!(
            found["node"] == *lease.ids[0] && found["reason"].as_str().unwrap().contains(cause),
            "{found}"
        );
        let (code, _, errors) =
            site.run(&["leaks", "--force", "--delete", found["name"].as_str().unwrap()]).await;
        assert!(code == 1 && errors.contains(cause), "{errors}");
        assert!(site.run(&["doctor"]).await.1.contains("1 stuck in deletion"));
        call(&site, "PATCH", &pod, Some(finalizers(&[]))).await.unwrap();
        until("the pod to go", async || get(&site, &pod).await.is_none()).await;
    }))
    .await;
}

#[tokio::test]
async fn a_request_leaves_a_pool_that_schedules_nothing_and_the_next_avoids_it() {
    let site = Site::new().await;
    let pool = |name, keys| {
        format!("{{name: SITE-{name}, labels: [{{name: plain, type: pod, image: IMAGE, {keys}}}]}}")
    };
    let pools = [pool("a", "scheduler-name: nobody"), pool("b", "")].join(", ");
    let config = format!(
        "labels: [{{name: plain}}]\nproviders: [{{name: SITE, driver: kubernetes, pools: [{pools}]}}]"
    );
    let launcher = site.start(&config).await;
    for _ in 0..2 {
        assert_eq!(site.zuul.get(&["plain"]).await.nodes[0]["pool"], format!("{}-b", site.name));
    }
    assert_eq!(launcher.lines_with("Deleting, as it cannot be scheduled").len(), 1);
    assert!(launcher.get("/health").await.body.contains(r#""cause":"unschedulable""#));
}

#[tokio::test]
async fn the_wait_that_is_in_the_way_is_the_one_that_is_given() {
    let site = Site::new().await;
    let keys = "image: IMAGE, scheduler-name: nobody, volumes: [{name: v, secret: {secretName: absent}}]";
    let config = pod_config(&site, "openshiftpods", "").await.replace("image: IMAGE", keys);
    let _launcher = site.start(&config).await;
    let request = site.spawn(&["-c", "nodepool.yaml", "request", "custom"]);
    let pod = pod_path(&site.name, "custom-0000000000");
    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU"});
    set_status(&site, &pod, json!({"conditions": [unschedulable]})).await;
    request.wait_for_log("Unschedulable: no GPU").await;

    let state = json!({"waiting": {"reason": "ContainerCreating"}});
    let container = json!({"name": "custom", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    set_status(&site, &pod, json!({"conditions": [], "containerStatuses": [container]})).await;
    request.wait_for_log("a volume needs Secret absent, which does not exist").await;
    assert_eq!(request.lines_with("token"), [""; 0]);
}
