//! A virtual machine, as Azure describes it.

use serde_json::Value;
use slipway_cloud::mark::Tags;
use slipway_cloud::rest::items;
use slipway_cloud::{Instance, State};

use crate::api::{Api, tags, text};

pub struct Machine {
    name: String,
    tags: Tags,
    state: State,
    pub size: String,
    pub is_spot: bool,
    pub zone: Option<String>,
    /// The id of its network interface.
    pub interface: Option<String>,
}

impl Machine {
    pub fn read(body: &Value, api: &Api) -> Option<Self> {
        let properties = &body["properties"];
        let interface = text(&properties["networkProfile"]["networkInterfaces"][0]["id"]);
        // Only an answer about the one machine has these.
        let statuses = items(&properties["instanceView"]["statuses"]);
        let status = |start: &str| {
            statuses.clone().find(|it| it["code"].as_str().is_some_and(|code| code.starts_with(start)))
        };
        let state = match properties["provisioningState"].as_str().unwrap_or("unknown") {
            "Deleting" => State::Deleting,
            "Failed" => State::Failed(
                status("ProvisioningState/failed").and_then(|it| Some(api.quote(it["message"].as_str()?))),
            ),
            _ if status("PowerState/stop").or(status("PowerState/dealloc")).is_some() => {
                State::Failed(Some("it is off".to_owned()))
            }
            // An extension or a change of tags updates a machine that runs.
            "Succeeded" | "Updating" if interface.is_some() => State::Running,
            other => State::Starting(format!("is in state {other}")),
        };
        Some(Self {
            name: text(&body["name"])?,
            tags: tags(body),
            size: text(&properties["hardwareProfile"]["vmSize"]).unwrap_or_default(),
            is_spot: properties["priority"] == "Spot",
            zone: text(&body["zones"][0]),
            state,
            interface,
        })
    }
}

impl Instance for Machine {
    fn id(&self) -> &str {
        &self.name
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn state(&self) -> State {
        self.state.clone()
    }
}
