use serde_json::{Value, json};
use zookeeper_client as zk;

use super::{eventually, lab, until};

/// Zuul's and Nodepool's side of the protocol. It shares no code with Slipway's.
pub struct Zuul {
    client: zk::Client,
}

/// The locked nodes of a fulfilled request.
pub struct Lease {
    /// The request as it was fulfilled.
    pub request: Value,
    pub ids: Vec<String>,
    /// The records as they were handed over.
    pub nodes: Vec<Value>,
    locks: Vec<String>,
}

pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn open(mode: zk::CreateMode) -> zk::CreateOptions<'static> {
    mode.with_acls(zk::Acls::anyone_all())
}

fn merge(mut record: Value, changes: Value) -> Value {
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record
}

impl Zuul {
    pub async fn connect(chroot: &str) -> Self {
        let [ca, cert, key] =
            ["ZK_CA", "ZK_CERT", "ZK_KEY"].map(|it| std::fs::read_to_string(lab(it)).unwrap());
        let tls = zk::TlsOptions::new().with_pem_ca(&ca).unwrap().with_pem_identity(&cert, &key).unwrap();
        // SAFETY: the lab's certificate names no host, and no memory is at stake.
        #[expect(unsafe_code)]
        let tls = unsafe { tls.with_no_hostname_verification() };
        let address = format!("{}:{}/{chroot}", lab("ZK_HOST"), lab("ZK_PORT"));
        let connector =
            zk::Client::connector().with_tls(tls).with_session_timeout(std::time::Duration::from_secs(40));
        Self { client: connector.secure_connect(&address).await.unwrap() }
    }

    // Znodes.

    /// Makes missing parents, the chroot among them. Gives the new path.
    pub async fn create(&self, path: &str, data: &[u8], mode: zk::CreateMode) -> String {
        let parent = format!("{}{}", self.client.path(), &path[..path.rfind('/').unwrap()]);
        let root = self.client.clone().chroot("/").unwrap();
        root.mkdir(&parent, &open(zk::CreateMode::Persistent)).await.unwrap();
        let (_, sequence) = self.client.create(path, data, &open(mode)).await.unwrap();
        if sequence.into_i64() < 0 { path.to_owned() } else { format!("{path}{sequence}") }
    }

    pub async fn raw(&self, path: &str) -> Option<(Vec<u8>, zk::Stat)> {
        match self.client.get_data(path).await {
            Err(zk::Error::NoNode) => None,
            found => Some(found.unwrap()),
        }
    }

    pub async fn read(&self, path: &str) -> Option<Value> {
        serde_json::from_slice(&self.raw(path).await?.0).ok()
    }

    pub async fn patch(&self, path: &str, changes: Value) {
        let record = merge(self.read(path).await.unwrap(), changes);
        self.client.set_data(path, record.to_string().as_bytes(), None).await.unwrap();
    }

    pub async fn delete(&self, path: &str) {
        self.client.delete(path, None).await.unwrap();
    }

    /// Sorted, and empty if there is no such znode.
    pub async fn children(&self, path: &str) -> Vec<String> {
        let mut names = match self.client.list_children(path).await {
            Err(zk::Error::NoNode) => Vec::new(),
            names => names.unwrap(),
        };
        names.sort();
        names
    }

    /// Adds a contender, to a lock that must be free. Gives its path.
    pub async fn lock(&self, dir: &str) -> String {
        let prefix = format!("{dir}/{}__lock__", uuid::Uuid::new_v4().simple());
        let contender = self.create(&prefix, b"", zk::CreateMode::EphemeralSequential).await;
        assert_eq!(self.children(dir).await.len(), 1, "{dir} was locked");
        contender
    }

    async fn records(&self, dir: &str) -> Vec<(String, Value)> {
        let mut records = Vec::new();
        for name in self.children(dir).await {
            records.extend(self.read(&format!("{dir}/{name}")).await.map(|record| (name, record)));
        }
        records
    }

    pub async fn nodes(&self) -> Vec<(String, Value)> {
        self.records("/nodepool/nodes").await
    }

    pub async fn pools(&self) -> Vec<Value> {
        self.records("/nodepool/components/pool").await.into_iter().map(|(_, pool)| pool).collect()
    }

    pub async fn node(&self, id: &str) -> Option<Value> {
        self.read(&format!("/nodepool/nodes/{id}")).await
    }

    pub async fn request(&self, id: &str) -> Value {
        self.read(&format!("/nodepool/requests/{id}")).await.unwrap()
    }

    // The scheduler.

    pub async fn submit(&self, labels: &[&str]) -> String {
        self.submit_with("200", labels, json!({})).await
    }

    pub async fn submit_for(&self, tenant: &str, labels: &[&str]) -> String {
        self.submit_with("200", labels, json!({"tenant_name": tenant})).await
    }

    /// `changes` replace keys of a request as Zuul writes it.
    pub async fn submit_with(&self, priority: &str, labels: &[&str], changes: Value) -> String {
        let request = json!({
            "state": "requested", "state_time": now(), "created_time": now(), "node_types": labels,
            "requestor": "zuul-1", "provider": null, "relative_priority": 0, "tenant_name": "lab",
            "event_id": uuid::Uuid::new_v4().simple().to_string(),
            "requestor_data": {
                "build_set_uuid": "b5", "tenant_name": "lab", "pipeline_name": "check", "job_uuid": "7c",
                "job_name": "unit", "span_info": null,
            },
        });
        let (prefix, data) = (format!("/nodepool/requests/{priority}-"), merge(request, changes).to_string());
        let path = self.create(&prefix, data.as_bytes(), zk::CreateMode::PersistentSequential).await;
        path.rsplit('/').next().unwrap().to_owned()
    }

    pub async fn cancel(&self, id: &str) {
        self.delete(&format!("/nodepool/requests/{id}")).await;
    }

    /// Waits for the request to be in `state`, and fails as soon as it has settled otherwise.
    pub async fn wait_for(&self, id: &str, state: &str) -> Value {
        eventually(&format!("request {id} to be {state}"), async || {
            let request = self.request(id).await;
            let settled = request["state"] == "fulfilled" || request["state"] == "failed";
            assert!(!settled || request["state"] == state, "request {id} is not {state}: {request:#}");
            (request["state"] == state).then_some(request)
        })
        .await
    }

    /// Waits for the request to fail, and gives the reasons in its report.
    pub async fn reasons_for_failing(&self, id: &str) -> Vec<String> {
        let request = self.wait_for(id, "failed").await;
        let declined = request["report"]["declined"].as_array().unwrap();
        declined.iter().map(|it| it["reason"].as_str().unwrap().to_owned()).collect()
    }

    // The executor.

    /// Waits for the request to be fulfilled, locks its nodes, deletes it, and puts the nodes in use.
    pub async fn take(&self, id: &str) -> Lease {
        let request = self.wait_for(id, "fulfilled").await;
        let ids: Vec<String> = serde_json::from_value(request["nodes"].clone()).unwrap();
        let (mut nodes, mut locks) = (Vec::new(), Vec::new());
        for node_id in &ids {
            let node = self.node(node_id).await.unwrap();
            assert_eq!((&node["state"], &node["allocated_to"]), (&json!("ready"), &json!(id)));
            locks.push(self.lock(&format!("/nodepool/nodes/{node_id}/lock")).await);
            nodes.push(node);
        }
        self.cancel(id).await;
        for node_id in &ids {
            self.patch(
                &format!("/nodepool/nodes/{node_id}"),
                json!({"state": "in-use", "state_time": now(), "user_data": {"project_name": "example.org/web"}}),
            )
            .await;
        }
        Lease { request, ids, nodes, locks }
    }

    /// Submits a request and takes its nodes.
    pub async fn get(&self, labels: &[&str]) -> Lease {
        self.take(&self.submit(labels).await).await
    }

    pub async fn give_back(&self, lease: &Lease) {
        self.give_back_as(lease, json!({"state": "used"})).await;
    }

    pub async fn give_back_as(&self, lease: &Lease, changes: Value) {
        for (id, lock) in lease.ids.iter().zip(&lease.locks) {
            self.patch(
                &format!("/nodepool/nodes/{id}"),
                merge(json!({"state_time": now()}), changes.clone()),
            )
            .await;
            self.delete(lock).await;
        }
    }

    // Waiting for the launcher.

    pub async fn wait_until_gone(&self, node: &str) {
        let path = format!("/nodepool/nodes/{node}");
        until(&format!("node {node} to go"), async || self.raw(&path).await.is_none()).await;
    }

    /// Waits until exactly `count` nodes are ready and unallocated, and gives their ids.
    pub async fn wait_for_spares(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} spare nodes"), async || {
            let spare =
                |(_, node): &(String, Value)| node["state"] == "ready" && node["allocated_to"].is_null();
            let ids: Vec<_> = self.nodes().await.into_iter().filter(spare).map(|(id, _)| id).collect();
            (ids.len() == count).then_some(ids)
        })
        .await
    }

    /// Returns once the launcher has seen and planned on all that was written so far. It fails a request of
    /// the lowest priority for a label that nobody offers.
    pub async fn catch_up(&self) {
        let id = self.submit_with("999", &["catch-up"], json!({})).await;
        self.wait_for(&id, "failed").await;
        self.cancel(&id).await;
    }
}
