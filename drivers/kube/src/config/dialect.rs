//! Where the configurations of the three drivers differ.

use slipway_driver::Resources;
use slipway_yaml::Section;

#[derive(Debug)]
pub struct Dialect {
    /// A provider's keys for the most nodes in each pool. The later wins.
    node_limits: &'static [(&'static str, InNodepool)],
    types: Types,
    /// How the name of a node's namespace may not start.
    pub(super) reserved_prefixes: &'static [&'static str],
}

#[derive(Debug, PartialEq)]
enum InNodepool {
    Honoured,
    Ignored,
}

#[derive(Debug)]
enum Types {
    /// `pod` or `bare`. Any other word is taken as `otherwise`.
    Two {
        bare: &'static str,
        otherwise: &'static str,
    },
    PodsOnly,
}

impl Dialect {
    pub const KUBERNETES: Self = Self {
        node_limits: &[("max-servers", InNodepool::Ignored)],
        types: Types::Two { bare: "namespace", otherwise: "pod" },
        reserved_prefixes: &[],
    };
    pub const OPENSHIFT: Self = Self {
        node_limits: &[("max-servers", InNodepool::Honoured), ("max-projects", InNodepool::Honoured)],
        types: Types::Two { bare: "project", otherwise: "project" },
        reserved_prefixes: &["openshift-", "kube-", "kubernetes-"],
    };
    pub const OPENSHIFT_PODS: Self = Self {
        node_limits: &[
            ("max-servers", InNodepool::Honoured),
            ("max-projects", InNodepool::Honoured),
            ("max-pods", InNodepool::Ignored),
        ],
        types: Types::PodsOnly,
        reserved_prefixes: &[],
    };

    pub(super) fn node_limit(&self, provider: &Section) -> Resources {
        let mut limits = Resources::default();
        for (key, in_nodepool) in self.node_limits {
            let Some(nodes) = provider.get::<i64>(key) else { continue };
            limits.set(Resources::INSTANCES, nodes.into());
            if *in_nodepool == InNodepool::Ignored {
                let note =
                    format!("each pool without its own is limited to {nodes}; Nodepool ignores this key");
                provider.note(key, note);
            }
        }
        limits
    }

    /// Whether a pool is an existing namespace, and not the start of each node's own.
    pub(super) fn shares_namespaces(&self) -> bool {
        matches!(self.types, Types::PodsOnly)
    }

    pub(super) fn wants_pod(&self, label: &Section) -> bool {
        let Types::Two { bare, otherwise } = self.types else {
            if label.get::<String>("type").is_some_and(|given| given != "pod") {
                label.warn_gated("type", "this driver makes only pods");
            }
            return true;
        };
        match label.require::<String>("type").as_deref() {
            Some("pod") => true,
            Some(other) if other != bare => {
                label.warn(
                    "type",
                    format!("{other:?} is neither pod nor {bare}, and is taken as {otherwise}"),
                );
                otherwise == "pod"
            }
            _ => false,
        }
    }
}
