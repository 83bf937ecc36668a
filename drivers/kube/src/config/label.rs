//! A pool's labels.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};
use slipway_driver::{Amount, Name, Resources, Templates};
use slipway_yaml::Section;

use crate::manifests::Manifests;
use crate::sizes::{Flaw, Sizes, Unit, amounts, requests, size};

/// Keys that shape the pod and nothing else, and so do nothing beside `spec` or without a pod.
const CONTAINER_KEYS: [&str; 12] = [
    "image",
    "image-pull",
    "cpu-limit",
    "memory-limit",
    "storage-limit",
    "env",
    "node-selector",
    "scheduler-name",
    "tolerations",
    "privileged",
    "volumes",
    "volume-mounts",
];

#[derive(Clone, Debug, Serialize)]
pub struct Label {
    pub cost: Resources,
    pub python_path: String,
    pub shell_type: Option<String>,
    pub labels: Map<String, Value>,
    pub dynamic_labels: Templates,
    /// The job's pod. `None` gives the job the namespace itself.
    pub pod: Option<PodTemplate>,
    /// The pull secrets that the node's namespace needs.
    pub pull_secrets: Vec<PullSecret>,
    pub manifests: Manifests,
    /// Why no launch can work.
    #[serde(skip)]
    pub flaw: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PullSecret {
    pub name: String,
    /// Where to copy it from. Without one, it is expected in the pod's namespace.
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PodTemplate {
    pub pull_secrets: Vec<String>,
    pub annotations: Map<String, Value>,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Serialize)]
pub enum PodSpec {
    Custom(Map<String, Value>),
    Simple(Box<Container>),
}

/// A pod of one container that only stays alive.
#[derive(Clone, Debug, Serialize)]
pub struct Container {
    pub name: Name,
    pub image: Option<String>,
    pub image_pull: String,
    pub requests: Sizes,
    pub limits: Sizes,
    pub gpu: Option<(String, Amount)>,
    pub env: Vec<Value>,
    pub privileged: Option<bool>,
    pub volume_mounts: Vec<Value>,
    pub volumes: Vec<Value>,
    pub node_selector: Map<String, Value>,
    pub scheduler_name: Option<String>,
    pub tolerations: Vec<Value>,
}

/// A pool's `default-label-*` keys.
pub struct LabelDefaults {
    requests: Sizes,
    limits: Sizes,
    extra_resources: BTreeMap<String, Amount>,
    flaw: Flaw,
}

impl LabelDefaults {
    pub fn read(pool: &Section) -> Self {
        // Nodepool's manual and validator know the first spelling, and its daemon the second.
        let (documented, working) = ("default-label-extra-resources", "default-label-extra_resources");
        if pool.has(documented) {
            pool.note(documented, "these count towards quota; Nodepool ignores this spelling of the key");
        }
        let mut flaw = Flaw::default();
        Self {
            requests: Sizes::read(pool, ("default-label-", ""), Sizes::default(), &mut flaw),
            limits: Sizes::read(pool, ("default-label-", "-limit"), Sizes::default(), &mut flaw),
            extra_resources: amounts(pool, documented).chain(amounts(pool, working)).collect(),
            flaw,
        }
    }
}

impl Label {
    pub fn read(name: &str, label: &Section, defaults: &LabelDefaults, wants_pod: bool) -> Self {
        let mut flaw = defaults.flaw.clone();
        let custom = label.get::<Map<String, Value>>("spec").filter(|spec| !spec.is_empty());
        let in_spec = custom.as_ref().filter(|_| wants_pod).map(requests::of_spec).unwrap_or_default();
        let requests = Sizes::read(label, ("", ""), in_spec.or(defaults.requests), &mut flaw);
        let gpus = size(label, "gpu", Unit::Plain("GPUs"), &mut flaw).filter(|gpus| *gpus != Amount::ZERO);
        let gpu = label.get::<String>("gpu-resource").zip(gpus);

        let mut cost = Resources::instance(requests.cpu, requests.memory);
        cost.extend((requests.storage != Amount::ZERO).then_some(("ephemeral-storage", requests.storage)));
        cost.extend(gpu.clone());
        cost.extend(defaults.extra_resources.clone());
        cost.extend(amounts(label, "extra-resources"));

        let pull_secrets = pull_secrets(label, wants_pod);
        let annotations = texts(label, "annotations");
        if custom.is_some() || !wants_pod {
            label.ignore(&CONTAINER_KEYS);
        }
        let spec = wants_pod.then(|| match custom {
            Some(spec) => {
                for key in CONTAINER_KEYS.into_iter().filter(|key| label.has(key)) {
                    label.warn_gated(key, "has no effect beside spec");
                }
                PodSpec::Custom(spec)
            }
            None => {
                let limits = Sizes::read(label, ("", "-limit"), defaults.limits.or(requests), &mut flaw);
                let container = Container::read(name, label, requests, limits, gpu);
                if container.image.is_none() {
                    flaw.report(&label.ungated(), "image", "a pod label needs an image or a spec");
                }
                PodSpec::Simple(Box::new(container))
            }
        });
        Self {
            cost,
            python_path: label.get("python-path").unwrap_or_else(|| "auto".to_owned()),
            shell_type: label.get("shell-type"),
            labels: texts(label, "labels"),
            dynamic_labels: Templates::read(label, "dynamic-labels"),
            pod: spec.map(|spec| PodTemplate {
                annotations,
                spec,
                pull_secrets: pull_secrets.iter().map(|secret| secret.name.clone()).collect(),
            }),
            pull_secrets,
            manifests: Manifests::default(),
            flaw: flaw.0,
        }
    }

    /// The seconds that a custom `spec` gives its containers to stop.
    pub fn grace_period(&self) -> Option<u64> {
        match &self.pod.as_ref()?.spec {
            PodSpec::Custom(spec) => spec.get("terminationGracePeriodSeconds")?.as_u64(),
            PodSpec::Simple(_) => None,
        }
    }
}

impl Container {
    fn read(
        name: &str,
        label: &Section,
        requests: Sizes,
        limits: Sizes,
        gpu: Option<(String, Amount)>,
    ) -> Self {
        Self {
            name: name.into(),
            image: label.get("image"),
            image_pull: label.get("image-pull").unwrap_or_else(|| "IfNotPresent".to_owned()),
            requests,
            limits,
            gpu,
            env: label.get("env").unwrap_or_default(),
            privileged: label.get("privileged"),
            volume_mounts: label.get("volume-mounts").unwrap_or_default(),
            volumes: label.get("volumes").unwrap_or_default(),
            node_selector: texts(label, "node-selector"),
            scheduler_name: label.get("scheduler-name"),
            tolerations: label.get("tolerations").unwrap_or_default(),
        }
    }
}

/// A job that has the namespace can read its Secrets, so it gets these only if the label says so.
fn pull_secrets(label: &Section, wants_pod: bool) -> Vec<PullSecret> {
    let read = |entry: &Section| {
        let namespace = entry.get("namespace");
        Some(PullSecret { name: entry.require("name")?, namespace })
    };
    let secrets: Vec<_> = label.ungated().sections("image-pull-secrets").iter().filter_map(read).collect();
    let exposed = label.get::<bool>("expose-pull-secrets");
    if wants_pod || exposed == Some(true) {
        return secrets;
    }
    if exposed.is_none() && secrets.iter().any(|secret| secret.namespace.is_some()) {
        let why = "not copied, because the job could read them; set expose-pull-secrets to allow that";
        label.warn("image-pull-secrets", why);
    }
    Vec::new()
}

/// A mapping whose values have to be text. Others are not converted: YAML has already made `1.10` into 1.1.
fn texts(label: &Section, key: &str) -> Map<String, Value> {
    let map: Map<String, Value> = label.get(key).unwrap_or_default();
    for (name, value) in map.iter().filter(|(_, value)| !value.is_string() && !value.is_null()) {
        label.warn(
            key,
            format!("the cluster will refuse {name}: {value}, which is not text; put it in quotes"),
        );
    }
    map
}
