//! Reads an object without the parts that we never look at. They are most of a pod, and each launch holds one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::core::TypeMeta;
use serde::de::Error;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Object;

/// All that we read of any `spec`.
const SPEC_KEYS: [&str; 3] = ["nodeName", "replicas", "selector"];

type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

#[derive(Clone)]
pub(super) struct Lean(pub Object);

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        object(Fields::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

fn object(mut fields: Fields) -> serde_json::Result<Object> {
    let mut take = |key| fields.remove(key).map_or("null", RawValue::get);
    let [api_version, kind] = ["apiVersion", "kind"].map(|key| serde_json::from_str::<Option<_>>(take(key)));
    let types = api_version?.zip(kind?).map(|(api_version, kind)| TypeMeta { api_version, kind });
    // A custom resource may have anything as its spec.
    let [metadata, spec] =
        ["metadata", "spec"].map(|key| serde_json::from_str(take(key)).unwrap_or_default());
    let mut data: serde_json::Value = only(fields, |_| true)?;
    data["spec"] = only(spec, |key| SPEC_KEYS.contains(&key))?;
    Ok(Object { types, metadata: only(metadata, |key| key != "managedFields")?, data })
}

fn only<'a, T: Deserialize<'a>>(fields: Fields<'a>, wanted: fn(&str) -> bool) -> serde_json::Result<T> {
    T::deserialize(MapDeserializer::new(fields.into_iter().filter(|(key, _)| wanted(key))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_we_read_is_kept_and_the_bulk_is_not() {
        let pod = |managed, containers: Option<_>| {
            let mut pod = json!({
                "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "n"}, "status": {"phase": "Running"},
                "metadata": {"name": "a", "deletionTimestamp": "2026-01-01T00:00:00Z", "managedFields": managed},
            });
            containers.into_iter().for_each(|it| pod["spec"]["containers"] = it);
            pod.to_string()
        };
        let Lean(lean) = serde_json::from_str(&pod(json!([{"manager": "m"}]), Some(json!([{}])))).unwrap();
        assert_eq!(lean, serde_json::from_str(&pod(json!(null), None)).unwrap());
    }
}
