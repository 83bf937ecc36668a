//! The labels that say whose an object is: Nodepool's, so that it can clean up after us, and the [`Stamp`].

use kube::ResourceExt;
use serde_json::{Map, Value};
use slipway_driver::{LaunchSpec, Stamp};

use crate::object::{Manifest, Object};

pub const NODE_ID: &str = "nodepool_node_id";
pub const PROVIDER: &str = "nodepool_provider_name";
pub const POOL: &str = "nodepool_pool_name";
pub const NODE_LABEL: &str = "nodepool_node_label";

const MAX_VALUE_LENGTH: usize = 63;

/// The keys that [`ownership`] gives.
pub const OWNERSHIP: [&str; 6] = [NODE_ID, PROVIDER, POOL, NODE_LABEL, Stamp::SITE_KEY, Stamp::RECORD_KEY];

pub fn ownership(provider: &str, launch: &LaunchSpec) -> Map<String, Value> {
    [(NODE_ID, launch.node.as_str()), (PROVIDER, provider), (POOL, &launch.pool), (NODE_LABEL, &launch.label)]
        .into_iter()
        .chain(launch.claim.stamp.entries())
        .map(|(key, value)| (key.to_owned(), value.into()))
        .collect()
}

/// Adds `labels` to an object that is about to be sent. Malformed metadata stays, for the server to refuse.
pub fn add(body: &mut Value, labels: impl IntoIterator<Item = (String, Value)>) {
    let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    match metadata.entry("labels").or_insert(Value::Null) {
        Value::Object(present) => present.extend(labels),
        absent @ Value::Null => *absent = Value::from_iter(labels),
        _ => {}
    }
}

pub fn of_stamp(stamp: &Stamp) -> [(String, Value); 2] {
    stamp.entries().map(|(key, value)| (key.to_owned(), value.into()))
}

impl Manifest {
    #[must_use]
    pub fn stamped(mut self, stamp: &Stamp) -> Self {
        add(&mut self.body, of_stamp(stamp));
        self
    }
}

pub fn stamp(object: &Object) -> Option<Stamp> {
    Stamp::read(|key| value(object, key))
}

/// Selects a provider's objects. Check what it finds with [`names_provider`], which is exact for any name.
pub fn selector(provider: &str) -> String {
    format!("{PROVIDER}={}", safe_value(provider))
}

pub fn value<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.labels().get(key).map(String::as_str)
}

pub fn names_provider(object: &Object, provider: &str) -> bool {
    value(object, PROVIDER) == Some(provider)
}

/// The nearest valid label value to any text. A valid one stays as it is.
pub fn safe_value(text: &str) -> String {
    let ascii = deunicode::deunicode(text);
    let words = ascii.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '.'));
    let joined = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let punctuation = |c: char| !c.is_ascii_alphanumeric();
    let cut: String = joined.trim_start_matches(punctuation).chars().take(MAX_VALUE_LENGTH).collect();
    cut.trim_end_matches(punctuation).to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn odd_text_stays_recognisable() {
        assert_eq!(safe_value("Überprüfung / py3.12"), "Uberprufung-py3.12");
        assert_eq!(safe_value("['big', 'small']"), "big-small");
        assert_eq!(safe_value(" /_ "), "");
        assert_eq!(safe_value(&format!("{}.tail", "a".repeat(62))), "a".repeat(62));
        assert_eq!(selector("a,b!=c"), "nodepool_provider_name=a-b-c");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_becomes_a_valid_value(text in "(?s).{0,100}|[-_. /aZ0é北😀]{0,100}") {
            let value = safe_value(&text);
            let ends = [value.chars().next(), value.chars().last()];
            prop_assert!(value.len() <= 63);
            prop_assert!(value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)));
            prop_assert!(ends.into_iter().flatten().all(|c| c.is_ascii_alphanumeric()));
        }

        #[test]
        fn a_valid_value_is_unchanged(value in "[a-zA-Z0-9]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?") {
            prop_assert_eq!(safe_value(&value), value);
        }
    }
}
