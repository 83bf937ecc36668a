//! The operations that a cloud has begun for new instances. They are read only when something has gone wrong.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use slipway_driver::lock;
use tokio::time::Instant;

/// Longer than any cloud works on one instance.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// Each instance's operation, by a name or a link of the cloud's.
#[derive(Default)]
pub struct Operations(Mutex<BTreeMap<String, (Instant, String)>>);

impl Operations {
    /// Replaces the operation of any earlier attempt.
    pub fn remember(&self, instance: &str, operation: Option<&str>) {
        let mut all = lock(&self.0);
        all.retain(|id, (began, _)| id != instance && began.elapsed() < KEPT_FOR);
        all.extend(operation.map(|it| (instance.to_owned(), (Instant::now(), it.to_owned()))));
    }

    pub fn of(&self, instance: &str) -> Option<String> {
        lock(&self.0).get(instance).map(|(_, operation)| operation.clone())
    }
}
