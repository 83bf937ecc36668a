//! Labels with `manifests`.

use super::*;
use crate::explaining::answers;
use crate::harness::proxy::Mishap;
use crate::harness::{Account, IMAGE};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/environment");

async fn site() -> (Site, Proxy) {
    let (site, proxy) = site_with_proxy().await;
    site.account.grant(None, &Account::rules_of("environments")).await;
    (site, proxy)
}

/// Metadata for an object of the whole cluster that goes with the test.
async fn owned_by(site: &Site, name: &str) -> Value {
    let namespace = &site.account.namespace;
    let uid = &get(site, &namespace_path(namespace)).await.unwrap()["metadata"]["uid"];
    json!({"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": uid}]})
}

/// One volume, of a class that is named after the site and waits for its first consumer.
async fn provide_volume(site: &Site) {
    let metadata = owned_by(site, &site.name).await;
    let class = json!({
        "metadata": metadata, "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    create(site, "/apis/storage.k8s.io/v1/storageclasses", class).await;
    let spec = json!({
        "storageClassName": site.name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "hostPath": {"path": format!("/var/lib/volumes/{}", site.name), "type": "DirectoryOrCreate"},
    });
    create(site, "/api/v1/persistentvolumes", json!({"metadata": metadata, "spec": spec})).await;
}

fn job(spec: &str) -> String {
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: setup}},
          spec: {{backoffLimit: 0, template: {{spec: {{restartPolicy: Never, {spec} }} }} }} }}"
    )
}

fn config_map(value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: settings}}\ndata:\n  key: {value}\n")
}

/// Writes each label's one manifest, `<label>.yaml`.
fn config_with_manifests(site: &Site, labels: &[(&str, String)]) -> String {
    let label = |(name, manifest): &(&str, String)| {
        site.write(&format!("{name}.yaml"), manifest);
        format!("type: namespace, manifests: [{name}.yaml]")
    };
    config_with_labels("launch-retries: 1", &Vec::from_iter(labels.iter().map(|it| (it.0, label(it)))))
}

async fn setting(site: &Site, node: &Value) -> Value {
    let namespace = namespace_path(node["external_id"].as_str().unwrap());
    get(site, &format!("{namespace}/configmaps/settings")).await.unwrap()["data"]["key"].take()
}

#[tokio::test]
async fn kubelet_runs_the_example_in_order_across_a_lost_reply_and_a_crash() {
    let (site, proxy) = site().await;
    provide_volume(&site).await;
    let example = std::fs::read_to_string(format!("{EXAMPLE}/nodepool.yaml")).unwrap();
    let body = example[example.find("\nlabels:").unwrap()..]
        .replace("name: harbour", "name: SITE")
        .replace("name: ci", "name: SITE")
        .replace("standard", "SITE")
        .replace("docker.io/library/busybox:1.37", IMAGE);
    for file in ["settings.yaml.j2", "database.yaml.j2", "bootstrap.yaml.j2"] {
        std::fs::copy(format!("{EXAMPLE}/{file}"), site.path(file)).unwrap();
    }
    proxy.plan("POST", "/services", Mishap::LoseReply);
    let held = proxy.hold("POST", "/jobs");
    let launcher = site.start(&body).await;
    let name = "a\"b'\n- name: X\n---\n{{ 7 }}";
    let request =
        site.zuul.submit_with("200", &["integration"], json!({"requestor_data": {"job_name": name}})).await;

    proxy.wait_for("the Job", |call| call.is("POST", "/jobs")).await;
    let namespace = first_namespace(&site);
    let database = get(&site, &format!("/apis/apps/v1/namespaces/{namespace}/deployments/database")).await;
    assert_eq!(database.unwrap()["status"]["availableReplicas"], 1);
    launcher.stop().await;
    drop(held);

    let held = proxy.hold("POST", "/pods");
    let _launcher = site.start(&body).await;
    proxy.wait_for("the pod", |call| call.is("POST", "/pods")).await;
    let job = get(&site, &format!("/apis/batch/v1/namespaces/{namespace}/jobs/bootstrap")).await.unwrap();
    assert_eq!(job["status"]["succeeded"], 1);
    assert_eq!(
        job["spec"]["template"]["spec"]["containers"][0]["env"][0],
        json!({"name": "JOB", "value": name})
    );
    drop(held);

    let lease = site.zuul.take(&request).await;
    assert_eq!(lease.nodes[0]["external_id"], namespace);
    assert_eq!(lease.nodes[0]["resources"], json!({"instances": 1, "cores": 0.2, "ram": 128}));
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(
        get(&site, &format!("{}/pods", namespace_path(&namespace)))
            .await
            .map_or(json!([]), |it| it["items"].clone()),
        json!([])
    );
}

#[tokio::test]
async fn kubelet_and_server_are_quoted_with_the_file_and_object_of_a_step() {
    let (site, _proxy) = site().await;
    let object = |kind: &str| format!("{{{kind}, metadata: {{name: a}} }}");
    let container = |keys: &str| format!("containers: [{{name: c, {keys}}}]");
    let failing = "image: IMAGE, command: [sh, -c, 'echo no schema >/dev/termination-log; exit 3']";
    let stateful = format!(
        "{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: db}}, spec: {{selector: {{matchLabels: {{a: b}} }},
          template: {{metadata: {{labels: {{a: b}} }}, spec: {{ {} }} }} }} }}",
        container("image: 'localhost/Not:a:Name'")
    );
    let pod = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{nodeSelector: {{disk: tape}}, {} }} }}",
        container("image: IMAGE")
    );
    let cases = [
        ("failed", job(&container(failing)), "job setup: BackoffLimitExceeded", "no schema (exit code 3)"),
        ("misspelt", stateful, "statefulset db: pod db-0", "InvalidImageName"),
        ("unplaced", pod, "pod a", "Unschedulable"),
        (
            "podless",
            job(&format!("serviceAccountName: absent, {}", container("image: IMAGE"))),
            "job setup: it has not completed",
            "FailedCreate",
        ),
        ("invalid", object("apiVersion: v1, kind: Service"), "service a", "spec.ports: Required value"),
        ("denied", object("apiVersion: v1, kind: LimitRange"), "limitrange a", "cannot create resource"),
        (
            "unknown",
            object("apiVersion: no.example/v1, kind: Thing"),
            "thing a",
            "the cluster has no kind Thing",
        ),
        (
            "wide",
            object("apiVersion: node.k8s.io/v1, kind: RuntimeClass"),
            "runtimeclass a",
            "the whole cluster",
        ),
    ];
    let labels = cases.clone().map(|(label, manifest, ..)| (label, manifest));
    let _launcher = site.start(&config_with_manifests(&site, &labels)).await;
    let requests = join_all(cases.iter().map(async |(label, ..)| site.zuul.submit(&[*label]).await)).await;
    // While the Job is still counting its failures, the same cause is given for a wait.
    site.zuul.wait_for(&requests[0], "failed").await;
    for (request, (label, _, object, cause)) in requests.iter().zip(cases) {
        let output = answers(&site, request, cause).await;
        assert!(output.contains(&format!("{label}.yaml: {object}")), "{output}");
    }
}

#[tokio::test]
async fn an_openshift_project_gets_its_manifests() {
    let (site, _) = crate::openshift::site().await;
    let body = config_with_manifests(&site, &[("custom", config_map("{{ node.label }}"))])
        .replace("driver: kubernetes", "driver: openshift")
        .replace("type: namespace", "type: project");
    let _launcher = site.start(&body).await;
    assert_eq!(setting(&site, &site.zuul.get(&["custom"]).await.nodes[0]).await, "custom");
}

#[tokio::test]
async fn a_custom_kind_is_found_under_its_own_plural() {
    let (site, _proxy) = site().await;
    let group = format!("{}.example", site.name);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": "Goose", "plural": "geese"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let definition = json!({"metadata": owned_by(&site, &format!("geese.{group}")).await, "spec": spec});
    create(&site, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    wait_for_object(&site, &format!("/apis/{group}/v1")).await;
    site.account
        .grant(None, &[json!({"apiGroups": [group], "resources": ["geese"], "verbs": ["create"]})])
        .await;
    let goose =
        "{apiVersion: SITE.example/v1, kind: Goose, metadata: {name: a}, spec: {node: {{ node.id }} } }";
    let _launcher = site.start(&config_with_manifests(&site, &[("custom", goose.to_owned())])).await;
    let lease = site.zuul.get(&["custom"]).await;
    let goose = get(&site, &format!("/apis/{group}/v1/namespaces/{}/geese/a", first_namespace(&site))).await;
    assert_eq!(goose.unwrap()["spec"]["node"], lease.ids[0]);
}

#[tokio::test]
async fn an_edit_of_a_manifest_is_picked_up_unless_it_is_faulty() {
    let (site, _proxy) = site().await;
    let body = config_with_manifests(&site, &[("custom", config_map("first"))]);
    let launcher = site.start(&body).await;
    site.write("custom.yaml", &config_map("{{ vars.absent }}"));
    launcher.wait_for_log("custom.yaml:5: undefined value").await;
    let (code, _, errors) = site.run(&["config-validate"]).await;
    assert!(code == 1 && errors.contains("custom.yaml:5: undefined value"), "{errors}");
    assert_eq!(setting(&site, &site.zuul.get(&["custom"]).await.nodes[0]).await, "first");

    // A file that only a refused configuration names is followed too.
    site.configure(&body.replace("custom.yaml", "later.yaml"));
    launcher.wait_for_log("cannot read later.yaml").await;
    for (reloads, value, expected) in [(1, "second", "second"), (2, "{{ request.tenant_name }}", "lab")] {
        site.write("later.yaml", &config_map(value));
        launcher.wait_for_logs("Reloaded the configuration", reloads).await;
        assert_eq!(setting(&site, &site.zuul.get(&["custom"]).await.nodes[0]).await, expected);
    }

    site.configure(
        &body.replace("custom.yaml", "later.yaml").replace("{name: custom}", "{name: custom, min-ready: 1}"),
    );
    launcher.wait_for_log("so custom cannot have min-ready").await;
}
