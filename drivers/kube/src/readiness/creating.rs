//! Why a pod stays in `ContainerCreating`. Its status never says.

use k8s_openapi::api::core::v1::{ConfigMap, Event, Secret};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::Value;

use super::pod::{items, words};
use crate::cluster::Cluster;
use crate::object::{Collection, Manifest, Object};

/// The Secrets and ConfigMaps without which the pod's volumes cannot be mounted.
pub(crate) fn mounted_objects(pod: &Manifest) -> Vec<(Collection, String)> {
    let volumes = items(&pod.body["spec"]["volumes"]);
    let sources =
        volumes.flat_map(|volume| [volume].into_iter().chain(items(&volume["projected"]["sources"])));
    let name = |source: &Value| {
        let name = source["secretName"].as_str().or(source["name"].as_str());
        name.filter(|_| source["optional"] != true).map(str::to_owned)
    };
    let object = |source: &Value| {
        let secret =
            name(&source["secret"]).map(|name| (Collection::within::<Secret>(pod.namespace()), name));
        secret
            .or_else(|| Some((Collection::within::<ConfigMap>(pod.namespace()), name(&source["configMap"])?)))
    };
    sources.filter_map(object).collect()
}

/// Names the first of the objects that does not exist. One that we may not read is taken to exist.
pub(crate) async fn missing_object(cluster: &Cluster, mounted: &[(Collection, String)]) -> Option<String> {
    for (collection, name) in mounted {
        if let Ok(None) = cluster.get(collection, name).await {
            return Some(format!("a volume needs {} {name}, which does not exist", collection.kind.kind));
        }
    }
    None
}

/// The pod's last warning, if we may list events.
pub(crate) async fn last_warning(cluster: &Cluster, pod: &Object) -> Option<String> {
    let about_it = ListParams::default().fields(&format!("involvedObject.uid={},type=Warning", pod.uid()?));
    let events =
        cluster.list_where(&Collection::within::<Event>(&pod.namespace()?), about_it).await.ok()?.objects;
    events
        .iter()
        .filter(|event| event.data["reason"] != "FailedScheduling")
        .filter_map(|event| words(&event.data))
        .next_back()
}
