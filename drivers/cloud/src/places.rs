//! One provider at work: it launches where its labels say, and deletes where a record says.
//!
//! A *place* is whatever one [`crate::CloudBackend`] can list, such as the machines of a resource group. A driver names
//! it in [`NodeInfo::place`].

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::{join_all, select_all};
use slipway_driver::{
    Alert, Backend, Checking, Diagnosis, Error, ErrorKind, ExternalRef, Images, Inventory, LabelName,
    LaunchSpec, Launching, Location, NodeInfo, PoolName, Preflight, Progress, ProviderStatus, ReadyNode,
    Result, lock,
};

/// Makes the backend of a place. `None` if the name is none of the driver's.
type Opener = Box<dyn Fn(&str) -> Option<Arc<dyn Backend>> + Send + Sync>;

pub struct Places {
    open: Opener,
    /// Where each label's nodes are made.
    labels: BTreeMap<(PoolName, LabelName), String>,
    /// The places of the labels, and the default one.
    homes: BTreeMap<String, Arc<dyn Backend>>,
    /// Where the provider has nodes from an earlier configuration.
    former: Mutex<BTreeMap<String, Arc<dyn Backend>>>,
    /// What `doctor` advises if no probe works.
    login_advice: &'static str,
}

impl Places {
    /// `default` is where Nodepool makes its nodes. It is swept even if no label is there.
    pub fn new(
        labels: BTreeMap<(PoolName, LabelName), String>,
        default: String,
        login_advice: &'static str,
        open: impl Fn(&str) -> Option<Arc<dyn Backend>> + Send + Sync + 'static,
    ) -> Self {
        let mut names = Vec::from_iter(labels.values().cloned().chain([default]));
        names.sort();
        names.dedup();
        let homes = names.into_iter().filter_map(|name| Some((name.clone(), open(&name)?))).collect();
        Self { open: Box::new(open), labels, homes, former: Mutex::default(), login_advice }
    }

    /// The homes that have labels, or the default one if none has.
    fn in_use(&self) -> impl Iterator<Item = (&String, &Arc<dyn Backend>)> {
        self.homes
            .iter()
            .filter(|(name, _)| self.labels.is_empty() || self.labels.values().any(|it| it == *name))
    }

    fn home_of(&self, pool: &PoolName, label: &LabelName) -> Result<(&String, &dyn Backend)> {
        let home =
            self.labels.get(&(pool.clone(), label.clone())).and_then(|name| self.homes.get_key_value(name));
        let unknown = || Error::new(ErrorKind::Never, format!("{pool} has no label {label}"));
        home.map(|(name, backend)| (name, &**backend)).ok_or_else(unknown)
    }

    /// Where a node may be. Nodepool's records name no place.
    fn at(&self, location: &Location) -> Result<Vec<Arc<dyn Backend>>> {
        let Some(name) = &location.place else { return Ok(self.homes.values().cloned().collect()) };
        let mut former = lock(&self.former);
        let known = self.homes.get(name).or(former.get(name)).cloned();
        let backend =
            known.or_else(|| (self.open)(name).inspect(|it| _ = former.insert(name.clone(), it.clone())));
        let unknown = || Error::new(ErrorKind::Never, format!("its record names the unknown place {name:?}"));
        Ok(vec![backend.ok_or_else(unknown)?])
    }
}

#[async_trait]
impl Backend for Places {
    /// The provider is down only if all of its homes are. Otherwise the fault is that of their labels.
    async fn probe(&self) -> Result<ProviderStatus> {
        let probes = join_all(self.in_use().map(|(_, home)| home.probe())).await;
        if let Some(Err(error)) = probes.first().filter(|_| probes.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut all = ProviderStatus::default();
        for ((name, _), probe) in self.in_use().zip(probes) {
            match probe {
                Ok(ProviderStatus { limits, labels, zones, .. }) => {
                    all.limits.extend(limits.iter().map(|(name, limit)| (name.clone(), limit)));
                    all.labels.extend(labels);
                    all.zones.extend(zones);
                }
                Err(error) => {
                    let labels = self.labels.iter().filter(|(_, place)| *place == name);
                    all.labels.extend(labels.map(|(key, _)| (key.clone(), Err(error.clone()))));
                }
            }
        }
        Ok(all)
    }

    async fn alert(&self) -> Alert {
        select_all(self.homes.values().map(|home| home.alert())).await.0
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }

    fn images(&self) -> Option<&dyn Images> {
        self.homes.values().find_map(|home| home.images())
    }

    fn preflight(&self) -> Option<&dyn Preflight> {
        Some(self)
    }
}

#[async_trait]
impl Launching for Places {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let Ok((name, home)) = self.home_of(&launch.pool, &launch.label) else { return NodeInfo::default() };
        NodeInfo { place: Some(name.clone()), ..home.initial_info(launch) }
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let (name, home) = self.home_of(&launch.pool, &launch.label)?;
        // The record is all that finds a failed attempt's instance, so none is made where that does not point.
        if launch.location.place.as_ref().is_some_and(|recorded| recorded != name) {
            return Err(Error::new(ErrorKind::Outage, "the provider has moved since the launch began"));
        }
        Ok(NodeInfo { place: Some(name.clone()), ..home.launch(launch, progress).await? })
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        let backends = self.at(&resource.location)?;
        let outcomes = join_all(backends.iter().map(|backend| backend.delete(resource))).await;
        // Without a place in the record, a missing one may be a typo in the file, and the node may still run.
        Result::from_iter(outcomes).map_err(|error| match (error.kind, &resource.location.place) {
            (ErrorKind::Gone, None) => error.with_kind(ErrorKind::Outage),
            _ => error,
        })
    }

    async fn list(&self) -> Result<Inventory> {
        let listings = join_all(self.homes.values().map(|home| home.list())).await;
        if let Some(Err(error)) = listings.first().filter(|_| listings.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut all = Inventory::default();
        for listing in listings {
            let listing =
                listing.unwrap_or_else(|error| Inventory { failures: vec![error], ..Inventory::default() });
            all.objects.extend(listing.objects);
            all.stuck.extend(listing.stuck);
            all.failures.extend(listing.failures);
        }
        Ok(all)
    }
}

#[async_trait]
impl Checking for Places {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        match &self.at(&node.resource.location)?[..] {
            [only] => only.check(node).await,
            _ => self.home_of(&node.resource.pool, &node.label)?.1.check(node).await,
        }
    }

    async fn is_deleted(&self, resource: &ExternalRef) -> Result<bool> {
        for backend in self.at(&resource.location)? {
            let Some(checking) = backend.checking() else { return Ok(false) };
            if !checking.is_deleted(resource).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[async_trait]
impl Preflight for Places {
    async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        let mut found = match status {
            Err(error) => vec![Diagnosis::fault("login", error, self.login_advice)],
            Ok(status) => {
                let label = |launch: &LaunchSpec| match launch.obstacle(status) {
                    Some(error) => Diagnosis::fault(
                        launch.subject(),
                        error,
                        "correct that name in the label, its image, its pool or the provider",
                    ),
                    None => Diagnosis::ok(
                        launch.subject(),
                        "no look-up finds a fault; only a launch tries all that it names",
                    ),
                };
                [Diagnosis::ok("login", "the cloud accepts it")]
                    .into_iter()
                    .chain(launches.iter().map(label))
                    .collect()
            }
        };
        for (_, home) in self.in_use() {
            found.extend(home.diagnose(status, launches).await);
        }
        found
    }
}
