//! A cloud that stops answering.

use super::servers::config;
use super::*;
use crate::harness::Backlog;

#[tokio::test]
async fn a_backlog_outlasts_an_outage() {
    let (site, project, proxy) = site_with_proxy().await;
    project.set_quota("nova", serde_json::json!({"instances": 10, "cores": -1, "ram": -1})).await;
    let launcher = site
        .start(&config("cloud: lab-private, launch-retries: 1", "max-servers: 10", &[("small", "")]))
        .await;
    let backlog = Backlog::new(&site, "small").await;
    proxy.set_down(true);
    backlog.end_running_jobs().await;
    launcher.wait_for_logs("Deletion attempt 2 failed", 10).await;
    proxy.set_down(false);
    backlog.wait_until_refilled().await;
}
