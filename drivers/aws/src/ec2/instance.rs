//! An instance as EC2 describes it.

use serde_json::Value;
use slipway_cloud::mark::Tags;
use slipway_cloud::{Instance, State};

use crate::api::items;

#[derive(Clone, Debug, Default)]
pub struct Ec2Instance {
    pub id: String,
    pub tags: Tags,
    /// EC2's name of its state.
    pub state: String,
    /// The code and the words of its last change of state.
    pub reason: Option<String>,
    pub kind: String,
    pub is_spot: bool,
    pub zone: Option<String>,
    /// The dedicated host that it runs on.
    pub host: Option<String>,
    pub public_ipv4: Option<String>,
    pub private_ipv4: Option<String>,
    pub ipv6: Option<String>,
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// The tags of any of EC2's resources.
pub fn tags(resource: &Value) -> Tags {
    items(&resource["tagSet"])
        .filter_map(|tag| Some((text(&tag["key"])?, text(&tag["value"]).unwrap_or_default())))
        .collect()
}

impl Ec2Instance {
    /// The instances of `DescribeInstances`' reservations.
    pub fn all_in(reservations: &[Value]) -> Vec<Self> {
        reservations.iter().flat_map(|it| items(&it["instancesSet"])).filter_map(Self::read).collect()
    }

    fn read(it: &Value) -> Option<Self> {
        let mut interfaces = items(&it["networkInterfaceSet"]);
        Some(Self {
            id: text(&it["instanceId"])?,
            tags: tags(it),
            state: text(&it["instanceState"]["name"]).unwrap_or_default(),
            reason: text(&it["stateReason"]["message"]),
            kind: text(&it["instanceType"]).unwrap_or_default(),
            is_spot: it["instanceLifecycle"] == "spot",
            zone: text(&it["placement"]["availabilityZone"]),
            host: text(&it["placement"]["hostId"]),
            public_ipv4: text(&it["ipAddress"]),
            private_ipv4: text(&it["privateIpAddress"]),
            ipv6: interfaces.next().and_then(|first| text(&first["ipv6AddressesSet"][0]["ipv6Address"])),
        })
    }
}

impl Instance for Ec2Instance {
    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn state(&self) -> State {
        match &*self.state {
            "running" => State::Running,
            "shutting-down" => State::Deleting,
            "terminated" => State::Deleted,
            "stopping" | "stopped" => State::Failed(Some(format!("it is {}", self.state))),
            state => State::Starting(format!("is {state}")),
        }
    }

    fn why_ended(&self) -> Option<String> {
        self.reason.as_ref().map(|reason| format!("EC2 has ended it: {reason}"))
    }
}
