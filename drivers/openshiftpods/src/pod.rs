//! A node's pod.

use slipway_driver::{Error, ErrorKind, LaunchSpec, NodeId, Result};
use slipway_kube::config::{PodSpec, Provider};
use slipway_kube::object::Manifest;
use slipway_kube::objects;

use crate::JobCredentials;

pub(crate) fn pod_manifest(
    provider: &Provider,
    credentials: JobCredentials,
    launch: &LaunchSpec,
) -> Result<Manifest> {
    let label = provider.label_of(launch)?;
    let template = label.pod.as_ref().ok_or_else(|| Error::new(ErrorKind::Never, "the label has no pod"))?;
    let name = pod_name(&launch.label, &launch.node);
    let mut pod =
        objects::pod(&launch.pool, &name, template, objects::node_labels(&provider.name, label, launch));
    // All of the namespace's pods share the `default` account, and its token would undo the scoping.
    if credentials == JobCredentials::Scoped && matches!(template.spec, PodSpec::Simple(_)) {
        pod.body["spec"]["automountServiceAccountToken"] = false.into();
    }
    Ok(pod)
}

pub(crate) fn pod_name(label: &str, node: &NodeId) -> String {
    format!("{label}-{node}")
}
