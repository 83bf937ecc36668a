//! The mark that says which node a project belongs to.
//!
//! OpenShift drops the labels of a ProjectRequest, and a project's admin may not add any. The description does
//! arrive, so the ownership labels travel in it, as JSON.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_driver::Stamp;
use slipway_kube::labels::{NODE_ID, POOL, PROVIDER};
use slipway_kube::object::Object;

const DESCRIPTION: &str = "openshift.io/description";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mark(BTreeMap<String, String>);

impl Mark {
    pub(crate) fn from_labels(labels: &Value) -> Option<Self> {
        let entry = |key: &str| Some((key.to_owned(), labels[key].as_str()?.to_owned()));
        let mut entries =
            [PROVIDER, POOL, NODE_ID].map(entry).into_iter().collect::<Option<BTreeMap<_, _>>>()?;
        entries.extend([Stamp::SITE_KEY, Stamp::RECORD_KEY].into_iter().filter_map(entry));
        Some(Self(entries))
    }

    /// What a project named `<pool>-<node id>` would carry if Nodepool had made it for this provider.
    pub(crate) fn from_name(provider: &str, project: &str) -> Option<Self> {
        let (pool, node) = project.rsplit_once('-')?;
        if node.len() != 10 || !node.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Self::from_labels(&json!({PROVIDER: provider, POOL: pool, NODE_ID: node}))
    }

    pub(crate) fn of(project: &Object) -> Option<Self> {
        Self::from_labels(&serde_json::from_str(project.annotations().get(DESCRIPTION)?).ok()?)
    }

    pub(crate) fn description(&self) -> String {
        json!(self.0).to_string()
    }
}

/// The project as it would be had OpenShift kept the labels.
pub(crate) fn labelled(mut project: Object, mark: Option<Mark>) -> Object {
    project.labels_mut().extend(mark.into_iter().flat_map(|mark| mark.0));
    project
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(text: &str) -> Object {
        serde_json::from_value(json!({"metadata": {"annotations": {DESCRIPTION: text}}})).unwrap()
    }

    #[test]
    fn a_mark_survives_as_a_description() {
        let mark = Mark::from_name("a \"quay\"", "ci-big-0000000007").unwrap();
        assert_eq!((&*mark.0[POOL], &*mark.0[NODE_ID]), ("ci-big", "0000000007"));
        assert_eq!(Mark::of(&described(&mark.description())), Some(mark));
    }

    #[test]
    fn other_descriptions_are_no_mark() {
        for text in ["", "Our team's builds", "7", "[]", r#"{"nodepool_provider_name": "quay"}"#] {
            assert_eq!(Mark::of(&described(text)), None, "{text}");
        }
    }
}
