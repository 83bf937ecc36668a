//! The table of nodes.

use serde_json::{Value, json};
use slipway_driver::{Name, NodeId};

use super::{Column, Table, Tabulate, age};
use crate::store::records::{Node, NodeState};
use crate::store::{Document, Mirror};
use crate::time::Time;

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

/// A node has to match one entry of each list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFilter {
    pub ids: Vec<NodeId>,
    pub providers: Vec<Name>,
    pub pools: Vec<Name>,
    pub labels: Vec<Name>,
    pub tenants: Vec<Name>,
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

struct Row {
    id: NodeId,
    document: Document,
    state_time: Time,
    locked: bool,
}

pub(super) fn copy(mirror: &Mirror, filter: &NodeFilter, detail: bool, now: Time) -> Tabulate {
    let rows = Vec::from_iter(mirror.nodes().iter().filter_map(|(id, slot)| {
        let node = slot.record().filter(|node| filter.admits(id, node))?;
        let locked = !slot.lock.is_free();
        Some(Row { id: id.clone(), document: node.document.clone(), state_time: node.state_time, locked })
    }));
    let columns = if detail { COLUMNS } else { &COLUMNS[..BRIEF_COLUMNS] };
    Box::new(move || Table {
        columns: columns.to_vec(),
        rows: rows.iter().map(|row| row.cells(columns, now)).collect(),
    })
}

impl Row {
    fn cells(&self, columns: &[Column], now: Time) -> Vec<Value> {
        let all = self.document.edit();
        let present = |key: &str| all.has(key).then(|| all.get(key));
        let cell = |(key, _): &Column| match *key {
            "id" => json!(self.id),
            "label" => match all.get("type") {
                Value::String(only) => json!([only]),
                labels => labels,
            },
            "server_id" => all.get("external_id"),
            "ipv6" => all.get("public_ipv6"),
            "AZ" => all.get("az"),
            "age" => age(self.state_time, now).into(),
            "locked" => if self.locked { "locked" } else { "unlocked" }.into(),
            "username" => present(key).unwrap_or_else(|| "zuul".into()),
            "connection_port" => redact(present(key).or_else(|| present("ssh_port")).unwrap_or(22.into())),
            key => all.get(key),
        };
        columns.iter().map(cell).collect()
    }
}

/// For a pod, the place of the port holds its token.
fn redact(port: Value) -> Value {
    let is_port = port.is_number() || port.as_str().is_some_and(|text| text.parse::<u16>().is_ok());
    if is_port { port } else { "redacted".into() }
}
