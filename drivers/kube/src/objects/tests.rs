use std::sync::Arc;

use slipway_driver::{Claim, RequestFacts, Stamp};

use super::*;
use crate::config::tests::read;

/// The objects of node 42, for a label `lint` in a pool `ci`.
fn objects(pool_keys: &str, label_keys: &str) -> NodeObjects {
    let (provider, findings) =
        read(&format!("pools: [{{name: ci, labels: [{{name: lint, {label_keys}}}], {pool_keys}}}]"));
    assert_eq!(findings, []);
    let request = RequestFacts {
        id: "200-0000000007".into(),
        labels: vec!["lint".into()],
        requestor: None,
        requestor_data: json!({"job_name": "Überprüfung / py3.12"}),
        relative_priority: 0,
        event_id: None,
        created_time: None,
        tenant_name: Some("acme".into()),
    };
    let launch = LaunchSpec {
        slot: None,
        zone: None,
        image: None,
        adopted: false,
        location: Default::default(),
        claim: Claim { stamp: Stamp { site: "5e".into(), record: "17".into() }, is_legacy: false },
        node: "0000000042".into(),
        pool: "ci".into(),
        label: "lint".into(),
        request: Arc::new(request),
    };
    NodeObjects::new("harbour", provider.label("ci", "lint").unwrap(), &launch)
}

fn pod_body(pool_keys: &str, label_keys: &str) -> Value {
    objects(pool_keys, &format!("type: pod, {label_keys}")).pod.unwrap().body
}

#[test]
fn names_are_nodepools() {
    let NodeObjects { namespace, account, token, role, binding, pod, .. } =
        objects("", "type: pod, image: i");
    assert_eq!(
        [namespace, account, token, role.corrected, binding, pod.unwrap()]
            .map(|manifest| manifest.to_string()),
        [
            "namespace ci-0000000042",
            "serviceaccount ci-0000000042/zuul-worker",
            "secret ci-0000000042/zuul-worker",
            "role ci-0000000042/zuul-restricted",
            "rolebinding ci-0000000042/zuul-role",
            "pod ci-0000000042/lint",
        ]
    );
    let bare = objects("", "type: namespace");
    assert_eq!((&bare.binding.body["roleRef"]["name"], bare.pod), (&json!("zuul"), None));
}

#[test]
fn each_size_has_a_limit_of_its_own() {
    let pod = pod_body(
        "",
        "image: i, cpu: 1, cpu-limit: 2, memory: 3, memory-limit: 4, storage: 5, storage-limit: 6",
    );
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"],
        json!({"cpu": "2", "memory": "4Mi", "ephemeral-storage": "6M"})
    );
}

#[test]
fn every_key_reaches_its_place_in_the_pod() {
    let mut spec = pod_body(
        "",
        "image: i, image-pull: Always, cpu: 0.5, memory: 64, memory-limit: 128, storage: 10,
         gpu: 1, gpu-resource: v.example/gpu, extra-resources: {licences: 1}, privileged: no,
         env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], node-selector: {disk: ssd},
         scheduler-name: batch, tolerations: [{key: k, operator: Exists}], image-pull-secrets: [{name: s}],
         volumes: [{name: v, emptyDir: {}}], volume-mounts: [{name: v, mountPath: /v}]",
    )["spec"]
        .take();
    spec["containers"][0].as_object_mut().unwrap().remove("args").unwrap();
    assert_eq!(
        spec,
        json!({
            "containers": [{
                "name": "lint", "image": "i", "imagePullPolicy": "Always", "command": ["/bin/sh", "-c"],
                "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
                "resources": {
                    "requests": {"cpu": "0.5", "memory": "64Mi", "ephemeral-storage": "10M", "v.example/gpu": "1"},
                    "limits": {"cpu": "0.5", "memory": "128Mi", "ephemeral-storage": "10M", "v.example/gpu": "1"},
                },
                "volumeMounts": [{"name": "v", "mountPath": "/v"}],
                "securityContext": {"privileged": false},
            }],
            "nodeSelector": {"disk": "ssd"},
            "schedulerName": "batch",
            "tolerations": [{"key": "k", "operator": "Exists"}],
            "imagePullSecrets": [{"name": "s"}],
            "volumes": [{"name": "v", "emptyDir": {}}],
        })
    );
}

#[test]
fn a_limit_is_the_labels_else_the_pools_else_the_request() {
    for (pool, label, limit) in [
        ("", "", json!(null)),
        ("default-label-cpu: 2", "", json!("2")),
        ("default-label-cpu: 2", "cpu: 3", json!("3")),
        ("default-label-cpu-limit: 4", "cpu: 3", json!("4")),
        ("default-label-cpu-limit: 4", "cpu: 3, cpu-limit: 5", json!("5")),
        ("default-label-cpu-limit: 4", "cpu: 3, cpu-limit: 0", json!(null)),
        ("default-label-cpu-limit: 4", "cpu: 3, cpu-limit: null", json!(null)),
    ] {
        let pod = pod_body(pool, &format!("image: i, {label}"));
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["cpu"], limit, "{pool}; {label}");
    }
}

#[test]
fn a_spec_is_passed_on_whole_and_its_first_container_is_the_default() {
    let spec = json!({"containers": [{"name": "job", "fromTheFuture": {}}, {"name": "db"}], "alsoNew": null});
    let pod = pod_body("default-label-cpu: 2", &format!("annotations: {{team: a}}, spec: {spec}"));
    assert_eq!(pod["spec"], spec);
    let default = "kubectl.kubernetes.io/default-container";
    assert_eq!(pod["metadata"]["annotations"], json!({"team": "a", default: "job"}));

    let chosen = pod_body("", &format!("annotations: {{{default}: db}}, spec: {spec}"));
    assert_eq!(chosen["metadata"]["annotations"], json!({default: "db"}));
}

#[test]
fn dynamic_labels_beat_static_ones_and_ownership_beats_both() {
    let objects = objects(
        "",
        "type: pod, image: i, labels: {tenant: static, kept: static, nodepool_pool_name: forged, slipway_site: forged},
         dynamic-labels: {tenant: '{request.tenant_name}', job: '{request.requestor_data[job_name]}',
                          kept: '{request.labels[9]}', nodepool_node_id: forged}",
    );
    let expected = json!({
        "tenant": "acme", "kept": "static", "job": "Uberprufung-py3.12",
        "nodepool_node_id": "0000000042", "nodepool_provider_name": "harbour",
        "nodepool_pool_name": "ci", "nodepool_node_label": "lint", "slipway_site": "5e", "slipway_record": "17",
    });
    assert_eq!(objects.namespace.body["metadata"]["labels"], expected);
    assert_eq!(objects.pod.unwrap().body["metadata"]["labels"], expected);
}
