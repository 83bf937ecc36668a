//! Zun capsules, from request to deletion, and a launcher's handling of its cloud's login.

use serde_json::json;

use super::servers::record_stamp;
use super::strays::{foreign_server, leak_tags};
use super::{site_with_project, site_with_proxy};
use crate::harness::cloud::id;
use crate::harness::proxy::Mishap;
use crate::harness::sshd::Sshd;

pub const SMALL: &str =
    "spec: {containers: [{image: alpine, resources: {requests: {cpu: 500m, memory: 64Mi}}}]}";
const WITH_VOLUME: &str = "spec: {volumes: [{name: work, cinder: {size: 2}}], \
                           containers: [{image: alpine, volumeMounts: [{name: work, mountPath: /work}]}]}";

/// The label is `capsule`. `pool` has more keys, each followed by a comma.
pub fn config(pool: &str, label: &str) -> String {
    let label = format!("{{name: capsule, type: capsule, {label}}}");
    let pool = format!("{{name: SITE, host-key-checking: false, {pool} labels: [{label}]}}");
    format!(
        "labels: [{{name: capsule}}]\nproviders: [{{name: SITE, cloud: lab, launch-retries: 1, pools: [{pool}]}}]"
    )
}

/// Adds a pool with the label `server`.
pub fn with_servers(config: &str) -> String {
    let servers = "{name: servers, host-key-checking: false, \
                   labels: [{name: server, cloud-image: lab-image, flavor-name: lab.small}]}";
    config
        .replace("[{name: capsule}]", "[{name: capsule}, {name: server}]")
        .replace("pools: [", &format!("cloud-images: [{{name: lab-image}}], pools: [{servers}, "))
}

#[tokio::test]
async fn a_capsule_of_two_containers_is_launched_and_leaves_nothing() {
    let (site, project) = site_with_project().await;
    let sshd = Sshd::start(&["ed25519"]).await;
    let host = sshd.on_every_instance();
    let label = format!(
        "username: zuul, connection-port: {}, host-key-checking: true, shell-type: sh, labels: {{team: ci}}, \
         dynamic-labels: {{tenant: '{{request.tenant_name}}'}}, spec: {{containers: [\
         {{name: main, image: sshd, command: [sshd], args: [-D], env: [{{name: A, value: 1}}], \
           ports: [{{containerPort: 22}}], resources: {{requests: {{cpu: 500m, memory: 256Mi}}}}}}, \
         {{name: db, image: db, resources: {{requests: {{cpu: 1, memory: 64Mi}}}}}}]}}",
        host.port
    );
    let _launcher = site.start(&config("", &label)).await;
    let lease = site.zuul.take(&site.zuul.submit_for("acme", &["capsule"]).await).await;

    let (node, capsules) = (&lease.nodes[0], project.member.list("zun", "/capsules").await);
    let [capsule] = &capsules[..] else { panic!("{capsules:#?}") };
    let floating = &project.member.list("neutron", "/floatingips").await[0];
    let expected = json!({
        "external_id": capsule["uuid"], "cloud": "lab", "username": "zuul", "shell_type": "sh",
        "python_path": "auto", "connection_type": "ssh", "connection_port": host.port,
        "interface_ip": floating["floating_ip_address"], "private_ipv4": floating["fixed_ip_address"],
        "resources": {"cores": 1.5, "instances": 1, "ram": 320},
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(node[key], *value, "{key}"));
    assert!(node["host_keys"][0].as_str().unwrap().starts_with("ssh-ed25519 "));
    let labels = json!({
        "team": "ci", "tenant": "acme",
        "nodepool_node_id": lease.ids[0], "nodepool_pool_name": site.name, "nodepool_provider_name": site.name,
        "slipway_site": node["slipway_site"], "slipway_record": record_stamp(node),
    });
    assert_eq!((&capsule["labels"], &capsule["status"]), (&labels, &json!("Running")));
    let containers = capsule["containers"].as_array().unwrap();
    let main = containers.iter().find(|it| it["image"] == "sshd").unwrap();
    assert_eq!(
        (containers.len(), &main["command"], &main["environment"]),
        (2, &json!(["sshd", "-D"]), &json!({"A": "1"}))
    );

    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(project.leftovers().await, []);
}

#[tokio::test]
async fn a_capsules_new_volume_goes_with_it() {
    let (site, project) = site_with_project().await;
    let _launcher = site.start(&config("", WITH_VOLUME)).await;
    let lease = site.zuul.get(&["capsule"]).await;
    assert_eq!(project.member.list("cinder", "/volumes/detail").await[0]["size"], 2);
    assert_eq!(lease.nodes[0]["resources"]["volume-gb"], 2);
    site.zuul.give_back(&lease).await;
    project.wait_until_empty().await;
}

#[tokio::test]
async fn a_capsule_that_finds_no_host_leaves_no_volume() {
    let (site, project) = site_with_project().await;
    let config =
        config("availability-zones: [nowhere],", WITH_VOLUME).replace("launch-retries", "outage-timeout");
    let _launcher = site.start(&config).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["capsule"]).await).await;
    assert!(reasons[0].contains("not enough hosts"), "{reasons:?}");
    project.wait_until_empty().await;
}

#[tokio::test]
async fn a_capsule_gets_the_pools_security_groups_before_its_floating_ip_and_opens_no_port() {
    let (site, project, proxy) = site_with_proxy().await;
    let body = json!({"security_group": {"name": "ci"}});
    let group = project.member.call("neutron", "POST", "/security-groups", Some(body)).await.unwrap();
    let label = "spec: {containers: [{image: alpine, ports: [{containerPort: 22}]}]}";
    let _launcher = site.start(&config("security-groups: [ci],", label)).await;
    let held = proxy.hold("POST", "/floatingips");
    let request = site.zuul.submit(&["capsule"]).await;
    proxy.wait_for("the floating IP", |call| call.is("POST", "/floatingips")).await;
    let ports = project.member.list("neutron", "/ports").await;
    assert_eq!(ports[0]["security_groups"], json!([group["security_group"]["id"]]));
    // Zun's Docker driver opens each port of a template to 0.0.0.0/0.
    let create = proxy.calls(|call| call.is("POST", "/capsules")).remove(0);
    assert!(!create.body.contains("containerPort"), "{create:?}");
    drop(held);
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn a_capsule_deleted_by_hand_leaves_no_floating_ip_in_a_cloud_without_nova() {
    let (site, project, proxy) = site_with_proxy().await;
    proxy.hide("nova");
    let _launcher = site.start(&config("", SMALL)).await;
    let lease = site.zuul.get(&["capsule"]).await;
    let path = format!("/capsules/{}", lease.nodes[0]["external_id"].as_str().unwrap());
    project.member.call("zun", "DELETE", &path, None).await.unwrap();
    crate::harness::until("the capsule to go", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        project.member.get("zun", &path).await.is_none()
    })
    .await;
    assert_eq!(project.member.list("neutron", "/floatingips").await.len(), 1);
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(project.leftovers().await, []);
}

#[tokio::test]
async fn a_broken_zun_does_not_keep_a_servers_record() {
    let (site, project, proxy) = site_with_proxy().await;
    let _launcher = site.start(&with_servers(&config("", SMALL))).await;
    let lease = site.zuul.get(&["server"]).await;
    proxy.always("GET", "/capsules", || Mishap::Refuse { code: 500, message: "the database is away" });
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(project.member.list("nova", "/servers").await.len(), 0);
}

#[tokio::test]
async fn a_broken_zun_does_not_stop_the_sweep_of_servers() {
    let (site, project, proxy) = site_with_proxy().await;
    let (leak, _) = foreign_server(&project, "lab.small", leak_tags(&site).await).await;
    proxy.always("GET", "/capsules", || Mishap::Refuse { code: 500, message: "the database is away" });
    let launcher = site.start(&with_servers(&config("", SMALL))).await;
    assert!(launcher.wait_for_log("Cannot look for leaks").await.contains("the database is away"));
    launcher.wait_for_log(&format!("Deleted {leak}, a leak")).await;
}

#[tokio::test]
async fn a_failed_capsule_gives_zuns_reason_and_takes_its_port_along() {
    let (site, project, proxy) = site_with_proxy().await;
    let _launcher = site.start(&config("", "spec: {containers: [{image: missing}]}")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["capsule"]).await).await;
    assert!(reasons[0].contains("state Error: Image missing could not be found"), "{reasons:?}");
    project.wait_until_empty().await;
    assert_eq!(proxy.calls(|call| call.is("DELETE", "/ports/*")).len(), 1);
}

#[tokio::test]
async fn a_lost_reply_makes_no_second_capsule_and_all_pages_are_read() {
    let (site, project, proxy) = site_with_proxy().await;
    proxy.set_page_size(1);
    proxy.plan("POST", "/capsules", Mishap::HangUp);
    let _launcher = site.start(&config("", SMALL)).await;
    site.zuul.get(&["capsule"; 2]).await;
    assert_eq!(project.member.list("zun", "/capsules").await.len(), 2);
    assert_eq!(proxy.calls(|call| call.is("POST", "/capsules")).len(), 2);
    assert!(proxy.calls(|call| call.is("GET", "/capsules/*")).is_empty());
}

#[tokio::test]
async fn capsules_count_towards_the_pools_limits_and_not_novas() {
    let (site, project) = site_with_project().await;
    project.set_quota("nova", json!({"instances": 1})).await;
    let config = with_servers(&config("max-cores: 1,", SMALL));
    let launcher = site.start(&config).await;
    let lease = site.zuul.get(&["capsule"; 2]).await;
    let third = site.zuul.submit(&["capsule"]).await;
    site.zuul.get(&["server"]).await;
    assert_ne!(site.zuul.request(&third).await["state"], "fulfilled", "{}", launcher.log());
    assert_eq!(project.member.list("zun", "/capsules").await.len(), 2);
    site.zuul.give_back(&lease).await;
    site.zuul.take(&third).await;
}

#[tokio::test]
async fn the_sweep_takes_only_our_leaked_capsules_even_after_their_label_has_gone() {
    let (site, project) = site_with_project().await;
    let mut ids = Vec::new();
    for provider in [&*site.name, "other"] {
        let mut labels = leak_tags(&site).await;
        (labels["nodepool_provider_name"], labels["odd"]) = (provider.into(), 1.into());
        let template = json!({"template": {
            "kind": "capsule", "metadata": {"labels": labels}, "spec": {"containers": [{"image": "alpine"}]},
        }});
        ids.push(id(&project.member.call("zun", "POST", "/capsules", Some(template)).await.unwrap()));
    }
    let _launcher = site.start("providers: [{name: SITE, cloud: lab, pools: [{name: SITE}]}]").await;
    let capsules = async || Vec::from_iter(project.member.list("zun", "/capsules").await.iter().map(id));
    crate::harness::until("the sweep", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        capsules().await.len() < 2
    })
    .await;
    assert_eq!(capsules().await, ids[1..]);
}

#[tokio::test]
async fn a_cloud_without_zun_declines_capsules() {
    let (site, _project, proxy) = site_with_proxy().await;
    proxy.hide("zun");
    let _launcher = site.start(&config("", SMALL)).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["capsule"]).await).await;
    assert!(reasons[0].contains("the cloud has no container service"), "{reasons:?}");
}

#[tokio::test]
async fn a_cloud_that_is_down_at_start_is_picked_up_and_no_secret_is_written() {
    let (mut site, project, proxy) = site_with_proxy().await;
    let home = site.path("home");
    site.env.push(("HOME".into(), home.display().to_string()));
    proxy.set_down(true);
    let file = site.configure(&config("", SMALL));
    let launcher = site.spawn(&["launcher", "-d", "-c", file.to_str().unwrap()]);
    let request = site.zuul.submit(&["capsule"]).await;
    launcher.wait_for_log("logging in to cloud lab").await;
    proxy.set_down(false);
    launcher.wait_for_log("POST /zun/v1/capsules").await;
    proxy.expire_tokens();
    let lease = site.zuul.take(&request).await;

    let password = project.clouds["clouds"]["lab"]["auth"]["password"].as_str().unwrap().to_owned();
    assert_eq!(proxy.tokens().len(), 2);
    let written = format!("{}{}{}", launcher.log(), lease.request, lease.nodes[0]);
    assert!(proxy.tokens().iter().chain([&password]).all(|secret| !written.contains(secret)));
    let files = std::process::Command::new("find").arg(&home).args(["-type", "f"]).output().unwrap();
    assert_eq!(String::from_utf8(files.stdout).unwrap(), "");
}
