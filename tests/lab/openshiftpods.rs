//! The `openshiftpods` driver.

use kube::Api;
use kube::api::AttachParams;
use serde_json::{Value, json};

use crate::harness::proxy::{Mishap, Proxy};
use crate::harness::{Account, IMAGE, Site, lab, until};
use crate::kubernetes::{Access, call, create, get, namespace_path, pod_path};

fn config(keys: &str, min_ready: u32) -> String {
    format!(
        "
        labels: [{{name: lint, min-ready: {min_ready}}}]
        providers:
          - name: SITE
            driver: openshiftpods
            <<: {{{keys}}}
            pools: [{{name: SITE, labels: [{{name: lint, image: IMAGE}}]}}]
        "
    )
}

pub fn least_rules() -> Vec<Value> {
    Account::rules_of("openshiftpods")
}

fn nodepools_rules() -> Vec<Value> {
    let rule = |resources, verbs| json!({"apiGroups": [""], "resources": resources, "verbs": verbs});
    vec![
        rule(json!(["pods"]), json!(["create", "delete", "get", "list"])),
        rule(json!(["pods/exec", "pods/portforward"]), json!(["create", "get"])),
    ]
}

async fn add_namespace(site: &Site, account: &Account, name: &str, rules: &[Value]) {
    create(site, "/api/v1/namespaces", json!({"metadata": {"name": name}})).await;
    crate::kubernetes::wait_for_object(site, &format!("{}/serviceaccounts/default", namespace_path(name)))
        .await;
    account.grant(Some(name), rules).await;
}

/// The launcher has `rules` in the namespace named after the site, and no rights elsewhere.
pub async fn site_with(rules: &[Value]) -> (Site, Account) {
    let mut site = Site::new().await;
    let account = Account::new(&site.cluster.client, &site.name).await;
    add_namespace(&site, &account, &site.name, rules).await;
    account.install(&mut site);
    (site, account)
}

/// Asks the API server. An empty `name` means any object.
pub async fn may(who: &Access, namespace: &str, verb: &str, resource: &str, name: &str) -> bool {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let action = json!({
        "namespace": namespace, "verb": verb, "resource": resource, "subresource": subresource, "name": name,
    });
    let review = json!({"spec": {"resourceAttributes": action}}).to_string();
    let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let request = request.header("content-type", "application/json").body(review.into()).unwrap();
    who.client().request::<Value>(request).await.unwrap()["status"]["allowed"] == true
}

fn pod_of(node: &Value) -> &str {
    node["connection_port"]["pod"].as_str().unwrap()
}

/// A pod as Nodepool makes it, which no scheduler places.
async fn add_pod(site: &Site, provider: &str, pool: &str, label: &str, id: &str) -> String {
    let labels = json!({
        "nodepool_provider_name": provider, "nodepool_pool_name": pool, "nodepool_node_label": label,
        "nodepool_node_id": id,
    });
    let name = format!("{label}-{id}");
    let spec = json!({"schedulerName": "nobody", "containers": [{"name": label, "image": IMAGE}]});
    let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
    create(site, &format!("{}/pods", namespace_path(pool)), pod).await;
    pod_path(pool, &name)
}

#[tokio::test]
async fn a_scoped_token_reaches_its_own_pod_only_and_ends_with_it() {
    let (site, _) = site_with(&least_rules()).await;
    let launcher = site.start(&config("", 0)).await;
    let (lease, other) = (site.zuul.get(&["lint"]).await, site.zuul.get(&["lint"]).await);
    let (node, id) = (&lease.nodes[0], &lease.ids[0]);
    let (job, own) = (Access::of_job(node), pod_of(node));
    assert_eq!(own, format!("lint-{id}"));
    assert_eq!(node["external_id"], format!("{}-lint-{id}", site.name));
    assert_eq!((&node["interface_ip"], &node["host_id"]), (&json!(own), &json!("lab")));
    for (verb, resource) in
        [("get", "pods"), ("get", "pods/log"), ("create", "pods/exec"), ("create", "pods/portforward")]
    {
        assert!(may(&job, &site.name, verb, resource, own).await, "{resource}");
        assert!(!may(&job, &site.name, verb, resource, pod_of(&other.nodes[0])).await, "{resource}");
    }
    for (verb, resource) in [("list", "pods"), ("create", "pods"), ("delete", "pods"), ("get", "secrets")] {
        assert!(!may(&job, &site.name, verb, resource, own).await, "{verb} {resource}");
    }

    let pod = get(&site, &pod_path(&site.name, own)).await.unwrap();
    assert_eq!(pod["spec"]["volumes"], json!(null), "the default account's token is mounted");

    // Only a Secret's token never expires.
    let secrets = get(&site, &format!("{}/secrets", namespace_path(&site.name))).await.unwrap();
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &job.token);
    assert!(secrets["items"].as_array().unwrap().iter().any(|secret| secret["data"]["token"] == encoded));

    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(id).await;
    assert_eq!(get(&site, &pod_path(&site.name, own)).await, None);
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    for (api, kind) in
        [("/api/v1", "secrets"), ("/api/v1", "serviceaccounts"), (rbac, "roles"), (rbac, "rolebindings")]
    {
        let path = format!("{api}/namespaces/{}/{kind}", site.name);
        until(kind, async || !get(&site, &path).await.unwrap().to_string().contains(own)).await;
    }
    assert!(!launcher.log().contains(&job.token));
}

#[tokio::test]
async fn with_a_kubelet_a_scoped_token_runs_commands_in_its_own_pod_only() {
    let (site, _) = site_with(&least_rules()).await;
    let _launcher = site.start(&config("job-credentials: scoped", 0)).await;
    let nodes = site.zuul.get(&["lint", "lint"]).await.nodes;
    let pods =
        Api::<k8s_openapi::api::core::v1::Pod>::namespaced(Access::of_job(&nodes[0]).client(), &site.name);
    let mut own = pods.exec(pod_of(&nodes[0]), ["true"], &AttachParams::default()).await.unwrap();
    assert_eq!(own.take_status().unwrap().await.unwrap().status.unwrap(), "Success");
    let refused = pods.exec(pod_of(&nodes[1]), ["true"], &AttachParams::default()).await.err().unwrap();
    assert!(refused.to_string().contains("403"), "{refused}");
}

#[tokio::test]
async fn with_nodepools_rights_jobs_get_the_launchers_token_if_the_file_says_so() {
    let (site, account) = site_with(&nodepools_rules()).await;
    let launcher = site.start(&config("job-credentials: launcher", 0)).await;
    let lease = site.zuul.get(&["lint"]).await;
    let job = Access::of_job(&lease.nodes[0]);
    assert!(job.token == account.token);
    assert!(may(&job, &site.name, "create", "pods/exec", pod_of(&lease.nodes[0])).await);
    launcher.wait_for_log("the token that jobs get expires").await;

    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(get(&site, &pod_path(&site.name, pod_of(&lease.nodes[0]))).await, None);
    assert!(!launcher.log().contains(&account.token));
}

#[tokio::test]
async fn without_the_rights_for_scoped_tokens_a_pool_serves_nothing_and_gives_both_remedies() {
    let (site, _) = site_with(&nodepools_rules()).await;
    let launcher = site.start(&config("", 0)).await;
    let request = site.zuul.submit(&["lint"]).await;
    let reason = site.zuul.reasons_for_failing(&request).await.remove(0);
    let (logged, doctor) =
        (launcher.wait_for_log("declines all requests").await, site.run(&["doctor"]).await);
    assert_eq!(doctor.0, 1);
    for text in [reason, logged, doctor.1, site.run(&["explain", &request]).await.1] {
        for words in ["may not create roles", "config/rbac/openshiftpods.yaml", "job-credentials: launcher"] {
            assert!(text.contains(words), "{words} is not in {text}");
        }
    }
    assert_eq!(
        get(&site, &format!("{}/pods", namespace_path(&site.name))).await.unwrap()["items"],
        json!([])
    );
}

#[tokio::test]
async fn a_launcher_without_a_token_has_none_to_share() {
    let (mut site, account) = site_with(&least_rules()).await;
    let mut kubeconfig = account.kubeconfig();
    let (cert, key) = (lab("ZK_CERT"), lab("ZK_KEY"));
    kubeconfig["users"][0]["user"] = json!({"client-certificate": cert, "client-key": key});
    // The lab's cluster takes no client certificates, so a proxy logs in instead.
    let proxy = Proxy::start(Access { token: account.token, ..Access::admin() }.client()).await;
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(proxy.url);
    crate::kubernetes::install_kubeconfig(&mut site, &kubeconfig.to_string());
    let _launcher = site.start(&config("job-credentials: launcher", 0)).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["lint"]).await).await;
    assert!(reasons[0].contains("it logs in without one"), "{reasons:?}");
}

#[tokio::test]
async fn doctor_tries_the_credential_objects() {
    let (mut site, account) = site_with(&least_rules()).await;
    let proxy = Access { token: account.token, ..Access::admin() }.install_behind_proxy(&mut site).await;
    site.configure(&config("", 0));
    let (code, output, _) = site.run(&["doctor"]).await;
    assert!(code == 0 && output.contains("the cluster accepts it in a dry run"), "{output}");
    let posts = proxy.calls(|call| call.method == "POST" && !call.path.ends_with("reviews"));
    assert!(posts.iter().all(|call| call.query.contains("dryRun=All")), "{posts:#?}");

    for kinds in ["/serviceaccounts", "/secrets", "/roles", "/rolebindings"] {
        proxy.always("POST", kinds, || Mishap::Refuse { code: 403, message: "a policy forbids it" });
    }
    let (code, output, _) = site.run(&["doctor"]).await;
    for kind in ["ServiceAccount", "Secret", "Role", "RoleBinding"] {
        assert!(code == 1 && output.contains(&format!("its job's {kind}: a policy forbids it")), "{output}");
    }
}

#[tokio::test]
async fn with_the_launchers_token_a_launch_is_one_call() {
    let (mut site, account) = site_with(&least_rules()).await;
    let proxy = Access { token: account.token, ..Access::admin() }.install_behind_proxy(&mut site).await;
    let _launcher = site.start(&config("job-credentials: launcher", 0)).await;
    site.zuul.get(&["lint"]).await;
    let since = std::time::Instant::now();
    for _ in 0..3 {
        site.zuul.get(&["lint"]).await;
    }
    // A probe may fall into this time, and so may the sweep's one listing.
    let calls = proxy.calls(|call| call.at > since && call.path.contains("/pods"));
    let (creates, others): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.is("POST", "/pods"));
    assert!(creates.len() == 3 && others.len() <= 1, "{calls:#?}");
}

#[tokio::test]
async fn a_spare_pod_is_handed_over_with_the_credentials_of_that_moment() {
    let (mut site, account) = site_with(&least_rules()).await;
    let launcher = site.start(&config("job-credentials: launcher", 2)).await;
    let spares = site.zuul.wait_for_spares(2).await;
    launcher.stop().await;

    let pod = get(&site, &pod_path(&site.name, &format!("lint-{}", spares[0]))).await.unwrap();
    let bound = json!({"kind": "Pod", "name": "launcher"});
    let mut spec = pod["spec"].clone();
    (spec["serviceAccountName"], spec["serviceAccount"]) = (json!("launcher"), json!("launcher"));
    let home = namespace_path(&account.namespace);
    create(&site, &format!("{home}/pods"), json!({"metadata": {"name": "launcher"}, "spec": spec})).await;
    let asking = json!({"spec": {"boundObjectRef": bound}});
    let issued = create(&site, &format!("{home}/serviceaccounts/launcher/token"), asking).await;
    let token = issued["status"]["token"].as_str().unwrap().to_owned();
    Access { token: token.clone(), ..Access::admin() }.install(&mut site);
    let launcher = site.start(&config("job-credentials: launcher", 0)).await;
    let lease = site.zuul.get(&["lint"]).await;
    assert!(spares.contains(&lease.ids[0]) && Access::of_job(&lease.nodes[0]).token == token);
    launcher.wait_for_log("ends with the launcher's own pod").await;
    launcher.stop().await;

    let _launcher = site.start(&config("job-credentials: scoped", 0)).await;
    let lease = site.zuul.get(&["lint"]).await;
    let job = Access::of_job(&lease.nodes[0]);
    assert!(spares.contains(&lease.ids[0]) && !may(&job, &site.name, "list", "pods", "").await);
}

#[tokio::test]
async fn a_spare_pod_that_is_deleted_is_replaced() {
    let (site, _) = site_with(&least_rules()).await;
    let _launcher = site.start(&config("", 1)).await;
    let spare = site.zuul.wait_for_spares(1).await.remove(0);
    call(&site, "DELETE", &pod_path(&site.name, &format!("lint-{spare}")), None).await;
    assert_ne!(site.zuul.get(&["lint"]).await.ids[0], spare);
    site.zuul.wait_until_gone(&spare).await;
}

#[tokio::test]
async fn pools_are_told_apart_in_deletions_and_sweeps_and_a_missing_one_stops_no_other() {
    let (site, account) = site_with(&nodepools_rules()).await;
    let (name, big) = (&site.name, format!("{}-big", site.name));
    add_namespace(&site, &account, &big, &nodepools_rules()).await;
    let used = add_pod(&site, name, &big, "lint", "0000000071").await;
    let lookalike = add_pod(&site, name, name, "big-lint", "0000000071").await;
    let leaked = add_pod(&site, name, &big, "lint", "0000000072").await;
    let foreign = add_pod(&site, "other", name, "lint", "0000000073").await;
    // The record covers both pods of that id, and names one.
    let record = json!({
        "state": "hold", "state_time": crate::harness::now(), "provider": name, "pool": big, "type": ["lint"],
        "external_id": format!("{big}-lint-0000000071"),
    });
    let (path, mode) = ("/nodepool/nodes/0000000071", zookeeper_client::CreateMode::Persistent);
    site.zuul.create(path, record.to_string().as_bytes(), mode).await;
    let launcher = site
        .start(
            "
            labels: [{name: lint}, {name: lost}]
            providers:
              - name: SITE
                driver: openshiftpods
                job-credentials: launcher
                pools:
                  - {name: SITE, labels: [{name: lint, image: IMAGE}]}
                  - {name: SITE-big, labels: [{name: lint, image: IMAGE}]}
                  - {name: SITE-missing, labels: [{name: lost, image: IMAGE}]}
            ",
        )
        .await;
    let (code, _, errors) =
        site.run(&["leaks", "--delete", &format!("{big}-lint-0000000072"), "--force"]).await;
    assert_eq!((code, get(&site, &leaked).await), (0, None), "{errors}");
    site.zuul.patch(path, json!({"state": "used"})).await;
    site.zuul.wait_until_gone("0000000071").await;
    assert_eq!(get(&site, &used).await, None);
    assert!(get(&site, &lookalike).await.is_some() && get(&site, &foreign).await.is_some());

    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["lost"]).await).await;
    let cause = format!("namespace {name}-missing does not exist");
    assert!(reasons.iter().any(|reason| reason.contains(&cause)), "{reasons:?}");
    assert!(launcher.wait_for_log(&cause).await.contains(&format!("Provider {name}")));
    site.zuul.get(&["lint"]).await;
}

#[tokio::test]
async fn a_mistyped_choice_of_credentials_is_an_error() {
    let site = Site::new().await;
    site.configure(&config("job-credentials: scopd", 0));
    let (code, output, errors) = site.run(&["config-validate"]).await;
    assert!(code != 0 && (output + &errors).contains(r#"expected scoped or launcher, found "scopd""#));
}

#[tokio::test]
async fn a_full_resource_quota_is_a_wait_that_ends_when_a_pod_goes() {
    let (site, _) = site_with(&least_rules()).await;
    crate::kubernetes::impose_quota(&site, &site.name, json!({"pods": "1"})).await;
    let launcher = site.start(&config("launch-retries: 1", 0)).await;
    let first = site.zuul.get(&["lint"]).await;
    let second = site.zuul.submit(&["lint"]).await;
    launcher.wait_for_log("the backend has no room: ").await;
    site.zuul.give_back(&first).await;
    site.zuul.take(&second).await;
}

/// The keys of a label, and what they make of its pod. `openshift` is tested with the same.
pub const POD_KEYS: &str = "image: IMAGE, cpu: 50m, scheduler-name: default-scheduler, annotations: {a: b}, \
    tolerations: [{key: virtual, operator: Exists}], env: [{name: A, value: b}], \
    dynamic-labels: {tenant: '{request.tenant_name}'}";

pub fn assert_has_pod_keys(pod: &Value) {
    let (metadata, container) = (&pod["metadata"], &pod["spec"]["containers"][0]);
    let found = json!([
        container["resources"]["requests"]["cpu"],
        container["env"],
        metadata["annotations"]["a"],
        metadata["labels"]["tenant"],
        pod["spec"]["tolerations"][0]["key"],
    ]);
    assert_eq!(found, json!(["50m", [{"name": "A", "value": "b"}], "b", "lab", "virtual"]));
}

#[tokio::test]
async fn the_pod_keys_of_the_kubernetes_driver_apply_and_a_mistyped_account_fails_at_once() {
    let (site, _) = site_with(&least_rules()).await;
    let typo = "}, {name: typo, spec: {serviceAccountName: typo, containers: [{name: job, image: IMAGE}]}";
    let config = config("", 0).replace("image: IMAGE", &format!("{POD_KEYS}{typo}"));
    let _launcher = site.start(&config.replace("min-ready: 0}", "min-ready: 0}, {name: typo}")).await;
    let lease = site.zuul.get(&["lint"]).await;
    assert_has_pod_keys(&get(&site, &pod_path(&site.name, pod_of(&lease.nodes[0]))).await.unwrap());
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["typo"]).await).await;
    assert!(
        reasons[0].starts_with("launching typo failed: ") && reasons[0].ends_with("not found"),
        "{reasons:?}"
    );
}

#[tokio::test]
async fn a_request_above_max_pods_is_declined() {
    let (site, _) = site_with(&least_rules()).await;
    let _launcher = site.start(&config("max-pods: 1", 0)).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["lint"; 2]).await).await;
    assert!(reasons[0].ends_with("max-servers is 1, and the request needs 2"), "{reasons:?}");
}
