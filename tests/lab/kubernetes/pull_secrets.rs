//! `image-pull-secrets`, copied from another namespace.

use super::*;

#[tokio::test]
async fn pull_secrets_are_copied_for_pods_and_for_namespaces_only_on_request() {
    let site = Site::new().await;
    let home = &site.account.namespace;
    let secrets = |namespace: &str| format!("{}/secrets", namespace_path(namespace));
    let data = json!({".dockerconfigjson": BASE64_STANDARD.encode(r#"{"auths": {}}"#)});
    for (name, kind) in [("registry", "kubernetes.io/dockerconfigjson"), ("unrelated", "Opaque")] {
        create(&site, &secrets(home), json!({"metadata": {"name": name}, "type": kind, "data": data})).await;
    }
    let label = |keys, name| format!("{keys}, image-pull-secrets: [{{name: {name}, namespace: {home}}}]");
    let pod = "type: pod, image: IMAGE";
    let labels = [
        ("pod", label(pod, "registry")),
        ("bare", label("type: namespace", "registry")),
        ("trusted", label("type: namespace, expose-pull-secrets: true", "registry")),
        ("missing", label(pod, "absent")),
        ("mistaken", label(pod, "unrelated")),
    ];
    let _launcher = site.start(&config_with_labels("", &labels)).await;

    let lease = site.zuul.get(&["pod", "bare", "trusted"]).await;
    let namespace = |index: usize| lease.nodes[index]["external_id"].as_str().unwrap();
    for (index, expected) in [Some(&data), None, Some(&data)].into_iter().enumerate() {
        let copy = get(&site, &format!("{}/registry", secrets(namespace(index)))).await;
        assert_eq!(copy.as_ref().map(|copy| &copy["data"]), expected, "node {index}");
    }
    let pod = get(&site, &pod_path(namespace(0), "pod")).await.unwrap();
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));

    for (label, words) in
        [("missing", "absent: it does not exist"), ("mistaken", "unrelated: its type is not")]
    {
        let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&[label]).await).await;
        assert!(reasons[0].contains(&format!("reading pull secret {home}/{words}")), "{reasons:?}");
    }
}
