//! What nodes' pods use, from the metrics API or from the kubelets.

mod figures;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use slipway_driver::{Calls, Diagnosis, Error, ErrorKind, ReadyNode, Sample, Sampler, Samples};

use self::figures::{PodFigures, PodMetricsList, Summary};
use crate::cluster::{Cluster, Fault};
use crate::config::{Provider, UsageSource};
use crate::labels;
use crate::object::Collection;
use crate::preflight::Rights;

/// Both sources renew their figures about this often.
const INTERVAL: Duration = Duration::from_secs(15);
const KUBELETS_AT_ONCE: usize = 8;

/// Which pods are a node's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// All in the namespace that its `external_id` names.
    Namespace,
    /// The one that its `interface_ip` names, in its pool's namespace.
    Pod,
}

/// `None` unless the provider has a `usage-source`.
pub fn sampler(provider: &Arc<Provider>, calls: Calls, extent: Extent) -> Option<Box<dyn Sampler>> {
    let (source, cluster) = (provider.usage_source?, Cluster::new(provider.context.clone(), calls));
    Some(Box::new(PodSampler { provider: provider.clone(), cluster, source, extent }))
}

struct PodSampler {
    provider: Arc<Provider>,
    cluster: Cluster,
    source: UsageSource,
    extent: Extent,
}

/// What one round has read.
#[derive(Default)]
struct Round {
    pods: Vec<PodFigures>,
    /// The namespaces with a pod on a machine that did not answer. Their sums would be too low.
    incomplete: BTreeSet<String>,
    failure: Option<Error>,
}

impl PodSampler {
    /// The node's namespace, and its one pod if it shares that.
    fn place<'a>(
        &self,
        ReadyNode { resource, info, .. }: &'a ReadyNode,
    ) -> Option<(&'a str, Option<&'a str>)> {
        match self.extent {
            Extent::Namespace => Some((resource.text_id()?, None)),
            Extent::Pod => Some((&resource.pool, Some(info.interface_ip.as_deref()?))),
        }
    }

    /// Whether the node can have no other pod than the one that we made, labelled and saw scheduled.
    fn is_one_pod(&self, node: &ReadyNode) -> bool {
        let label = self.provider.label(&node.resource.pool, &node.label);
        self.extent == Extent::Pod || label.is_some_and(|it| it.pod.is_some() && it.manifests.is_empty())
    }

    /// Makes one call for the provider, or for each pool where the launcher's rights end at the pools' namespaces.
    async fn ask_metrics_api(&self, nodes: &[ReadyNode]) -> Round {
        let selector = match nodes.iter().all(|node| self.is_one_pod(node)) {
            true => format!("?labelSelector={}", labels::selector(&self.provider.name).replace('=', "%3D")),
            false => String::new(),
        };
        let scopes = match self.extent {
            Extent::Namespace => vec![String::new()],
            Extent::Pod => self.provider.pools.keys().map(|pool| format!("/namespaces/{pool}")).collect(),
        };
        let mut round = Round::default();
        for scope in scopes {
            let path = format!("/apis/metrics.k8s.io/v1beta1{scope}/pods{selector}");
            match self.cluster.read_path::<PodMetricsList>(&path).await {
                Ok(list) => round.pods.extend(list.figures()),
                Err(Fault::ErrorPage { code, .. } | Fault::Refused { code, .. })
                    if code == StatusCode::NOT_FOUND =>
                {
                    round.failure = Some(Error::new(ErrorKind::Never, "the cluster has no metrics API"));
                }
                Err(fault) => round.failure = Some(failure(fault, "reading the metrics API")),
            }
        }
        round
    }

    /// Makes one call for each machine.
    async fn ask_kubelets(&self, nodes: &[ReadyNode]) -> Round {
        let mut round = Round::default();
        let machines = match self.machines(nodes).await {
            Ok(machines) => machines,
            Err(fault) => return Round { failure: Some(failure(fault, "listing pods")), ..round },
        };
        let ask = async |(machine, namespaces): (String, BTreeSet<String>)| {
            let path = format!("/api/v1/nodes/{}/proxy/stats/summary", path_segment(&machine));
            (self.cluster.read_path::<Summary>(&path).await, machine, namespaces)
        };
        let mut answers = stream::iter(machines).map(ask).buffer_unordered(KUBELETS_AT_ONCE);
        while let Some((answer, machine, namespaces)) = answers.next().await {
            match answer {
                Ok(summary) => {
                    round.pods.extend(summary.figures().filter(|pod| namespaces.contains(&pod.namespace)))
                }
                Err(fault) => {
                    round.failure = Some(failure(fault, &format!("asking the kubelet of {machine}")));
                    round
                        .incomplete
                        .extend(namespaces.into_iter().filter(|_| self.extent == Extent::Namespace));
                }
            }
        }
        round
    }

    /// The machines that run the nodes' pods, each with those pods' namespaces.
    async fn machines(&self, nodes: &[ReadyNode]) -> Result<BTreeMap<String, BTreeSet<String>>, Fault> {
        let (mut machines, mut unplaced) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for node in nodes {
            let Some((namespace, _)) = self.place(node) else { continue };
            match node.info.host_id.clone().filter(|_| self.is_one_pod(node)) {
                Some(machine) => machines.entry(machine).or_default().insert(namespace.to_owned()),
                None => unplaced.insert(namespace),
            };
        }
        let collections = match self.extent {
            Extent::Namespace => Vec::from_iter((!unplaced.is_empty()).then(Collection::all::<Pod>)),
            Extent::Pod => unplaced.iter().map(|pool| Collection::within::<Pod>(pool)).collect(),
        };
        for collection in collections {
            let running = kube::api::ListParams::default().fields("status.phase=Running");
            for pod in self.cluster.list_where(&collection, running).await?.objects {
                let namespace = pod.namespace().filter(|it| unplaced.contains(it.as_str()));
                if let Some((machine, namespace)) = pod.data["spec"]["nodeName"].as_str().zip(namespace) {
                    machines.entry(machine.to_owned()).or_default().insert(namespace);
                }
            }
        }
        Ok(machines)
    }
}

/// A machine's name comes from a record, and is about to become part of a path. A real one is a DNS name.
fn path_segment(machine: &str) -> String {
    Vec::from_iter(machine.split('.').map(labels::safe_value).filter(|label| !label.is_empty())).join(".")
}

/// Only a refusal is final: a machine that has gone says nothing of the others.
fn failure(fault: Fault, step: &str) -> Error {
    let kind = if fault.is_denied() { ErrorKind::Never } else { ErrorKind::Outage };
    fault.during(step).with_kind(kind)
}

#[async_trait]
impl Sampler for PodSampler {
    fn interval(&self) -> Duration {
        INTERVAL
    }

    async fn sample(&self, nodes: &[ReadyNode]) -> Samples {
        let Round { pods, incomplete, failure } = match self.source {
            UsageSource::MetricsApi => self.ask_metrics_api(nodes).await,
            UsageSource::Kubelet => self.ask_kubelets(nodes).await,
        };
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for PodFigures { namespace, name, sample } in
            pods.iter().filter(|it| !incomplete.contains(&it.namespace))
        {
            let pod = (self.extent == Extent::Pod).then_some(name.as_str());
            by_place.entry((namespace.as_str(), pod)).or_default().push(*sample);
        }
        let total = |node: &ReadyNode| {
            Some((
                node.resource.node.clone(),
                Sample::total(by_place.get(&self.place(node)?)?.iter().copied())?,
            ))
        };
        Samples { by_node: nodes.iter().filter_map(total).collect(), failure }
    }

    async fn diagnose(&self) -> Option<Diagnosis> {
        let trouble = match self.source {
            UsageSource::MetricsApi => self.ask_metrics_api(&[]).await.failure.map(|error| error.to_string()),
            UsageSource::Kubelet => {
                match Rights::new("", &["nodes/proxy"], &["get"]).lacking(&self.cluster, "").await {
                    Ok(lack) => lack.map(|rights| format!("the launcher may not {rights}")),
                    Err(fault) => Some(fault.to_string()),
                }
            }
        };
        let fix = "grant a role of config/rbac/usage.yaml; metrics-api also needs metrics-server";
        Some(match trouble {
            Some(why) => Diagnosis::warning("usage-source", why, fix),
            None => Diagnosis::ok("usage-source", "it can be read"),
        })
    }
}
