//! The time that calls wait at a gate, which counts towards no deadline.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

tokio::task_local! {
    /// The throttled time of the innermost [`ThrottledTime::measure`].
    static CURRENT: ThrottledTime;
}

/// Runs while at least one call waits, so that calls made together are not counted twice.
#[derive(Clone, Default)]
pub struct ThrottledTime(watch::Sender<Reading>);

#[derive(Default)]
struct Reading {
    waiting: u32,
    since: Option<Instant>,
    total: Duration,
}

impl Reading {
    fn elapsed(&self) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl ThrottledTime {
    /// Counts the waits of `work`'s calls. Meanwhile, all that is counted here counts for the caller too.
    ///
    /// So tasks of which one makes a call for all, as under a lock, should share one of these.
    pub async fn measure<T>(&self, work: impl Future<Output = T>) -> T {
        let is_nested = CURRENT.try_with(|_| ()).is_ok();
        tokio::select! {
            biased;
            done = CURRENT.scope(self.clone(), work) => done,
            never = self.pass_on(), if is_nested => match never {},
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.0.borrow().elapsed()
    }

    async fn pass_on(&self) -> Infallible {
        let mut readings = self.0.subscribe();
        loop {
            // Neither wait can fail, since `self` is a sender.
            let _ = readings.wait_for(|reading| reading.waiting > 0).await;
            let _throttled = Throttled::start();
            let _ = readings.wait_for(|reading| reading.waiting == 0).await;
        }
    }
}

/// One wait at a gate, which ends when this is dropped.
pub(crate) struct Throttled(ThrottledTime);

impl Throttled {
    pub(crate) fn start() -> Option<Self> {
        let time = CURRENT.try_with(Clone::clone).ok()?;
        time.0.send_modify(|reading| {
            reading.waiting += 1;
            reading.since.get_or_insert_with(Instant::now);
        });
        Some(Self(time))
    }
}

impl Drop for Throttled {
    fn drop(&mut self) {
        self.0.0.send_modify(|reading| {
            reading.waiting -= 1;
            if reading.waiting == 0 {
                *reading = Reading { total: reading.elapsed(), ..Reading::default() };
            }
        });
    }
}
