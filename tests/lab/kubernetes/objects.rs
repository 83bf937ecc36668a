//! What a launch creates, and what the job gets.

use super::proxy::Mishap;
use super::*;

async fn allowed(job: &Access, path: &str) -> bool {
    match job.client().request_text(http::Request::get(path).body(Vec::new()).unwrap()).await {
        Ok(_) => true,
        Err(kube::Error::Api(status)) if status.is_forbidden() => false,
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn nodes_have_nodepools_names_and_a_token_for_their_own_namespace() {
    let site = Site::new().await;
    let launcher = site.start(&config("context: lab")).await;
    let lease = site.zuul.get(&["bare", "plain"]).await;
    let namespaces: Vec<_> = lease.ids.iter().map(|id| format!("{}-{id}", site.name)).collect();

    for (index, label, kind, pod) in [(0, "bare", "namespace", None), (1, "plain", "kubectl", Some("plain"))]
    {
        let (node, namespace) = (&lease.nodes[index], &namespaces[index]);
        let job = Access::of_job(node);
        let mut connection = json!({
            "name": namespace, "namespace": namespace, "host": Access::admin().server, "skiptls": false,
            "token": job.token, "ca_crt": Access::admin().ca, "user": "zuul-worker",
        });
        connection.as_object_mut().unwrap().extend(pod.map(|pod| ("pod".to_owned(), pod.into())));
        assert_eq!(node["connection_port"], connection);
        assert_eq!(
            json!(
                ["external_id", "connection_type", "interface_ip", "host_id", "cloud"].map(|key| &node[key])
            ),
            json!([namespace, kind, pod, pod.and(Some("lab")), "lab"])
        );
        assert_eq!(node["cluster_url"], Access::admin().server);
        let path = namespace_path(namespace);
        let record = ((node["created_time"].as_f64().unwrap() * 1e6).round() as u64).to_string();
        assert_eq!(
            get(&site, &path).await.unwrap()["metadata"]["labels"],
            json!({
                "kubernetes.io/metadata.name": namespace, "nodepool_node_id": lease.ids[index],
                "nodepool_provider_name": site.name, "nodepool_pool_name": site.name, "nodepool_node_label": label,
                "slipway_site": node["slipway_site"], "slipway_record": record,
            })
        );
        crate::harness::until("the role to apply", async || allowed(&job, &format!("{path}/pods")).await)
            .await;
        assert_eq!(allowed(&job, &format!("{path}/secrets")).await, pod.is_none());
        assert!(!allowed(&job, &format!("{}/pods", namespace_path(&namespaces[1 - index]))).await);
        assert!(!launcher.log().contains(&job.token));
    }
    assert!(!launcher.log().contains(&Access::admin().token));
}

#[tokio::test]
async fn a_labels_keys_reach_the_cluster() {
    let site = Site::new().await;
    let label = "
        type: pod, image: IMAGE, image-pull: Never, shell-type: csh, python-path: /opt/python,
        cpu: 50m, tolerations: [{key: tainted, operator: Exists}], memory: 16, memory-limit: 64, privileged: no, env: [{name: A, value: y}],
        node-selector: {kubernetes.io/hostname: lab}, scheduler-name: default-scheduler,
        volumes: [{name: facts, downwardAPI: {defaultMode: 0440}}], volume-mounts: [{name: facts, mountPath: /facts}],
        labels: {team: blue}, annotations: {note: 'any text'},
        dynamic-labels: {job: '{request.requestor_data[job_name]}', event: '{request.event_id:.4}'}";
    let _launcher = site.start(&config_with_label(label)).await;
    let request = json!({"event_id": "abcdefgh", "requestor_data": {"job_name": "Überprüfung / py3.12"}});
    let lease = site.zuul.take(&site.zuul.submit_with("200", &["custom"], request).await).await;

    let node = &lease.nodes[0];
    assert_eq!(json!([node["shell_type"], node["python_path"]]), json!(["csh", "/opt/python"]));
    assert_eq!(node["resources"], json!({"instances": 1, "cores": 0.05, "ram": 16}));
    let pod = get(&site, &pod_path(&first_namespace(&site), "custom")).await.unwrap();
    for (pointer, expected) in [
        ("/metadata/annotations/note", json!("any text")),
        ("/spec/tolerations/0", json!({"key": "tainted", "operator": "Exists"})),
        ("/spec/restartPolicy", json!("Always")),
        ("/spec/nodeSelector", json!({"kubernetes.io/hostname": "lab"})),
        ("/spec/volumes/0/downwardAPI/defaultMode", json!(0o440)),
        ("/spec/containers/0/volumeMounts/0/mountPath", json!("/facts")),
        ("/spec/containers/0/imagePullPolicy", json!("Never")),
        ("/spec/containers/0/env", json!([{"name": "A", "value": "y"}])),
        ("/spec/containers/0/securityContext", json!({"privileged": false})),
        ("/spec/containers/0/resources/requests", json!({"cpu": "50m", "memory": "16Mi"})),
        ("/spec/containers/0/resources/limits", json!({"cpu": "50m", "memory": "64Mi"})),
    ] {
        assert_eq!(pod.pointer(pointer), Some(&expected), "{pointer}");
    }
    for object in [pod, get(&site, &namespace_path(&first_namespace(&site))).await.unwrap()] {
        let labels = ["team", "job", "event"].map(|key| &object["metadata"]["labels"][key]);
        assert_eq!(labels, ["blue", "Uberprufung-py3.12", "abcd"]);
    }
}

#[tokio::test]
async fn a_spec_is_sent_whole() {
    let (site, proxy) = site_with_proxy().await;
    let container = |name| json!({"name": name, "image": crate::harness::IMAGE, "command": ["sleep", "999"]});
    let spec = json!({"containers": [container("job"), container("db")], "fromTheFuture": {"deep": [1]}});
    let _launcher = site.start(&config_with_label(&format!("type: pod, spec: {spec}"))).await;
    site.zuul.get(&["custom"]).await;

    let sent = proxy.wait_for("the pod", |call| call.is("POST", "/pods")).await;
    assert_eq!(serde_json::from_str::<Value>(&sent.body).unwrap()["spec"], spec);
}

#[tokio::test]
async fn kubelet_runs_commands_in_the_first_container_despite_an_injected_sidecar() {
    let (site, proxy) = site_with_proxy().await;
    fn container(name: &str) -> Value {
        let env = [json!({"name": "WHO", "value": name})];
        json!({"name": name, "image": crate::harness::IMAGE, "command": ["sleep", "999"], "env": env})
    }
    let inject =
        |pod: &mut Value| pod["spec"]["containers"].as_array_mut().unwrap().insert(0, container("mesh"));
    proxy.plan("POST", "/pods", Mishap::Mutate(inject));
    let spec = json!({"containers": [container("job"), container("db")]});
    let _launcher = site.start(&config_with_label(&format!("type: pod, spec: {spec}"))).await;
    let lease = site.zuul.get(&["custom"]).await;

    let namespace = first_namespace(&site);
    assert_eq!(
        get(&site, &pod_path(&namespace, "custom")).await.unwrap()["spec"]["containers"][0]["name"],
        "mesh"
    );
    let job = Access { server: Access::admin().server, ..Access::of_job(&lease.nodes[0]) };
    std::fs::write(site.path("job"), job.kubeconfig().to_string()).unwrap();
    let mut exec = tokio::process::Command::new(lab("KUBECTL"));
    exec.env("KUBECONFIG", site.path("job")).args([
        "-n",
        &namespace,
        "exec",
        "custom",
        "--",
        "sh",
        "-c",
        "echo $WHO",
    ]);
    let output = exec.output().await.unwrap();
    assert_eq!(output.stdout, b"job\n", "{output:?}");
}

#[tokio::test]
async fn a_label_without_an_image_is_declined() {
    let site = Site::new().await;
    let _launcher = site.start(&config_with_label("type: pod")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["custom"]).await).await;
    assert!(reasons[0].contains("needs an image or a spec"), "{reasons:?}");
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}
