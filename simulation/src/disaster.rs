//! ZooKeeper loses its data, or is restored from a snapshot, while jobs run.

use std::time::Duration;

use slipway_model::Op;
use slipway_model::paths::{NODES, REQUEST_LOCKS, REQUESTS};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::judge;
use crate::limits::has_slots;
use crate::stage::{Stage, State};
use crate::tree::Tree;
use crate::zuul::Job;

/// The time for jobs to use the snapshot's spares, and to launch nodes that it does not know.
const SNAPSHOT_AGE: Duration = Duration::from_secs(60);

/// Makes what Zuul makes in an empty tree.
pub fn make_directories(state: &mut State) -> anyhow::Result<()> {
    Ok(state.write(0, &["/nodepool", REQUESTS, REQUEST_LOCKS, NODES].map(Op::mkdir)).map(drop)?)
}

/// Ends the `jobs`. A restore can only be noticed by a resource that is newer than the snapshot, so the tree is
/// wiped instead unless each provider has one.
pub async fn strike(stage: &Stage, mut jobs: JoinSet<Option<()>>) -> anyhow::Result<()> {
    let snapshot = stage.lock().tree.snapshot();
    for _ in 0..4 {
        jobs.spawn(Job::new(stage, &["small"], None).run());
    }
    let can_be_noticed = |state: &mut State| {
        let forgotten = forgotten_in_use(state, &snapshot);
        let mut launching = state.limits.pools.keys().filter(|provider| !has_slots(provider));
        launching.all(|provider| forgotten.iter().any(|(of, _)| of == provider)).then_some(())
    };
    let is_restore = timeout(SNAPSHOT_AGE, stage.until(can_be_noticed)).await.is_ok();
    let mut state = stage.lock();
    let is_restore = is_restore && state.chance(70);
    lose_data(&mut state, is_restore.then_some(snapshot))
}

/// Restores the tree from the `snapshot`, or else wipes it.
pub fn lose_data(state: &mut State, snapshot: Option<Tree>) -> anyhow::Result<()> {
    let (is_restore, tree) = (snapshot.is_some(), snapshot.unwrap_or_default());
    state.note(if is_restore { "restored trees" } else { "wiped trees" }, "");
    // The jobs on these instances go on, for all that a launcher can know.
    let in_use = forgotten_in_use(state, &tree);
    state.foreign.extend(in_use.into_iter().map(|(_, instance)| instance));
    state.replace_tree(tree);
    if !is_restore {
        return make_directories(state);
    }
    // Zuul removes the requests that belong to none of its jobs.
    let requests = state.tree.children(REQUESTS).map(|(id, _)| Op::delete(format!("{REQUESTS}/{id}")));
    let requests = Vec::from_iter(requests);
    Ok(state.write(0, &requests).map(drop)?)
}

/// The provider and instance of each node that Zuul has and that `older` has no record of.
fn forgotten_in_use(state: &State, older: &Tree) -> Vec<(String, String)> {
    let paths = judge::nodes_in_zuuls_hands(state).into_iter().map(|id| format!("{NODES}/{id}"));
    let instance = |path: String| {
        let node = &state.tree.get(&path)?.record;
        Some((node["provider"].as_str()?.to_owned(), node["external_id"].as_str()?.to_owned()))
    };
    paths.filter(|path| older.get(path).is_none()).filter_map(instance).collect()
}
