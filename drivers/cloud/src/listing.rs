//! One listing that serves everyone who waits for something in it.
//!
//! There is no background task. Whoever is first in line lists for all, so listing stops with the last waiter.

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::Result;
use slipway_http::ThrottledTime;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// From the end of one listing to the start of the next, so that a slow cloud gets a rest too.
const REST: Duration = Duration::from_secs(1);

pub trait Source: Send + Sync {
    type Contents: Send + Sync;

    /// `last` is the listing before, unless that failed, for a source that can ask for changes alone.
    fn list(&self, last: Option<&Self::Contents>) -> impl Future<Output = Result<Self::Contents>> + Send;
}

pub struct Listing<S: Source> {
    source: S,
    /// The mutex is fair, so nobody queues behind a waiter that needs a later listing.
    state: Mutex<State<S::Contents>>,
    throttled: ThrottledTime,
}

struct State<T> {
    /// The last listing, with the time at which it began.
    last: Option<(Instant, Result<Arc<T>>)>,
    next: Instant,
}

impl<S: Source> Listing<S> {
    pub fn new(source: S) -> Self {
        let state = Mutex::new(State { last: None, next: Instant::now() });
        Self { source, state, throttled: ThrottledTime::default() }
    }

    pub fn source(&self) -> &S {
        &self.source
    }

    /// The result of a listing that began after this call, and so reflects what the caller did before.
    pub async fn next(&self) -> Result<Arc<S::Contents>> {
        self.throttled.measure(self.begun_after(Instant::now())).await
    }

    /// The result of the last listing, if that worked.
    pub async fn last(&self) -> Option<Arc<S::Contents>> {
        self.state.lock().await.last.as_ref()?.1.clone().ok()
    }

    async fn begun_after(&self, asked: Instant) -> Result<Arc<S::Contents>> {
        let mut state = self.state.lock().await;
        if let Some((began, result)) = &state.last
            && *began > asked
        {
            return result.clone();
        }
        sleep_until(state.next).await;
        let began = Instant::now();
        // Holds if this waiter is dropped halfway.
        state.next = began + REST;
        let last = state.last.as_ref().and_then(|(_, result)| result.as_deref().ok());
        let result = self.source.list(last).await.map(Arc::new);
        *state = State { last: Some((began, result.clone())), next: Instant::now() + REST };
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::future::join_all;
    use slipway_driver::{CallLimits, Calls};
    use tokio::time::{sleep, timeout};

    use super::*;

    struct NoFault;

    impl slipway_http::Overload for NoFault {
        fn retry_after(&self) -> Option<Duration> {
            None
        }
    }

    const TAKES: Duration = Duration::from_millis(200);

    /// Its contents are the number of the listing.
    #[derive(Default)]
    struct Counter(AtomicU32);

    impl Source for Counter {
        type Contents = u32;

        async fn list(&self, _: Option<&u32>) -> Result<u32> {
            let number = self.0.fetch_add(1, Ordering::Relaxed) + 1;
            sleep(TAKES).await;
            Ok(number)
        }
    }

    impl Source for Calls {
        type Contents = ();

        async fn list(&self, _: Option<&()>) -> Result<()> {
            assert!(self.run(|| async { Ok::<_, NoFault>(()) }).await.is_ok());
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_listing_counts_towards_no_waiters_deadline() {
        let listing = Listing::new(Calls::new(CallLimits { gap: Some(100 * REST), ..CallLimits::default() }));
        listing.next().await.unwrap();
        let start = Instant::now();
        let outcomes = join_all((0..3).map(|_| Calls::within(5 * REST, listing.next()))).await;
        assert_eq!((outcomes, start.elapsed()), (vec![Some(Ok(().into())); 3], 100 * REST));
    }

    #[tokio::test(start_paused = true)]
    async fn waiters_share_listings_which_stop_with_the_last() {
        let (listing, start) = (Listing::new(Counter::default()), Instant::now());
        join_all((0..50).map(async |_| while *listing.next().await.unwrap() < 5 {})).await;
        assert_eq!(start.elapsed(), 5 * TAKES + 4 * REST);
        sleep(10 * REST).await;
        assert_eq!(listing.source.0.into_inner(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_under_way_is_too_old_for_a_newcomer() {
        let listing = Listing::new(Counter::default());
        let newcomer = async {
            sleep(TAKES / 2).await;
            listing.next().await
        };
        assert_eq!(tokio::join!(listing.next(), newcomer), (Ok(1.into()), Ok(2.into())));
    }

    #[tokio::test(start_paused = true)]
    async fn another_waiter_takes_over_from_a_dropped_one_at_the_same_pace() {
        let (listing, start) = (Listing::new(Counter::default()), Instant::now());
        let (dropped, other) = tokio::join!(timeout(TAKES / 2, listing.next()), listing.next());
        assert_eq!((dropped.is_err(), other, start.elapsed()), (true, Ok(2.into()), REST + TAKES));
    }
}
