//! What every driver does alike.

use serde_json::{Value, json};

use crate::harness::aws::{AMI, running};
use crate::harness::cloud::Project;
use crate::harness::sshd::Sshd;
use crate::harness::standin::CloudAccount;
use crate::harness::{Launcher, Site, until};
use crate::kubernetes::{get, namespace_path, pod_path};
use crate::standins::{Kind, Setup};
use crate::{aws, openshift, openshiftpods};

/// A provider that offers the label `node`.
struct Case {
    site: Site,
    provider: Value,
    pool: Value,
    /// Whether the backend still has the resource with this `external_id`. A static host has none to leak.
    exists: Option<Exists>,
    project: Option<Project>,
    account: Option<CloudAccount>,
    /// The provider of its backing nodes, whose label is `host`.
    backing: Option<Value>,
    _sshd: Option<Sshd>,
}

type Exists = for<'a> fn(&'a Case, &'a str) -> futures::future::LocalBoxFuture<'a, bool>;

const NAMESPACE_EXISTS: Exists = |case, name| Box::pin(is_live(&case.site, namespace_path(name)));
const POD_EXISTS: Exists =
    |Case { site, .. }, id| Box::pin(is_live(site, pod_path(&site.name, &id[site.name.len() + 1..])));
const SERVER_EXISTS: Exists = |case, id| Box::pin(is_in_cloud(case, "nova", format!("/servers/{id}")));
const CAPSULE_EXISTS: Exists = |case, id| Box::pin(is_in_cloud(case, "zun", format!("/capsules/{id}")));
const INSTANCE_EXISTS: Exists = |_, id| Box::pin(async { !running("instance-id", id).await.is_empty() });
const NAME_EXISTS: Exists = |case, name| Box::pin(case.account.as_ref().unwrap().has(name));

async fn is_in_cloud(case: &Case, service: &str, path: String) -> bool {
    case.project.as_ref().unwrap().member.get(service, &path).await.is_some()
}

async fn is_live(site: &Site, path: String) -> bool {
    get(site, &path).await.is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn for_ansible(keys: Value) -> Value {
    with(keys, json!({"shell-type": "csh", "python-path": "/opt/python"}))
}

impl Case {
    async fn new(driver: &str) -> Self {
        let pod = for_ansible(json!({"name": "node", "image": "IMAGE"}));
        let typed_pod = json!({"labels": [with(pod.clone(), json!({"type": "pod"}))]});
        let (site, pool, exists, sshd) = match driver {
            "kubernetes" => (Site::new().await, typed_pod, Some(NAMESPACE_EXISTS), None),
            "openshift" => (openshift::site().await.0, typed_pod, Some(NAMESPACE_EXISTS), None),
            "openshiftpods" => {
                let (site, _) = openshiftpods::site_with(&openshiftpods::least_rules()).await;
                (site, json!({"labels": [pod]}), Some(POD_EXISTS), None)
            }
            "openstack" => {
                let label = json!({"name": "node", "cloud-image": "lab-image", "flavor-name": "lab.small"});
                return Self::in_cloud(label, SERVER_EXISTS).await;
            }
            "openstack capsules" => {
                let spec = json!({"containers": [{"name": "main", "image": "IMAGE"}]});
                let label = for_ansible(json!({"name": "node", "type": "capsule", "spec": spec}));
                return Self::in_cloud(label, CAPSULE_EXISTS).await;
            }
            "aws" => {
                let image = for_ansible(json!({"name": "stock", "image-id": AMI, "username": "admin"}));
                let provider =
                    aws::provider(json!({"cloud-images": [image]}), json!({}), &[json!({"name": "node"})]);
                let (site, pool) = (Site::new().await, provider["pools"][0].clone());
                return Self {
                    site,
                    provider,
                    pool,
                    exists: Some(INSTANCE_EXISTS),
                    project: None,
                    account: None,
                    backing: None,
                    _sshd: None,
                };
            }
            "azure" => return Self::at_standin(Kind::Machine).await,
            "azure groups" => return Self::at_standin(Kind::Group).await,
            "gce" => return Self::at_standin(Kind::Instance).await,
            "metastatic" => {
                let host = json!({"name": "127.0.0.1", "labels": "host", "host-key-checking": false, "max-parallel-jobs": 5});
                let rack = json!({"name": "rack", "driver": "static", "pools": [{"name": "main", "nodes": [for_ansible(host)]}]});
                let label =
                    json!({"name": "node", "backing-label": "host", "max-parallel-jobs": 2, "grace-time": 0});
                return Self {
                    site: Site::new().await,
                    provider: json!({"name": "SITE", "driver": driver}),
                    pool: json!({"labels": [label]}),
                    exists: None,
                    project: None,
                    account: None,
                    backing: Some(rack),
                    _sshd: None,
                };
            }
            "static" => {
                let sshd = Sshd::start(&["ed25519"]).await;
                let host = json!({
                    "name": "127.0.0.1", "connection-port": sshd.port, "labels": "node", "max-parallel-jobs": 5,
                });
                (Site::new().await, json!({"nodes": [for_ansible(host)]}), None, Some(sshd))
            }
            other => panic!("no case for {other}"),
        };
        Self {
            site,
            provider: json!({"name": "SITE", "driver": driver}),
            pool,
            exists,
            project: None,
            account: None,
            backing: None,
            _sshd: sshd,
        }
    }

    async fn in_cloud(label: Value, exists: Exists) -> Self {
        let mut site = Site::new().await;
        let project = Some(Project::new(&mut site).await);
        let image = for_ansible(json!({"name": "lab-image"}));
        let provider = json!({"name": "SITE", "cloud": "lab-private", "cloud-images": [image]});
        let pool = json!({"labels": [label], "host-key-checking": false});
        Self {
            site,
            provider,
            pool,
            exists: Some(exists),
            project,
            account: None,
            backing: None,
            _sshd: None,
        }
    }

    async fn at_standin(kind: Kind) -> Self {
        let mut setup = Setup::new(kind).await;
        setup.set_access(for_ansible(json!({})));
        let Setup { site, account, provider, pool, labels, .. } = setup;
        let (pool, account) = (with(pool, json!({"labels": labels})), Some(account));
        Self {
            site,
            provider,
            pool,
            exists: Some(NAME_EXISTS),
            project: None,
            account,
            backing: None,
            _sshd: None,
        }
    }

    async fn start(&self) -> Launcher {
        let common = json!({"name": "SITE", "max-servers": 2, "node-attributes": {"executor-zone": "east"}});
        let provider = with(self.provider.clone(), json!({"pools": [with(self.pool.clone(), common)]}));
        let tenants = "tenant-resource-limits: [{tenant-name: acme, max-servers: 1}]";
        let providers = Value::from_iter([provider].into_iter().chain(self.backing.clone()));
        self.site
            .start(&format!("labels: [{{name: node}}, {{name: host}}]\n{tenants}\nproviders: {providers}"))
            .await
    }
}

async fn has_what_all_drivers_have(driver: &str) {
    let case = Case::new(driver).await;
    let (launcher, zuul) = (case.start().await, &case.site.zuul);
    let first = zuul.take(&zuul.submit_for("acme", &["node"]).await).await;
    let report = &first.request["report"];
    for record in [&first.nodes[0], &report["nodes"][0]] {
        assert_eq!(
            json!([record["attributes"], record["shell_type"], record["python_path"]]),
            json!([{"executor-zone": "east"}, "csh", "/opt/python"])
        );
    }
    assert_eq!(report["tenant"]["used"]["instances"], 1);

    let over_tenant = zuul.submit_for("acme", &["node"]).await;
    launcher.wait_for_log("tenant acme is full: max-servers is at 1 of 1").await;
    let second = zuul.take(&zuul.submit_for("other", &["node"]).await).await;
    let over_pool = zuul.submit_for("other", &["node"]).await;
    launcher.wait_for_log(&format!("pool {0}/{0} is full: max-servers is at 2 of 2", case.site.name)).await;
    zuul.give_back(&second).await;
    let third = zuul.take(&over_pool).await;
    assert_eq!(zuul.request(&over_tenant).await["state"], "requested");
    zuul.give_back(&first).await;
    let fourth = zuul.take(&over_tenant).await;

    launcher.stop().await;
    zuul.give_back(&third).await;
    for below in ["/lock", ""] {
        zuul.delete(&format!("/nodepool/nodes/{}{below}", third.ids[0])).await;
    }
    let _launcher = case.start().await;
    let Some(exists) = case.exists else { return drop(zuul.wait_for_spares(4).await) };
    let [leaked, in_use] = [&third, &fourth].map(|lease| &lease.nodes[0]["external_id"]);
    let [leaked, in_use] = [leaked, in_use].map(|id| id.get("instance").unwrap_or(id).as_str().unwrap());
    until("the leak to be swept", async || !exists(&case, leaked).await).await;
    assert!(exists(&case, in_use).await);
    zuul.give_back(&fourth).await;
    zuul.wait_until_gone(&fourth.ids[0]).await;
}

macro_rules! for_each {
    ($($test:ident: $driver:literal,)*) => {
        $(#[tokio::test]
        async fn $test() {
            has_what_all_drivers_have($driver).await;
        })*

        #[test]
        fn no_driver_is_left_out() {
            for driver in slipway::DRIVERS {
                assert!([$($driver),*].contains(&driver.name()), "{}", driver.name());
            }
        }
    };
}

for_each! {
    aws_instances: "aws",
    azure_groups: "azure groups",
    azure_machines: "azure",
    backed_slots: "metastatic",
    gce_instances: "gce",
    kubernetes_pods: "kubernetes",
    openshift_pods: "openshift",
    openstack_capsules: "openstack capsules",
    openstack_servers: "openstack",
    pods_in_one_namespace: "openshiftpods",
    static_slots: "static",
}
