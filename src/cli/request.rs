//! `slipway request`: plays Zuul's scheduler and executor for one request.
//!
//! The request and the node locks are ephemeral, so even after a SIGKILL the launcher takes everything back.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use slipway_driver::{Connection, LabelName, NodeId, RequestId};
use slipway_model::records::{NodeDraft, NodeReport, NodeState, Report, Request, RequestDraft, RequestState};
use slipway_model::text::printable;
use slipway_model::time::Time;
use slipway_model::{Key, LockAfter, Mode, OpResult, Txn, ZkError, paths};
use slipway_planner::explain::Fleet;
use slipway_zookeeper::{AccessMode, Store, StoreEvent};
use tempfile::NamedTempFile;
use tokio::signal::unix::SignalKind;
use tokio::time::{interval_at, timeout};

use super::held::Address;
use super::{Format, as_child, by_signal, first_of, kubeconfig, next_event, open, print};
use crate::config::Loader;

const REQUESTOR: &str = "slipway-request";
/// Zuul's normal priority.
const PRIORITY: &str = "200";
/// The time for the command to end by itself after a signal, and again for giving the nodes back.
const GRACE: Duration = Duration::from_secs(3);
/// How often the cause of a wait is worked out. Most requests are answered sooner.
const EXPLAIN_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// One for each node
    #[arg(required = true, value_name = "LABEL")]
    labels: Vec<LabelName>,
    /// The tenant whose quota the nodes count towards
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
    /// Runs with KUBECONFIG, or SLIPWAY_HOST, and more variables set for the first node
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let store = open(loader, AccessMode::ReadWrite).await?;
    let signal = first_of(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])?;
    let mut client =
        Client { store, started: Instant::now(), nodes: Vec::new(), child: None, kubeconfig: None };
    let status = tokio::select! {
        status = client.request(&args) => status,
        signal = signal => {
            client.pass_on(signal);
            Ok(by_signal(signal.as_raw_value()))
        }
    };
    client.leave().await;
    status
}

struct Client {
    store: Store,
    started: Instant,
    /// The nodes that we have locked.
    nodes: Vec<NodeId>,
    child: Option<tokio::process::Child>,
    /// It has to outlast the command.
    kubeconfig: Option<NamedTempFile>,
}

impl Client {
    fn say(&self, progress: &str) {
        super::tell_progress(self.started, &printable(progress));
    }

    async fn request(&mut self, args: &Args) -> anyhow::Result<ExitCode> {
        let id = self.submit(args).await?;
        let request = self.await_outcome(&id).await?;
        let report = request.report().or_else(|| self.report_for_nodepool(&request));
        let json = json!(report);
        print(if args.format.json { json.to_string() } else { format!("{json:#}") })?;
        if request.state == RequestState::Failed {
            let Some(Report::Declined { declined }) = report else {
                bail!("every pool declined request {id}")
            };
            let reasons = declined.iter().map(|it| format!("\n  {}: {}", it.pool, it.reason));
            bail!("every pool declined request {id}:{}", String::from_iter(reasons));
        }
        let connections = self.take_nodes(&id, &request).await?;
        match args.command.split_first() {
            Some((program, arguments)) => self.run_command(program, arguments, &connections).await,
            None => Ok(ExitCode::SUCCESS),
        }
    }

    async fn commit(&mut self, txn: Txn) -> anyhow::Result<Result<Vec<OpResult>, ZkError>> {
        let sent = self.store.commit(txn);
        loop {
            for event in next_event(&mut self.store).await? {
                if let StoreEvent::Committed(ticket, result) = event
                    && ticket == sent
                {
                    return Ok(result);
                }
            }
        }
    }

    async fn submit(&mut self, args: &Args) -> anyhow::Result<RequestId> {
        let now = Time::now();
        let RequestDraft(mut draft) = RequestDraft::new(&args.labels, REQUESTOR, now);
        let like_zuuls =
            json!({"tenant_name": args.tenant, "pipeline_name": "manual", "job_name": REQUESTOR});
        draft.set("tenant_name", &args.tenant).set("requestor_data", like_zuuls).set("created_time", now);
        let mut txn = Txn::default();
        txn.append(format!("{}/{PRIORITY}-", paths::REQUESTS), draft.to_bytes(), Mode::EphemeralSequential);
        let done = self.commit(txn).await?.context("cannot submit the request")?;
        match done.first() {
            Some(OpResult::Created(path)) if let Some((Key::Request(id), _)) = Key::parse(path) => Ok(id),
            _ => bail!("ZooKeeper did not name the new request"),
        }
    }

    async fn await_outcome(&mut self, id: &RequestId) -> anyhow::Result<Request> {
        let (mut shown, mut explained) = (String::new(), String::new());
        let mut explanations = interval_at(tokio::time::Instant::now() + EXPLAIN_EVERY, EXPLAIN_EVERY);
        loop {
            let mirror = self.store.mirror();
            let request = mirror.request(id).with_context(|| format!("someone deleted request {id}"))?;
            let progress = self.progress(id, request);
            if progress != shown {
                self.say(&progress);
                shown = progress;
            }
            if !request.is_open() && !request.nodes.iter().any(|node| mirror.is_stale(&node.into())) {
                return Ok(request.clone());
            }
            tokio::select! {
                events = next_event(&mut self.store) => drop(events?),
                _ = explanations.tick() => {
                    let answer = Fleet::new(self.store.mirror(), Time::now(), true).explain(id).map(|it| it.answer);
                    if let Some(answer) = answer.filter(|it| *it != explained) {
                        self.say(&answer);
                        explained = answer;
                    }
                }
            }
        }
    }

    fn progress(&self, id: &RequestId, request: &Request) -> String {
        let mirror = self.store.mirror();
        let mut progress = format!("request {id} is {}", request.state);
        if mirror.pools().is_empty() {
            progress += "; no launcher has registered a pool";
        }
        for id in mirror.index().allocations.get(id).into_iter().flatten() {
            progress.extend(
                mirror.node(id).map(|it| format!("; node {id} in {} is {}", it.pool_key(), it.state)),
            );
        }
        progress
    }

    /// A Nodepool launcher writes none.
    fn report_for_nodepool(&self, request: &Request) -> Option<Report> {
        let node = |(id, label)| Some(NodeReport::new(id, label, &self.store.mirror().node(id)?.edit()));
        let nodes = request.nodes.iter().zip(&request.labels).map(node).collect::<Option<_>>()?;
        (request.state == RequestState::Fulfilled).then_some(Report::Fulfilled { nodes, tenant: None })
    }

    async fn take_nodes(&mut self, id: &RequestId, request: &Request) -> anyhow::Result<Vec<Connection>> {
        let mut connections = Vec::new();
        for node_id in &request.nodes {
            let node =
                self.store.mirror().node(node_id).with_context(|| format!("node {node_id} has gone"))?;
            ensure!(node.allocated_to.as_ref() == Some(id), "node {node_id} is allocated to another request");
            connections.extend(serde_json::from_value(node.document.edit().get("connection_port")).ok());
        }
        let mut txn = self.set_state(&request.nodes, NodeState::InUse, LockAfter::Hold);
        txn.withdraw(id);
        self.commit(txn).await?.context("cannot lock the nodes")?;
        self.nodes.clone_from(&request.nodes);
        Ok(connections)
    }

    fn set_state(&self, nodes: &[NodeId], state: NodeState, then: LockAfter) -> Txn {
        let (mut txn, mirror) = (Txn::default(), self.store.mirror());
        for (id, node) in nodes.iter().filter_map(|id| Some((id, mirror.node(id)?))) {
            let NodeDraft(draft) = node.edit().state(state, Time::now());
            txn.update(mirror, id, Some(draft.to_bytes()), then);
        }
        txn
    }

    async fn run_command(
        &mut self,
        program: &OsString,
        arguments: &[OsString],
        connections: &[Connection],
    ) -> anyhow::Result<ExitCode> {
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).kill_on_drop(true);
        self.kubeconfig = kubeconfig::write(connections).context("cannot write a kubeconfig")?;
        command.envs(self.kubeconfig.as_ref().map(|file| ("KUBECONFIG", file.path())));
        if let Some(Connection::Cluster { namespace, pod, .. }) = connections.first() {
            command.env("SLIPWAY_NAMESPACE", namespace).envs(pod.as_ref().map(|pod| ("SLIPWAY_POD", pod)));
        }
        command.envs(self.nodes.first().map(|id| ("SLIPWAY_NODE", id.as_str())));
        if let Some(Address { host, port, user, .. }) =
            self.nodes.first().and_then(|id| Address::of(self.store.mirror().node(id)?))
        {
            command.envs([
                ("SLIPWAY_HOST", host),
                ("SLIPWAY_PORT", port.to_string()),
                ("SLIPWAY_USER", user),
            ]);
        }
        let child =
            self.child.insert(command.spawn().with_context(|| format!("cannot run {}", program.display()))?);
        loop {
            tokio::select! {
                status = child.wait() => return Ok(as_child(status?)),
                event = next_event(&mut self.store) => drop(event.context("the nodes are lost")?),
            }
        }
    }

    /// Ctrl-C has reached the command by itself, and a second one tells many programs to skip their clean-up.
    fn pass_on(&self, signal: SignalKind) {
        let child = self.child.as_ref().and_then(|child| child.id()?.try_into().ok());
        if let Some(pid) = child.filter(|_| signal != SignalKind::interrupt()) {
            let _ = kill(Pid::from_raw(pid), Signal::try_from(signal.as_raw_value()).ok());
        }
    }

    async fn leave(mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = timeout(GRACE, child.wait()).await;
        }
        if !self.nodes.is_empty() {
            let txn = self.set_state(&self.nodes, NodeState::Used, LockAfter::Unlock);
            // If this fails, the end of the session unlocks them, to the same effect.
            let _ = timeout(GRACE, self.commit(txn)).await;
            self.say("gave the nodes back");
        }
        let _ = timeout(GRACE, self.store.close()).await;
    }
}
