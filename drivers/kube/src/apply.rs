//! Creating the objects of a label's `manifests`, each once the one before it is ready.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_driver::{Awaited, Error, ErrorKind, Progress, Result};

use crate::cluster::{Cluster, ROLES_ARRIVE_WITHIN, is_verdict};
use crate::manifests::{Manifests, Step};
use crate::object::{Collection, Manifest, Object};
use crate::polling;
use crate::readiness::{self, Pulls, Readiness, workload};
use crate::tenancy::Tenancy;

type Rule = fn(&Object) -> Readiness<()>;

impl Manifests {
    /// An object that exists is this node's, from before a lost reply or a crash, and is awaited like a new one.
    pub(crate) async fn apply(
        &self,
        cluster: &Cluster,
        tenancy: &impl Tenancy,
        steps: &[Step],
        progress: &Progress,
    ) -> Result<()> {
        // An unknown kind in the last file should not show only after the first has run for minutes.
        let collections = try_join_all(steps.iter().map(|step| self.collection(cluster, step))).await?;
        for (step, collection) in steps.iter().zip(collections) {
            let manifest = Manifest { collection, name: step.name().to_owned(), body: step.object.clone() };
            let (own, prefix) = (Progress::default(), format!("{step}: "));
            let created = tokio::select! {
                created = create(cluster, tenancy, step, &manifest, &own) => created,
                never = progress.relay(&own, &prefix) => match never {},
            };
            if created.is_err() {
                self.forget_kinds().await;
            }
            let object = created?;
            if let Some(rule) = rule(step) {
                until_ready(cluster, step, &manifest.collection, object, rule, progress).await?;
            }
        }
        Ok(())
    }
}

async fn create(
    cluster: &Cluster,
    tenancy: &impl Tenancy,
    step: &Step,
    manifest: &Manifest,
    progress: &Progress,
) -> Result<Object> {
    progress.waiting("creating it");
    if let Some((spec, _)) = step.pods() {
        let pod =
            Manifest::new(Collection::within::<Pod>(step.namespace()), step.name(), json!({"spec": spec}));
        tenancy.prepare_for_pod(cluster, &pod, progress).await.map_err(|error| error.during(step))?;
    }
    Ok(cluster.ensure(manifest, progress).await.map_err(|fault| fault.during(step))?.object)
}

/// A claim is not awaited: it may wait for its first consumer, and that pod waits for it in any case.
fn rule(step: &Step) -> Option<Rule> {
    match (step.group(), step.kind()) {
        ("", "Pod") => Some(workload::pod),
        ("batch", "Job") => Some(workload::job),
        ("apps", "Deployment" | "StatefulSet") => Some(workload::replicas),
        _ => None,
    }
}

/// Polls, because the provider's watches select by labels that a workload's pods do not have.
async fn until_ready(
    cluster: &Cluster,
    step: &Step,
    collection: &Collection,
    mut object: Object,
    rule: Rule,
    progress: &Progress,
) -> Result<()> {
    let what = step.to_string();
    let (mut retries, mut pulls) = (polling::retries(), Pulls::default());
    loop {
        let (verdict, awaited) = match rule(&object) {
            Readiness::Ready(()) => return Ok(()),
            own if step.kind() == "Pod" => {
                (pulls.missing_image(&object).map_or(own, Readiness::Hopeless), readiness::awaited(&object))
            }
            own => with_cause(cluster, &object, own, &mut pulls).await,
        };
        verdict.settle(&what, awaited, progress)?;
        retries.pause().await;
        match cluster.get(collection, step.name()).await {
            Ok(Some(found)) => object = found,
            Ok(None) => {
                return Err(Error::new(ErrorKind::TryAgain, readiness::DELETED).during(what));
            }
            Err(fault) if fault.kind() == ErrorKind::Never && retries.paused() > ROLES_ARRIVE_WITHIN => {
                return Err(fault.during(step));
            }
            // An outage of the API server only makes the wait longer.
            Err(fault) => tracing::debug!("Reading {what}: {fault}"),
        }
    }
}

/// A workload says only that it is not ready. Its pods say why or, if it could make none, its events.
///
/// Without the right to list those, the reason is poorer and nothing else changes.
async fn with_cause(
    cluster: &Cluster,
    owner: &Object,
    own: Readiness<()>,
    pulls: &mut Pulls,
) -> (Readiness<()>, Awaited) {
    let namespace = owner.namespace().unwrap_or_default();
    let list = async |collection: Collection, selector: String| {
        cluster.list(&collection, &selector).await.map(|listing| listing.objects).unwrap_or_default()
    };
    let mut pods =
        list(Collection::within::<Pod>(&namespace), selector(&owner.data["spec"]["selector"])).await;
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.creation_timestamp()));
    if let Some(why) = pods.first().and_then(|newest| pulls.missing_image(newest)) {
        return (Readiness::Hopeless(why), Awaited::Node);
    }
    if pods.is_empty() {
        let events = list(Collection::within::<Event>(&namespace), String::new()).await;
        // Its controller meets the same webhooks and outages as our own calls.
        return match workload::with_events(own, owner, &events) {
            Readiness::Waiting(why) if !is_verdict(&why) => (Readiness::Waiting(why), Awaited::Backend),
            readiness => (readiness, Awaited::Node),
        };
    }
    let awaited = pods.iter().map(readiness::awaited).find(|it| *it == Awaited::Machine);
    (workload::with_pods(own, &pods), awaited.unwrap_or_default())
}

fn selector(selector: &Value) -> String {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    Vec::from_iter(labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)))).join(",")
}
