//! Nodepool's listings, as text and as JSON.

use comfy_table::LineStyle;
use comfy_table::presets::ASCII_FULL_CONDENSED;
use serde_json::{Map, Value, json};

use super::printable;
use crate::store::Mirror;
use crate::time::Time;

/// The key in JSON, and the header in text.
type Column = (&'static str, &'static str);

const NODE_COLUMNS: &[Column] = &[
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
const BRIEF_NODE_COLUMNS: usize = 9;

const REQUEST_COLUMNS: &[Column] = &[
    ("id", "Request ID"),
    ("relative_priority", "Priority"),
    ("state", "State"),
    ("requestor", "Requestor"),
    ("node_types", "Node Types"),
    ("nodes", "Nodes"),
    ("declined_by", "Declined By"),
    ("event_id", "Event ID"),
];

pub struct Table {
    columns: &'static [Column],
    rows: Vec<Vec<Value>>,
}

pub fn nodes(mirror: &Mirror, detail: bool, now: Time) -> Table {
    let columns = if detail { NODE_COLUMNS } else { &NODE_COLUMNS[..BRIEF_NODE_COLUMNS] };
    let rows = mirror.nodes().iter().filter_map(|(id, slot)| {
        let node = slot.record()?;
        let all = node.document.edit();
        let cell = |(key, _): &Column| match *key {
            "id" => json!(id),
            "label" => json!(node.labels),
            "server_id" => all.get("external_id"),
            "ipv6" => all.get("public_ipv6"),
            "AZ" => all.get("az"),
            "age" => age(now.since(node.state_time).as_secs()).into(),
            "locked" => if slot.lock.is_free() { "unlocked" } else { "locked" }.into(),
            // For a pod this holds its token.
            "connection_port" => {
                Some(all.get(key)).filter(Value::is_number).unwrap_or_else(|| "redacted".into())
            }
            key => all.get(key),
        };
        Some(columns.iter().map(cell).collect())
    });
    Table { columns, rows: rows.collect() }
}

pub fn requests(mirror: &Mirror) -> Table {
    let rows = mirror.requests().iter().filter_map(|(id, slot)| {
        let it = slot.record()?;
        let row = json!([
            id,
            it.relative_priority,
            it.state,
            it.requestor,
            it.labels,
            it.nodes,
            it.declined_by,
            it.event_id
        ]);
        row.as_array().cloned()
    });
    Table { columns: REQUEST_COLUMNS, rows: rows.collect() }
}

fn age(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}:{:02}", seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

impl Table {
    pub fn json(&self) -> Value {
        let keys = || self.columns.iter().map(|(key, _)| (*key).to_owned());
        self.rows.iter().map(|row| Map::from_iter(keys().zip(row.iter().cloned()))).collect()
    }

    pub fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(ASCII_FULL_CONDENSED.header_separator(LineStyle::new('+', '-', '+', '+')));
        table.set_header(self.columns.iter().map(|(_, header)| header));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|value| printable(&cell(value)))));
        table.to_string()
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => Vec::from_iter(items.iter().map(slipway_pyformat::to_str)).join(","),
        other => slipway_pyformat::to_str(other),
    }
}
