//! What the judge reads from the records of backing nodes and their slots.

use serde_json::Value;
use slipway_model::paths::NODES;

use crate::limits::SLOTS;
use crate::stage::State;

/// The id and the record of a slot's backing node. The record is null if that has gone.
pub fn backing_of<'a>(state: &'a State, slot: &'a Value) -> Option<(&'a str, &'a Value)> {
    let id = slot["driver_data"]["backing_node"].as_str()?;
    Some((id, state.tree.get(&format!("{NODES}/{id}")).map_or(&Value::Null, |it| &it.record)))
}

/// The slots on a backing node.
pub fn on<'a>(state: &'a State, backing: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let nodes = state.tree.children(NODES).map(|(id, znode)| (id, &*znode.record));
    nodes.filter(move |(_, node)| node["driver_data"]["backing_node"] == backing)
}

/// Whether the node has failed, and has not just been retired.
pub fn has_failed(backing: &Value) -> bool {
    let lease: Value =
        backing["user_data"].as_str().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    lease["failed"] == true && lease["retired"] != true
}

/// Whether the node has a lock that no session's end removes.
pub fn is_locked_for_good(state: &State, id: &str) -> bool {
    state.tree.below(&format!("{NODES}/{id}/lock")).any(|(_, znode)| znode.owner.is_none())
}

/// How the slot's place is wrong.
pub fn double_booking(state: &State, slot: &Value) -> Option<String> {
    let (backing, _) = backing_of(state, slot)?;
    let sharers = on(state, backing).filter(|(_, other)| other["slot"] == slot["slot"]).count();
    (sharers > 1 || slot["slot"].as_u64().is_none_or(|number| number >= SLOTS as u64))
        .then(|| format!("is one of {sharers} that are slot {} of node {backing}", slot["slot"]))
}
