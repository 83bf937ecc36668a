//! One launcher, whose backends do as they are told. Nothing but its own timers and the tree wakes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use slipway_driver::{
    Alert, Awaited, Backend, Backing, CallLimits, Calls, Checking, Error, ErrorKind, ErrorScope,
    ExternalObject, ExternalRef, Inventory, Label, LaunchSpec, LaunchTimeout, Launching, NodeId, NodeInfo,
    Part, Pool, Progress, ProviderStatus, ReadyNode, Resources, Result, STUCK_AFTER, Settings, lock,
};
use slipway_launcher::{BackendConfig, Launcher, Setup};
use slipway_model::config::{LabelPolicy, Provider};
use slipway_model::paths::{DRAINS, NODES, POOLS, REQUEST_LOCKS, REQUESTS};
use slipway_model::{Mode, Op, OpResult};
use slipway_planner::OUTAGE_TIMEOUT;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::stage::{FIRST_SESSION, Stage};
use crate::{disaster, host};

const GLANCE: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What becomes of each launch, but for those of label `b`, which work.
#[derive(Clone, Copy, Default)]
pub enum Fate {
    #[default]
    Works,
    Fails(ErrorKind),
    FailsAfterBoot(ErrorKind),
    FindsNoHost,
    Hangs(Awaited),
}

#[derive(Default)]
pub struct Script {
    pub is_down: bool,
    pub launches: Fate,
    pub deletions_fail: Option<ErrorKind>,
    /// The names of the calls that never end.
    pub hanging: Vec<&'static str>,
    pub probes_take: Duration,
    pub boots_take: Duration,
    /// The paths of the nodes that fail their check.
    pub dead: Vec<String>,
    /// A quota of nodes that probes do not show.
    pub room: Option<usize>,
    /// How many launches have found room.
    pub boots: usize,
    /// The nodes that count in `room`.
    made: BTreeSet<NodeId>,
    /// What listings show.
    pub listed: Vec<ExternalObject>,
    /// Each call so far.
    calls: Vec<(&'static str, Instant)>,
}

impl Script {
    fn take_room(&mut self, node: &NodeId) -> Result<()> {
        if self.room.is_some_and(|room| self.made.len() >= room) {
            return Err(Error::new(ErrorKind::NoRoom, "quota"));
        }
        self.made.insert(node.clone());
        self.boots += 1;
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Scripted(Arc<Mutex<Script>>);

impl std::fmt::Debug for Scripted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Scripted")
    }
}

impl Scripted {
    async fn call(&self, name: &'static str) -> Result<()> {
        lock(&self.0).calls.push((name, Instant::now()));
        if lock(&self.0).hanging.contains(&name) {
            std::future::pending::<()>().await;
        }
        if lock(&self.0).is_down { Err(Error::new(ErrorKind::Outage, "down")) } else { Ok(()) }
    }
}

impl Settings for Scripted {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        self
    }

    fn preview(&self, _: &LaunchSpec) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Backend for Scripted {
    async fn probe(&self) -> Result<ProviderStatus> {
        self.call("probe").await?;
        let duration = lock(&self.0).probes_take;
        sleep(duration).await;
        self.call("end of probe").await.map(|()| ProviderStatus::default())
    }

    /// It panics, so that every test shows the launcher to outlive that.
    async fn alert(&self) -> Alert {
        lock(&self.0).calls.push(("alert", Instant::now()));
        std::panic::resume_unwind(Box::new(()))
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }
}

#[async_trait]
impl Launching for Scripted {
    fn initial_info(&self, _: &LaunchSpec) -> NodeInfo {
        NodeInfo::default()
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        self.call("launch").await?;
        lock(&self.0).take_room(&launch.node)?;
        let fate = if &*launch.label == "b" { Fate::Works } else { lock(&self.0).launches };
        match fate {
            Fate::Works => {
                let duration = lock(&self.0).boots_take;
                if !duration.is_zero() {
                    sleep(duration).await;
                }
                Ok(NodeInfo::default())
            }
            Fate::Fails(kind) => Err(Error::new(kind, "no")),
            Fate::FindsNoHost => Err(Error::new(ErrorKind::Outage, "no").with_scope(ErrorScope::Zone)),
            Fate::FailsAfterBoot(kind) => {
                progress.created("server");
                sleep(GLANCE).await;
                Err(Error::new(kind, "no"))
            }
            Fate::Hangs(awaited) => {
                progress.waiting_for(awaited, "pending");
                std::future::pending().await
            }
        }
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        self.call("delete").await?;
        lock(&self.0).made.remove(&resource.node);
        let Some(kind) = lock(&self.0).deletions_fail else { return Ok(()) };
        if kind == ErrorKind::Stuck {
            sleep(STUCK_AFTER).await;
        }
        Err(Error::new(kind, "no"))
    }

    async fn list(&self) -> Result<Inventory> {
        self.call("list")
            .await
            .map(|()| Inventory { objects: lock(&self.0).listed.clone(), ..Inventory::default() })
    }
}

#[async_trait]
impl Checking for Scripted {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        self.call("check").await?;
        let is_dead = lock(&self.0).dead.contains(&format!("{NODES}/{}", node.resource.node));
        if is_dead { Err(Error::new(ErrorKind::Gone, "dead")) } else { Ok(NodeInfo::default()) }
    }
}

pub struct Rig {
    pub stage: Stage,
    /// The file for the next start.
    pub setup: Setup,
    /// How far the launcher's clock is ahead of the true time.
    pub clock_lead: Arc<Mutex<Duration>>,
    scripts: BTreeMap<&'static str, Scripted>,
    launcher: Option<AbortOnDropHandle<()>>,
    files: watch::Sender<Arc<Setup>>,
}

impl Rig {
    /// Each provider has one pool with so many servers. Its label `a` is checked before use, and `b` is not.
    pub fn new(providers: &[(&'static str, i64)]) -> Self {
        let (stage, mut setup, mut scripts) = (Stage::new(0, None), Setup::default(), BTreeMap::new());
        stage.lock().is_scripted = true;
        disaster::make_directories(&mut stage.lock()).unwrap();
        for &(name, servers) in providers {
            let label = |name: &str| {
                let cost = Resources::from_iter([(Resources::INSTANCES, 1)]);
                (name.into(), Label { cost, checked_before_use: name == "a", ..Label::default() })
            };
            let limits = Resources::from_iter([(Resources::INSTANCES, servers)]);
            let pool = Pool { limits, labels: ["a", "b"].map(label).into(), ..Pool::default() };
            let provider =
                Provider { attempts: 3, pools: [("main".into(), pool)].into(), ..Provider::default() };
            setup.config.providers.insert(name.into(), provider);
            let backend = BackendConfig {
                settings: Arc::new(scripts.entry(name).or_insert_with(Scripted::default).clone()),
                call_limits: CallLimits::default(),
                launch_timeout: LaunchTimeout::AllAttempts(Duration::from_secs(300)),
                outage_timeout: OUTAGE_TIMEOUT,
                resource_kind: "nodes",
                source: Value::Null,
            };
            setup.backends.insert(name.into(), backend);
        }
        Self {
            stage,
            setup,
            clock_lead: Arc::default(),
            scripts,
            launcher: None,
            files: watch::Sender::default(),
        }
    }

    /// A rig that is running.
    pub async fn with(providers: &[(&'static str, i64)]) -> Self {
        let mut rig = Self::new(providers);
        rig.start().await;
        rig
    }

    pub fn keep_ready(&mut self, label: &str, min_ready: u32) -> &mut Self {
        self.setup.config.labels.insert(label.into(), LabelPolicy { min_ready, ..LabelPolicy::default() });
        self
    }

    /// Makes the provider's labels slots, and adds this one.
    pub fn back(&mut self, provider: &str, label: &str, backing: Backing) -> &mut Self {
        for pool in self.setup.config.providers.get_mut(provider).unwrap().pools.values_mut() {
            let slot = pool.labels.values().find(|it| !it.checked_before_use).unwrap().clone();
            let backed = pool.backing.get_or_insert_default();
            backed.insert(label.into(), backing.clone());
            pool.labels = backed.keys().map(|label| (label.clone(), slot.clone())).collect();
        }
        self
    }

    /// Starts the launcher, after a crash of any earlier one, and gives it a second.
    pub async fn start(&mut self) {
        if self.launcher.take().is_some() {
            sleep(Duration::from_secs(15)).await;
        }
        let (setup, mut services) = (Arc::new(self.setup.clone()), host::services(&self.stage, 0));
        let (true_time, lead) = (services.clock.clone(), self.clock_lead.clone());
        services.clock = Arc::new(move || true_time() + *lock(&lead));
        let reloads = self.files.subscribe();
        self.launcher = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            Launcher::new(setup, services).run(reloads, std::future::pending()).await;
        })));
        sleep(Duration::from_secs(1)).await;
    }

    /// Gives the running launcher the file as it is now.
    pub fn reload(&self) {
        self.files.send_replace(Arc::new(self.setup.clone()));
    }

    pub fn remove_provider(&mut self, name: &str) -> &mut Self {
        self.setup.config.providers.remove(name);
        self.setup.backends.remove(name);
        self
    }

    /// Drains the provider for so many seconds. Returns the record's path.
    pub fn drain(&self, provider: &str, seconds: u64) -> String {
        let now = self.stage.lock().now();
        let until = now + Duration::from_secs(seconds);
        let record =
            json!({"provider": provider, "reason": "test", "by": "admin", "since": now, "until": until});
        let path = format!("{DRAINS}/provider:{provider}");
        self.write(Op::Create {
            path: path.clone(),
            bytes: record.to_string().into(),
            mode: Mode::Persistent,
        });
        path
    }

    pub fn script(&self, provider: &str) -> MutexGuard<'_, Script> {
        lock(&self.scripts[provider].0)
    }

    pub fn count(&self, provider: &str, call: &str) -> usize {
        self.script(provider).calls.iter().filter(|(name, _)| *name == call).count()
    }

    /// The seconds between the next calls of this name, once so many gaps have passed.
    pub async fn gaps(&self, provider: &str, call: &str, count: usize) -> Vec<f64> {
        let before = self.count(provider, call);
        self.until(|| self.count(provider, call) > before + count).await;
        let script = self.script(provider);
        let times = Vec::from_iter(script.calls.iter().filter(|(name, _)| *name == call).skip(before));
        times.windows(2).take(count).map(|pair| (pair[1].1 - pair[0].1).as_secs_f64()).collect()
    }

    /// The seconds until the condition holds.
    pub async fn until(&self, condition: impl Fn() -> bool) -> f64 {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed() < LONGEST_WAIT, "nothing has happened within an hour");
            sleep(GLANCE).await;
        }
        began.elapsed().as_secs_f64()
    }

    /// The seconds until the request or node is in this state.
    pub async fn until_state(&self, path: &str, state: &str) -> f64 {
        self.until(|| self.read(path)["state"] == state).await
    }

    /// Null for a record that is gone.
    pub fn read(&self, path: &str) -> Value {
        self.stage.lock().tree.get(path).map(|it| Value::clone(&it.record)).unwrap_or_default()
    }

    pub fn nodes(&self) -> Vec<Value> {
        self.stage.lock().tree.children(NODES).map(|(_, it)| Value::clone(&it.record)).collect()
    }

    /// Returns the request's path.
    pub fn request(&self, labels: &[&str]) -> String {
        self.request_with(json!({"node_types": labels}))
    }

    pub fn request_with(&self, mut request: Value) -> String {
        (request["state"], request["created_time"]) = (json!("requested"), json!(self.stage.lock().now()));
        self.create(format!("{REQUESTS}/200-"), &request)
    }

    /// Registers a Nodepool pool that does nothing, and returns its path.
    pub fn peer(&self, priority: i64, labels: &[&str]) -> String {
        self.peer_of("n", priority, labels)
    }

    pub fn peer_of(&self, provider: &str, priority: i64, labels: &[&str]) -> String {
        let pool = json!({"id": "n", "provider_name": provider, "name": "main", "priority": priority, "supported_labels": labels});
        self.create(format!("{POOLS}/n"), &pool)
    }

    /// Ends the request's job, which leaves its node with these changes. Returns the node's path.
    pub async fn finish(&self, request: &str, changes: Value) -> String {
        self.until_state(request, "fulfilled").await;
        let path = format!("{NODES}/{}", self.read(request)["nodes"][0].as_str().unwrap());
        self.patch(&path, changes);
        self.remove(request);
        path
    }

    /// Changes a node's record, whoever has its lock.
    pub fn patch(&self, path: &str, changes: Value) {
        let mut node = self.read(path);
        node["state_time"] = json!(self.stage.lock().now());
        node.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let version = self.stage.lock().tree.get(path).unwrap().version;
        self.write(Op::Set { path: path.to_owned(), bytes: node.to_string().into(), version });
    }

    /// Locks the node as a job does, for as long as the returned path exists.
    pub fn lock_node(&self, node: &str) -> String {
        self.create(format!("{node}/lock/job__lock__"), &Value::Null)
    }

    /// Locks the request as Zuul does to revise it, for as long as the returned path exists.
    pub fn lock_request(&self, request: &str) -> String {
        let dir = request.replace(REQUESTS, REQUEST_LOCKS);
        self.write(Op::mkdir(&dir));
        self.create(format!("{dir}/zuul__lock__"), &Value::Null)
    }

    pub fn remove(&self, path: &str) {
        self.write(Op::delete(path));
    }

    pub fn remove_tree(&self, path: &str) {
        let below =
            Vec::from_iter(self.stage.lock().tree.below(path).map(|(name, _)| format!("{path}/{name}")));
        below.iter().rev().map(String::as_str).chain([path]).for_each(|path| self.remove(path));
    }

    pub fn create(&self, path: String, record: &Value) -> String {
        match self.write(Op::Create {
            path,
            bytes: record.to_string().into(),
            mode: Mode::PersistentSequential,
        }) {
            OpResult::Created(path) => path,
            other => panic!("{other:?}"),
        }
    }

    fn write(&self, op: Op) -> OpResult {
        self.stage.lock().write(FIRST_SESSION, &[op]).unwrap().0.remove(0)
    }
}

pub fn used() -> Value {
    json!({"state": "used"})
}

#[track_caller]
pub fn assert_within(seconds: f64, expected: RangeInclusive<f64>) {
    assert!(expected.contains(&seconds), "after {seconds} s, and not {expected:?}");
}

/// Allows for what the steps around a timer take.
#[track_caller]
pub fn assert_after(seconds: f64, expected: f64) {
    assert_within(seconds, expected - 0.2..=expected + 0.2);
}

/// Allows for jitter too.
#[track_caller]
pub fn assert_pauses(gaps: &[f64], expected: &[f64]) {
    let agree = gaps.iter().zip(expected).all(|(gap, full)| (full * 0.8..=full + 0.2).contains(gap));
    assert!(agree && gaps.len() == expected.len(), "{gaps:?}, and not {expected:?}");
}
