//! The `openshift` driver, against the stand-in. A word in a pool's name chooses how that behaves.

use serde_json::{Value, json};

use crate::harness::{Account, Site, lab, until};
use crate::kubernetes::{Access, call, create, get, namespace_path, pod_path};
use crate::openshiftpods::{POD_KEYS, assert_has_pod_keys, may};

fn config(pool: &str) -> String {
    format!(
        "
        labels: [{{name: project}}, {{name: pod}}]
        providers:
          - name: SITE
            driver: openshift
            launch-retries: 1
            pools:
              - name: {pool}
                labels: [{{name: project, type: project}}, {{name: pod, type: pod, image: IMAGE}}]
        "
    )
}

async fn site_on(server: String) -> (Site, Access) {
    site_with(server, &Account::rules_of("openshift")).await
}

/// The launcher may request projects and no more, which is all that Nodepool needs.
async fn site_with_nodepools_rights() -> (Site, Access) {
    site_with(lab("OPENSHIFT_URL"), &Account::rules_of("openshift")[..1]).await
}

async fn site_with(server: String, rules: &[Value]) -> (Site, Access) {
    let mut site = Site::new().await;
    let account = Account::new(&site.cluster.client, &site.name).await;
    account.grant(None, rules).await;
    let access = Access { server, token: account.token, ..Access::admin() };
    access.install(&mut site);
    (site, access)
}

pub async fn site() -> (Site, Access) {
    site_on(lab("OPENSHIFT_URL")).await
}

/// Returns once the requester is its admin.
async fn request_project(requester: &Access, name: &str, fields: Value) {
    let mut body = fields;
    body["metadata"]["name"] = name.into();
    let request = http::Request::post("/apis/project.openshift.io/v1/projectrequests");
    requester.client().request::<Value>(request.body(body.to_string().into()).unwrap()).await.unwrap();
    until("its rights", async || may(requester, name, "create", "secrets", "").await).await;
}

/// Removes the record of a node that is in use.
async fn lose_record(site: &Site, node: &str) {
    let path = format!("/nodepool/nodes/{node}");
    let contender = site.zuul.children(&format!("{path}/lock")).await.remove(0);
    for end in [&format!("/lock/{contender}"), "/lock", ""] {
        site.zuul.delete(&format!("{path}{end}")).await;
    }
}

async fn is_live(site: &Site, project: &str) -> bool {
    get(site, &namespace_path(project)).await.is_some_and(|found| found["status"]["phase"] == "Active")
}

#[tokio::test]
async fn a_project_job_is_admin_and_a_pod_job_is_not() {
    let (site, _) = site_with_nodepools_rights().await;
    let _launcher = site.start(&config("SITE")).await;
    let lease = site.zuul.get(&["project", "pod"]).await;
    for (id, node) in lease.ids.iter().zip(&lease.nodes) {
        let (project, job) = (format!("{}-{id}", site.name), Access::of_job(node));
        let is_pod = node["type"] == json!(["pod"]);
        assert_eq!(node["external_id"], project);
        assert_eq!(node["connection_type"], if is_pod { "kubectl" } else { "project" });
        let connection = &node["connection_port"];
        assert_eq!((&connection["namespace"], connection.get("name")), (&json!(project), None));
        assert_eq!(job.server, lab("OPENSHIFT_URL"));
        until("the job's rights", async || may(&job, &project, "create", "pods/exec", "pod").await).await;
        for resource in ["secrets", "serviceaccounts", "pods"] {
            assert_eq!(may(&job, &project, "create", resource, "").await, !is_pod, "{resource}");
        }
        assert!(!may(&job, "default", "get", "pods", "").await);
    }

    site.zuul.give_back(&lease).await;
    for id in &lease.ids {
        site.zuul.wait_until_gone(id).await;
    }
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}

#[tokio::test]
async fn late_permissions_and_a_late_pull_secret_are_waited_for() {
    let (site, _) = site().await;
    let launcher = site.start(&config("SITE-slow")).await;
    let lease = site.zuul.get(&["pod"]).await;
    let pod = get(&site, &pod_path(lease.nodes[0]["external_id"].as_str().unwrap(), "pod")).await.unwrap();
    let inherited = pod["spec"]["imagePullSecrets"][0]["name"].as_str();
    assert!(inherited.is_some_and(|name| name.starts_with("default-dockercfg-")), "{pod:#}");
    launcher.wait_for_log("have not arrived").await;
}

#[tokio::test]
async fn a_cluster_without_a_registry_gets_its_pods_too() {
    let (site, _) = site().await;
    let launcher = site.start(&config("SITE-noregistry")).await;
    site.zuul.get(&["pod"]).await;
    launcher.wait_for_log("pods no longer wait for one").await;
}

#[tokio::test]
async fn plain_kubernetes_declines_and_names_the_missing_api() {
    let (site, _) = site_on(Access::admin().server).await;
    let launcher = site.start(&config("SITE")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["pod"]).await).await;
    assert!(reasons[0].contains("does not serve project.openshift.io"), "{reasons:?}");
    launcher.wait_for_log("does not serve project.openshift.io").await;
}

#[tokio::test]
async fn a_refused_request_fails_the_node_in_the_servers_words() {
    let (mut site, access) = site().await;
    let nobody = Account::new(&site.cluster.client, &site.name).await;
    Access { token: nobody.token, ..access }.install(&mut site);
    let _launcher = site.start(&config("SITE")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["project"]).await).await;
    assert!(reasons[0].contains(r#"cannot create resource "projectrequests""#), "{reasons:?}");
}

#[tokio::test]
async fn the_sweep_takes_only_projects_that_carry_the_providers_mark() {
    let (site, access) = site().await;
    let launcher = site.start(&config("SITE")).await;
    let lease = site.zuul.get(&["project"; 2]).await;
    launcher.stop().await;
    let project = |id: &str| format!("{}-{id}", site.name);
    let ours = get(&site, &namespace_path(&project(&lease.ids[0]))).await.unwrap();
    let mark = ours["metadata"]["annotations"]["openshift.io/description"].as_str().unwrap();
    let mark = |id| mark.replace(&format!("\"{}\"", lease.ids[0]), &format!("\"{id}\""));
    let other_providers = mark("0000000072").replacen(&site.name, "other", 1);
    let other_sites = mark("0000000073").replace(lease.nodes[0]["slipway_site"].as_str().unwrap(), "other");
    let descriptions = [("0000000071", ""), ("0000000072", &other_providers), ("0000000073", &other_sites)];
    for (id, description) in descriptions {
        request_project(&access, &project(id), json!({"description": description})).await;
    }
    lose_record(&site, &lease.ids[1]).await;

    let launcher = site.start(&config("SITE")).await;
    launcher.wait_for_log(&format!("Deleted {}, a leak", project(&lease.ids[1]))).await;
    launcher.wait_for_log("has unclaimed resources (1)").await;
    let kept = [&*lease.ids[0], "0000000071", "0000000072", "0000000073"];
    assert_eq!(site.cluster.namespaces().await, kept.map(project));
}

#[tokio::test]
async fn a_project_of_nodepools_is_deleted_by_its_record() {
    let (site, access) = site().await;
    let project = format!("{}-0000000000", site.name);
    let labels = json!({"nodepool_provider_name": site.name, "nodepool_node_id": "0000000000"});
    request_project(&access, &project, json!({"metadata": {"labels": labels}})).await;
    let record = json!({
        "state": "used", "state_time": 1, "provider": site.name, "pool": site.name, "type": ["project"],
        "external_id": project,
    });
    let mode = zookeeper_client::CreateMode::Persistent;
    site.zuul.create("/nodepool/nodes/0000000000", record.to_string().as_bytes(), mode).await;
    let _launcher = site.start(&config("SITE")).await;
    site.zuul.wait_until_gone("0000000000").await;
    assert!(!is_live(&site, &project).await);
}

#[tokio::test]
async fn a_strangers_project_of_the_same_name_is_neither_used_nor_deleted() {
    let (site, access) = site().await;
    let project = format!("{}-0000000000", site.name);
    request_project(&access, &project, json!({})).await;
    let _launcher = site.start(&config("SITE")).await;
    assert_eq!(site.zuul.get(&["project"]).await.ids, ["0000000001"]);
    assert!(is_live(&site, &project).await);
}

#[tokio::test]
async fn a_name_that_the_launcher_may_not_even_read_is_passed_over() {
    let (site, _) = site_with_nodepools_rights().await;
    let project = format!("{}-0000000000", site.name);
    create(&site, "/api/v1/namespaces", json!({"metadata": {"name": project}})).await;
    let _launcher = site.start(&config("SITE")).await;
    assert_eq!(site.zuul.get(&["project"]).await.ids, ["0000000001"]);
    assert!(is_live(&site, &project).await);
}

#[tokio::test]
async fn under_a_template_that_drops_the_mark_projects_are_still_deleted_and_swept() {
    let (site, _) = site().await;
    let launcher = site.start(&config("SITE-template")).await;
    let (used, lost) = (site.zuul.get(&["project"]).await, site.zuul.get(&["project"]).await);
    launcher.stop().await;
    site.zuul.give_back(&used).await;
    lose_record(&site, &lost.ids[0]).await;
    let launcher = site.start(&config("SITE-template")).await;
    site.zuul.wait_until_gone(&used.ids[0]).await;
    launcher.wait_for_log(&format!("{}, a leak", lost.ids[0])).await;
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}

#[tokio::test]
async fn a_project_that_has_shut_the_launcher_out_does_not_pass_for_deleted() {
    let (site, access) = site().await;
    let launcher = site.start(&config("SITE")).await;
    let lease = site.zuul.get(&["project"]).await;
    let project = format!("{}-0000000000", site.name);
    let binding = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{project}/rolebindings/admin");
    call(&site, "DELETE", &binding, None).await.unwrap();
    until("the rights to end", async || !may(&access, &project, "create", "secrets", "").await).await;
    site.zuul.give_back(&lease).await;
    assert!(launcher.wait_for_log("Deletion attempt 1 failed").await.contains("cannot delete resource"));
    call(&site, "DELETE", &namespace_path(&project), None).await.unwrap();
    site.zuul.wait_until_gone(&lease.ids[0]).await;
}

#[tokio::test]
async fn a_project_whose_rights_have_not_arrived_does_not_pass_for_deleted() {
    let (site, _) = site_with_nodepools_rights().await;
    site.start(&config("SITE-slow")).await.stop().await;
    let mut command = site.spawn(&["-c", "nodepool.yaml", "resource", "create", "project"]);
    command.wait_for_log("have not arrived").await;
    command.signal("INT");
    assert_eq!(command.exit_code().await, Some(1));
    let has_record = site.zuul.node("0000000000").await.is_some();
    assert!(has_record || site.cluster.namespaces().await.is_empty(), "{}", command.log());
}

#[tokio::test]
async fn a_dead_spare_is_not_handed_out_and_its_successor_has_the_pod_keys() {
    let (site, _) = site().await;
    let config = config("SITE").replace("{name: pod}", "{name: pod, min-ready: 1}");
    let _launcher = site.start(&config.replace("image: IMAGE", POD_KEYS)).await;
    let pod_of = |node: &str| pod_path(&format!("{}-{node}", site.name), "pod");
    let spare = site.zuul.wait_for_spares(1).await.remove(0);
    call(&site, "DELETE", &pod_of(&spare), None).await.unwrap();
    let node = site.zuul.get(&["pod"]).await.ids.remove(0);
    assert_ne!(node, spare);
    assert_has_pod_keys(&get(&site, &pod_of(&node)).await.unwrap());
}

#[tokio::test]
async fn a_request_above_max_projects_is_declined() {
    let (site, _) = site().await;
    let _launcher = site.start(&config("SITE").replace("launch-retries", "max-projects")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["project"; 2]).await).await;
    assert!(reasons[0].ends_with("max-servers is 1, and the request needs 2"), "{reasons:?}");
}

#[tokio::test]
async fn a_job_that_forges_its_projects_mark_neither_keeps_the_project_nor_fakes_a_restore() {
    let (site, _) = site().await;
    let launcher = site.start(&config("SITE")).await;
    let lease = site.zuul.get(&["project"]).await;
    launcher.stop().await;
    let project = format!("{}-{}", site.name, lease.ids[0]);
    let found = get(&site, &namespace_path(&project)).await.unwrap();
    let mark = found["metadata"]["annotations"]["openshift.io/description"].as_str().unwrap();
    let forged = mark.replace(&format!("\"{}\"", lease.ids[0]), "\"0000000099\"");
    let patch =
        kube::api::Patch::Merge(json!({"metadata": {"annotations": {"openshift.io/description": forged}}}));
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(site.cluster.client.clone());
    namespaces.patch(&project, &Default::default(), &patch).await.unwrap();

    let launcher = site.start(&config("SITE")).await;
    // The first listing is asked for at the start, and so is audited while this project is made.
    site.zuul.get(&["project"]).await;
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert!(!is_live(&site, &project).await);
    assert_eq!(launcher.lines_with("gone back in time"), [""; 0]);
}
