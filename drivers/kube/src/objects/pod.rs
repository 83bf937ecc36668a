//! A label's pod.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Map, Value, json};
use slipway_driver::Amount;

use crate::config::{Container, PodSpec, PodTemplate};
use crate::object::{Collection, Manifest};
use crate::sizes::Sizes;

/// The annotation that names the job's container. Without it kubectl picks the first, which may be an injected sidecar.
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// The command that keeps a job's container running. As process 1 a shell ignores signals that it has no trap for, and
/// it runs traps only between commands or during `wait`.
const KEEP_ALIVE: &str = "trap 'exit 0' TERM; while true; do sleep 30 & wait $!; done";

pub fn pod(namespace: &str, name: &str, template: &PodTemplate, labels: Map<String, Value>) -> Manifest {
    let mut spec = match &template.spec {
        PodSpec::Custom(spec) => Value::Object(spec.clone()),
        PodSpec::Simple(container) => simple_spec(container),
    };
    if !template.pull_secrets.is_empty() {
        let mut listed = spec["imagePullSecrets"].as_array().cloned().unwrap_or_default();
        for entry in template.pull_secrets.iter().map(|name| json!({"name": name})) {
            if !listed.contains(&entry) {
                listed.push(entry);
            }
        }
        spec["imagePullSecrets"] = listed.into();
    }
    let mut annotations = template.annotations.clone();
    if let Some(first) = spec["containers"][0]["name"].as_str() {
        annotations.entry(DEFAULT_CONTAINER).or_insert_with(|| first.into());
    }
    let fields = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
    Manifest::new(Collection::within::<Pod>(namespace), name, fields)
}

fn simple_spec(container: &Container) -> Value {
    let gpu = container.gpu.as_ref();
    let resources = json!({
        "requests": quantities(&container.requests, gpu),
        "limits": quantities(&container.limits, gpu),
    });
    let only = json!({
        "name": container.name,
        "image": container.image,
        "imagePullPolicy": container.image_pull,
        "command": ["/bin/sh", "-c"],
        "args": [KEEP_ALIVE],
        "env": container.env,
        "resources": without_unset(resources),
        "volumeMounts": container.volume_mounts,
        "securityContext": container.privileged.map(|privileged| json!({"privileged": privileged})),
    });
    without_unset(json!({
        "containers": [without_unset(only)],
        "nodeSelector": container.node_selector,
        "schedulerName": container.scheduler_name,
        "tolerations": container.tolerations,
        "volumes": container.volumes,
    }))
}

fn quantities(sizes: &Sizes, gpu: Option<&(String, Amount)>) -> Map<String, Value> {
    [("cpu", sizes.cpu, ""), ("memory", sizes.memory, "Mi"), ("ephemeral-storage", sizes.storage, "M")]
        .into_iter()
        .chain(gpu.map(|(resource, amount)| (resource.as_str(), *amount, "")))
        .filter(|(_, amount, _)| *amount != Amount::ZERO)
        .map(|(resource, amount, unit)| (resource.to_owned(), format!("{amount}{unit}").into()))
        .collect()
}

/// Looks at the top level only: inside what the admin wrote, `emptyDir: {}` means something.
fn without_unset(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !(value.is_null() || *value == json!([]) || *value == json!({})));
    }
    fields
}
