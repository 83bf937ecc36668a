//! Wrong names, lost replies and servers that never come up.

use serde_json::json;

use super::servers::{config, server_of};
use super::strays::until_running;
use super::*;
use crate::harness::eventually;
use crate::harness::proxy::Mishap;
use crate::harness::sshd::{Mood, Sshd};

#[tokio::test]
async fn a_wrong_name_costs_only_its_label_and_a_cloud_may_be_down_at_start() {
    let (site, _project, proxy) = site_with_proxy().await;
    proxy.set_down(true);
    let images = "cloud: lab-private, cloud-images: [{name: stock, image-name: lab-image}, {name: lost}]";
    let labels =
        [("good", ""), ("f", "flavor-name: tiny"), ("i", "cloud-image: lost"), ("n", "networks: [nowhere]")];
    let launcher = site.start(&config(images, "", &labels)).await;
    let request = site.zuul.submit(&["good"]).await;
    launcher.wait_for_log("is paused until its backend answers").await;
    proxy.set_down(false);
    site.zuul.wait_for(&request, "fulfilled").await;

    for (label, cause, known) in [
        ("f", "there is no flavor tiny", "lab.small (512 MiB)"),
        ("i", "there is no active image lost", "lab-image"),
        ("n", "there is no network nowhere", "lab-net"),
    ] {
        let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&[label]).await).await;
        assert!(reasons[0].contains(cause) && reasons[0].contains(known), "{reasons:?}");
        assert_eq!(launcher.lines_with(&format!("Label {label} of")).len(), 1);
    }
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 1);
}

#[tokio::test]
async fn a_server_is_found_by_its_tags_after_a_lost_reply_or_a_crash() {
    let (site, project, proxy) = site_with_proxy().await;
    let config = config("cloud: lab, launch-retries: 1", "", &[("small", "")]);
    let launcher = site.start(&config).await;
    proxy.plan("POST", "/servers", Mishap::HangUp);
    let _never_answered = proxy.hold("POST", "/floatingips");
    let slow = site.zuul.submit(&["small"]).await;
    proxy.wait_for("the first floating IP", |call| call.is("POST", "/floatingips")).await;

    // Neither that call nor a failed listing holds up another launch.
    proxy.plan("GET", "/servers/detail", Mishap::Refuse { code: 500, message: "the database is away" });
    site.zuul.get(&["small"]).await;
    assert_eq!(site.zuul.request(&slow).await["state"], "pending");

    drop(launcher);
    let _launcher = site.start(&config).await;
    let lease = site.zuul.take(&slow).await;
    assert_eq!(server_of(&project, &lease.nodes[0]).await.unwrap()["status"], "ACTIVE");
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 2);
    assert_eq!(project.member.list("neutron", "/floatingips").await.len(), 2);

    // Deleting the server by hand only detaches its floating IP.
    let path = format!("/servers/{}", lease.nodes[0]["external_id"].as_str().unwrap());
    project.member.call("nova", "DELETE", &path, None).await.unwrap();
    eventually("the server to go", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        project.member.get("nova", &path).await.is_none().then_some(())
    })
    .await;
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    let left = project.member.list("neutron", "/floatingips").await;
    assert!(left.len() == 1 && left[0]["port_id"].is_string(), "{left:?}");
}

#[tokio::test]
async fn a_server_error_or_a_proxys_page_spends_no_attempt() {
    let (site, _project, proxy) = site_with_proxy().await;
    proxy.plan("GET", "/networks", Mishap::BareNotFound);
    proxy.plan("POST", "/servers", Mishap::Refuse { code: 500, message: "the database is away" });
    proxy.plan("POST", "/servers", Mishap::BareNotFound);
    let config = config("cloud: lab-private, launch-retries: 1", "", &[("small", "")]);
    let launcher = site.start(&config).await;
    launcher.wait_for_log("the network service did not answer itself").await;
    // A reload probes at once.
    site.configure(&config.replace("launch-retries: 1", "launch-retries: 1, boot-timeout: 61"));
    site.zuul.get(&["small"]).await;
    assert_eq!(proxy.calls(|call| call.is("POST", "/servers")).len(), 3);
}

fn still_booting() -> Mishap {
    Mishap::MutateReply(|reply| {
        let active =
            reply["servers"].as_array_mut().unwrap().iter_mut().filter(|it| it["status"] == "ACTIVE");
        active.for_each(|server| server["status"] = json!("BUILD"));
    })
}

async fn first_server(site: &Site) -> String {
    eventually("the server's id in its record", async || {
        site.zuul.nodes().await.first()?.1["external_id"].as_str().map(str::to_owned)
    })
    .await
}

#[tokio::test]
async fn each_failed_attempt_is_explained_and_removed() {
    let (site, project, proxy) = site_with_proxy().await;
    let sshd = Sshd::start(&["ed25519"]).await;
    let host = sshd.on_every_instance();
    host.set(Mood::Silent);
    let provider = format!(
        "cloud: lab-private, boot-timeout: 1, cloud-images: [{{name: stock, image-name: lab-image, connection-port: {}}}]",
        host.port
    );
    let labels = [("small", "host-key-checking: true, console-log: true")];
    let launcher = site.start(&config(&provider, "", &labels)).await;
    launcher.wait_for_log("is up").await;

    proxy.plan("POST", "/servers", Mishap::Refuse { code: 400, message: "Image 1 could not be found." });
    proxy.always("GET", "/servers/detail", still_booting);
    let request = site.zuul.submit(&["small"]).await;
    let id = first_server(&site).await;
    let creates = proxy.calls(|call| call.is("POST", "/servers"));
    let lookups =
        proxy.calls(|call| call.is("GET", "/images") && call.at > creates[0].at && call.at < creates[1].at);
    assert!(!lookups.is_empty(), "the image was not looked up again after the 400");

    until_running(&project, &id).await;
    project.member.call("nova", "DELETE", &format!("/servers/{id}"), None).await.unwrap();
    launcher.wait_for_log("it was deleted while it was starting").await;
    proxy.mend();

    let reasons = site.zuul.reasons_for_failing(&request).await;
    assert!(reasons[0].contains("is not up within the boot-timeout of 1 s"), "{reasons:?}");
    launcher.wait_for_log("FAKE CONSOLE OUTPUT").await;
    project.wait_until_empty().await;
}
