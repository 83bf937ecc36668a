//! `slipway replay`, on a trace and on what a real launcher has recorded.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use crate::changes::json_of;
use crate::harness::Site;
use crate::scheduling::config;

#[tokio::test]
async fn the_waits_of_a_real_run_agree_with_its_replay_within_a_tenth() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "max-servers: 2")).await;
    let mut requests = Vec::new();
    for _ in 0..6 {
        requests.push(site.zuul.submit(&["small"]).await);
    }
    for round in requests.chunks(2) {
        let job = async |request: &String| {
            let lease = site.zuul.take(request).await;
            // The job's own length, which makes the launcher's milliseconds count for little on any machine.
            tokio::time::sleep(Duration::from_secs(3)).await;
            site.zuul.give_back(&lease).await;
            site.zuul.wait_until_gone(&lease.ids[0]).await;
        };
        join_all(round.iter().map(job)).await;
    }
    site.zuul.catch_up().await;
    launcher.stop().await;

    site.configure_as("larger.yaml", &config("", "", "max-servers: 6"));
    let found = json_of(&site, &["replay", "--since", "1h", "--against", "larger.yaml"]).await;
    let small = &found["labels"]["small"];
    for key in ["mean_wait", "p95_wait"] {
        let ratio = small[key].as_f64().unwrap() / small["recorded"][key].as_f64().unwrap();
        assert!((0.9..=1.1).contains(&ratio), "{found:#}");
    }
    assert_eq!(json!([small["requests"], small["limit_waits"][0]["kind"]]), json!([6, "pool-limit"]));
    assert_eq!(found["against"]["labels"]["small"]["limit_waits"], json!([]));
}

#[tokio::test]
async fn a_trace_needs_only_a_boot_time_and_a_file() {
    let site = Site::new().await;
    site.write("nodepool.yaml", &config("", "", "max-servers: 1"));
    let tenants = "tenant-resource-limits: [{tenant-name: acme, max-servers: 1}]";
    site.write("larger.yaml", &config(tenants, "", "max-servers: 2"));
    site.write("jobs.csv", "arrival_s,label,duration_s\n0,pod,60\n0,pod,60\n5,typo,1\n");
    let (status, _, errors) = site.run(&["replay", "--trace", "jobs.csv"]).await;
    assert!(status == 1 && errors.contains("give --boot SECONDS"), "{errors}");

    let arguments = ["replay", "--trace", "jobs.csv", "--boot", "10", "--against", "larger.yaml", "--advise"];
    let (status, text, errors) = site.run(&arguments).await;
    assert_eq!(status, 0, "{errors}");
    for part in [
        "45.0 s -> 10.0 s",
        "pool-limit",
        "max-servers 2",
        "no pool offers typo",
        "no request has the tenant acme",
    ] {
        assert!(text.contains(part), "{text}");
    }
}
