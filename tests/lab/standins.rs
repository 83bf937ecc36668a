//! The `azure` and `gce` drivers, against our stand-ins. Each look at an account also checks its calls against the
//! vendor's schema.

mod alike;
mod azure;
mod gce;

use serde_json::{Value, json};

use crate::harness::standin::CloudAccount;
use crate::harness::{Launcher, Site, merged, until};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Machine,
    Group,
    Instance,
}

/// A provider with one pool, which offers the label `node`. A test changes any part before it starts.
pub struct Setup {
    pub site: Site,
    pub account: CloudAccount,
    pub kind: Kind,
    pub provider: Value,
    pub pool: Value,
    pub labels: Vec<Value>,
}

impl Setup {
    pub async fn new(kind: Kind) -> Self {
        let site = Site::new().await;
        Self::in_account(kind, &site.name.clone(), site)
    }

    fn in_account(kind: Kind, name: &str, mut site: Site) -> Self {
        let azure = |keys: Value| {
            let base = json!({"driver": "azure", "auth-path": "azure.json", "location": "westus", "resource-group": "zuul"});
            merged(base, &keys)
        };
        let (provider, label) = match kind {
            Kind::Machine => {
                let reference = json!({"publisher": "Canonical", "offer": "ubuntu-24_04-lts", "sku": "server", "version": "latest"});
                let image = json!({"name": "stock", "username": "zuul", "key": "ssh-rsa AAAA", "image-reference": reference});
                let label =
                    json!({"cloud-image": "stock", "hardware-profile": {"vm-size": "Standard_D2s_v3"}});
                (azure(json!({"network": "zuul", "cloud-images": [image]})), label)
            }
            Kind::Group => {
                let containers =
                    json!([{"name": "job", "image": "sshd"}, {"name": "db", "image": "postgres"}]);
                let label = json!({"type": "container-group", "spec": {"containers": containers}});
                (azure(json!({"network": {"network": "zuul", "subnet": "containers"}})), label)
            }
            Kind::Instance => {
                let image = json!({"name": "stock", "username": "zuul", "key": "ssh-rsa AAAA", "image-project": "debian-cloud", "image-family": "debian-12"});
                let place = json!({"driver": "gce", "project": name, "region": "us-central1", "zone": "us-central1-a"});
                (
                    merged(place, &json!({"cloud-images": [image]})),
                    json!({"cloud-image": "stock", "instance-type": "n2-standard-2"}),
                )
            }
        };
        Self {
            account: match kind {
                Kind::Instance => CloudAccount::at_gce(name),
                _ => CloudAccount::at_azure(&mut site, name),
            },
            provider: merged(provider, &json!({"name": "SITE", "rate": 100})),
            pool: json!({"name": "main", "host-key-checking": false}),
            labels: vec![merged(label, &json!({"name": "node"}))],
            site,
            kind,
        }
    }

    /// Adds keys to the place that says how jobs connect.
    pub fn set_access(&mut self, keys: Value) {
        let place = if self.kind == Kind::Group {
            &mut self.labels[0]
        } else {
            &mut self.provider["cloud-images"][0]
        };
        *place = merged(place.take(), &keys);
    }

    /// Adds a label that differs from `node` in these keys.
    fn add_label(&mut self, keys: Value) {
        self.labels.push(merged(self.labels[0].clone(), &keys));
    }

    fn whole_provider(&self) -> Value {
        let pool = merged(self.pool.clone(), &json!({"labels": self.labels}));
        merged(self.provider.clone(), &json!({"pools": [pool]}))
    }

    fn file(&self) -> String {
        let labels = Value::from_iter(self.labels.iter().map(|label| json!({"name": label["name"]})));
        format!("labels: {labels}\nproviders: [{}]", self.whole_provider())
    }

    async fn start(&self) -> Launcher {
        self.site.start(&self.file()).await
    }

    async fn doctor(&self) -> String {
        self.site.configure(&self.file());
        self.site.run(&["doctor"]).await.1
    }

    /// The method and the path of the call that makes a node.
    fn creation(&self) -> (&'static str, &'static str) {
        match self.kind {
            Kind::Instance => ("POST", "/instances$"),
            _ => ("PUT", "/np[0-9]+$"),
        }
    }

    async fn creations(&self) -> Vec<Value> {
        let mut calls = self.account.calls(self.creation().0).await;
        calls.retain(|call| !call["path"].as_str().unwrap().ends_with("/token"));
        calls
    }

    async fn reason_for_failing(&self, label: &str) -> String {
        self.site.zuul.reasons_for_failing(&self.site.zuul.submit(&[label]).await).await.join("\n")
    }

    async fn until_nothing_is_left(&self) {
        until("the records to go", async || self.site.zuul.nodes().await.is_empty()).await;
        assert_eq!(self.account.resources().await, [""; 0]);
    }
}
