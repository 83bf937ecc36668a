use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_driver::{
    Amount, Backend, Calls, Driver, Host, HostId, Label, LaunchTimeout, Name, Offer, Pool, Resources,
    Settings, Survey,
};
use slipway_yaml::Section;

use crate::config::{Config, Text, Texts};
use crate::plan::{Health, NodeStep, Own, Pick, Plan, Step, Task, Work, World, plan};
use crate::store::records::{Component, SlotRecord};
use crate::store::{Contender, Found, Key, Mirror};
use crate::time::Time;

/// A driver whose pools have `max-cores` and `hosts`, and whose labels have `cpu` and `perishable`. It can only be planned for.
#[derive(Debug)]
struct Paper;

impl Driver for Paper {
    fn name(&self) -> &'static str {
        "openstack"
    }

    fn read(&self, _name: &Name, provider: &Section) -> Offer {
        let pool = |(name, section): (Name, Section)| {
            let cores = section.get::<i64>("max-cores").map(|cores| (Resources::CORES, cores));
            let label = |(name, label): (Name, Section)| {
                let cost = Resources::instance(label.get::<i64>("cpu").unwrap_or(1).into(), Amount::ZERO);
                (
                    name,
                    Label {
                        cost,
                        perishable: label.get("perishable").unwrap_or(false),
                        image: label.get("diskimage"),
                        unmetered: label.has("unmetered"),
                        bespoke: label.has("bespoke"),
                    },
                )
            };
            let labels = section.named("labels").into_iter().map(label).collect();
            let host = |(name, host): (Name, Section)| {
                let labels =
                    host.get::<String>("labels").unwrap().chars().map(|it| it.to_string().into()).collect();
                (host_id(&name), Host { labels, slots: host.get("slots").unwrap_or(1) })
            };
            let hosts = section
                .has("hosts")
                .then(|| Arc::new(section.named("hosts").into_iter().map(host).collect()));
            (name, Pool { labels, hosts, ..Pool::read(&section, cores.into_iter().collect()) })
        };
        let pools = provider.named("pools").into_iter().map(pool).collect();
        Offer {
            pools,
            attempts: 3,
            launch_timeout: LaunchTimeout::EachAttempt(Duration::MAX),
            settings: Arc::new(Self),
        }
    }
}

impl Settings for Paper {
    fn backend(self: Arc<Self>, _calls: Calls) -> Arc<dyn Backend> {
        unreachable!("the planner calls no backend")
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
    pub own: Own,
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
        let texts = Texts { main: Text { name: "scene".to_owned(), contents }, secure: None };
        let (config, findings) = texts.parse(&[&Paper], &[]);
        let config = config.unwrap_or_else(|| panic!("{findings:?}"));
        let mut own = Own { hostname: "us".into(), guards_are_open: true, ..Own::default() };
        own.configure(&config, String::new);
        own.providers =
            config.providers.keys().map(|name| (name.clone(), Health::Up(Survey::default()))).collect();
        let mirror = Mirror::new(Contender::new(uuid::Uuid::nil()));
        let mut scene = Self { config, mirror, own, now: Time::from_seconds(START) };
        scene.put(Key::site(), json!({"id": "site"}), Held::No, false);
        for step in scene.plan().steps {
            if let Step::Own { provider } = step {
                scene.put(Key::Owner(provider), json!({"hostname": "us"}), Held::No, true);
            }
        }
        for step in scene.plan().steps {
            let Step::Register { pool, .. } = step else { panic!("{step:?} comes before registering") };
            scene.put(Key::Pool(pool.id.clone()), json!(pool), Held::No, true);
        }
        scene
    }

    pub fn put(&mut self, key: Key, record: Value, held: Held, ephemeral: bool) -> &mut Self {
        let data = Found::Data { bytes: record.to_string().into_bytes(), version: 0, ours: ephemeral };
        self.put_found(key, &data, held)
    }

    pub fn put_found(&mut self, key: Key, data: &Found, held: Held) -> &mut Self {
        let contender = match held {
            Held::No => None,
            Held::ByUs => Some(self.mirror.contender().as_str()),
            Held::ByThem => Some("someone__lock__0000000003"),
        };
        let contenders = contender.map(|name| Found::Children(vec![name.to_owned()]));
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
    pub fn building(&mut self, id: &str, request: Option<&str>, work: Option<Work>) -> &mut Self {
        self.own.work.extend(work.map(|work| (id.into(), work)));
        self.node(id, "a", "building", Held::ByUs, json!({"allocated_to": request}))
    }

    /// What the backend of `p` reports from now on.
    pub fn report(&mut self, survey: Survey) -> &mut Self {
        self.own.fault_starts.entry("p".into()).or_default().note(&survey, self.now);
        self.own.providers.insert("p".into(), Health::Up(survey));
        self
    }

    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now = self.now + Duration::from_secs(seconds);
        self
    }

    pub fn world(&self) -> World<'_> {
        World { config: &self.config, mirror: &self.mirror, own: &self.own, now: self.now }
    }

    pub fn plan(&self) -> Plan {
        plan(self.world())
    }

    /// The steps and tasks, without the bookkeeping of sightings.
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
        self.plan().waiting.unwrap().iter().map(|wait| format!("{} {wait}", wait.request)).collect()
    }

    pub fn wakes_in(&self) -> Option<Duration> {
        self.plan().wake_at.map(|time| time.since(self.now))
    }
}

fn join<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    Vec::from_iter(items.iter().map(show)).join(" ")
}

fn describe(step: &Step) -> Option<String> {
    let pick = |pick: &Pick| match pick {
        Pick::Launch { label, .. } => format!("+{label}"),
        Pick::Ready(node) | Pick::Building(node) => node.to_string(),
    };
    let head = match step {
        Step::Remember(_) | Step::Erase(Key::Sighting(_)) => return None,
        Step::Register { pool, .. } => {
            format!("{} {}", if pool.paused { "pause" } else { "open" }, pool.key())
        }
        Step::Unregister { .. } => "unregister".to_owned(),
        Step::NewSite { restored } => format!("new site, restored: {restored}"),
        Step::RememberKeys(record) => format!("remember {}: {}", record.address, record.keys.join(" ")),
        Step::Stand => "stand".to_owned(),
        Step::Own { provider } => format!("own {provider}"),
        Step::Erase(Key::Owner(znode)) => format!("disown {znode}"),
        Step::Erase(key) => format!("erase {}", key.path()),
        Step::Post { znode } => format!("post {znode}"),
        Step::Note { node, reason } => format!("note {node}: {reason}"),
        Step::Enrol { host, records, .. } => {
            let slot = |record: &SlotRecord| record.new_node(Time::EPOCH).0.get("slot").to_string();
            format!("enrol {}: {}", host.name, join(records, slot))
        }
        Step::Accept { request, pool, picks, .. } => {
            format!("accept {request} in {pool}: {}", join(picks, pick))
        }
        Step::Adopt { request, nodes } => format!("adopt {request}: {}", join(nodes, ToString::to_string)),
        Step::Fulfil { request, nodes, .. } => {
            format!("fulfil {request}: {}", join(nodes, ToString::to_string))
        }
        Step::Decline { request, refusals, fail, .. } => {
            let why = join(refusals, |(pool, why)| format!("[{pool}: {why}]"));
            format!("{} {request} {why}", if *fail { "fail" } else { "decline" }).trim_end().to_owned()
        }
        Step::HandBack { request, why, .. } => format!("hand back {request} [{why}]"),
        Step::LetGo { request, .. } => format!("let go {request}"),
        Step::TopUp { labels } => format!("top up {}", labels.join(" ")),
        Step::Collect { request, .. } => format!("collect {request}"),
        Step::RemoveLockDirs(requests) => format!("remove locks {}", join(requests, ToString::to_string)),
        Step::Node(..) => String::new(),
    };
    let nodes = step.node_steps().into_iter().map(|(node, step)| match step {
        NodeStep::Delete(cause) => format!("delete {node} [{cause}]"),
        NodeStep::Retry(zone) => format!("retry {node} in {}", zone.as_deref().unwrap_or("any zone")),
        NodeStep::Renew(record) => format!("renew {node} as {}", record.new_node(Time::EPOCH).0.get("slot")),
        step => format!("{} {node}", format!("{step:?}").to_lowercase()),
    });
    Some(Vec::from_iter([head].into_iter().filter(|head| !head.is_empty()).chain(nodes)).join(", "))
}

pub const NOTHING: [&str; 0] = [];
