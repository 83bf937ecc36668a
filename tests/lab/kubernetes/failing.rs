//! Pods that will not start. The provider has three attempts and 300 s, far more than a test waits.

use super::*;
use crate::harness::IMAGE;

/// Checks that the request for `label` fails in these words, after one pod.
async fn fails_at_once(site: &Site, proxy: &Proxy, label: &str, words: &str) {
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&[label]).await).await;
    assert!(reasons[0].contains(words), "{label}: {reasons:?}");
    let of_label = format!(r#""nodepool_node_label":"{label}""#);
    assert_eq!(
        proxy.calls(|call| call.is("POST", "/pods") && call.body.contains(&of_label)).len(),
        1,
        "{label}"
    );
}

#[tokio::test]
async fn kubelet_words_end_a_hopeless_launch_without_a_second_attempt() {
    let unknown_secret = "image: IMAGE, env: [{name: A, valueFrom: {secretKeyRef: {name: absent, key: a}}}]";
    let failing_init = "spec: {restartPolicy: Never, containers: [{name: job, image: IMAGE}], \
                        initContainers: [{name: first, image: IMAGE, command: [sh, -c, 'exit 3']}]}";
    let cases = [
        ("misspelt", "image: 'localhost/Not:a:Name'", "InvalidImageName"),
        ("absent", "image: 'localhost/absent:1', image-pull: Never", "ErrImageNeverPull"),
        ("misconfigured", unknown_secret, r#"CreateContainerConfigError: secret "absent" not found"#),
        (
            "commandless",
            "spec: {containers: [{name: job, image: IMAGE, command: [/absent]}]}",
            r#"exec: "/absent""#,
        ),
        ("failed", failing_init, "Failed: container first: Error (exit code 3)"),
    ];
    let (site, proxy) = site_with_proxy().await;
    let labels = cases.map(|(name, keys, _)| (name, format!("type: pod, {keys}")));
    let _launcher = site.start(&config_with_labels("", &labels)).await;
    join_all(cases.map(|(label, _, words)| fails_at_once(&site, &proxy, label, words))).await;
}

/// The registry is an empty web server on the loopback device of the lab's node, which has its own network.
#[tokio::test]
async fn kubelet_gives_an_image_that_the_registry_lacks_a_second_pull_and_no_more() {
    let (site, proxy) = site_with_proxy().await;
    let address = format!("127.0.0.1:{}", 20000 + u32::from_str_radix(&site.name[1..], 16).unwrap() % 10000);
    let registry = json!({"hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [{
        "name": "registry", "image": IMAGE, "command": ["httpd", "-f", "-p", address, "-h", "/root"],
    }]});
    let labels = [
        ("registry", format!("type: pod, spec: {registry}")),
        ("absent", format!("type: pod, image: '{address}/absent:1'")),
    ];
    let launcher = site.start(&config_with_labels("", &labels)).await;
    let _registry = site.zuul.get(&["registry"]).await;
    fails_at_once(&site, &proxy, "absent", "ErrImagePull: rpc error: code = NotFound").await;
    assert_ne!(launcher.lines_with("Waiting: pod").len(), 0);
}

#[tokio::test]
async fn kubelet_back_off_for_a_registry_that_is_down_is_waited_out() {
    let site = Site::new().await;
    let label = [("custom", "type: pod, image: 'localhost:1/any:1'".to_owned())];
    let _launcher = site.start(&config_with_labels("launch-timeout: 30", &label)).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["custom"]).await).await;
    assert!(reasons[0].contains("launch-timeout of 30 s") && reasons[0].contains("ImagePull"), "{reasons:?}");
}

#[tokio::test]
async fn launch_timeout_covers_all_attempts_and_gives_the_schedulers_reason() {
    let (site, proxy) = site_with_proxy().await;
    let label = [("custom", "type: pod, image: IMAGE, node-selector: {disk: tape}".to_owned())];
    let _launcher = site.start(&config_with_labels("launch-timeout: 15", &label)).await;
    let words = format!("launch-timeout of 15 s: pod {}/custom: Unschedulable: 0/", first_namespace(&site));
    fails_at_once(&site, &proxy, "custom", &words).await;
}

#[tokio::test]
async fn a_container_that_is_up_between_crashes_is_not_ready_until_it_stays_up() {
    let site = Site::new().await;
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    let pod = pod_path(&first_namespace(&site), "pending");
    let status = |state: Value, restarts: u32| {
        let container = json!({
            "name": "pending", "image": IMAGE, "imageID": "", "state": state, "restartCount": restarts,
            "ready": state["running"].is_object(),
        });
        json!({"phase": "Running", "containerStatuses": [container]})
    };
    set_status(&site, &pod, status(json!({"running": {}}), 1)).await;
    launcher.wait_for_log("has restarted, and must stay up").await;
    set_status(&site, &pod, status(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 1)).await;
    launcher.wait_for_log("container pending: CrashLoopBackOff").await;
    assert_eq!(site.zuul.request(&request).await["state"], "pending");

    set_status(&site, &pod, status(json!({"running": {}}), 2)).await;
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn an_evicted_pod_is_worth_another_attempt() {
    let site = Site::new().await;
    let launcher = site.start(&config("launch-retries: 2")).await;
    let request = site.zuul.submit(&["pending"]).await;
    let namespace = first_namespace(&site);
    set_status(&site, &pod_path(&namespace, "pending"), evicted()).await;
    launcher.wait_for_log("of an earlier attempt is still terminating").await;
    schedule(&site, &namespace).await;
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn a_pod_larger_than_the_whole_quota_is_tried_once() {
    let (site, proxy) = site_with_proxy().await;
    let held = proxy.hold("POST", "/pods");
    let _launcher = site.start(&config_with_label("type: pod, image: IMAGE, cpu: 1500m")).await;
    let impose = async {
        proxy.wait_for("the pod", |call| call.is("POST", "/pods")).await;
        impose_quota(&site, &first_namespace(&site), json!({"requests.cpu": "1"})).await;
        drop(held);
    };
    let words = "requested: requests.cpu=1500m, used: requests.cpu=0, limited: requests.cpu=1";
    tokio::join!(impose, fails_at_once(&site, &proxy, "custom", words));
}
