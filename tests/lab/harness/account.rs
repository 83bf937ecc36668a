use kube::Client;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::{Site, lab, until};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// A ServiceAccount for a launcher. It and its rights go with its namespace, and so with the test.
#[derive(Clone)]
pub struct Account {
    pub namespace: String,
    pub token: String,
    owner: Value,
    admin: Client,
}

impl Account {
    /// An account without rights. Its namespace is no site's, so that tests which count those do not see it.
    pub async fn new(admin: &Client, site: &str) -> Self {
        let namespace = format!("account-{site}-{}", unique());
        let made = post(admin, "/api/v1/namespaces", json!({"metadata": {"name": namespace}})).await;
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": made["metadata"]["uid"]});
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        post(admin, &accounts, json!({"metadata": {"name": "launcher"}})).await;
        let issued = post(admin, &format!("{accounts}/launcher/token"), json!({"spec": {}})).await;
        let token = issued["status"]["token"].as_str().unwrap().to_owned();
        Self { namespace, token, owner, admin: admin.clone() }
    }

    /// The rules of all the roles in `config/rbac/<driver>.yaml`.
    pub fn rules_of(driver: &str) -> Vec<Value> {
        let path = format!("{}/config/rbac/{driver}.yaml", env!("CARGO_MANIFEST_DIR"));
        let rules = |document| slipway_yaml::read(&path, document, |root| root.get::<Vec<Value>>("rules")).0;
        let text = std::fs::read_to_string(&path).unwrap();
        text.split("\n---\n").flat_map(|document| rules(document).unwrap().unwrap_or_default()).collect()
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:launcher", self.namespace)
    }

    /// Grants rules in a namespace or the whole cluster, and returns once the server applies the first.
    pub async fn grant(&self, namespace: Option<&str>, rules: &[Value]) {
        let name = format!("{}-{}", self.namespace, unique());
        let metadata = json!({"name": name, "ownerReferences": [self.owner]});
        let (prefix, kind) = match namespace {
            Some(namespace) => (format!("{RBAC}/namespaces/{namespace}/"), "Role"),
            None => (format!("{RBAC}/cluster"), "ClusterRole"),
        };
        post(&self.admin, &format!("{prefix}roles"), json!({"metadata": metadata, "rules": rules})).await;
        let subject = json!({"kind": "ServiceAccount", "name": "launcher", "namespace": self.namespace});
        let binding =
            json!({"metadata": metadata, "roleRef": {"kind": kind, "name": name}, "subjects": [subject]});
        post(&self.admin, &format!("{prefix}rolebindings"), binding).await;

        let [group, resource, verb] = ["apiGroups", "resources", "verbs"].map(|key| &rules[0][key][0]);
        let action = json!({"namespace": namespace, "group": group, "resource": resource, "verb": verb});
        let review = json!({"spec": {"user": self.user(), "resourceAttributes": action}});
        let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let applied = async || post(&self.admin, reviews, review.clone()).await["status"]["allowed"] == true;
        until("the rules to apply", applied).await;
    }

    /// The lab's kubeconfig, context `lab`, with this account in place of the admin.
    pub fn kubeconfig(&self) -> Value {
        let mut file = json!(Kubeconfig::read_from(lab("KUBECONFIG")).unwrap());
        file["users"][0]["user"] = json!({"token": self.token});
        file
    }

    /// Makes it the account of the site's launchers.
    pub fn install(&self, site: &mut Site) {
        let path = site.path(&format!("{}.kubeconfig", self.namespace));
        std::fs::write(&path, self.kubeconfig().to_string()).unwrap();
        site.env.push(("KUBECONFIG".into(), path.display().to_string()));
    }
}

fn unique() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..6].to_owned()
}

async fn post(client: &Client, path: &str, object: Value) -> Value {
    let request = http::Request::post(path).header("content-type", "application/json");
    client.request(request.body(object.to_string().into_bytes()).unwrap()).await.unwrap()
}
