//! What a driver says of a node, and what it is told of the request.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ExternalId, LabelName, Name, RequestId, Resources, TenantName, ZoneName};

/// The driver's part of a node's record, under Nodepool's keys. `None` leaves a key as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeInfo {
    /// The backend's id of the node's resource.
    pub external_id: Option<ExternalId>,
    /// The name of the cloud, or of the kubeconfig's context.
    pub cloud: Option<String>,
    /// The cloud's region.
    pub region: Option<String>,
    /// The API server of the cluster that has the node. Zuul wipes the one in `connection_port` after the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_url: Option<String>,
    /// The backend's unique id of a resource whose marks its job can change, and whose name may be used again.
    #[serde(rename = "slipway_uid", skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The part of the backend that has the node, in its driver's words, such as a resource group.
    #[serde(rename = "slipway_place", skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// The availability zone.
    #[serde(rename = "az")]
    pub zone: Option<ZoneName>,
    /// The image's name in the provider, or the path of the builder's upload.
    pub image_id: Option<String>,
    /// The backend's id of the hypervisor.
    pub host_id: Option<String>,
    /// The node's name, or a static host's address.
    pub hostname: Option<String>,
    /// The address to which Zuul connects.
    pub interface_ip: Option<String>,
    /// The IPv4 address that can be reached from outside the cloud.
    pub public_ipv4: Option<String>,
    /// The IPv6 address that can be reached from outside the cloud.
    pub public_ipv6: Option<String>,
    /// The IPv4 address within the cloud.
    pub private_ipv4: Option<String>,
    /// The account to which Zuul logs in.
    pub username: Option<String>,
    /// The SSH host keys, each a type, a space and Base64.
    pub host_keys: Option<Vec<String>>,
    /// Ansible's connection plugin, such as `ssh` or `kubectl`.
    pub connection_type: Option<String>,
    /// The port, or a cluster's credentials.
    pub connection_port: Option<Connection>,
    /// Ansible's `ansible_python_interpreter`.
    pub python_path: Option<String>,
    /// Ansible's `ansible_shell_type`.
    pub shell_type: Option<String>,
    /// Facts that Zuul passes on to jobs, such as `spot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_properties: Option<serde_json::Map<String, Value>>,
    /// What the driver wants to read back later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_data: Option<Value>,
    /// What the node costs, where only its launch could tell. It replaces the label's price.
    #[serde(rename = "resources", skip_serializing_if = "Option::is_none")]
    pub cost: Option<Resources>,
}

/// What Zuul finds under `connection_port`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Connection {
    /// The port of a server or a fixed host.
    Port(u16),
    /// The executor builds a kubeconfig from this.
    Cluster {
        /// The name of the kubeconfig's context.
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        /// The job's namespace.
        namespace: String,
        /// The URL of the API server.
        host: String,
        /// The server's certificate is not verified.
        skiptls: bool,
        /// The job's bearer token.
        token: Secret,
        /// Base64 of the PEM.
        #[serde(skip_serializing_if = "Option::is_none")]
        ca_crt: Option<String>,
        /// The name of the job's account.
        user: String,
        /// The job's pod, if the node is one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pod: Option<String>,
    },
}

/// Text that is stored as it is and never printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The text, for the one place that has to send or store it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("redacted")
    }
}

/// The request that caused a launch, as templates see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestFacts {
    /// The request's id.
    pub id: RequestId,
    /// The labels that it asks for.
    pub labels: Vec<LabelName>,
    /// Who made the request.
    pub requestor: Option<Name>,
    /// What the requestor says of the job.
    pub requestor_data: Value,
    /// Orders requests of the same priority.
    pub relative_priority: i64,
    /// The id of Zuul's event.
    pub event_id: Option<String>,
    /// When the request was made, in seconds since the epoch.
    pub created_time: Option<f64>,
    /// The tenant that is charged.
    pub tenant_name: Option<TenantName>,
}
