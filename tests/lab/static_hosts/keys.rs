//! First-seen host keys, and `accept-key`.

use serde_json::{Value, json};

use super::{config, entry, wait_for_records};
use crate::harness::Site;
use crate::harness::sshd::{Mood, Sshd};

const STOPPED: &str =
    "its host key has changed. If that is as it should be, run `slipway accept-key 127.0.0.1`";

async fn site_and_two_sshds() -> (Site, Sshd, Sshd) {
    tokio::join!(Site::new(), Sshd::start(&["ed25519"]), Sshd::start(&["ed25519"]))
}

#[tokio::test]
async fn a_changed_key_stops_the_host_across_restarts_until_it_is_accepted() {
    let (site, old, new) =
        tokio::join!(Site::new(), Sshd::start(&["ed25519"]), Sshd::start(&["ed25519", "ecdsa"]));
    let host = old.host().await;
    let file = config(&[entry(host.port, json!({}))]);
    let launcher = site.start(&file).await;
    wait_for_records(&site, &["host_keys"], json!([[old.keys]])).await;
    host.set(Mood::Like(new.port));
    let waiting = site.zuul.submit(&["metal"]).await;
    launcher.wait_for_log(STOPPED).await;
    wait_for_records(&site, &[], json!([])).await;
    launcher.stop().await;

    let launcher = site.start(&file).await;
    launcher.wait_for_log(STOPPED).await;
    let (code, report, _) = site.run(&["doctor"]).await;
    assert!(code == 1 && report.contains(STOPPED), "{report}");
    for (arguments, complaint) in [
        (&["elsewhere"][..], "no static provider in this file has a host elsewhere"),
        (&["127.0.0.1", "--fingerprint", "SHA256:other"], "nothing was accepted"),
    ] {
        let (code, _, errors) = site.run(&[&["accept-key"], arguments].concat()).await;
        assert!(code == 1 && errors.contains(complaint), "{errors}");
    }
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.nodes().await, []);

    let shown = report.split([' ', ',']).find(|word| word.starts_with("SHA256:")).unwrap();
    let (code, output, errors) =
        site.run(&["accept-key", "127.0.0.1", "--fingerprint", shown, "--json"]).await;
    assert_eq!(code, 0, "{errors}");
    let told: Value = serde_json::from_str(&output).unwrap();
    assert!(told["accepted"][0].as_str().unwrap().contains(shown) && told["before"] != told["accepted"]);
    assert_eq!(site.zuul.take(&waiting).await.nodes[0]["host_keys"], json!([new.keys[0]]));
}

#[tokio::test]
async fn a_key_can_be_accepted_before_the_launcher_has_seen_it() {
    let (site, old, new) = site_and_two_sshds().await;
    let (host, other) = (old.host().await, old.host().await);
    let _launcher = site.start(&config(&[entry(host.port, json!({})), entry(other.port, json!({}))])).await;
    site.zuul.wait_for_spares(2).await;
    host.set(Mood::Like(new.port));
    let (code, _, errors) = site.run(&["accept-key", "127.0.0.1"]).await;
    assert!(code == 1 && errors.contains("choose one with --port"), "{errors}");
    assert_eq!(site.run(&["accept-key", "127.0.0.1", "--port", &host.port.to_string()]).await.0, 0);
    let expected = json!([[host.port, new.keys], [other.port, old.keys]]);
    wait_for_records(&site, &["connection_port", "host_keys"], expected).await;
}

#[tokio::test]
async fn the_keys_in_the_records_that_are_taken_over_count_as_first_seen() {
    let (site, old, new) = site_and_two_sshds().await;
    let host = old.host().await;
    // Like Nodepool, this leaves records and remembers no key.
    let launcher = site.start(&config(&[entry(host.port, json!({"accept-changed-host-key": true}))])).await;
    site.zuul.wait_for_spares(1).await;
    launcher.stop().await;
    host.set(Mood::Like(new.port));
    let waiting = site.zuul.submit(&["metal"]).await;
    let launcher = site.start(&config(&[entry(host.port, json!({}))])).await;
    launcher.wait_for_log(STOPPED).await;
    wait_for_records(&site, &[], json!([])).await;

    host.set(Mood::Like(old.port));
    assert_eq!(site.zuul.take(&waiting).await.nodes[0]["host_keys"], json!(old.keys));
}
