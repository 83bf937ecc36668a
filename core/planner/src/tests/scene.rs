//! A small world to plan in.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_model::config::{Config, LabelPolicy, Provider};
use slipway_model::records::{Component, PoolKey, SiteOrigin, SlotRecord};
use slipway_model::time::Time;
use slipway_model::{Contender, Key, Mirror, ReadResult};
use slipway_types::{Amount, Error, Host, HostId, Label, Name, Pool, ProviderStatus, Resources, Result};
use slipway_yaml::{Names, Section};

use crate::queue::Reasons;
use crate::{
    Attempt, LaunchedFor, LauncherState, NodeSource, NodeStep, NodeWork, Plan, PlanningInput, ProviderHealth,
    Step, Task, plan, plan_with,
};

/// Reads the few keys that scenes use. Pools have `max-cores` and `hosts`, and labels have `cpu`.
fn read_config(root: &Section) -> Config {
    let limits = |section: &Section| {
        let keys = [("max-servers", Resources::INSTANCES), ("max-cores", Resources::CORES)];
        keys.into_iter().filter_map(|(key, resource)| Some((resource, section.get::<i64>(key)?))).collect()
    };
    let label = |(name, label): (Name, Section)| {
        let settings = Label {
            cost: Resources::instance(label.get::<i64>("cpu").unwrap_or(1).into(), Amount::ZERO),
            checked_before_use: label.has("checked"),
            image: label.get("diskimage"),
            unmetered: label.has("unmetered"),
            per_request: label.has("per-request"),
            ..Label::default()
        };
        (name.into(), settings)
    };
    let host = |(name, host): (Name, Section)| {
        let labels = host.get::<String>("labels").unwrap().chars().map(|it| it.to_string().into()).collect();
        (host_id(&name), Host { labels, slots: host.get("slots").unwrap_or(1) })
    };
    let pool = |(name, pool): (Name, Section)| {
        let labels = pool.named("labels").into_iter().map(label).collect();
        let hosts = pool.has("hosts").then(|| Arc::new(pool.named("hosts").into_iter().map(host).collect()));
        (name.into(), Pool { labels, hosts, ..Pool::read(&pool, limits(&pool)) })
    };
    let provider = |(name, provider): (Name, Section)| {
        let pools = provider.named("pools").into_iter().map(pool).collect();
        (name.into(), Provider { driver: "openstack".into(), attempts: 3, pools, ..Provider::default() })
    };
    let policy = |(name, label): (Name, Section)| {
        let (min_ready, max_ready_age) = (label.get("min-ready").unwrap_or(0), label.get("max-ready-age"));
        let max_ready = label.get("max-ready");
        (name.into(), LabelPolicy { min_ready, max_ready, max_ready_age, ..LabelPolicy::default() })
    };
    let tenants = root.named_by("tenant-resource-limits", "tenant-name", Names::Unchecked);
    Config {
        labels: root.named("labels").into_iter().map(policy).collect(),
        max_hold_age: root.get("max-hold-age").filter(|age: &Duration| !age.is_zero()),
        tenants: tenants.into_iter().map(|(name, tenant)| (name.into(), limits(&tenant))).collect(),
        providers: root.named("providers").into_iter().map(provider).collect(),
        ..Config::default()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    No,
    ByUs,
    ByThem,
}

pub struct Scene {
    pub config: Config,
    pub mirror: Mirror,
    pub state: LauncherState,
    pub now: Time,
}

pub fn host_id(name: &str) -> HostId {
    HostId { name: name.into(), username: "zuul".into(), port: 22 }
}

const START: f64 = 1_000_000.0;

fn merged(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

impl Scene {
    /// One provider `p` with one pool `x`, which has the labels `a` (1 core) and `b` (4 cores) and `keys`.
    pub fn pool(keys: &str) -> Self {
        Self::with("", &[("p", keys)])
    }

    /// Providers as in [`Self::pool`], each with the keys of its pool. `top` has top-level keys.
    pub fn with(top: &str, providers: &[(&str, &str)]) -> Self {
        let provider = |(name, keys): &(&str, &str)| {
            format!(
                "{{name: {name}, pools: [{{name: x, labels: [{{name: a}}, {{name: b, cpu: 4}}], {keys}}}]}}"
            )
        };
        let providers = Vec::from_iter(providers.iter().map(provider)).join(", ");
        let contents = format!("labels: [{{name: a}}, {{name: b}}]\nproviders: [{providers}]\n{top}");
        let (config, findings) = slipway_yaml::read("scene", &contents, read_config);
        let config = config.unwrap_or_else(|| panic!("{findings:?}"));
        let mut state =
            LauncherState { hostname: "us".into(), guards_are_open: true, ..LauncherState::default() };
        state.configure(&config, String::new);
        state.providers = config
            .providers
            .keys()
            .map(|name| (name.clone(), ProviderHealth::Up(ProviderStatus::default())))
            .collect();
        let mirror = Mirror::new(Contender::new(uuid::Uuid::nil()));
        let mut scene = Self { config, mirror, state, now: Time::from_seconds(START) };
        scene.put(Key::site(), json!({"id": "site"}), Held::No, false);
        for step in scene.plan().steps {
            if let Step::Own { provider } = step {
                scene.put(Key::Owner(provider.as_str().into()), json!({"hostname": "us"}), Held::No, true);
            }
        }
        for step in scene.plan().steps.into_iter().filter(|step| !matches!(step, Step::SetTarget(_))) {
            let Step::Register { pool, .. } = step else { panic!("{step:?} comes before registering") };
            scene.put(Key::Pool(pool.id.as_str().into()), json!(pool), Held::No, true);
        }
        scene
    }

    pub fn put(&mut self, key: Key, record: Value, held: Held, ephemeral: bool) -> &mut Self {
        let data = ReadResult::Data { bytes: record.to_string().into_bytes(), version: 0, ours: ephemeral };
        self.put_found(key, &data, held)
    }

    pub fn put_found(&mut self, key: Key, data: &ReadResult, held: Held) -> &mut Self {
        let contender = match held {
            Held::No => None,
            Held::ByUs => Some(self.mirror.contender().as_str()),
            Held::ByThem => Some("someone__lock__0000000003"),
        };
        let contenders = contender.map(|name| ReadResult::Children(vec![name.to_owned()]));
        self.mirror.enter(&key, data, contenders.as_ref(), self.now);
        self
    }

    /// A Nodepool pool `provider/x` with the labels `a` and `b`. Its id is the provider's name.
    pub fn peer(&mut self, provider: &str, changes: Value) -> &mut Self {
        let pool =
            json!({"id": provider, "provider_name": provider, "name": "x", "supported_labels": ["a", "b"]});
        self.put(Key::Pool(provider.into()), merged(pool, changes), Held::No, false)
    }

    pub fn slipway_peer(&mut self, provider: &str, changes: Value) -> &mut Self {
        self.peer(provider, merged(json!(Component::running("pool", &"them".into())), changes))
    }

    /// `labels` has a letter for each.
    pub fn request(&mut self, id: &str, labels: &str, changes: Value) -> &mut Self {
        self.request_held(id, labels, changes, Held::No)
    }

    pub fn request_held(&mut self, id: &str, labels: &str, changes: Value, held: Held) -> &mut Self {
        let request = json!({"state": "requested", "node_types": Vec::from_iter(labels.chars())});
        self.put(Key::Request(id.into()), merged(request, changes), held, false)
    }

    pub fn pending(&mut self, id: &str, labels: &str, held: Held) -> &mut Self {
        self.request_held(id, labels, json!({"state": "pending"}), held)
    }

    /// A node of `p/x` that costs what its label does.
    pub fn node(&mut self, id: &str, label: &str, state: &str, held: Held, changes: Value) -> &mut Self {
        let node = json!({
            "state": state, "state_time": self.now, "provider": "p", "pool": "x", "type": [label],
            "resources": {"instances": 1, "cores": if label == "b" { 4 } else { 1 }},
        });
        self.put(Key::Node(id.into()), merged(node, changes), held, false)
    }

    pub fn spare(&mut self, id: &str, label: &str) -> &mut Self {
        self.node(id, label, "ready", Held::No, json!({}))
    }

    pub fn in_use(&mut self, id: &str, label: &str, tenant: &str) -> &mut Self {
        self.node(id, label, "in-use", Held::ByThem, json!({"tenant_name": tenant, "allocated_to": "100-0"}))
    }

    /// A node with label `a` that we are launching.
    pub fn building(&mut self, id: &str, request: Option<&str>, work: Option<NodeWork>) -> &mut Self {
        self.state.work.extend(work.map(|work| (id.into(), work)));
        self.node(id, "a", "building", Held::ByUs, json!({"allocated_to": request}))
    }

    /// What the backend of `p` reports from now on.
    pub fn report(&mut self, status: ProviderStatus) -> &mut Self {
        self.end_probe(Ok(status))
    }

    /// A probe of `p` begins and ends now.
    pub fn end_probe(&mut self, result: Result<ProviderStatus>) -> &mut Self {
        self.state.on_probe(&"p".into(), result, self.now, self.now);
        self
    }

    /// A launch in `p/x` for a request with this one label, which begins now.
    pub fn launch_of(&self, label: &str) -> LaunchedFor {
        LaunchedFor {
            pool: PoolKey { provider: "p".into(), pool: "x".into() },
            label: label.into(),
            zone: None,
            request: "200-0".into(),
            request_labels: vec![label.into()],
            began: self.now,
        }
    }

    /// The launch fails now.
    pub fn fail(&mut self, launch: &LaunchedFor, error: Error) -> &mut Self {
        let node = slipway_types::NodeId::from("9999");
        self.state
            .work
            .insert(node.clone(), NodeWork::Launching { earlier: Default::default(), external_id: None });
        let attempt = Attempt { result: Err(error), spent: Duration::ZERO, has_timed_out: false };
        self.state.on_attempt(&node, launch, attempt, self.now);
        self.state.work.remove(&node);
        self.state.launch_notes.remove(&node);
        self
    }

    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now = self.now + Duration::from_secs(seconds);
        self
    }

    /// Does what a launcher does before each pass.
    pub fn catch_up(&mut self) -> &mut Self {
        self.state.expire(&self.mirror, self.now);
        self
    }

    pub fn input(&self) -> PlanningInput<'_> {
        PlanningInput { config: &self.config, mirror: &self.mirror, state: &self.state, now: self.now }
    }

    pub fn plan(&self) -> Plan {
        plan(self.input())
    }

    /// The steps and tasks, without the heartbeats.
    pub fn steps(&self) -> Vec<String> {
        let plan = self.plan();
        let tasks = plan.tasks.iter().map(|task| match task {
            Task::Launch(node) => format!("launch {node}"),
            Task::Delete(node) => format!("destroy {node}"),
            Task::Forget(node) => format!("forget {node}"),
        });
        let checks = plan.checks.iter().map(|node| format!("check {node}"));
        plan.steps.iter().filter_map(describe).chain(tasks).chain(checks).collect()
    }

    pub fn waits(&self) -> Vec<String> {
        plan_with(self.input(), Reasons::Exact)
            .waiting
            .unwrap()
            .iter()
            .map(|wait| format!("{} {wait}", wait.request))
            .collect()
    }

    pub fn wakes_in(&self) -> Option<Duration> {
        self.plan().wake_at.map(|time| time.since(self.now))
    }
}

fn join<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    Vec::from_iter(items.iter().map(show)).join(" ")
}

fn describe(step: &Step) -> Option<String> {
    let pick = |pick: &NodeSource| match pick {
        NodeSource::Launch { label, .. } => format!("+{label}"),
        NodeSource::Ready(node) | NodeSource::Building(node) => node.to_string(),
        NodeSource::Booting { node, request } => format!("{node} of {request}"),
    };
    let head = match step {
        Step::Heartbeat(_) | Step::Erase(Key::Heartbeat(_)) => return None,
        Step::Register { pool, .. } => {
            format!("{} {}", if pool.paused { "pause" } else { "open" }, pool.key())
        }
        Step::Unregister { .. } => "unregister".to_owned(),
        Step::NewSite(SiteOrigin::Copied) => "new site for a copy".to_owned(),
        Step::NewSite(origin) => format!("new site, restored: {}", *origin == SiteOrigin::Restored),
        Step::RememberKeys(record) => format!("remember {}: {}", record.address, record.keys.join(" ")),
        Step::ClaimStatsLeader => "stand".to_owned(),
        Step::Own { provider } => format!("own {provider}"),
        Step::Erase(Key::Owner(znode)) => format!("disown {znode}"),
        Step::Erase(key) => format!("erase {}", key.path()),
        Step::PublishStatus { znode } => format!("post {znode}"),
        Step::Note { node, reason } => format!("note {node}: {reason}"),
        Step::RegisterSlots { host, records, .. } => {
            let slot = |record: &SlotRecord| record.new_node(Time::EPOCH).0.get("slot").to_string();
            format!("register {}: {}", host.name, join(records, slot))
        }
        Step::Accept { request, pool, sources, .. } => {
            format!("accept {request} in {pool}: {}", join(sources, pick))
        }
        Step::Adopt { request, nodes } => format!("adopt {request}: {}", join(nodes, ToString::to_string)),
        Step::Fulfil { request, nodes, .. } => {
            format!("fulfil {request}: {}", join(nodes, ToString::to_string))
        }
        Step::Decline { request, reasons, fail, .. } => {
            let why = join(reasons, |(pool, why)| format!("[{pool}: {why}]"));
            format!("{} {request} {why}", if *fail { "fail" } else { "decline" }).trim_end().to_owned()
        }
        Step::HandBack { request, why, .. } => format!("hand back {request} [{why}]"),
        Step::ReleaseRequest { request, .. } => format!("let go {request}"),
        Step::SetTarget(it) => format!("target {} for {}", it.target, it.label),
        Step::TopUp { labels } => format!("top up {}", labels.join(" ")),
        Step::Collect { request, .. } => format!("collect {request}"),
        Step::RequestBacking { label, orders } => format!("request {} of {label}", orders.len()),
        Step::CollectBacking { request, .. } => format!("collect {request}"),
        Step::RemoveLockDirs(requests) => format!("remove locks {}", join(requests, ToString::to_string)),
        Step::StoreBaseline(_) => "store baseline".to_owned(),
        Step::Node(..) => String::new(),
    };
    let nodes = step.node_steps().into_iter().map(|(node, step)| match step {
        NodeStep::Delete(cause) => format!("delete {node} [{cause}]"),
        NodeStep::RecordRecipe(recipe) => format!("record {recipe} in {node}"),
        NodeStep::Identify(id) => format!("identify {id} {node}"),
        NodeStep::Retry(zone) => format!("retry {node} in {}", zone.as_deref().unwrap_or("any zone")),
        NodeStep::Renew(record) => format!("renew {node} as {}", record.new_node(Time::EPOCH).0.get("slot")),
        step => format!("{} {node}", format!("{step:?}").to_lowercase()),
    });
    Some(Vec::from_iter([head].into_iter().filter(|head| !head.is_empty()).chain(nodes)).join(", "))
}

pub const NOTHING: [&str; 0] = [];
