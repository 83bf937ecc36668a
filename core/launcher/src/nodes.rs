//! Starting the launches, deletions and checks that a plan asks for.

use std::convert::Infallible;

use slipway_driver::{Awaited, NodeId, NodeInfo, Progress, ReadyNode};
use slipway_model::records::Node;
use slipway_planner::{LaunchedFor, NodeWork, PlanningInput, RetryState, Task};
use tokio::time::sleep;
use tracing::{Instrument, info_span};

use crate::backends::{Backends, Running};
use crate::calls::{bounded, delete, launch};
use crate::event::Event;
use crate::log::WORTH_LOGGING;
use crate::panics::contained_now;
use crate::spec::{launch_spec, ready_node};
use crate::tasks::{Reporter, TaskKey, Tasks};

/// What the node's backend knows of it before its launch.
pub fn initial_info(id: &NodeId, input: PlanningInput, backends: &Backends) -> Option<NodeInfo> {
    let (spec, backend) = (launch_spec(id, input)?, &backends.get(&input.mirror.node(id)?.provider)?.backend);
    Some(contained_now(|| backend.initial_info(&spec)).unwrap_or_default())
}

/// Returns the node's work from now on.
pub fn start(task: &Task, input: PlanningInput, backends: &Backends, tasks: &mut Tasks) -> Option<NodeWork> {
    let id = task.node();
    tasks.stop(&TaskKey::Node(id.clone()));
    let node = input.mirror.node(id)?;
    let running = backends.get(&node.provider)?;
    match task {
        Task::Launch(_) => start_launch(id, node, input, running, tasks),
        Task::Delete(_) => Some(start_deletion(id, node, input, running, tasks)),
        Task::Forget(_) => None,
    }
}

fn start_launch(
    id: &NodeId,
    node: &Node,
    input: PlanningInput,
    running: &Running,
    tasks: &mut Tasks,
) -> Option<NodeWork> {
    let (earlier, spent) = match input.state.work.get(id) {
        Some(NodeWork::LaunchFailed { failures, spent, .. }) => (*failures, *spent),
        _ => Default::default(),
    };
    let spec = launch_spec(id, input)?;
    let (backend, timeout, request) = (running.backend.clone(), running.config.launch_timeout, &spec.request);
    let span = info_span!(
        "launch",
        event = request.event_id.as_deref(),
        request = request.id.as_str(),
        node = id.as_str()
    );
    let launched_for = LaunchedFor {
        pool: node.pool_key(),
        label: node.label(),
        zone: node.zone.clone(),
        request: request.id.clone(),
        request_labels: request.labels.clone(),
        began: input.now,
    };
    let leftovers = (earlier.count > 0).then(|| Box::new(node.external_ref(id)));
    let calls = running.calls.clone();
    let attempt = async move |reporter: Reporter| {
        calls.until_uncrowded().await;
        let progress = Progress::default();
        let attempt = tokio::select! {
            biased;
            attempt = launch(&*backend, &spec, &progress, leftovers.as_deref(), timeout, spent) => attempt,
            never = report_waits(&progress, &spec.node, &launched_for, &reporter) => match never {},
            never = report_ids(&progress, &spec.node, &reporter) => match never {},
        };
        Some(Event::Launched { node: spec.node, launch: launched_for, attempt })
    };
    tasks.start(TaskKey::Node(id.clone()), |reporter| attempt(reporter).instrument(span));
    Some(NodeWork::Launching { earlier, external_id: None })
}

fn start_deletion(
    id: &NodeId,
    node: &Node,
    input: PlanningInput,
    running: &Running,
    tasks: &mut Tasks,
) -> NodeWork {
    let before = input.state.work.get(id);
    let earlier = if let Some(NodeWork::DeleteFailed { failures, .. }) = before {
        *failures
    } else {
        RetryState::default()
    };
    let (provider, frees_room) =
        (node.provider.clone(), !matches!(before, Some(NodeWork::LaunchFailed { .. })));
    let (backend, resource) = (running.backend.clone(), node.external_ref(id));
    let deletion = async move {
        let result = delete(&*backend, &resource).await;
        Some(Event::Deleted { node: resource.node, provider, frees_room, result })
    };
    tasks.start(TaskKey::Node(id.clone()), |_| deletion.instrument(info_span!("delete", node = id.as_str())));
    NodeWork::Deleting { earlier }
}

/// Asks the backend whether a ready node is still alive. `None` if it cannot be asked.
pub fn start_check(id: &NodeId, input: PlanningInput, backends: &Backends, tasks: &mut Tasks) -> Option<()> {
    let record = input.mirror.node(id)?;
    let (provider, backend) = (record.provider.clone(), backends.get(&record.provider)?.backend.clone());
    let label = input.offered_label(record)?.0.clone();
    let node = ReadyNode { label, ..ready_node(id, record) };
    let check = async move {
        let result = bounded(backend.check(&node)).await.map(Box::new);
        Some(Event::Checked { provider, node: node.resource.node, result })
    };
    tasks.start(TaskKey::Check(id.clone()), |_| check.instrument(info_span!("check", node = id.as_str())));
    Some(())
}

async fn report_ids(progress: &Progress, node: &NodeId, reporter: &Reporter) -> Infallible {
    let mut ids = progress.external_ids();
    ids.mark_changed();
    loop {
        let _ = ids.changed().await;
        if let Some(external_id) = ids.borrow_and_update().clone() {
            reporter.send(Event::Created { node: node.clone(), external_id });
        }
    }
}

async fn report_waits(
    progress: &Progress,
    node: &NodeId,
    launch: &LaunchedFor,
    reporter: &Reporter,
) -> Infallible {
    let mut reasons = progress.reasons();
    // The launch has been polled first, and may have given its reason already.
    reasons.mark_changed();
    let mut reported = (String::new(), false);
    loop {
        let _ = reasons.changed().await;
        sleep(WORTH_LOGGING).await;
        let wait = (reasons.borrow_and_update().clone(), progress.awaited() == Awaited::Machine);
        if wait != reported && !wait.0.is_empty() {
            let (reason, is_unscheduled) = wait.clone();
            tracing::info!("Waiting: {reason}");
            reporter.send(Event::Waiting {
                node: node.clone(),
                launch: launch.clone(),
                reason,
                is_unscheduled,
            });
        }
        reported = wait;
    }
}
