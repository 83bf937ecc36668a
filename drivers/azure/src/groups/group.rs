//! A container group, as Azure describes it.

use serde_json::Value;
use slipway_cloud::mark::Tags;
use slipway_cloud::rest::items;
use slipway_cloud::{Instance, State};
use slipway_driver::{NodeInfo, Resources};

use crate::api::{tags, text};
use crate::config::GroupLabel;

pub struct Group {
    name: String,
    tags: Tags,
    pub state: State,
    /// The container that has made it fail.
    pub failed_container: Option<String>,
    pub address: Option<String>,
    pub is_public: bool,
    /// What it takes of the quota.
    pub cost: Resources,
    is_summary: bool,
    has_restarted: bool,
}

impl Group {
    /// A listing has no `instanceView`, and so says nothing of the containers.
    pub fn read(body: &Value, is_listed: bool) -> Option<Self> {
        let properties = &body["properties"];
        let (address, stage) =
            (text(&properties["ipAddress"]["ip"]), properties["provisioningState"].as_str());
        let containers = |key: &str, is_init| items(&properties[key]).map(move |it| (it, is_init));
        let failure = containers("initContainers", true).chain(containers("containers", false)).find_map(
            |(it, is_init)| {
                Some((text(&it["name"])?, why_failed(&it["properties"]["instanceView"], is_init)?))
            },
        );
        let waiting = items(&properties["containers"])
            .find(|it| it["properties"]["instanceView"]["currentState"]["state"] != "Running");
        let state = match (stage, &failure, waiting) {
            (Some("Deleting"), ..) => State::Deleting,
            (_, Some((name, why)), _) => State::Failed(Some(format!("container {name} {why}"))),
            (Some("Failed"), ..) => {
                State::Failed(Some(events(&properties["instanceView"])).filter(|it| !it.is_empty()))
            }
            (.., Some(it)) => State::Starting(format!(
                "has yet to start container {}",
                text(&it["name"]).unwrap_or_default()
            )),
            _ if address.is_none() => State::Starting("has no address yet".to_owned()),
            _ => State::Running,
        };
        Some(Self {
            name: text(&body["name"])?,
            tags: tags(body),
            failed_container: failure.map(|(name, _)| name),
            is_public: properties["ipAddress"]["type"] == "Public",
            cost: GroupLabel::quota_of(properties),
            is_summary: is_listed,
            has_restarted: items(&properties["containers"])
                .any(|it| it["properties"]["instanceView"]["restartCount"].as_u64() > Some(0)),
            state,
            address,
        })
    }
}

/// Why a container will not do, as the rest of a sentence. Events stay after a container has recovered.
fn why_failed(view: &Value, is_init: bool) -> Option<String> {
    let current = &view["currentState"];
    let has_failed = || items(&view["events"]).any(|it| it["name"] == "Failed" || it["name"] == "BackOff");
    let how = match current["state"].as_str() {
        Some("Running") => return None,
        Some("Terminated") if is_init && current["exitCode"] == 0 => return None,
        Some("Terminated") => format!("has ended with status {}", current["exitCode"]),
        _ if has_failed() || current["detailStatus"].as_str().is_some_and(|it| it.contains("BackOff")) => {
            format!(
                "does not start {}",
                text(&current["detailStatus"]).map(|it| format!("({it})")).unwrap_or_default()
            )
        }
        _ => return None,
    };
    Some(
        [how.trim_end(), &events(view)]
            .into_iter()
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join(": "),
    )
}

/// The messages of the events that tell of trouble.
fn events(view: &Value) -> String {
    let telling = items(&view["events"]).filter(|it| it["type"] != "Normal");
    Vec::from_iter(telling.filter_map(|it| it["message"].as_str())).join("; ")
}

impl Instance for Group {
    fn id(&self) -> &str {
        &self.name
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn state(&self) -> State {
        self.state.clone()
    }

    fn change_since(&self, record: &NodeInfo) -> Option<String> {
        let has_keys = record.host_keys.as_ref().is_some_and(|keys| !keys.is_empty());
        match self.address == record.interface_ip {
            true => (self.has_restarted && has_keys)
                .then(|| "has restarted, and may have new host keys".to_owned()),
            false => Some("has a new address".to_owned()),
        }
    }

    fn is_summary(&self) -> bool {
        self.is_summary
    }
}
