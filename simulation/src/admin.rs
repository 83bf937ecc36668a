//! The admin's drains.

use std::time::Duration;

use serde_json::json;
use slipway_model::paths::DRAINS;
use slipway_model::{Mode, Op};

use crate::limits::{MAIN, rack_host};
use crate::stage::State;

/// Drains one of the site's providers, its main pool or its host, for so long. Returns the provider, and the pool unless
/// all of them are drained.
pub fn drain(state: &mut State, length: Duration) -> (&'static str, Option<&'static str>) {
    let providers = Vec::from_iter(state.limits.pools.keys().copied());
    let provider = state.one_of(&providers);
    let (name, mut record, pool) = match state.one_of(&["provider", "pool", "host"]) {
        "host" if provider == "rack" => {
            (format!("host:{}", rack_host().name), json!({"host": rack_host().name}), None)
        }
        "pool" => {
            (format!("pool:{provider}:{MAIN}"), json!({"provider": provider, "pool": MAIN}), Some(MAIN))
        }
        _ => (format!("provider:{provider}"), json!({"provider": provider}), None),
    };
    (record["reason"], record["by"]) = (json!("maintenance"), json!("admin"));
    (record["since"], record["until"]) = (json!(state.now()), json!(state.now() + length));
    state.note("drains", &record);
    let (path, bytes) = (format!("{DRAINS}/{name}"), record.to_string().into_bytes());
    let write = match state.tree.get(&path) {
        Some(znode) => Op::Set { path, bytes, version: znode.version },
        None => Op::Create { path, bytes, mode: Mode::Persistent },
    };
    let _ = state.write(0, &[write]);
    (provider, pool)
}
