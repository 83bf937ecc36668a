//! The `openstack` driver.

mod calls;
mod capsules;
mod conformance;
mod login;
mod mishaps;
mod outages;
mod ownership;
mod room;
pub mod servers;
mod strays;

use crate::harness::Site;
use crate::harness::cloud::Project;
use crate::harness::cloud_proxy::CloudProxy;

async fn site_with_project() -> (Site, Project) {
    let mut site = Site::new().await;
    let project = Project::new(&mut site).await;
    (site, project)
}

async fn site_with_proxy() -> (Site, Project, CloudProxy) {
    let (site, mut project) = site_with_project().await;
    let proxy = CloudProxy::install(&mut project, &site).await;
    (site, project, proxy)
}
