//! 200 requests that wait for a full pool of 10.

use futures::future::join_all;

use super::zuul::Lease;
use super::{Site, until};

const POOL_SIZE: usize = 10;

pub struct Backlog<'a> {
    site: &'a Site,
    running: Vec<Lease>,
    waiting: Vec<String>,
}

impl<'a> Backlog<'a> {
    pub async fn new(site: &'a Site, label: &str) -> Self {
        let labels = [label];
        let running = join_all([(); POOL_SIZE].map(|()| site.zuul.get(&labels))).await;
        Self { site, running, waiting: join_all([(); 200].map(|()| site.zuul.submit(&labels))).await }
    }

    pub async fn end_running_jobs(&self) {
        join_all(self.running.iter().map(|lease| self.site.zuul.give_back(lease))).await;
    }

    /// Waits until the pool is full again, and fails if any request has.
    pub async fn wait_until_refilled(&self) {
        until("the pool to be full again", async || {
            let requests = join_all(self.waiting.iter().map(|id| self.site.zuul.request(id))).await;
            assert_eq!(requests.iter().find(|request| request["state"] == "failed"), None);
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            requests.iter().filter(|request| request["state"] == "fulfilled").count() == POOL_SIZE
        })
        .await;
    }
}
