//! What a launch sends. These functions are pure, and build JSON so that fields newer than our types pass.

mod pod;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Map, Value, json};
use slipway_driver::LaunchSpec;

pub use self::pod::pod;
use crate::config::Label;
use crate::object::{Collection, Manifest, namespace_name};
use crate::{access, labels};

/// Everything that makes one node of the `kubernetes` driver.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeObjects {
    pub namespace: Manifest,
    pub account: Manifest,
    pub token: Manifest,
    pub role: access::JobRole,
    pub binding: Manifest,
    pub pod: Option<Manifest>,
}

impl NodeObjects {
    pub fn new(provider: &str, label: &Label, launch: &LaunchSpec) -> Self {
        let name = namespace_name(&launch.pool, &launch.node);
        let labels = node_labels(provider, label, launch);
        let stamp = &launch.claim.stamp;
        let mut account = access::account(&name, access::WORKER);
        // The account stands in for a project, which cannot be labelled.
        labels::add(&mut account.body, labels::ownership(provider, launch));
        let access::JobRole { corrected, nodepools } =
            if label.pod.is_some() { access::pod_role(&name) } else { access::namespace_role(&name) };
        let role =
            access::JobRole { corrected: corrected.stamped(stamp), nodepools: nodepools.stamped(stamp) };
        Self {
            namespace: Manifest::new(
                Collection::all::<Namespace>(),
                &name,
                json!({"metadata": {"labels": labels}}),
            ),
            token: access::token(&account, labels::ownership(provider, launch)),
            binding: access::binding("zuul-role", &role.corrected, &account).stamped(stamp),
            account,
            role,
            pod: label.pod.as_ref().map(|template| pod(&name, &launch.label, template, labels)),
        }
    }
}

/// `labels`, then `dynamic-labels`, then the ownership labels. The later wins.
pub fn node_labels(provider: &str, label: &Label, launch: &LaunchSpec) -> Map<String, Value> {
    let mut labels = label.labels.clone();
    let dynamic = label.dynamic_labels.fill(&launch.request);
    labels.extend(dynamic.into_iter().map(|(key, text)| (key, labels::safe_value(&text).into())));
    labels.extend(labels::ownership(provider, launch));
    labels
}
