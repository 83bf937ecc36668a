//! One object of a manifest.

use std::fmt;

use serde_json::{Map, Value};

use crate::access::WORKER;

/// The cluster-wide kinds that an admin is likely to try, so that they are refused offline. A launch asks the cluster.
const CLUSTER_WIDE: [(&str, &[&str]); 8] = [
    ("", &["Namespace", "Node", "PersistentVolume"]),
    ("admissionregistration.k8s.io", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("networking.k8s.io", &["IngressClass"]),
    ("project.openshift.io", &["Project", "ProjectRequest"]),
    (RBAC, &["ClusterRole", "ClusterRoleBinding"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["StorageClass"]),
];
/// What the launcher or the cluster puts into the namespace. A launch would take it for the manifest's own.
const TAKEN: [(&str, &str, &[&str]); 4] = [
    ("", "ServiceAccount", &["default", WORKER]),
    ("", "Secret", &[WORKER]),
    (RBAC, "Role", &["zuul", "zuul-restricted"]),
    (RBAC, "RoleBinding", &["zuul-role"]),
];
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// The template's file, as the configuration names it.
    pub file: String,
    pub object: Value,
}

impl Step {
    /// Admits only what goes when `namespace` does.
    pub(super) fn new(file: &str, object: Value, namespace: &str) -> Result<Self, String> {
        if !object.is_object() {
            return Err("a document must be a mapping, with apiVersion, kind and metadata".to_owned());
        }
        let mut step = Self { file: file.to_owned(), object };
        // These three go into URLs.
        for (key, text, max_parts) in [
            ("apiVersion", step.api_version(), 2),
            ("kind", step.kind(), 1),
            ("metadata.name", step.name(), 1),
        ] {
            if text.is_empty() {
                return Err(format!("{key} is missing, or is not text"));
            }
            if text.len() > 253 || text.split('/').count() > max_parts || !text.split('/').all(is_word) {
                return Err(format!(
                    "{:?} cannot be an object's {key}",
                    format_args!("{text:.80}").to_string()
                ));
            }
        }
        let (group, kind, name) = (step.group(), step.kind(), step.name());
        if CLUSTER_WIDE.iter().any(|(of, kinds)| *of == group && kinds.contains(&kind)) {
            return Err(cluster_wide(kind));
        }
        if TAKEN.iter().any(|(of, taken, names)| (*of, *taken) == (group, kind) && names.contains(&name)) {
            return Err(format!("{} is in every node's namespace already; choose another name", step.what()));
        }
        let given = &step.object["metadata"]["namespace"];
        if !given.is_null() && given != namespace {
            return Err(format!(
                "{} names a namespace that is not the node's; leave that key out",
                step.what()
            ));
        }
        step.object["metadata"]["namespace"] = namespace.into();
        Ok(step)
    }

    pub fn api_version(&self) -> &str {
        self.text("/apiVersion")
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    pub(crate) fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub(super) fn identity(&self) -> [String; 3] {
        [self.group(), self.kind(), self.name()].map(str::to_owned)
    }

    /// The step in words, such as "job bootstrap".
    pub(super) fn what(&self) -> String {
        format!("{} {}", self.kind().to_lowercase(), self.name())
    }

    /// The spec of the object's pods, and how many run at once. A DaemonSet counts as one.
    pub(crate) fn pods(&self) -> Option<(&Map<String, Value>, i64)> {
        let spec = &self.object["spec"];
        let number = |value: &Value| value.as_i64().map(|number| number.clamp(0, i32::MAX.into()));
        let at_once = |job: &Value| {
            number(&job["parallelism"]).unwrap_or(1).min(number(&job["completions"]).unwrap_or(i64::MAX))
        };
        let (owner, count) = match (self.group(), self.kind()) {
            ("", "Pod") => return Some((spec.as_object()?, 1)),
            ("", "ReplicationController") | ("apps" | "apps.openshift.io", _) => {
                (spec, number(&spec["replicas"]).unwrap_or(1))
            }
            ("batch", "Job") => (spec, at_once(spec)),
            ("batch", "CronJob") => (&spec["jobTemplate"]["spec"], at_once(&spec["jobTemplate"]["spec"])),
            _ => return None,
        };
        Some((owner["template"]["spec"].as_object()?, count))
    }

    fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.file, self.what())
    }
}

pub(super) fn cluster_wide(kind: &str) -> String {
    format!("a {kind} belongs to the whole cluster, and would outlast the node's namespace")
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}
