//! Samples what the nodes of running jobs use, for the history.
//!
//! It has a thread of its own, since an answer can be megabytes of JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Error, ErrorKind, NodeId, ProviderName, ReadyNode, Sampler, Samples};
use slipway_launcher::{Inspector, Setup, bounded, ready_node};
use slipway_model::Mirror;
use slipway_model::records::{Node, NodeState};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::recorder::History;

/// The pause after a refusal that asking again will not change, until an admin grants the right.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// Samples the providers of each configuration in turn, until no more can come.
pub fn start(
    setups: watch::Receiver<Arc<Setup>>,
    inspector: Inspector,
    history: History,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let work = move || {
        runtime.block_on(follow(setups, inspector, history));
        runtime.shutdown_background();
    };
    std::thread::Builder::new().name("sampling".into()).spawn(work).map(drop)
}

async fn follow(mut setups: watch::Receiver<Arc<Setup>>, inspector: Inspector, history: History) {
    let mut running = BTreeMap::new();
    loop {
        let setup = setups.borrow_and_update().clone();
        let wanted = setup.backends.iter().filter(|_| setup.history.enabled).filter_map(|(name, backend)| {
            let unchanged = running.remove(name).filter(|(source, _)| *source == backend.source);
            let start = || {
                let task = tokio::spawn(keep_sampling(
                    name.clone(),
                    backend.sampler()?,
                    inspector.clone(),
                    history.clone(),
                ));
                Some((backend.source.clone(), AbortOnDropHandle::new(task)))
            };
            Some((name.clone(), unchanged.or_else(start)?))
        });
        running = wanted.collect();
        if setups.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_sampling(
    provider: ProviderName,
    sampler: Box<dyn Sampler>,
    inspector: Inspector,
    history: History,
) {
    let mut was_failing = false;
    loop {
        sleep(sampler.interval()).await;
        let name = provider.clone();
        let nodes =
            inspector.query(move |view| view.mirror.as_ref().ok().map(|mirror| in_use(mirror, &name))).await;
        let Some(nodes) = nodes.flatten().filter(|nodes| !nodes.is_empty()) else { continue };
        let nodes = Vec::from_iter(nodes.iter().map(|(id, node)| ready_node(id, node)));
        let Samples { by_node, failure } = round(&*sampler, &nodes).await;
        history.add_samples(by_node);
        if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
            tracing::info!("Cannot tell what the nodes of provider {provider} use: {error}");
        }
        was_failing = failure.is_some();
        if failure.is_some_and(|error| error.kind == ErrorKind::Never) {
            sleep(AFTER_REFUSAL).await;
        }
    }
}

/// The provider's nodes that jobs have.
fn in_use(mirror: &Mirror, provider: &ProviderName) -> Vec<(NodeId, Node)> {
    let nodes = mirror.nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
    let nodes = nodes.filter(|(_, node)| node.state == NodeState::InUse && node.provider == *provider);
    nodes.map(|(id, node)| (id.clone(), node.clone())).collect()
}

/// One round of samples, within the deadline of any call to a driver.
pub async fn round(sampler: &dyn Sampler, nodes: &[ReadyNode]) -> Samples {
    let samples = bounded(async { Ok::<_, Error>(sampler.sample(nodes).await) }).await;
    samples.unwrap_or_else(|error| Samples { failure: Some(error), ..Samples::default() })
}
