//! The table of nodes.

use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use slipway_driver::{LabelName, NodeId, PoolName, ProviderName, TenantName};
use slipway_model::config::Config;
use slipway_model::records::{Node, NodeState};
use slipway_model::time::Time;
use slipway_model::{Document, Mirror};

use super::{Column, Table, Tabulate, age};

const COLUMNS: &[Column] = &[
    ("id", "ID"),
    ("provider", "Provider"),
    ("label", "Label"),
    ("server_id", "Server ID"),
    ("public_ipv4", "Public IPv4"),
    ("ipv6", "IPv6"),
    ("state", "State"),
    ("age", "Age"),
    ("locked", "Locked"),
    ("pool", "Pool"),
    ("hostname", "Hostname"),
    ("private_ipv4", "Private IPv4"),
    ("AZ", "AZ"),
    ("username", "Username"),
    ("connection_port", "Port"),
    ("launcher", "Launcher"),
    ("allocated_to", "Allocated To"),
    ("hold_job", "Hold Job"),
    ("comment", "Comment"),
    ("user_data", "User Data"),
    ("driver_data", "Driver Data"),
];
const BRIEF_COLUMNS: usize = 9;
/// Zuul writes a held node's project, job and reason into the first two, and any node's project into the third.
pub(super) const ABOUT_JOBS: [&str; 3] = ["hold_job", "comment", "user_data"];

/// A node has to match one entry of each list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFilter {
    pub ids: Vec<NodeId>,
    pub providers: Vec<ProviderName>,
    pub pools: Vec<PoolName>,
    pub labels: Vec<LabelName>,
    pub tenants: Vec<TenantName>,
    pub states: Vec<NodeState>,
}

impl NodeFilter {
    fn admits(&self, id: &NodeId, node: &Node) -> bool {
        fn any<'a, T: PartialEq + 'a>(wanted: &[T], found: impl IntoIterator<Item = &'a T>) -> bool {
            wanted.is_empty() || found.into_iter().any(|it| wanted.contains(it))
        }
        any(&self.ids, [id])
            && any(&self.providers, [&node.provider])
            && any(&self.pools, [&node.pool])
            && any(&self.labels, &node.labels)
            && any(&self.tenants, node.charged_tenant())
            && any(&self.states, [&node.state])
    }
}

/// Adds the column that says when each hold ends: at a time, or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldEnds {
    max_hold_age: Option<Duration>,
}

impl HoldEnds {
    pub fn under(config: &Config) -> Self {
        Self { max_hold_age: config.max_hold_age }
    }

    fn cell(self, node: &Node) -> Value {
        match node.hold_ends(self.max_hold_age) {
            None if node.state == NodeState::Hold => "never".into(),
            end => json!(end),
        }
    }
}

struct Row {
    id: NodeId,
    document: Document,
    state_time: Time,
    locked: bool,
    hold_ends: Option<Value>,
}

pub(super) fn copy(
    mirror: &Mirror,
    filter: &NodeFilter,
    detail: bool,
    holds: Option<HoldEnds>,
    now: Time,
) -> Tabulate {
    let rows = Vec::from_iter(mirror.nodes().iter().filter_map(|(id, slot)| {
        let node = slot.record().filter(|node| filter.admits(id, node))?;
        let locked = !slot.lock.is_free();
        Some(Row {
            id: id.clone(),
            document: node.document.clone(),
            state_time: node.state_time,
            locked,
            hold_ends: holds.map(|it| it.cell(node)),
        })
    }));
    let columns = if detail { COLUMNS } else { &COLUMNS[..BRIEF_COLUMNS] };
    let cells = move |row: Row| row.cells(now).into_iter().take(columns.len()).chain(row.hold_ends).collect();
    Box::new(move || Table {
        columns: columns.iter().copied().chain(holds.map(|_| ("hold_ends", "Hold Ends"))).collect(),
        rows: rows.into_iter().map(cells).collect(),
    })
}

/// What the table shows of a record. Reading just these in one go is what makes a long table quick.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown<'a> {
    provider: Value,
    r#type: Value,
    external_id: Value,
    public_ipv4: Value,
    public_ipv6: Value,
    state: Value,
    pool: Value,
    hostname: Value,
    private_ipv4: Value,
    az: Value,
    #[serde(deserialize_with = "present")]
    username: Option<Value>,
    #[serde(deserialize_with = "present")]
    connection_port: Option<Value>,
    #[serde(deserialize_with = "present")]
    ssh_port: Option<Value>,
    launcher: Value,
    allocated_to: Value,
    hold_job: Value,
    comment: Value,
    /// Free-form, like `driver_data`. A value that we cannot read must not cost the row.
    #[serde(borrow)]
    user_data: Option<&'a RawValue>,
    #[serde(borrow)]
    driver_data: Option<&'a RawValue>,
}

/// Nodepool's defaults are for absent keys, and a null stays one.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Row {
    fn cells(&self, now: Time) -> [Value; COLUMNS.len()] {
        let node: Shown = self.document.view().unwrap_or_default();
        let free_form = |raw: Option<&RawValue>| -> Value {
            raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
        };
        [
            self.id.as_str().into(),
            node.provider,
            if node.r#type.is_string() { vec![node.r#type].into() } else { node.r#type },
            node.external_id,
            node.public_ipv4,
            node.public_ipv6,
            node.state,
            age(self.state_time, now).into(),
            if self.locked { "locked" } else { "unlocked" }.into(),
            node.pool,
            node.hostname,
            node.private_ipv4,
            node.az,
            node.username.unwrap_or_else(|| "zuul".into()),
            node.connection_port.or(node.ssh_port).map_or(22.into(), redact),
            node.launcher,
            node.allocated_to,
            node.hold_job,
            node.comment,
            free_form(node.user_data),
            free_form(node.driver_data),
        ]
    }
}

/// Hides a credential. For a pod, the place of the port holds its token.
fn redact(port: Value) -> Value {
    let is_port = port.is_number() || port.as_str().is_some_and(|text| text.parse::<u16>().is_ok());
    if is_port { port } else { "redacted".into() }
}
