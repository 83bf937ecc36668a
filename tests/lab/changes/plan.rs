use serde_json::{Value, json};

use super::{config_with, refusal_of};
use crate::harness::Site;
use crate::scheduling::provider;

async fn plan(site: &Site, file: &str) -> (i32, Value) {
    site.configure_as("new.yaml", file);
    let (status, output, errors) = site.run(&["plan", "new.yaml", "--json"]).await;
    (status, serde_json::from_str(&output).unwrap_or_else(|_| panic!("{errors}")))
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[tokio::test]
async fn plan_tells_what_becomes_of_nodes_and_requests_and_changes_nothing() {
    let site = Site::new().await;
    let tenant = |most| format!("\ntenant-resource-limits: [{{tenant-name: lab, max-cores: {most}}}]");
    let file = |name, cores| config_with(1, &[provider(name, "", "")]) + &tenant(cores);
    let launcher = site.start(&file("SITE", 5)).await;
    let job = site.zuul.get(&["big"]).await;
    let spare = site.zuul.wait_for_spares(1).await;
    let queued = [site.zuul.submit(&["big"]).await, site.zuul.submit(&["big"]).await];
    launcher.wait_for_log("tenant lab is full").await;
    let nodes = site.zuul.nodes().await;

    let (status, same) = plan(&site, &file("SITE", 5)).await;
    assert_eq!(
        (status, &same["live"], &same["changes"], &same["deleted"]),
        (0, &json!(true), &json!([]), &json!([]))
    );
    assert_eq!(column(&same["requests"], "outcome"), json!(["wait", "wait"]));

    let (status, roomier) = plan(&site, &file("SITE", 8).replace("cpu: 1", "cpu: 2")).await;
    assert_eq!((status, column(&roomier["deleted"], "id")), (0, json!(spare)));
    assert_eq!(column(&roomier["requests"], "outcome"), json!(["start", "wait"]));

    let (status, tighter) = plan(&site, &file("SITE", 3)).await;
    assert_eq!((status, column(&tighter["requests"], "outcome")), (3, json!(["fail", "fail"])));
    assert_eq!(
        tighter["limits"],
        json!([{"scope": "tenant lab", "resource": "cores", "limit": 3, "used": 4}])
    );

    let (status, renamed) = plan(&site, &file("SITE-new", 5)).await;
    assert_eq!(
        (status, column(&renamed["stranded"], "id"), &renamed["lost_labels"]),
        (3, json!(job.ids), &json!([]))
    );

    let (status, lost) = plan(&site, &file("SITE", 5).replace("driver:", "context: typo, driver:")).await;
    assert_eq!((status, &lost["lost_labels"]), (3, &json!(["big", "pod", "small", "stuck"])));
    assert!(lost["warnings"][0].as_str().unwrap().contains("would be unreachable"), "{lost}");

    let (status, lacking) =
        plan(&site, &file("SITE", 5).replace("{name: big, type: namespace, cpu: 4}, ", "")).await;
    assert_eq!((status, &lacking["lost_labels"]), (3, &json!(["big"])));
    let (_, text, _) = site.run(&["plan", "new.yaml"]).await;
    assert!(text.contains(&format!("{} for big would fail: no pool offers", queued[1])), "{text}");
    assert_eq!(site.zuul.nodes().await, nodes);
}

#[tokio::test]
async fn without_zookeeper_plan_compares_the_files() {
    let site = Site::new().await;
    let file = |pool| config_with(0, &[provider("SITE", "", pool)]);
    site.write("nodepool.yaml", &file("max-cores: 8"));
    for (pool, expected, lost) in [("max-cores: 4", 0, json!([])), ("max-cores: 3", 3, json!(["big"]))] {
        site.write("new.yaml", &file(pool));
        let (status, output, errors) = site.run(&["plan", "new.yaml", "--json"]).await;
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!((status, &report["live"], &report["lost_labels"]), (expected, &json!(false), &lost));
        assert_eq!(report["changes"][0]["keys"][0]["key"], "max-cores");
        assert!(errors.contains("Comparing only the files"), "{errors}");
    }
    site.write("new.yaml", &file("").replace("image: IMAGE}", "}"));
    let (status, text, _) = site.run(&["plan", "new.yaml", "--offline"]).await;
    assert!(status == 3 && text.contains("their jobs would fail:\n  pod\n"), "{text}");
    site.write("new.yaml", &file("max_cores: 4"));
    assert!(refusal_of(&site, &["plan", "new.yaml"], 1).await.contains("would refuse the new file"));
}
