//! `resource-map`, `resource-template`, `resource create`, `resource delete` and `doctor`.

use serde_json::{Value, json};

use crate::harness::cloud::Project;
use crate::harness::sshd::Sshd;
use crate::harness::{Account, Site, lab, until};
use crate::kubernetes::{Access, create, get, namespace_path, pod_path, wait_for_object};
use crate::{openshift, openshiftpods};

const NODE: &str = "0000000000";

/// One provider with one pool, whose labels are given by their names and other keys.
fn config(provider: &str, pool: &str, labels: &[(&str, &str)]) -> String {
    let names: String = labels.iter().map(|(name, _)| format!("{{name: {name}}},")).collect();
    let labels: String = labels.iter().map(|(name, keys)| format!("{{name: {name}, {keys}}},")).collect();
    format!(
        "labels: [{names}]\n\
         providers: [{{name: SITE, {provider}, pools: [{{name: SITE, labels: [{labels}], {pool}}}]}}]"
    )
}

const KUBERNETES: &str = "driver: kubernetes";
const POD: (&str, &str) = ("pod", "type: pod, image: IMAGE");
const BAD_SPEC: (&str, &str) = ("bad", "type: pod, spec: {containers: [{name: Not_A_Name, image: IMAGE}]}");

async fn json_of(site: &Site, arguments: &[&str]) -> Value {
    let (code, out, err) = site.run(&[arguments, &["--json"]].concat()).await;
    assert_eq!(code, 0, "{out}{err}");
    serde_json::from_str(&out).unwrap()
}

/// A launcher or Zuul makes the chroot, and no command does.
async fn make_chroot(site: &Site) {
    site.zuul.create("/zuul-", b"", zookeeper_client::CreateMode::PersistentSequential).await;
}

/// The checks of one level, each as "subject: message". The exit code has to agree with them.
async fn doctor(site: &Site) -> impl Fn(&str) -> Vec<String> + use<> {
    make_chroot(site).await;
    let (code, out, err) = site.run(&["doctor", "--json"]).await;
    let report: Value = serde_json::from_str(&out).expect(&err);
    assert_eq!(code, i32::from(report["faults"] != 0), "{report:#}");
    move |level| {
        let checks =
            report["areas"].as_array().unwrap().iter().flat_map(|it| it["checks"].as_array().unwrap());
        let words = |check: &Value| {
            assert_eq!(check["fix"].is_string(), level != "ok", "{check}");
            format!("{}: {}", check["subject"].as_str().unwrap(), check["message"].as_str().unwrap())
        };
        checks.filter(|check| check["level"] == level).map(words).collect()
    }
}

#[track_caller]
fn assert_lines(lines: &[String], expected: &[&str]) {
    let agree =
        lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, it)| line.contains(it));
    assert!(agree, "expected {expected:#?}, found {lines:#?}");
}

#[tokio::test]
async fn the_map_and_templates_need_no_credentials() {
    let mut site = Site::new().await;
    site.env.push(("KUBECONFIG".into(), "absent".into()));
    site.write(
        "nodepool.yaml",
        "
labels: [{name: x, min-ready: 2}]
providers:
  - {name: a, driver: kubernetes, pools: [{name: p, max-servers: 3, labels: [{name: x, type: pod, image: i, cpu: 2}]}]}
  - {name: b, driver: openshift, pools: [{name: p, labels: [{name: x, type: project}]}]}
  - {name: c, driver: openshiftpods, pools: [{name: p, labels: [{name: x, image: i}]}]}
  - name: d
    cloud: absent
    cloud-images: [{name: i}]
    pools: [{name: p, labels: [{name: x, cloud-image: i, flavor-name: f, userdata: password}]}]
  - {name: e, driver: static, pools: [{name: p, nodes: [{name: 127.0.0.1, labels: x}]}]}
  - {name: f, driver: ibmvpc}
",
    );
    let map = json_of(&site, &["resource-map"]).await;
    let kinds = |provider: &Value| {
        let resources = provider["pools"][0]["labels"][0]["resources"].as_array().into_iter().flatten();
        Vec::from_iter(resources.map(|it| it["kind"].as_str().unwrap())).join(" ")
    };
    assert_eq!(
        Vec::from_iter(map["providers"].as_array().unwrap().iter().map(kinds)),
        [
            "Namespace ServiceAccount Secret Role RoleBinding ServiceAccount Pod",
            "ProjectRequest ServiceAccount Secret RoleBinding",
            "Pod ServiceAccount Secret Role RoleBinding",
            "Server",
            "Host",
            ""
        ]
    );
    let (_, text, _) = site.run(&["resource-map"]).await;
    for words in
        ["at most instances 3", "costs cores 2, instances 1; min-ready 2", "provider f (ibmvpc): left out"]
    {
        assert!(text.contains(words), "{text}");
    }
    let server = &json_of(&site, &["resource-template", "x", "--provider", "d"]).await[0]["server"];
    assert_eq!(json!([server["flavorRef"], server["user_data"]]), json!(["<id of flavor f>", "<hidden>"]));
    let variables = json_of(&site, &["resource-template", "x", "--print-vars"]).await;
    assert_eq!(variables["request"]["requestor_data"]["job_name"], "example-job");
    for (arguments, words) in [
        (["x", "--provider", "f"], "there is no driver ibmvpc"),
        (["x", "--pool", "q"], "offered only by a/p, b/p"),
        (["y", "--pool", "p"], "no pool offers the label y"),
        (["x", "--request", "absent.json"], "cannot read absent.json"),
    ] {
        let (code, _, err) = site.run(&[&["resource-template"], &arguments[..]].concat()).await;
        assert!(code == 1 && err.contains(words), "{err}");
    }
}

#[tokio::test]
async fn the_template_is_what_a_launch_sends() {
    let mut site = Site::new().await;
    let home = site.account.namespace.clone();
    let data = json!({".dockerconfigjson": "eyJhdXRocyI6e319"});
    let secret =
        json!({"metadata": {"name": "pull"}, "type": "kubernetes.io/dockerconfigjson", "data": data});
    create(&site, &format!("{}/secrets", namespace_path(&home)), secret).await;
    let access = Access { token: site.account.token.clone(), ..Access::admin() };
    let proxy = access.install_behind_proxy(&mut site).await;
    let keys = format!(
        "{}, cpu: 0.5, env: [{{name: A, value: 'no'}}], image-pull-secrets: [{{name: pull, namespace: {home}}}], \
         dynamic-labels: {{job: '{{request.requestor_data[job_name]}}'}}",
        POD.1
    );
    let _launcher = site.start(&config(KUBERNETES, "", &[("pod", &keys)])).await;
    let lease = site.zuul.get(&["pod"]).await;
    site.write("request.json", &lease.request.to_string());

    let (_, text, err) = site.run(&["resource-template", "pod", "--request", "request.json"]).await;
    assert_eq!(err, "");
    let read = |document| slipway_yaml::read("out", document, |root| root.to_json()).0.unwrap();
    let mut shown = Vec::from_iter(text.split("\n---\n").skip(1).map(read));
    // A template is made without ZooKeeper, so it has a sample's stamp.
    let without_stamp = |object: &mut Value| {
        for key in ["slipway_site", "slipway_record"] {
            object.pointer_mut(&format!("/metadata/labels/{key}")).map(Value::take);
        }
    };
    shown.iter_mut().for_each(without_stamp);
    let posts = proxy.calls(|call| call.method == "POST");
    let mut sent = Vec::from_iter(posts.iter().map(|call| {
        let mut object: Value =
            serde_json::from_str(&call.body.replace("eyJhdXRocyI6e319", "<hidden>")).unwrap();
        without_stamp(&mut object);
        object
    }));
    assert_eq!(shown.last().unwrap()["metadata"]["labels"]["job"], "unit");
    for object in &shown {
        assert!(sent.contains(object), "{object:#} is not in {sent:#?}");
    }
    sent.retain(|object| !shown.contains(object));
    assert_eq!(sent, [Value::Null; 0]);
}

#[tokio::test]
async fn doctor_passes_a_sound_site_and_changes_nothing() {
    let site = Site::new().await;
    site.configure(&config(KUBERNETES, "", &[POD, ("bare", "type: namespace")]));
    let (code, text, _) = site.run(&["doctor"]).await;
    assert!(
        code == 0 && text.contains("has no chroot") && text.ends_with("Faults: 0. Warnings: 1.\n"),
        "{text}"
    );
    assert!(site.zuul.raw("/").await.is_none());
    let checks = doctor(&site).await;
    assert_lines(&[checks("fault"), checks("warning")].concat(), &[]);
    let valid = "the certificate is valid until 2";
    assert_lines(
        &checks("ok"),
        &[
            "it is valid",
            valid,
            valid,
            valid,
            "session",
            "a launcher makes it",
            "login",
            "permissions",
            "/bare: ",
            "/pod: ",
        ],
    );
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
    assert_eq!(get(&site, &pod_path("default", "pod")).await, None);
    assert_eq!(site.zuul.children("/nodepool").await, [""; 0]);
}

#[tokio::test]
async fn doctor_finds_a_missing_permission_and_a_bad_spec() {
    let mut site = Site::new().await;
    let account = Account::new(&site.cluster.client, &site.name).await;
    let mut rules = Account::rules_of("kubernetes");
    rules[0]["verbs"] = json!(["create", "get", "list"]);
    account.grant(None, &rules).await;
    account.install(&mut site);
    let typo = ("typo", "type: pod, spec: {containers: [{name: a, image: IMAGE, comand: [sh]}]}");
    site.configure(&config(
        KUBERNETES,
        "max-cores: 1",
        &[BAD_SPEC, ("big", "type: namespace, cpu: 2"), typo],
    ));
    let checks = doctor(&site).await;
    assert_lines(
        &checks("fault"),
        &[
            "permissions: the launcher may not delete namespaces",
            "Not_A_Name",
            "one node of big needs cores 2",
        ],
    );
    assert_lines(&checks("warning"), &["unknown field \"spec.containers[0].comand\""]);
}

#[tokio::test]
async fn doctor_finds_a_refused_login_and_a_certificate_near_its_end() {
    let mut site = Site::new().await;
    Access { token: "wrong".into(), ..Access::admin() }.install(&mut site);
    let (key, cert) = (lab("ZK_KEY"), site.path("short.pem"));
    let mut openssl = std::process::Command::new("openssl");
    openssl.args(["req", "-x509", "-subj", "/CN=short", "-days", "2", "-key", &key, "-out"]).arg(&cert);
    assert!(openssl.status().unwrap().success());
    let file = site.configure(&config(KUBERNETES, "", &[POD]));
    let text = std::fs::read_to_string(&file).unwrap().replace(&lab("ZK_CERT"), "short.pem");
    std::fs::write(file, text).unwrap();
    let checks = doctor(&site).await;
    let day = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(48)).strftime("%Y-%m").to_string();
    assert_lines(&checks("warning"), &[&format!("zookeeper-tls.cert: the certificate expires on {day}")]);
    assert_lines(&checks("fault"), &["zookeeper-tls.cert", "session: ", "refuses the login"]);
}

#[tokio::test]
async fn doctor_checks_projects_shared_namespaces_and_hosts() {
    let (site, _) = openshift::site().await;
    site.configure(&config("driver: openshift", "", &[POD, BAD_SPEC]));
    assert_lines(&doctor(&site).await("warning"), &["it was not tried", "it was not tried"]);
    json_of(&site, &["resource", "create", "pod"]).await;
    assert_lines(&doctor(&site).await("fault"), &["Not_A_Name"]);

    let rules = [
        json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "get", "list", "watch", "delete"]}),
    ];
    let (site, _) = openshiftpods::site_with(&rules).await;
    site.configure(&config("driver: openshiftpods", "", &[POD]));
    assert_lines(
        &doctor(&site).await("fault"),
        &["may not create, get pods/exec", "create roles.rbac", "jobs cannot get tokens of their own"],
    );
    site.configure(&config("driver: openshiftpods, job-credentials: launcher", "", &[POD, BAD_SPEC]));
    let checks = doctor(&site).await;
    assert_lines(&checks("fault"), &["may not create, get pods/exec", "Not_A_Name"]);
    assert_lines(&checks("warning"), &[]);

    let (sshd, other) = (Sshd::start(&["ed25519"]).await, Sshd::start(&["ed25519"]).await);
    let host = |user, key: &String| json!({"name": "127.0.0.1", "connection-port": sshd.port, "labels": "x", "username": user, "host-key": key});
    let pools = json!([{"name": "p", "nodes": [host("good", &sshd.keys[0]), host("bad", &other.keys[0])]}]);
    site.configure(&format!(
        "labels: [{{name: x}}]\nproviders: [{{name: s, driver: static, pools: {pools}}}]"
    ));
    assert_lines(
        &doctor(&site).await("fault"),
        &[&format!("bad@127.0.0.1 port {}: the host key does not", sshd.port)],
    );
}

#[tokio::test]
async fn openstack_labels_are_checked_and_made_by_hand() {
    let mut site = Site::new().await;
    let project = Project::new(&mut site).await;
    project.set_quota("nova", json!({"instances": 2})).await;
    let labels = [
        ("flavor", "cloud-image: lab-image, flavor-name: lab.absent"),
        ("good", "cloud-image: lab-image, flavor-name: lab.small"),
        ("key", "cloud-image: lab-image, flavor-name: lab.small, key-name: absent"),
    ];
    let provider = "cloud: lab-private, cloud-images: [{name: lab-image}]";
    let pool =
        "max-servers: 5, host-key-checking: false, security-groups: [default], availability-zones: [nova]";
    site.configure(&config(provider, pool, &labels));
    assert_lines(
        &doctor(&site).await("fault"),
        &[
            "there is no flavor lab.absent; the project has",
            "there is no key pair absent",
            "max-servers is 5, and the cloud's quota leaves this provider 2",
        ],
    );
    let made = json_of(&site, &["resource", "create", "good"]).await;
    let server = format!("/servers/{}", made["external_id"].as_str().unwrap());
    assert_eq!(project.member.get("nova", &server).await.unwrap()["server"]["status"], "ACTIVE");
    assert!(site.zuul.node(NODE).await.unwrap()["resources"]["ram"].as_i64() > Some(0));
    json_of(&site, &["resource", "delete", "0"]).await;
    // Nova shows a server as deleted for a moment before it forgets it.
    let left = project.member.get("nova", &server).await;
    assert!(left.as_ref().is_none_or(|it| it["server"]["status"] == "DELETED"), "{left:?}");
}

#[tokio::test]
async fn a_node_made_by_hand_is_held_counted_and_deleted() {
    let site = Site::new().await;
    make_chroot(&site).await;
    site.configure(&config(KUBERNETES, "max-servers: 1", &[POD]));
    let (code, out, err) = site.run(&["resource", "create", "pod", "--hold", "30m"]).await;
    assert!(code == 0 && out.contains("is held until 2"), "{out}{err}");
    let node = site.zuul.node(NODE).await.unwrap();
    assert_eq!(
        json!([node["state"], node["hold_expiration"], node["resources"]["instances"]]),
        json!(["hold", 1800, 1])
    );
    assert!(!(out + &err).contains(node["connection_port"]["token"].as_str().unwrap()));
    assert_eq!(site.cluster.namespaces().await.len(), 1);

    let (code, _, err) = site.run(&["resource", "create", "pod"]).await;
    assert!(code == 1 && err.contains("max-servers is at 1 of 1"), "{err}");
    let lock = site.zuul.lock(&format!("/nodepool/nodes/{NODE}/lock")).await;
    let (code, _, err) = site.run(&["resource", "delete", NODE]).await;
    assert!(code == 1 && err.contains("is locked"), "{err}");
    site.zuul.delete(&lock).await;

    json_of(&site, &["resource", "delete", NODE]).await;
    assert_eq!((site.zuul.nodes().await, site.cluster.namespaces().await), (vec![], vec![]));
}

#[tokio::test]
async fn a_launcher_leaves_a_node_made_by_hand_alone_until_it_expires() {
    let site = Site::new().await;
    make_chroot(&site).await;
    let body = config(KUBERNETES, "", &[("slow", "type: pod, image: IMAGE, scheduler-name: nobody")]);
    site.configure(&body);
    let mut maker = site.spawn(&["-c", "nodepool.yaml", "resource", "create", "slow", "--hold", "1s"]);
    let pod = pod_path(&format!("{}-{NODE}", site.name), "slow");
    wait_for_object(&site, &pod).await;
    // It sweeps as it starts. By the time that it has settled a request, it has seen the node.
    let launcher = site.start(&body).await;
    launcher.wait_for_log("is up").await;
    site.zuul.wait_for(&site.zuul.submit(&["unknown"]).await, "failed").await;
    assert_eq!(site.zuul.node(NODE).await.unwrap()["state"], "building");
    create(
        &site,
        &format!("{pod}/binding"),
        json!({"metadata": {"name": "slow"}, "target": {"name": "lab"}}),
    )
    .await;
    assert_eq!(maker.exit_code().await, Some(0));
    site.zuul.wait_until_gone(NODE).await;
    assert_eq!((launcher.lines_with("a leak"), site.cluster.namespaces().await), (vec![], vec![]));
}

#[tokio::test]
async fn a_failed_or_interrupted_launch_by_hand_leaves_nothing() {
    let site = Site::new().await;
    make_chroot(&site).await;
    site.configure(&config(
        KUBERNETES,
        "",
        &[BAD_SPEC, ("slow", "type: pod, image: IMAGE, scheduler-name: nobody")],
    ));
    let (code, _, err) = site.run(&["resource", "create", "bad"]).await;
    assert!(code == 1 && err.contains("Not_A_Name"), "{err}");
    assert_eq!((site.zuul.nodes().await, site.cluster.namespaces().await), (vec![], vec![]));

    let mut maker = site.spawn(&["-c", "nodepool.yaml", "resource", "create", "slow"]);
    until("its namespace", async || !site.cluster.namespaces().await.is_empty()).await;
    maker.signal("INT");
    assert_eq!(maker.exit_code().await, Some(1));
    assert_eq!((site.zuul.nodes().await, site.cluster.namespaces().await), (vec![], vec![]));
}

#[tokio::test]
async fn manifests_are_shown_in_order_and_checked() {
    let site = Site::new().await;
    site.write(
        "all.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: hunter2}\n---\n\
         apiVersion: v1\nkind: LimitRange\nmetadata: {name: limits}\n---\n\
         apiVersion: example.org/v1\nkind: Widget\nmetadata: {name: one}\n---\n\
         apiVersion: v1\nkind: Service\nmetadata: {name: db}\nspec: {ports: [{port: 70000}]}\n",
    );
    let keys = format!("{}, manifests: [all.yaml], vars: {{size: 3}}", POD.1);
    site.configure(&config(KUBERNETES, "", &[("pod", &keys)]));
    let shown = json_of(&site, &["resource-template", "pod"]).await;
    let kinds = Vec::from_iter(shown.as_array().unwrap()[5..].iter().map(|it| it["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["Secret", "LimitRange", "Widget", "Service", "ServiceAccount", "Pod"]);
    assert_eq!(shown[5]["stringData"], json!({"password": "<hidden>"}));
    let variables = json_of(&site, &["resource-template", "pod", "--print-vars"]).await;
    assert_eq!(json!([variables["vars"]["size"], variables["node"]["id"]]), json!([3, NODE]));
    assert!(site.run(&["resource-map"]).await.1.contains("Service db, from all.yaml"));
    assert_lines(
        &doctor(&site).await("fault"),
        &[
            "all.yaml: limitrange limits: the launcher may not create, get limitranges",
            "has no kind Widget",
            "70000",
        ],
    );
}

#[tokio::test]
async fn a_node_that_zuul_has_yet_to_lock_is_not_deleted() {
    let site = Site::new().await;
    let _launcher = site.start(&crate::scheduling::config("", "", "")).await;
    let request = site.zuul.submit(&["small"]).await;
    let node = site.zuul.wait_for(&request, "fulfilled").await["nodes"][0].clone();
    let (code, _, errors) = site.run(&["resource", "delete", node.as_str().unwrap()]).await;
    assert!(code == 1 && errors.contains("a job is about to use it"), "{errors}");
    site.zuul.take(&request).await;
}
