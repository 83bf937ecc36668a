use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use slipway_driver::{
    Amount, Claim, Connection, Details, HostId, Location, Name, RequestId, Resources, SiteId, Stamp,
};

use super::{PoolKey, Record, Request, if_fitting, null_as_default, slot};
use crate::store::{Document, Draft};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    Init,
    Building,
    Testing,
    Ready,
    InUse,
    Used,
    Hold,
    Failed,
    Aborted,
    Deleting,
    Deleted,
}

impl NodeState {
    pub const ALL: [Self; 11] = {
        use NodeState::*;
        [Init, Building, Testing, Ready, InUse, Used, Hold, Failed, Aborted, Deleting, Deleted]
    };
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    pub state: NodeState,
    pub state_time: Time,
    #[serde(rename = "created_time", default, deserialize_with = "if_fitting")]
    pub created: Option<Time>,
    /// The site whose stamp its resources carry. Nodepool drops the key when it rewrites a record.
    #[serde(rename = "slipway_site", default, deserialize_with = "if_fitting")]
    pub site: Option<SiteId>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub provider: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub pool: Name,
    /// The first one sets the cost.
    #[serde(rename = "type", default, deserialize_with = "one_or_many")]
    pub labels: Vec<Name>,
    pub allocated_to: Option<RequestId>,
    /// The id of the pool that made it.
    pub launcher: Option<Name>,
    #[serde(rename = "tenant_name")]
    pub tenant: Option<Name>,
    #[serde(default, deserialize_with = "amounts")]
    pub resources: Resources,
    #[serde(default, deserialize_with = "if_fitting")]
    pub external_id: Option<String>,
    #[serde(rename = "az", default, deserialize_with = "if_fitting")]
    pub zone: Option<Name>,
    #[serde(default, deserialize_with = "positive_seconds")]
    pub hold_expiration: Option<Duration>,
    #[serde(default, deserialize_with = "if_fitting")]
    pub slot: Option<u32>,
    /// Its launcher may be deleting a failed attempt's resource. The backend knows nothing of our locks, so that
    /// can go on after the launcher has lost its own. No other launcher may therefore carry on with the launch.
    #[serde(default, deserialize_with = "null_as_default")]
    pub retrying: bool,
    /// Only a slot on a fixed host has one.
    #[serde(skip)]
    pub host: Option<HostId>,
    #[serde(skip)]
    pub document: Document,
}

impl Record for Node {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        let mut node = Self { document: document.clone(), ..document.view()? };
        node.allocated_to.take_if(|request| request.as_str().is_empty());
        if node.launcher.as_deref() == Some(slot::LAUNCHER) {
            node.host = slot::host(&document);
        }
        Ok(node)
    }
}

impl Node {
    pub fn pool_key(&self) -> PoolKey {
        PoolKey { provider: self.provider.clone(), pool: self.pool.clone() }
    }

    pub fn label(&self) -> Name {
        self.labels.first().cloned().unwrap_or_default()
    }

    /// `site` is for the stamp of what is still to be made for a record that names none.
    pub fn claim(&self, site: Option<&SiteId>) -> Claim {
        let stamp = Stamp {
            site: self.site.as_ref().or(site).cloned().unwrap_or_default(),
            record: self.created.unwrap_or_default().micros().to_string().into(),
        };
        Claim { stamp, is_legacy: self.site.is_none() }
    }

    pub fn location(&self) -> Location {
        let stored = self.document.edit();
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        Location {
            cloud: text(&stored.get("cloud")),
            region: text(&stored.get("region")),
            public_ipv4: text(&stored.get("public_ipv4")),
            cluster_url: text(&stored.get("cluster_url"))
                .or_else(|| text(&stored.get("connection_port")["host"])),
        }
    }

    /// Ready, and promised to nobody.
    pub fn is_spare(&self) -> bool {
        self.state == NodeState::Ready && self.allocated_to.is_none()
    }

    /// Nodepool leaves the last tenant's name on a node that it takes back.
    pub fn charged_tenant(&self) -> Option<&Name> {
        self.tenant.as_ref().filter(|_| !self.is_spare())
    }

    /// Leaves out each key that has another form than our drivers give it.
    pub fn details(&self) -> Details {
        // One by one, since Python writes values that a `Value` cannot hold.
        let stored = self.document.edit();
        let mut keys = Map::from_iter(stored.keys().map(|key| (key.to_owned(), stored.get(key))));
        keys.retain(|key, value| Details::deserialize(json!({key: value})).is_ok());
        Details::deserialize(keys).unwrap_or_default()
    }

    pub fn edit(&self) -> NodeDraft {
        NodeDraft(self.document.edit())
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Name>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        Value::String(one) => Ok(vec![one.into()]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}

fn amounts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Resources, D::Error> {
    let entries: BTreeMap<Name, Value> = null_as_default(deserializer)?;
    Ok(entries
        .into_iter()
        .filter_map(|(name, value)| Some((name, Amount::from_f64(value.as_f64()?))))
        .collect())
}

/// Zuul passes on what the admin typed, so it may be text, or no integer at all.
fn positive_seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let seconds = match Value::deserialize(deserializer)? {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64().map(|seconds| seconds as u64),
    };
    Ok(seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs))
}

/// What is known of a node before its launch.
pub struct NewNode<'a> {
    pub pool: &'a PoolKey,
    pub pool_id: &'a str,
    pub label: &'a str,
    pub cost: &'a Resources,
    pub attributes: Option<&'a Value>,
    /// `None` for a slot, which has no resource to stamp.
    pub site: Option<&'a SiteId>,
}

/// A node on its way into ZooKeeper.
pub struct NodeDraft(pub Draft);

impl NodeDraft {
    /// Has every key, because Zuul writes back only those that it found.
    pub fn new(node: &NewNode, now: Time) -> Self {
        const NULL_AT_FIRST: &str = "allocated_to az cloud comment connection_type driver_data external_id \
            hold_expiration hold_job host_id hostname image_id interface_ip private_ipv4 public_ipv4 public_ipv6 \
            python_path region requestor shell_type slot tenant_name user_data username";
        let mut draft = Draft::default();
        for key in NULL_AT_FIRST.split_whitespace() {
            draft.set(key, ());
        }
        draft.set("provider", &node.pool.provider).set("pool", &node.pool.pool).set("launcher", node.pool_id);
        draft.set("type", [node.label]).set("resources", node.cost).set("attributes", node.attributes);
        draft.set("connection_port", 22).set("ssh_port", 22).set("host_keys", [(); 0]);
        draft.set("node_properties", json!({})).set("created_time", now);
        if let Some(site) = node.site {
            draft.set("slipway_site", site);
        }
        Self(draft).state(NodeState::Init, now)
    }

    pub fn state(mut self, state: NodeState, now: Time) -> Self {
        self.0.set("state", state).set("state_time", now);
        self.retrying(false)
    }

    pub fn retrying(mut self, retrying: bool) -> Self {
        _ = if retrying { self.0.set("retrying", true) } else { self.0.remove("retrying") };
        self
    }

    pub fn allocate(mut self, id: &RequestId, request: &Request) -> Self {
        self.0
            .set("allocated_to", id)
            .set("tenant_name", &request.tenant)
            .set("requestor", &request.requestor);
        self
    }

    pub fn in_zone(mut self, zone: Option<&Name>) -> Self {
        self.0.set("az", zone);
        self
    }

    pub fn deallocate(mut self) -> Self {
        self.0.set("allocated_to", ()).set("tenant_name", ()).set("requestor", ());
        self
    }

    pub fn details(mut self, details: &Details) -> Self {
        for (key, value) in json!(details).as_object().into_iter().flatten() {
            if !value.is_null() {
                self.0.set(key, value);
            }
        }
        // Zuul wipes a credential from `connection_port` after use, but would leave it in this legacy copy.
        match &details.connection_port {
            Some(Connection::Port(port)) => self.0.set("ssh_port", port),
            Some(Connection::Cluster { .. }) => self.0.set("ssh_port", ()),
            None => &mut self.0,
        };
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(more: &str) -> Node {
        let text = format!(r#"{{"state": "hold", "state_time": 5, {more}}}"#);
        Node::parse("1", Document::new(text.as_bytes()).unwrap()).unwrap()
    }

    #[test]
    fn older_and_looser_forms_are_read() {
        assert_eq!(node(r#""type": "lint""#).labels, [Name::from("lint")]);
        assert_eq!(node(r#""type": null, "provider": null"#).labels, []);
        assert_eq!(node(r#""external_id": {"instance": "i-1"}"#).external_id, None);
        assert_eq!(
            node(r#""resources": {"ram": 2, "cores": NaN}"#).resources,
            Resources::from_iter([("ram", 2)])
        );
    }

    #[test]
    fn a_hold_expires_only_after_a_positive_whole_number() {
        for (written, seconds) in [
            ("60", Some(60)),
            (r#""60""#, Some(60)),
            ("0", None),
            ("-1", None),
            (r#""1h""#, None),
            ("null", None),
        ] {
            let expiry = node(&format!(r#""hold_expiration": {written}"#)).hold_expiration;
            assert_eq!(expiry, seconds.map(Duration::from_secs), "{written}");
        }
    }
}
