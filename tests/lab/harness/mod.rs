//! What the tests share.

mod account;
pub mod aws;
mod backlog;
pub mod cloud;
pub mod cloud_proxy;
mod cluster;
mod launcher;
pub mod proxy;
mod relay;
mod site;
pub mod sshd;
pub mod standin;
mod zuul;

use std::time::Duration;

pub use account::Account;
pub use backlog::Backlog;
pub use cluster::Cluster;
pub use launcher::Launcher;
pub use relay::Relay;
pub use site::Site;
pub use zuul::{Zuul, now};

/// Far above what anything takes. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const IMAGE: &str = "localhost/busybox:lab";

/// A variable that the lab sets.
pub fn lab(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run these tests with ./dev test lab"))
}

/// Asks until `probe` has an answer.
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(TIMEOUT, what, probe).await
}

pub async fn within<T>(limit: Duration, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = std::time::Instant::now();
    loop {
        if let Some(answer) = probe().await {
            return answer;
        }
        assert!(began.elapsed() < limit, "gave up waiting for {what}");
        // The servers need the processor more than a long wait needs a prompt end.
        tokio::time::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(100)),
        )
        .await;
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

/// An object with more keys, which win.
pub fn merged(mut base: serde_json::Value, more: &serde_json::Value) -> serde_json::Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}
