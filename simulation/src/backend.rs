//! A backend whose calls take any time, fail before or after taking effect, and go on when their caller has gone.

use std::sync::Arc;

use async_trait::async_trait;
use slipway_driver::{
    Alert, Backend, Calls, Checking, Claim, Connection, Error, ErrorKind, ExternalObject, ExternalRef,
    HostId, Inventory, LaunchSpec, Launching, NodeInfo, Part, Progress, ProviderName, ProviderStatus,
    ReadyNode, Resources, Result, STUCK_AFTER, Settings,
};

use crate::cloud::Instance;
use crate::judge;
use crate::limits::{MAIN, rack_host};
use crate::stage::{Sabotage, Stage, State};

impl Instance {
    fn is_covered_by(&self, claim: &Claim, state: &State) -> bool {
        claim.covers(self.stamp.as_ref()) || state.sabotage == Some(Sabotage::StampCheck)
    }
}

fn refuse_if(is_failing: bool) -> Result<()> {
    if is_failing { Err(Error::new(ErrorKind::Outage, "503")) } else { Ok(()) }
}

fn rebooting() -> Error {
    Error::new(ErrorKind::TryAgain, "the host does not answer")
}

pub struct SimulatedBackend {
    pub stage: Stage,
    pub host: usize,
    pub name: ProviderName,
    /// The image of label `small`.
    pub image: &'static str,
}

impl std::fmt::Debug for SimulatedBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Settings for SimulatedBackend {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        self
    }

    fn preview(&self, _: &LaunchSpec) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }
}

impl SimulatedBackend {
    /// Makes one call. Once sent, a call takes effect whether or not its caller still waits.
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
        answer.ok().flatten().ok_or_else(|| Error::new(ErrorKind::Outage, "no answer"))
    }

    async fn create(&self, launch: &LaunchSpec) -> Result<String> {
        let (provider, node) = (self.name.clone(), launch.node.to_string());
        let (claim, image) = (launch.claim.clone(), (&*launch.label == "small").then_some(self.image));
        if launch.adopted {
            let found = self
                .list()
                .await?
                .objects
                .into_iter()
                .find(|it| it.node == launch.node && launch.claim.covers(it.stamp.as_ref()));
            if let Some(id) = found.map(|it| it.external_id.to_string()) {
                self.stage.lock().note("adopted launches", &id);
                return Ok(id);
            }
        }
        let predicted = self.initial_info(launch).external_id.map(|id| id.to_string());
        self.call(move |state| {
            refuse_if(state.cloud.refuses_writes || state.cloud.refuses_creates)?;
            state.note("instances", &node);
            let id =
                predicted.unwrap_or_else(|| format!("uuid-{}-{}", state.site, state.counts["instances"]));
            let (made, stamp, maker) = (state.now(), Some(claim.stamp.clone()), Some(state.site));
            let new = Instance { provider, node, made, stamp, maker, image, ..Instance::default() };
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

    async fn boot(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let id = self.create(launch).await?;
        progress.created(&*id);
        progress.waiting("booting");
        self.stage.pause(0..=20_000).await;
        let fault = {
            let mut state = self.stage.lock();
            if state.mishap(2) {
                state.note("panics in launches", &launch.node);
                state.doomed.insert(launch.node.to_string());
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new(()));
            }
            let kinds = [ErrorKind::TryAgain, ErrorKind::TryAgain, ErrorKind::NoRoom, ErrorKind::Never];
            let percent = state.cloud.failing_percent;
            let fault = state.mishap(percent).then(|| state.one_of(&kinds));
            state
                .doomed
                .extend(fault.filter(|kind| *kind != ErrorKind::NoRoom).map(|_| launch.node.to_string()));
            fault
        };
        let found = self.exists(id.clone(), launch.claim.clone()).await?;
        match fault.or((!found).then_some(ErrorKind::Gone)) {
            Some(kind) => Err(Error::new(kind, "it did not boot")),
            None => Ok(NodeInfo { external_id: Some(id.into()), ..NodeInfo::default() }),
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
impl Backend for SimulatedBackend {
    async fn probe(&self) -> Result<ProviderStatus> {
        let HostId { name, username, port } = rack_host();
        let info = NodeInfo {
            hostname: Some(name.to_string()),
            username: Some(username.to_string()),
            connection_port: Some(Connection::Port(port)),
            ..NodeInfo::default()
        };
        let is_rack = &*self.name == "rack";
        let limits = self.stage.lock().limits.quota(&self.name).map(|quota| (Resources::CORES, quota));
        self.call(move |state| {
            let fault = (is_rack && state.cloud.is_rebooting).then(rebooting);
            let host = fault.clone().map_or(Ok(Arc::new(info)), Err);
            ProviderStatus {
                hosts: is_rack.then(|| (rack_host(), host)).into_iter().collect(),
                labels: fault.map(|fault| ((MAIN.into(), "metal".into()), Err(fault))).into_iter().collect(),
                limits: limits.into_iter().collect(),
                ..ProviderStatus::default()
            }
        })
        .await
    }

    async fn alert(&self) -> Alert {
        let host_changed = self.stage.lock().cloud.host_changed.clone();
        host_changed.notified().await;
        Alert::Changed
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }
}

#[async_trait]
impl Launching for SimulatedBackend {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        NodeInfo {
            external_id: (&*self.name == "pods").then(|| format!("pod-{}", launch.node).into()),
            ..NodeInfo::default()
        }
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        self.boot(launch, progress)
            .await
            .inspect_err(|error| self.stage.lock().note("failed launches", error))
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        let (provider, resource) = (self.name.clone(), resource.clone());
        let deletion = self.call(move |state| {
            refuse_if(state.cloud.refuses_writes)?;
            let mut is_stuck = false;
            let goes = |_: &String, it: &mut Instance| {
                let is_named = it.provider == provider
                    && it.node == resource.node.as_str()
                    && it.is_covered_by(&resource.claim, state);
                it.is_stuck |= is_named && state.cloud.holds_deletions;
                is_stuck |= is_named && it.is_stuck;
                is_named && !it.is_stuck
            };
            let deleted = Vec::from_iter(state.cloud.instances().extract_if(.., goes));
            for (id, instance) in deleted {
                state.note("deleted instances", &id);
                judge::deletion(state, &id, &instance);
            }
            Ok(is_stuck)
        });
        if deletion.await?? {
            tokio::time::sleep(STUCK_AFTER).await;
            return Err(Error::new(ErrorKind::Stuck, "it has a finalizer"));
        }
        Ok(())
    }

    async fn list(&self) -> Result<Inventory> {
        let provider = self.name.clone();
        self.call(move |state| {
            let instances = state.cloud.instances();
            let ours = instances.iter().filter(|(_, it)| it.provider == provider);
            ours.map(|(id, it)| ExternalObject {
                node: it.node.as_str().into(),
                pool: MAIN.into(),
                external_id: id.as_str().into(),
                stamp: it.stamp.clone(),
                stuck: it.is_stuck.then(String::new),
                ..ExternalObject::default()
            })
            .collect()
        })
        .await
    }
}

#[async_trait]
impl Checking for SimulatedBackend {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        let ExternalRef { external_id, claim, .. } = node.resource.clone();
        match (self.exists(external_id.unwrap_or_default().to_string(), claim).await?, &*self.name) {
            (_, "rack") if self.stage.lock().cloud.is_rebooting => Err(rebooting()),
            (true, _) | (_, "rack") => Ok(NodeInfo::default()),
            (false, _) => Err(Error::new(ErrorKind::Gone, "it no longer exists")),
        }
    }
}
