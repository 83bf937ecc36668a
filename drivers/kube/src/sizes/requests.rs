//! What the pod of a `spec` requests, by the rule of Kubernetes' scheduler and quota.

use serde_json::{Map, Value};
use slipway_driver::{Amount, Resources, quantity};

use super::Sizes;

pub fn of_spec(spec: &Map<String, Value>) -> Sizes {
    let amount = |resource, unit: f64| Amount::from_f64(of_pod(spec, resource) / unit);
    Sizes {
        cpu: amount("cpu", 1.0),
        memory: amount("memory", quantity::MIB),
        storage: amount("ephemeral-storage", quantity::MB),
    }
}

/// All that a pod takes of a quota, extended resources such as GPUs included. It is not a node, so no instance.
pub fn cost(spec: &Map<String, Value>) -> Resources {
    let Sizes { cpu, memory, storage } = of_spec(spec);
    let containers = ["initContainers", "containers"].into_iter().filter_map(|key| spec.get(key)?.as_array());
    let limits = containers.flatten().filter_map(|container| container["resources"]["limits"].as_object());
    let extended = limits.flat_map(Map::keys).filter(|name| name.contains('/'));
    [(Resources::CORES, cpu), (Resources::RAM, memory), ("ephemeral-storage", storage)]
        .into_iter()
        .chain(extended.map(|name| (name.as_str(), Amount::from_f64(of_pod(spec, name)))))
        .filter(|(_, amount)| *amount != Amount::ZERO)
        .collect()
}

/// The most that runs at once. Init containers run one by one, beside the sidecars that came before them.
fn of_pod(spec: &Map<String, Value>, resource: &str) -> f64 {
    let stated = |resources: &Value, kind: &str| quantity::from_json(&resources[kind][resource]);
    // The API server takes a limit as the request where there is none.
    let request = |container: &Value| {
        let resources = &container["resources"];
        stated(resources, "requests").or_else(|| stated(resources, "limits")).unwrap_or_default()
    };
    let containers = |key: &str| spec.get(key).and_then(Value::as_array).into_iter().flatten();
    let (mut sidecars, mut peak) = (0.0, 0.0_f64);
    for container in containers("initContainers") {
        peak = peak.max(sidecars + request(container));
        if container["restartPolicy"] == "Always" {
            sidecars += request(container);
        }
    }
    let total = peak.max(sidecars + containers("containers").map(request).sum::<f64>());
    let whole_pod = |kind| stated(spec.get("resources")?, kind);
    whole_pod("requests").or_else(|| whole_pod("limits").filter(|_| total == 0.0)).unwrap_or(total)
}
