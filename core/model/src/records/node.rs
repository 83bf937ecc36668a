use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use slipway_types::{
    Amount, Claim, Connection, ExternalId, ExternalKind, ExternalRef, HostId, LabelName, Location, Name,
    NodeId, NodeInfo, PoolId, PoolName, ProviderName, Recipe, RequestId, Resources, SiteId, Stamp,
    TenantName, ZoneName,
};

use super::{BackedSlot, Lease, PoolKey, Record, Request, if_fitting, null_as_default, slot};
use crate::text::short;
use crate::time::Time;
use crate::{Document, Draft};

/// The stage of a node's life, under Nodepool's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    /// The record exists and uses quota, and the launch has not begun.
    Init,
    /// The node is being launched.
    Building,
    /// The node is being tested. Slipway never sets this.
    Testing,
    /// The node can be given to a job.
    Ready,
    /// A job has the node.
    InUse,
    /// The job has ended, and the node is to be deleted.
    Used,
    /// The node is kept for debugging.
    Hold,
    /// Nodepool's launch of the node has failed.
    Failed,
    /// Nodepool's launch of the node has run out of quota.
    Aborted,
    /// The node's resource is being deleted.
    Deleting,
    /// The resource is gone, and the record is to be removed.
    Deleted,
}

impl NodeState {
    /// Every state, in the order of a node's life.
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

/// The key of a node's [`Job`]. Zuul deletes the request, which alone names the job, as soon as it has the nodes.
const JOB_KEY: &str = "slipway_job";

/// The job that a node was allocated for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The job's request.
    pub request: RequestId,
    /// The job's name.
    pub name: Option<Name>,
    /// The id of Zuul's event.
    pub event: Option<Name>,
}

/// A node's record.
#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    /// The stage of its life.
    pub state: NodeState,
    /// When the state was set, by the writer's clock.
    pub state_time: Time,
    /// When the record was made. It is part of its resources' stamp.
    #[serde(rename = "created_time", default, deserialize_with = "if_fitting")]
    pub created: Option<Time>,
    /// The site whose stamp its resources carry. Nodepool drops the key when it rewrites a record.
    #[serde(rename = "slipway_site", default, deserialize_with = "if_fitting")]
    pub site: Option<SiteId>,
    /// What it was made from. `None` for a slot, and for a node of Nodepool's or of a release that recorded none.
    #[serde(rename = "slipway_recipe", default, deserialize_with = "if_fitting")]
    pub recipe: Option<Recipe>,
    /// The provider that has the node.
    #[serde(default, deserialize_with = "null_as_default")]
    pub provider: ProviderName,
    /// The pool that has the node.
    #[serde(default, deserialize_with = "null_as_default")]
    pub pool: PoolName,
    /// The labels that the node answers to. The first sets its cost.
    #[serde(rename = "type", default, deserialize_with = "one_or_many")]
    pub labels: Vec<LabelName>,
    /// The request that the node is promised to.
    pub allocated_to: Option<RequestId>,
    /// The id of the pool that made it.
    pub launcher: Option<PoolId>,
    /// The tenant that it was last allocated for.
    #[serde(rename = "tenant_name")]
    pub tenant: Option<TenantName>,
    /// What it counts towards limits. Empty if Nodepool has not written that.
    #[serde(default, deserialize_with = "amounts")]
    pub resources: Resources,
    /// The backend's id of its resource.
    #[serde(default, deserialize_with = "if_fitting")]
    pub external_id: Option<ExternalId>,
    /// The availability zone.
    #[serde(rename = "az", default, deserialize_with = "if_fitting")]
    pub zone: Option<ZoneName>,
    /// How long a hold lasts.
    #[serde(default, deserialize_with = "positive_seconds")]
    pub hold_expiration: Option<Duration>,
    /// The number of the slot on its fixed host.
    #[serde(default, deserialize_with = "if_fitting")]
    pub slot: Option<u32>,
    /// Its launcher may be deleting a failed attempt's resource. The backend knows nothing of our locks, so that
    /// can go on after the launcher has lost its own. No other launcher may therefore carry on with the launch.
    #[serde(default, deserialize_with = "null_as_default")]
    pub retrying: bool,
    /// The fixed host, if the node is a slot.
    #[serde(skip)]
    pub host: Option<HostId>,
    /// Where the node is, if it is a slot and has got its backing node.
    #[serde(skip)]
    pub backed_slot: Option<BackedSlot>,
    /// Set if the node is a backing node, or has been one.
    #[serde(skip)]
    pub lease: Option<Box<Lease>>,
    /// The whole record.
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
        (node.backed_slot, node.lease) = (BackedSlot::of(&document), Lease::of(&document));
        Ok(node)
    }
}

impl Node {
    /// The node's provider and pool.
    pub fn pool_key(&self) -> PoolKey {
        PoolKey { provider: self.provider.clone(), pool: self.pool.clone() }
    }

    /// The label that sets the node's cost.
    pub fn label(&self) -> LabelName {
        self.labels.first().cloned().unwrap_or_default()
    }

    /// Which resources are the node's. If the record names no site, new resources are stamped with `site`.
    pub fn claim(&self, site: Option<&SiteId>) -> Claim {
        let stamp = Stamp {
            site: self.site.as_ref().or(site).cloned().unwrap_or_default(),
            record: self.created.unwrap_or_default().micros().to_string().into(),
        };
        Claim { stamp, is_legacy: self.site.is_none() }
    }

    /// What a backend needs to find the node's resources.
    pub fn external_ref(&self, id: &NodeId) -> ExternalRef {
        ExternalRef {
            node: id.clone(),
            pool: self.pool.clone(),
            external_id: self.external_id.clone(),
            kind: ExternalKind::Node,
            claim: self.claim(None),
            location: self.location(),
        }
    }

    /// Where the node was made.
    pub fn location(&self) -> Location {
        let stored = self.document.edit();
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        Location {
            cloud: text(&stored.get("cloud")),
            region: text(&stored.get("region")),
            uid: text(&stored.get("slipway_uid")),
            place: text(&stored.get("slipway_place")),
            public_ipv4: text(&stored.get("public_ipv4")),
            cluster_url: text(&stored.get("cluster_url"))
                .or_else(|| text(&stored.get("connection_port")["host"])),
        }
    }

    /// Whether the node is ready and promised to nobody.
    pub fn is_spare(&self) -> bool {
        self.state == NodeState::Ready && self.allocated_to.is_none()
    }

    /// Whether the node, as it is when it is handed over, has saved a request of this time a launch.
    pub fn is_spare_for(&self, requested: Time) -> bool {
        self.is_spare() || (self.state == NodeState::Ready && self.state_time < requested)
    }

    /// How much of a resource the node has asked for. `None` if that is unknown, for which its record has 0.
    pub fn size(&self, resource: &str) -> Option<f64> {
        self.resources.get(resource).filter(|amount| *amount > Amount::ZERO).map(Amount::as_f64)
    }

    /// The job that the node is allocated for. `None` if Nodepool or an earlier release has allocated it.
    pub fn job(&self) -> Option<Job> {
        let job = Job::deserialize(self.document.get(JOB_KEY)).ok();
        job.filter(|job| Some(&job.request) == self.allocated_to.as_ref())
    }

    /// The project of the node's job. Zuul tells it only as the job starts.
    pub fn project(&self) -> Option<Name> {
        self.document.get("user_data")["project_name"].as_str().map(short)
    }

    /// The tenant that pays for the node. A spare has none, although Nodepool leaves the last tenant's name on it.
    pub fn charged_tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref().filter(|_| !self.is_spare())
    }

    /// When the node's hold ends, given the file's `max-hold-age`. `None` if it is not held, or is held for good.
    pub fn hold_ends(&self, max_hold_age: Option<Duration>) -> Option<Time> {
        let limit = self.hold_expiration.into_iter().chain(max_hold_age).min()?;
        (self.state == NodeState::Hold).then(|| self.state_time + limit)
    }

    /// The driver's part of the record, without the keys whose form our drivers would not write.
    pub fn info(&self) -> NodeInfo {
        // One by one, since Python writes values that a `Value` cannot hold.
        let stored = self.document.edit();
        let mut keys = Map::from_iter(stored.keys().map(|key| (key.to_owned(), stored.get(key))));
        keys.retain(|key, value| NodeInfo::deserialize(json!({key: value})).is_ok());
        NodeInfo::deserialize(keys).unwrap_or_default()
    }

    /// A copy of the record to change.
    pub fn edit(&self) -> NodeDraft {
        NodeDraft(self.document.edit())
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<LabelName>, D::Error> {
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
    /// The pool that launches it.
    pub pool: &'a PoolKey,
    /// The pool's id in the registry, or the name of whatever else makes the node.
    pub pool_id: &'a str,
    /// The label to launch.
    pub label: &'a LabelName,
    /// The label's price.
    pub cost: &'a Resources,
    /// The pool's `node-attributes`.
    pub attributes: Option<&'a Value>,
    /// The site's id. `None` for a slot, which has no resource to stamp.
    pub site: Option<&'a SiteId>,
}

/// A node on its way into ZooKeeper.
pub struct NodeDraft(pub Draft);

impl NodeDraft {
    /// A new record in state `init`. It has every key, because Zuul writes back only those that it found.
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

    /// Sets the state and its time.
    pub fn state(mut self, state: NodeState, now: Time) -> Self {
        self.0.set("state", state).set("state_time", now);
        self.retrying(false)
    }

    /// Sets or clears [`Node::retrying`].
    pub fn retrying(mut self, retrying: bool) -> Self {
        _ = if retrying { self.0.set("retrying", true) } else { self.0.remove("retrying") };
        self
    }

    /// Promises the node to a request, and charges the request's tenant.
    pub fn allocate(mut self, id: &RequestId, request: &Request) -> Self {
        self.0
            .set("allocated_to", id)
            .set("tenant_name", &request.tenant)
            .set("requestor", &request.requestor);
        if !request.is_min_ready() {
            let event = request.event_id.as_deref().map(short);
            self.0.set(JOB_KEY, Job { request: id.clone(), name: request.job(), event });
        }
        self
    }

    /// Sets [`Node::recipe`], if there is one.
    pub fn made_from(mut self, recipe: Option<&Recipe>) -> Self {
        if let Some(recipe) = recipe {
            self.0.set("slipway_recipe", recipe);
        }
        self
    }

    /// Sets a hold's comment and its length, under Zuul's keys. What is not given stays as it is.
    pub fn held_for(mut self, reason: Option<&str>, length: Option<Duration>) -> Self {
        if let Some(reason) = reason {
            self.0.set("comment", reason);
        }
        if let Some(length) = length {
            self.0.set("hold_expiration", length.as_secs());
        }
        self
    }

    /// Stores a backing node's lease, or takes it away.
    pub fn leased(mut self, lease: Option<&Lease>) -> Self {
        self.0.set("user_data", lease.map(|lease| json!(lease).to_string()));
        self
    }

    /// Makes node `id` a slot on the backing node whose record is `backing`.
    pub fn in_slot(mut self, id: &NodeId, slot: &BackedSlot, backing: &Self) -> Self {
        slot.write_to(&mut self.0, id, &backing.0);
        self
    }

    /// Sets the availability zone.
    pub fn in_zone(mut self, zone: Option<&ZoneName>) -> Self {
        self.0.set("az", zone);
        self
    }

    /// Frees the node of its request and its tenant.
    pub fn deallocate(mut self) -> Self {
        self.0.set("allocated_to", ()).set("tenant_name", ()).set("requestor", ()).remove(JOB_KEY);
        self
    }

    /// Writes the keys that `info` sets, and leaves the others as they are.
    pub fn with_info(mut self, info: &NodeInfo) -> Self {
        for (key, value) in json!(info).as_object().into_iter().flatten() {
            if !value.is_null() {
                self.0.set(key, value);
            }
        }
        // Zuul wipes a credential from `connection_port` after use, but would leave it in this legacy copy.
        match &info.connection_port {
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
        assert_eq!(node(r#""type": "lint""#).labels, [LabelName::from("lint")]);
        assert_eq!(node(r#""type": null, "provider": null"#).labels, []);
        assert_eq!(
            node(r#""external_id": {"instance": "i-1"}"#).external_id,
            Some(ExternalId(json!({"instance": "i-1"})))
        );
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
