//! A token that reaches one pod, and goes with it.

use kube::ResourceExt;
use serde_json::{Map, json};
use slipway_driver::{Error, ErrorKind, Progress, Result, Secret};
use slipway_kube::cluster::{Cluster, Ensured};
use slipway_kube::object::{Manifest, Object};
use slipway_kube::owner::name_taken;
use slipway_kube::readiness::issued_token;
use slipway_kube::watch::Watcher;
use slipway_kube::{access, labels};

/// `tokens` follows the provider's Secrets.
pub(crate) async fn issue(
    cluster: &Cluster,
    tokens: &Watcher,
    pod: &Object,
    progress: &Progress,
) -> Result<Secret> {
    let [account, secret, role, binding] = objects(pod);
    // The namespace is shared, and a stranger's account or Role would give the job the stranger's rights.
    let make = async |manifest: &Manifest| {
        let made = cluster.make(manifest, progress).await?;
        let is_pods =
            made.object.owner_references().iter().any(|owner| Some(&owner.uid) == pod.metadata.uid.as_ref());
        if is_pods { Ok(made) } else { Err(name_taken(&made.object)) }
    };
    tokio::try_join!(make(&account), make(&role))?;
    let token = async {
        let follower = tokens.follow(secret.namespace(), &secret.name);
        let Ensured { object, is_new } = make(&secret).await?;
        issued_token(object, follower.after_write(is_new), progress).await
    };
    Ok(tokio::try_join!(token, make(&binding))?.0)
}

/// The objects that a pod would get, had the cluster given it this uid.
pub(crate) fn samples(pod: &Manifest, uid: &str) -> Result<[Manifest; 4]> {
    let mut stored: Object = serde_json::from_value(pod.body.clone()).map_err(|error| {
        Error::new(ErrorKind::Never, format!("the cluster would refuse the pod: {error}"))
    })?;
    stored.metadata.uid = Some(uid.to_owned());
    Ok(objects(&stored))
}

/// The name of the pod's account, Secret and Role. An earlier attempt's pod had the same name, and the garbage collector
/// may be about to take its objects.
pub(crate) fn name(pod: &Object) -> String {
    format!("{}-{:.8}", pod.name_any(), pod.uid().unwrap_or_default())
}

fn objects(pod: &Object) -> [Manifest; 4] {
    let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
    let name = name(pod);
    let mut rules = [
        access::rule(&["pods", "pods/log"], &["get"]),
        access::rule(&["pods/exec", "pods/portforward"], &access::STREAM_VERBS),
    ];
    for rule in &mut rules {
        rule["resourceNames"] = json!([pod.name_any()]);
    }
    let ownership = labels::OWNERSHIP.map(|key| Some((key.to_owned(), labels::value(pod, key)?.into())));
    let ownership = Map::from_iter(ownership.into_iter().flatten());
    let (account, role) = (access::account(&namespace, &name), access::role(&namespace, &name, &rules));
    let (secret, binding) = (access::token(&account, Map::new()), access::binding(&name, &role, &account));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name_any(), "uid": uid});
    [account, secret, role, binding].map(|mut manifest| {
        manifest.body["metadata"]["ownerReferences"] = json!([owner]);
        labels::add(&mut manifest.body, ownership.clone());
        manifest
    })
}
