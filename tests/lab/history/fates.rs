//! What befalls a node under its job.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, EvictParams};

use super::story_of;
use crate::harness::Site;
use crate::harness::cloud::Project;

#[tokio::test]
async fn kubelet_and_api_server_tell_an_eviction_a_deletion_and_a_lack_of_memory_from_a_jobs_end() {
    let site = Site::new().await;
    let config = "
        labels: [{name: pod}]
        providers:
          - name: SITE
            driver: kubernetes
            pools: [{name: SITE, labels: [{name: pod, type: pod, image: IMAGE, memory: 32, memory-limit: 32}]}]
        ";
    let launcher = site.start(config).await;
    let lease = site.zuul.get(&["pod"; 4]).await;
    launcher.wait_for_logs(" is in use", 4).await;
    let pods = |index: usize| {
        Api::<Pod>::namespaced(site.cluster.client.clone(), &format!("{}-{}", site.name, lease.ids[index]))
    };
    pods(0).evict("pod", &EvictParams::default()).await.unwrap();
    pods(1).delete("pod", &DeleteParams::default()).await.unwrap();
    // Memory that no process owns leaves the kernel only the container's own to kill.
    let hog = ["sh", "-c", "while :; do head -c 1000000 /dev/zero >> /dev/shm/hog; done"];
    let _hog = pods(2).exec("pod", hog, &Default::default()).await.unwrap();
    launcher.wait_for_logs("Its job has lost the node", 3).await;
    site.zuul.give_back(&lease).await;

    for (id, fate) in lease.ids.iter().zip(["evicted", "deleted", "out-of-memory", "used"]) {
        assert_eq!(story_of(&site, id).await["fate"], fate);
    }
}

#[tokio::test]
async fn an_openstack_server_that_is_deleted_under_its_job_is_missed() {
    let mut site = Site::new().await;
    let project = Project::new(&mut site).await;
    let config = crate::openstack::servers::config("cloud: lab-private", "", &[("vm", "")]);
    let launcher = site.start(&config).await;
    let lease = site.zuul.get(&["vm", "vm"]).await;
    let server = format!("/servers/{}", lease.nodes[0]["external_id"].as_str().unwrap());
    project.member.call("nova", "DELETE", &server, None).await;
    crate::harness::until("the server to go", async || project.member.get("nova", &server).await.is_none())
        .await;
    // A new launcher lists at once.
    launcher.stop().await;
    let launcher = site.start(&config).await;
    launcher.wait_for_log("Its job has lost the node").await;
    site.zuul.give_back(&lease).await;
    for (id, fate) in lease.ids.iter().zip(["deleted", "used"]) {
        assert_eq!(story_of(&site, id).await["fate"], fate);
    }
}
