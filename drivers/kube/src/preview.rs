//! A launch's objects, offline.

use serde_json::{Value, json};
use slipway_driver::{Error, ErrorKind, HIDDEN, LaunchSpec, Part, Result};

use crate::config::{Label, Provider};
use crate::object::{Manifest, namespace_name};
use crate::objects::NodeObjects;
use crate::pull_secrets;
use crate::tenancy::Tenancy;

/// The objects of a node that is a namespace.
pub fn namespace_node(provider: &Provider, tenancy: &impl Tenancy, launch: &LaunchSpec) -> Result<Vec<Part>> {
    let label = sound_label(provider, launch)?;
    let NodeObjects { namespace, account, token, role, binding, pod } =
        NodeObjects::new(&provider.name, label, launch);
    let stamp = &launch.claim.stamp;
    let grant = match tenancy.namespace_binding(&account).filter(|_| pod.is_none()) {
        Some(binding) => vec![binding.stamped(stamp)],
        None => vec![role.corrected, binding],
    };
    let mut all = vec![tenancy.request(&namespace), account, token];
    all.extend(grant);
    all.extend(pull_secret_copies(label, &namespace.name).into_iter().map(|copy| copy.stamped(stamp)));
    let mut parts = Vec::from_iter(all.into_iter().map(part));
    let steps = label.manifests.render(launch, &namespace.name)?;
    // It comes just before the first object that runs a pod.
    let mut pod_account = tenancy.pod_account(&namespace.name);
    for step in steps {
        parts.extend(pod_account.take_if(|_| step.pods().is_some()).map(part));
        parts.push(Part {
            file: Some(step.file.clone()),
            ..without_secrets(step.name(), step.object.clone())
        });
    }
    parts.extend(pod_account.filter(|_| pod.is_some()).into_iter().chain(pod).map(part));
    Ok(parts)
}

pub fn variables(provider: &Provider, launch: &LaunchSpec) -> Value {
    let namespace = namespace_name(&launch.pool, &launch.node);
    provider.label_of(launch).map(|label| label.manifests.variables(launch, &namespace)).unwrap_or_default()
}

pub fn sound_label<'a>(provider: &'a Provider, launch: &LaunchSpec) -> Result<&'a Label> {
    let label = provider.label_of(launch)?;
    label.flaw.as_ref().map_or(Ok(label), |flaw| Err(Error::new(ErrorKind::Never, flaw)))
}

pub fn pull_secret_copies(label: &Label, into: &str) -> Vec<Manifest> {
    let original = json!({"type": pull_secrets::TYPES[0], "data": {".dockerconfigjson": HIDDEN}});
    let copied = label.pull_secrets.iter().filter(|secret| pull_secrets::source(secret, into).is_some());
    copied.map(|secret| pull_secrets::copy_of(&original, secret, into)).collect()
}

pub fn part(manifest: Manifest) -> Part {
    without_secrets(&manifest.name, manifest.body)
}

fn without_secrets(name: &str, body: Value) -> Part {
    let kind = body["kind"].as_str().unwrap_or_default().to_owned();
    let mut part = Part::new(&kind, name, body);
    for key in ["data", "stringData"].into_iter().filter(|_| kind == "Secret") {
        match part.body.get_mut(key) {
            Some(Value::Object(values)) => values.values_mut().for_each(|it| *it = HIDDEN.into()),
            Some(other) => *other = HIDDEN.into(),
            None => {}
        }
    }
    part
}
