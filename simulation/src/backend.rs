//! A backend whose calls take any time, fail before or after taking effect, and go on when their caller has gone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use slipway::time::Time;
use slipway_driver::{
    Amount, Backend, Calls, Claim, Connection, Details, Driver, Error, ErrorKind, Host, HostId, Label,
    LaunchTimeout, Listed, Name, Offer, Order, Pool, Progress, ReadyNode, Resource, Resources, Result,
    Settings, Stamp, Survey, lock,
};
use slipway_yaml::Section;

use crate::judge;
use crate::site::{MAIN, SLOTS, cores};
use crate::stage::{Sabotage, Stage, State};

/// One site's view of the backend. A clone has the same instances.
#[derive(Clone, Default)]
pub struct Cloud {
    instances: Arc<Mutex<BTreeMap<String, Instance>>>,
    pub is_down: bool,
    /// Of the launches in a storm.
    pub failing_percent: u32,
}

impl Cloud {
    /// By external id.
    pub fn instances(&self) -> MutexGuard<'_, BTreeMap<String, Instance>> {
        lock(&self.instances)
    }
}

#[derive(Clone, Default)]
pub struct Instance {
    pub provider: Name,
    pub node: String,
    pub made: Time,
    pub stamp: Option<Stamp>,
    /// The site that made it, which only the judge knows. `None` if it was made by hand.
    pub maker: Option<usize>,
    pub has_run_a_job: bool,
}

impl Instance {
    fn is_covered_by(&self, claim: &Claim, state: &State) -> bool {
        claim.covers(self.stamp.as_ref()) || state.sabotage == Some(Sabotage::StampCheck)
    }
}

pub struct Imagined {
    pub stage: Stage,
    pub host: usize,
}

impl Driver for Imagined {
    fn name(&self) -> &'static str {
        "imagined"
    }

    fn read(&self, name: &Name, provider: &Section) -> Offer {
        let is_rack = &**name == "rack";
        let label = |label: &&str| {
            let cost = Resources::instance(cores(label).into(), Amount::ZERO);
            (Name::from(*label), Label { cost, perishable: &**name != "cloud", ..Label::default() })
        };
        let pool = |(pool, section): (Name, Section)| {
            let limits =
                section.get::<i64>("max-cores").map(|limit| (Resources::CORES, limit)).into_iter().collect();
            let labels = self.stage.lock().limits.labels(name, &pool).iter().map(label).collect();
            let host = (rack_host(), Host { labels: vec!["metal".into()], slots: SLOTS as u32 });
            let hosts = is_rack.then(|| Arc::new([host].into_iter().collect()));
            (pool, Pool { labels, hosts, ..Pool::read(&section, limits) })
        };
        Offer {
            pools: provider.named("pools").into_iter().map(pool).collect(),
            attempts: 2,
            launch_timeout: LaunchTimeout::EachAttempt(Duration::from_secs(300)),
            settings: Arc::new(Provider { stage: self.stage.clone(), host: self.host, name: name.clone() }),
        }
    }
}

fn rack_host() -> HostId {
    HostId { name: "host".into(), username: "zuul".into(), port: 22 }
}

struct Provider {
    stage: Stage,
    host: usize,
    name: Name,
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        self
    }
}

impl Provider {
    /// Once sent, a call takes effect whether or not its caller still waits.
    async fn call<T: Send + 'static>(
        &self,
        effect: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T> {
        let stage = self.stage.clone();
        let call = async move {
            stage.pause(0..=300).await;
            let answer = {
                let mut state = stage.lock();
                let (refused, lost) = (state.cloud.is_down || state.mishap(3), state.mishap(3));
                let answer = (!refused).then(|| effect(&mut state)).filter(|_| !lost);
                if answer.is_none() {
                    state.note("failed backend calls", "");
                }
                answer
            };
            stage.pause(0..=300).await;
            answer
        };
        let answer = self.stage.on_host(self.host, async { tokio::spawn(call).await }).await;
        answer.ok().flatten().ok_or_else(|| Error::new(ErrorKind::Unreachable, "no answer"))
    }

    async fn create(&self, order: &Order) -> Result<String> {
        let (provider, node) = (self.name.clone(), order.node.to_string());
        let claim = order.claim.clone();
        if order.adopted {
            let found = self
                .list()
                .await?
                .into_iter()
                .find(|it| it.node == order.node && order.claim.covers(it.stamp.as_ref()));
            if let Some(id) = found.map(|it| it.external_id) {
                self.stage.lock().note("adopted launches", &id);
                return Ok(id);
            }
        }
        let foreseen = self.foresee(order).external_id;
        self.call(move |state| {
            state.note("instances", &node);
            let id = foreseen.unwrap_or_else(|| format!("uuid-{}-{}", state.site, state.counts["instances"]));
            let (made, stamp, maker) = (state.now(), Some(claim.stamp.clone()), Some(state.site));
            let new = Instance { provider, node, made, stamp, maker, has_run_a_job: false };
            let is_ours =
                state.cloud.instances().entry(id.clone()).or_insert(new).is_covered_by(&claim, state);
            if !is_ours {
                state.note("names that were taken", &id);
                return Err(Error::new(ErrorKind::NameTaken, "another has the name"));
            }
            Ok(id)
        })
        .await?
    }

    async fn boot(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let id = self.create(order).await?;
        progress.created(&id);
        progress.waiting("booting");
        self.stage.pause(0..=20_000).await;
        let fault = {
            let mut state = self.stage.lock();
            if state.mishap(2) {
                state.note("panics in launches", &order.node);
                state.doomed.insert(order.node.to_string());
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new(()));
            }
            let kinds = [ErrorKind::TryAgain, ErrorKind::TryAgain, ErrorKind::NoRoom, ErrorKind::Never];
            let percent = state.cloud.failing_percent;
            let fault = state.mishap(percent).then(|| state.one_of(&kinds));
            state
                .doomed
                .extend(fault.filter(|kind| *kind != ErrorKind::NoRoom).map(|_| order.node.to_string()));
            fault
        };
        let found = self.exists(id.clone(), order.claim.clone()).await?;
        match fault.or((!found).then_some(ErrorKind::Gone)) {
            Some(kind) => Err(Error::new(kind, "it did not boot")),
            None => Ok(Details { external_id: Some(id), ..Details::default() }),
        }
    }

    async fn exists(&self, id: String, claim: Claim) -> Result<bool> {
        self.call(move |state| {
            state.cloud.instances().get(&id).is_some_and(|it| it.is_covered_by(&claim, state))
        })
        .await
    }
}

#[async_trait]
impl Backend for Provider {
    async fn survey(&self) -> Result<Survey> {
        let HostId { name, username, port } = rack_host();
        let details = Details {
            hostname: Some(name.to_string()),
            username: Some(username.to_string()),
            connection_port: Some(Connection::Port(port)),
            ..Details::default()
        };
        let hosts =
            (&*self.name == "rack").then(|| (rack_host(), Ok(Arc::new(details)))).into_iter().collect();
        let limits = self.stage.lock().limits.quota(&self.name).map(|quota| (Resources::CORES, quota));
        self.call(move |_| Survey { hosts, limits: limits.into_iter().collect(), ..Survey::default() }).await
    }

    fn foresee(&self, order: &Order) -> Details {
        Details {
            external_id: (&*self.name == "pods").then(|| format!("pod-{}", order.node)),
            ..Details::default()
        }
    }

    async fn launch(&self, order: &Order, progress: &Progress) -> Result<Details> {
        self.boot(order, progress).await.inspect_err(|error| self.stage.lock().note("failed launches", error))
    }

    async fn delete(&self, resource: &Resource) -> Result<()> {
        let (provider, resource) = (self.name.clone(), resource.clone());
        self.call(move |state| {
            let is_named = |_: &String, it: &mut Instance| {
                it.provider == provider
                    && it.node == resource.node.as_str()
                    && it.is_covered_by(&resource.claim, state)
            };
            let deleted = Vec::from_iter(state.cloud.instances().extract_if(.., is_named));
            for (id, instance) in deleted {
                state.note("deleted instances", &id);
                judge::deletion(state, &id, &instance);
            }
        })
        .await
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let provider = self.name.clone();
        self.call(move |state| {
            let instances = state.cloud.instances();
            let ours = instances.iter().filter(|(_, it)| it.provider == provider);
            ours.map(|(id, it)| Listed {
                node: it.node.as_str().into(),
                pool: MAIN.into(),
                external_id: id.clone(),
                stamp: it.stamp.clone(),
                ..Listed::default()
            })
            .collect()
        })
        .await
    }

    async fn check(&self, node: &ReadyNode) -> Result<Details> {
        let Resource { external_id, claim, .. } = node.resource.clone();
        match self.exists(external_id.unwrap_or_default(), claim).await? || &*self.name == "rack" {
            true => Ok(Details::default()),
            false => Err(Error::new(ErrorKind::Gone, "it no longer exists")),
        }
    }
}
