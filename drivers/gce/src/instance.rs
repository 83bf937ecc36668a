//! An instance, as Compute Engine describes it.

use serde_json::Value;
use slipway_cloud::mark::Tags;
use slipway_cloud::rest::items;
use slipway_cloud::{Instance, State};

pub struct GceInstance {
    name: String,
    /// Its metadata, where Nodepool keeps the mark.
    metadata: Tags,
    status: String,
    pub machine_type: String,
    /// The size of its boot disk.
    pub gibibytes: Option<u32>,
    pub private_ipv4: Option<String>,
    pub public_ipv4: Option<String>,
}

impl GceInstance {
    pub fn read(body: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let entries =
            items(&body["metadata"]["items"]).filter_map(|it| text(&it["key"]).zip(text(&it["value"])));
        let interface = &body["networkInterfaces"][0];
        Some(Self {
            name: text(&body["name"])?,
            metadata: entries.collect(),
            status: text(&body["status"])?,
            machine_type: body["machineType"].as_str()?.rsplit('/').next()?.to_owned(),
            gibibytes: body["disks"][0]["diskSizeGb"].as_str().and_then(|size| size.parse().ok()),
            private_ipv4: text(&interface["networkIP"]),
            public_ipv4: text(&interface["accessConfigs"][0]["natIP"]),
        })
    }
}

impl Instance for GceInstance {
    fn id(&self) -> &str {
        &self.name
    }

    fn tags(&self) -> &Tags {
        &self.metadata
    }

    /// `STOPPING` may be the start of a deletion or not, and one that has stopped still has its disk.
    fn state(&self) -> State {
        match &*self.status {
            "RUNNING" if self.private_ipv4.is_some() => State::Running,
            "TERMINATED" | "STOPPED" | "SUSPENDED" => State::Failed(Some(format!("it is {}", self.status))),
            other => State::Starting(format!("is in state {other}")),
        }
    }
}
