//! What a launch sends. These functions are pure, and build JSON so that fields newer than our types pass.

pub mod access;
pub mod labels;
mod pod;
#[cfg(test)]
mod tests;

use std::fmt;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use slipway_driver::{NodeId, Order, Stamp};

pub use self::pod::pod;
use crate::cluster::Collection;
use crate::config::Label;

/// An object to create.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub collection: Collection,
    pub name: String,
    pub body: Value,
}

impl Manifest {
    /// Adds type, name and namespace to `fields`.
    pub fn new(collection: Collection, name: &str, fields: Value) -> Self {
        let kind = &collection.kind;
        let mut body = json!({"apiVersion": kind.api_version, "kind": kind.kind});
        if let (Some(body), Value::Object(fields)) = (body.as_object_mut(), fields) {
            body.extend(fields);
        }
        body["metadata"]["name"] = name.into();
        if let Some(namespace) = &collection.namespace {
            body["metadata"]["namespace"] = namespace.as_str().into();
        }
        Self { collection, name: name.to_owned(), body }
    }

    #[must_use]
    pub fn stamped(mut self, stamp: &Stamp) -> Self {
        labels::add(&mut self.body, labels::of_stamp(stamp));
        self
    }

    /// Empty for an object of the whole cluster.
    pub fn namespace(&self) -> &str {
        self.collection.namespace.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.collection.kind.kind.to_lowercase();
        match &self.collection.namespace {
            Some(namespace) => write!(f, "{kind} {namespace}/{}", self.name),
            None => write!(f, "{kind} {}", self.name),
        }
    }
}

/// Also the node's `external_id`.
pub fn namespace_name(pool: &str, node: &NodeId) -> String {
    format!("{pool}-{node}")
}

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
    pub fn new(provider: &str, label: &Label, order: &Order) -> Self {
        let name = namespace_name(&order.pool, &order.node);
        let labels = labels::all(provider, label, order);
        let stamp = &order.claim.stamp;
        let mut account = access::account(&name, access::WORKER);
        // The account stands in for a project, which cannot be labelled.
        labels::add(&mut account.body, labels::ownership(provider, order));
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
            token: access::token(&account, labels::ownership(provider, order)),
            binding: access::binding("zuul-role", &role.corrected, &account).stamped(stamp),
            account,
            role,
            pod: label.pod.as_ref().map(|template| pod(&name, &order.label, template, labels)),
        }
    }
}
