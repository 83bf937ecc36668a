//! Containing a panic, so that it costs one launch or one web request and not the process.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;

tokio::task_local! {
    static CONTAINED: ();
}

/// Runs the work. `None` if the work has panicked.
pub async fn contained<T>(work: impl Future<Output = T>) -> Option<T> {
    CONTAINED.scope((), AssertUnwindSafe(work).catch_unwind()).await.ok()
}

/// As [`contained`], for work that only reads.
pub fn contained_now<T>(work: impl FnOnce() -> T) -> Option<T> {
    CONTAINED.sync_scope((), || catch_unwind(AssertUnwindSafe(work))).ok()
}

/// Whether a panic here and now would be contained.
pub fn is_contained() -> bool {
    CONTAINED.try_with(|()| ()).is_ok()
}
