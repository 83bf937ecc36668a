//! Launches and deletions. Each runs by itself, so a slow one delays no other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use slipway_driver::{
    Backend, Calls, Details, Error, ErrorKind, LaunchTimeout, Name, NodeId, Order, Progress, Resource,
    ResourceKind, Result,
};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::Event;
use super::journal::WORTH_TELLING;
use super::order::{Launch, with_image};
use super::providers::Providers;
use crate::panics;
use crate::plan::{Failures, Own, Task, Work, World};
use crate::store::records::{Node, PoolKey};
use crate::time::{Backoff, Time};

/// For all work of a driver but a launch. It is generous, because each call has a deadline of its own.
const LONGEST_WORK: Duration = Duration::from_secs(600);
const BETWEEN_ATTEMPTS: Backoff =
    Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
const BETWEEN_DELETIONS: Backoff = Backoff::seconds(1, 120);

pub struct Tasks {
    running: BTreeMap<NodeId, Running>,
    events: UnboundedSender<Event>,
    serials: u64,
}

struct Running {
    serial: u64,
    ordered: Ordered,
    /// For a deletion: the node had got its room in the backend.
    frees_room: bool,
    _handle: AbortOnDropHandle<()>,
}

/// What a node was launched as, and for.
pub struct Ordered {
    pub pool: PoolKey,
    pub label: Name,
    pub request_labels: Vec<Name>,
}

impl Tasks {
    pub(super) fn new(events: UnboundedSender<Event>) -> Self {
        Self { running: BTreeMap::new(), events, serials: 0 }
    }

    pub fn stop_all(&mut self) {
        self.running.clear();
    }

    /// Gives the node's work from now on.
    pub fn start(&mut self, task: &Task, world: World, providers: &Providers) -> Option<Work> {
        let (id, mirror) = (task.node(), world.mirror);
        self.running.remove(id);
        let before = world.own.work.get(id);
        let node = mirror.node(id)?;
        let backend = providers.backend(&node.provider)?.clone();
        self.serials += 1;
        let (serial, events) = (self.serials, self.events.clone());
        let (work, handle) = match (task, before) {
            (Task::Forget(_), _) => return None,
            (Task::Launch(_), before) => {
                let (earlier, spent) = match before {
                    Some(Work::LaunchFailed { failures, spent, .. }) => (*failures, *spent),
                    _ => Default::default(),
                };
                let Launch { order, image } = Launch::of(id, world)?;
                let limit = providers.config(&node.provider)?.offer.launch_timeout;
                let event = order.request.event_id.as_deref();
                let span =
                    info_span!("launch", event, request = order.request.id.as_str(), node = id.as_str());
                let leftovers = (earlier.count > 0).then(|| Box::new(resource(id, node)));
                let attempt = async move {
                    let progress = Progress::default();
                    let mut attempt = tokio::select! {
                        biased;
                        attempt = launch(&*backend, &order, &progress, leftovers.as_deref(), limit, spent) => attempt,
                        never = tell_waits(&progress, &order.node, serial, &events) => match never {},
                        never = pass_on_ids(&progress, &order.node, serial, &events) => match never {},
                    };
                    attempt.result = attempt.result.map(|details| Box::new(with_image(*details, image)));
                    let _ = events.send(Event::Launched { node: order.node, serial, attempt });
                };
                (Work::Launching { earlier, external_id: None }, spawn(attempt.instrument(span)))
            }
            (Task::Delete(_), before) => {
                let earlier = if let Some(Work::DeleteFailed { failures }) = before {
                    *failures
                } else {
                    Failures::default()
                };
                let resource = resource(id, node);
                let deletion = async move {
                    let result = delete(&*backend, &resource).await;
                    let _ = events.send(Event::Deleted { node: resource.node, serial, result });
                };
                (
                    Work::Deleting { earlier },
                    spawn(deletion.instrument(info_span!("delete", node = id.as_str()))),
                )
            }
        };
        let frees_room = !matches!(before, Some(Work::LaunchFailed { .. }));
        let request = node.allocated_to.as_ref().and_then(|request| mirror.request(request));
        let request_labels = request.map(|request| request.labels.clone()).unwrap_or_default();
        let ordered = Ordered { pool: node.pool_key(), label: node.label(), request_labels };
        self.running.insert(id.clone(), Running { serial, ordered, frees_room, _handle: handle });
        Some(work)
    }

    pub fn on_waiting(&self, node: NodeId, serial: u64, reason: String, own: &mut Own) {
        if self.running.get(&node).is_some_and(|running| running.serial == serial) {
            own.reasons.insert(node, reason);
        }
    }

    pub fn on_created(&self, node: &NodeId, serial: u64, id: Option<String>, own: &mut Own) {
        if self.running.get(node).is_some_and(|running| running.serial == serial)
            && let Some(Work::Launching { external_id, .. }) = own.work.get_mut(node)
        {
            *external_id = id;
        }
    }

    /// `None` if the task has been replaced or stopped since it sent its result.
    fn end(&mut self, node: &NodeId, serial: u64, own: &Own) -> Option<(Running, Failures)> {
        self.running.get(node).filter(|running| running.serial == serial)?;
        let (Work::Launching { earlier, .. } | Work::Deleting { earlier }) = own.work.get(node)? else {
            return None;
        };
        Some((self.running.remove(node)?, *earlier))
    }

    pub fn on_launched(
        &mut self,
        node: NodeId,
        serial: u64,
        Attempt { mut result, spent }: Attempt,
        providers: &mut Providers,
        own: &mut Own,
        now: Time,
    ) {
        let Some((Running { ordered, .. }, earlier)) = self.end(&node, serial, own) else { return };
        providers.on_launch(&ordered, result.as_mut().err(), own, now);
        let pool = ordered.pool;
        let work = result.map_or_else(
            |error| {
                let failures = earlier.and_another(BETWEEN_ATTEMPTS, now);
                tracing::warn!(
                    node = node.as_str(),
                    "Launch attempt {} in {pool} failed: {error}",
                    failures.count
                );
                own.reasons.insert(node.clone(), format!("attempt {} failed: {error}", failures.count));
                Work::LaunchFailed { error, failures, spent }
            },
            Work::Launched,
        );
        own.work.insert(node, work);
    }

    pub fn on_deleted(&mut self, node: NodeId, serial: u64, result: Result<()>, own: &mut Own, now: Time) {
        let Some((Running { ordered, frees_room, .. }, earlier)) = self.end(&node, serial, own) else {
            return;
        };
        let work = match result {
            Ok(()) => {
                let pools = own.pools.iter_mut().filter(|(key, _)| key.provider == ordered.pool.provider);
                pools.filter(|_| frees_room).for_each(|(_, pool)| pool.crowded.node_deleted());
                Work::Deleted
            }
            Err(error) => {
                let failures = earlier.and_another(BETWEEN_DELETIONS, now);
                let (count, pause) = (failures.count, failures.retry_at.since(now));
                tracing::warn!(
                    node = node.as_str(),
                    "Deletion attempt {count} failed, next in {pause:?}: {error}"
                );
                Work::DeleteFailed { failures }
            }
        };
        own.work.insert(node, work);
    }
}

pub fn resource(id: &NodeId, node: &Node) -> Resource {
    Resource {
        node: id.clone(),
        pool: node.pool.clone(),
        external_id: node.external_id.clone(),
        kind: ResourceKind::Node,
        claim: node.claim(None),
        location: node.location(),
    }
}

pub struct Attempt {
    pub result: Result<Box<Details>>,
    /// By this attempt and those before it.
    pub spent: Duration,
}

pub async fn launch(
    backend: &dyn Backend,
    order: &Order,
    progress: &Progress,
    leftovers: Option<&Resource>,
    timeout: LaunchTimeout,
    spent: Duration,
) -> Attempt {
    let (limit, mut left, out_of_time) = match timeout {
        LaunchTimeout::EachAttempt(limit) => (limit, limit, ErrorKind::TryAgain),
        LaunchTimeout::AllAttempts(limit) => (limit, limit.saturating_sub(spent), ErrorKind::Never),
    };
    let work = async {
        if let Some(resource) = leftovers {
            tracing::info!("Deleting what the last attempt has left");
            progress.waiting("the last attempt is being removed");
            delete(backend, resource).await.map_err(|error| error.during("removing the last attempt"))?;
            progress.waiting("");
        }
        backend.launch(order, progress).await
    };
    let outcome = Calls::spend(&mut left, without_panics(work)).await;
    let result = outcome.unwrap_or_else(|| {
        let (seconds, reason) = (limit.as_secs_f64(), progress.subscribe().borrow().clone());
        let separator = if reason.is_empty() { "" } else { ": " };
        Err(Error::new(
            out_of_time,
            format!("not ready within the launch-timeout of {seconds} s{separator}{reason}"),
        ))
    });
    Attempt { result: result.map(Box::new), spent: limit - left }
}

async fn pass_on_ids(
    progress: &Progress,
    node: &NodeId,
    serial: u64,
    events: &UnboundedSender<Event>,
) -> Infallible {
    let mut ids = progress.external_ids();
    ids.mark_changed();
    loop {
        let _ = ids.changed().await;
        if let external_id @ Some(_) = ids.borrow_and_update().clone() {
            let _ = events.send(Event::Created { node: node.clone(), serial, external_id });
        }
    }
}

async fn tell_waits(
    progress: &Progress,
    node: &NodeId,
    serial: u64,
    events: &UnboundedSender<Event>,
) -> Infallible {
    let mut reasons = progress.subscribe();
    let mut logged = String::new();
    loop {
        let _ = reasons.changed().await;
        sleep(WORTH_TELLING).await;
        let reason = reasons.borrow_and_update().clone();
        if reason != logged && !reason.is_empty() {
            tracing::info!("Waiting: {reason}");
            let _ = events.send(Event::Waiting { node: node.clone(), serial, reason: reason.clone() });
        }
        logged = reason;
    }
}

pub async fn delete(backend: &dyn Backend, resource: &Resource) -> Result<()> {
    match bounded(backend.delete(resource)).await {
        Err(error) if error.kind == ErrorKind::Gone => Ok(()),
        result => result,
    }
}

/// Makes errors of a driver's running out of time, and of its panics.
pub async fn bounded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        || Err(Error::new(ErrorKind::TryAgain, format!("not done within {} s", LONGEST_WORK.as_secs())));
    Calls::within(LONGEST_WORK, without_panics(work)).await.unwrap_or_else(late)
}

async fn without_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    panics::contained(work)
        .await
        .unwrap_or_else(|| Err(Error::new(ErrorKind::TryAgain, "the driver panicked")))
}

/// The task ends when its handle is dropped.
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
