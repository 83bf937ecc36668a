//! What the pod of a `spec` requests, by the rule of Kubernetes' scheduler and quota.

use serde_json::{Map, Value};
use slipway_driver::{Amount, quantity};

use super::Sizes;

pub(super) fn of_spec(spec: &Map<String, Value>) -> Sizes {
    let amount = |resource, unit: f64| Amount::from_f64(of_pod(spec, resource) / unit);
    Sizes {
        cpu: amount("cpu", 1.0),
        memory: amount("memory", quantity::MIB),
        storage: amount("ephemeral-storage", quantity::MB),
    }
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
