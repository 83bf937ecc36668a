//! Objects as the API server has them, and as they are sent to it.

use std::fmt;

use kube::api::ApiResource;
use kube::core::{DynamicObject, Request, Resource};
use serde_json::{Value, json};
use slipway_driver::NodeId;

/// Any object, with the fields that our types don't know. One from the server lacks most of its `spec`.
pub type Object = DynamicObject;

/// The objects of one kind in a namespace, or in the whole cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Collection {
    pub kind: ApiResource,
    pub namespace: Option<String>,
}

impl Collection {
    pub fn all<K: Resource<DynamicType = ()>>() -> Self {
        Self { kind: ApiResource::erase::<K>(&()), namespace: None }
    }

    pub fn within<K: Resource<DynamicType = ()>>(namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..Self::all::<K>() }
    }

    pub(crate) fn request(&self) -> Request {
        Request::new(Object::url_path(&self.kind, self.namespace.as_deref()))
    }
}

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

/// The name of a node's namespace, which is also the node's `external_id`.
pub fn namespace_name(pool: &str, node: &NodeId) -> String {
    format!("{pool}-{node}")
}

/// Whether the object's deletion has begun.
pub fn is_terminating(object: &Object) -> bool {
    object.metadata.deletion_timestamp.is_some()
}
