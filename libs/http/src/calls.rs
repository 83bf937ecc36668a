//! The gate that all of a provider's calls pass: rate limit, calls in flight, deadlines and `Retry-After`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::lock::lock;
use crate::throttled::{Throttled, ThrottledTime};

/// A backend that asks for more than this is asked again sooner, so that a typo cannot park a provider.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How often one call is repeated for an overloaded backend, before the error goes to the caller.
const REPEATS: u32 = 10;
/// How much new work is let in for each round of a crowded queue. With less, deletions would starve launches.
const ENTERING_AT_ONCE: usize = 32;
/// Where neither the provider nor its backend's own settings name one.
const USUAL_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallLimits {
    /// The least time between calls (from `rate-limit`).
    pub gap: Option<Duration>,
    pub in_flight: usize,
    /// From `call-timeout`.
    pub deadline: Option<Duration>,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { gap: None, in_flight: 32, deadline: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallCounts {
    pub answered: u64,
    pub failed: u64,
    pub timed_out: u64,
}

/// No answer came within a call's deadline. The call may still have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("no answer within {} s", .0.as_secs_f64())]
pub struct NoAnswer(Duration);

/// What a backend's own settings ask of one call.
#[derive(Clone, Copy, Default)]
pub struct Terms<'a> {
    /// Yields to [`CallLimits::deadline`].
    pub deadline: Option<Duration>,
    /// Another gate whose rate limit applies too, such as that of one service among several.
    pub pace: Option<&'a Calls>,
}

/// Implemented by a client's errors, to tell the gate that the backend wants the call again later.
pub trait Overload {
    fn retry_after(&self) -> Option<Duration>;
}

/// One provider's gate. Clones share it.
#[derive(Clone)]
pub struct Calls(Arc<Gate>);

struct Gate {
    rate: Option<RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>>,
    /// Tokio's mutex is fair, so throttled calls go in the order that they came.
    line: tokio::sync::Mutex<()>,
    slots: Semaphore,
    /// Bounds the work that waits in [`Calls::until_uncrowded`] for a slot.
    entry: Semaphore,
    limits: CallLimits,
    paused_until: Mutex<Instant>,
    counts: Mutex<CallCounts>,
}

/// Lets tests and simulations pause the rate limiter's time with the rest.
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;
    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

impl Calls {
    pub fn new(limits: CallLimits) -> Self {
        let quota = limits.gap.and_then(Quota::with_period);
        Self(Arc::new(Gate {
            rate: quota.map(|quota| RateLimiter::direct_with_clock(quota, TokioClock)),
            line: tokio::sync::Mutex::default(),
            slots: Semaphore::new(limits.in_flight),
            entry: Semaphore::new(ENTERING_AT_ONCE),
            limits,
            paused_until: Mutex::new(Instant::now()),
            counts: Mutex::default(),
        }))
    }

    pub fn limits(&self) -> CallLimits {
        self.0.limits
    }

    pub fn counts(&self) -> CallCounts {
        *lock(&self.0.counts)
    }

    /// How long one call on these terms may take.
    pub fn deadline(&self, terms: Terms<'_>) -> Duration {
        self.0.limits.deadline.or(terms.deadline).unwrap_or(USUAL_DEADLINE)
    }

    /// Holds new work back while calls queue for a slot, and lets it in by batches, in order. Hundreds of launches that
    /// began at once would each hold their manifests, and any other call would wait behind them all. Calls that wait for
    /// their [`Terms::pace`] hold nothing back.
    pub async fn until_uncrowded(&self) {
        let _entry = self.0.entry.acquire().await;
        let _slot = self.0.slots.acquire().await;
    }

    /// Makes one call, and repeats it while the backend answers "later". Meanwhile all other calls wait too.
    pub async fn run<T, E, F>(&self, call: impl FnMut() -> F) -> Result<Result<T, E>, NoAnswer>
    where
        E: Overload,
        F: Future<Output = Result<T, E>>,
    {
        self.run_on(Terms::default(), call).await
    }

    /// As [`Self::run`], on other terms.
    pub async fn run_on<T, E, F>(
        &self,
        terms: Terms<'_>,
        mut call: impl FnMut() -> F,
    ) -> Result<Result<T, E>, NoAnswer>
    where
        E: Overload,
        F: Future<Output = Result<T, E>>,
    {
        let gate = &self.0;
        let deadline = self.deadline(terms);
        let mut repeats = 0;
        loop {
            let throttled = Throttled::start();
            // Before a slot is taken, or one slow service would leave none for the others.
            if let Some(pace) = terms.pace {
                pace.0.take_turn().await;
            }
            let _slot = gate.slots.acquire().await;
            gate.take_turn().await;
            drop(throttled);
            let answer = timeout(deadline, call()).await;
            match &answer {
                Ok(Ok(_)) => lock(&gate.counts).answered += 1,
                Ok(Err(_)) => lock(&gate.counts).failed += 1,
                Err(_) => lock(&gate.counts).timed_out += 1,
            }
            let answer = answer.map_err(|_| NoAnswer(deadline))?;
            match answer.as_ref().err().and_then(Overload::retry_after) {
                Some(pause) if repeats < REPEATS => {
                    repeats += 1;
                    let mut until = lock(&gate.paused_until);
                    *until = (*until).max(Instant::now() + pause.min(MAX_PAUSE));
                }
                _ => return Ok(answer),
            }
        }
    }

    /// Gives `work` up to `limit`, not counting the time that its calls wait at a gate.
    pub async fn within<T>(mut limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        Self::spend(&mut limit, work).await
    }

    /// As [`Self::within`], and takes the time that counted from `budget`.
    pub async fn spend<T>(budget: &mut Duration, work: impl Future<Output = T>) -> Option<T> {
        let throttled = ThrottledTime::default();
        let (started, limit) = (Instant::now(), *budget);
        let mut work = std::pin::pin!(throttled.measure(work));
        let mut done = None;
        while done.is_none() && !budget.is_zero() {
            done = timeout(*budget, &mut work).await.ok();
            *budget = limit.saturating_sub(started.elapsed().saturating_sub(throttled.elapsed()));
        }
        done
    }
}

impl Gate {
    async fn take_turn(&self) {
        let _first_in_line = self.line.lock().await;
        loop {
            let until = *lock(&self.paused_until);
            if until > Instant::now() {
                sleep_until(until).await;
            } else if let Some(Err(wait)) = self.rate.as_ref().map(|rate| rate.check()) {
                sleep(wait.wait_time_from(TokioClock.now())).await;
            } else {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[derive(Debug, PartialEq)]
    struct Later(u64);

    impl Overload for Later {
        fn retry_after(&self) -> Option<Duration> {
            Some(Duration::from_secs(self.0))
        }
    }

    /// The second at which each of `count` simultaneous calls began.
    async fn starts(calls: &Calls, count: usize, each_takes: Duration) -> Vec<u64> {
        let zero = Instant::now();
        let call = || async {
            let began = zero.elapsed().as_secs();
            sleep(each_takes).await;
            Ok::<_, Later>(began)
        };
        let answers = join_all((0..count).map(|_| calls.run(call))).await;
        answers.into_iter().map(|answer| answer.unwrap().unwrap()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_limit_spaces_calls() {
        let calls = Calls::new(CallLimits { gap: Some(2 * SECOND), ..CallLimits::default() });
        assert_eq!(starts(&calls, 4, Duration::ZERO).await, [0, 2, 4, 6]);
    }

    #[tokio::test(start_paused = true)]
    async fn calls_in_flight_are_bounded() {
        let calls = Calls::new(CallLimits { in_flight: 2, ..CallLimits::default() });
        assert_eq!(starts(&calls, 5, SECOND).await, [0, 0, 1, 1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_work_fills_every_slot_in_order_and_lets_another_call_in() {
        let (calls, zero) =
            (Calls::new(CallLimits { in_flight: 2, ..CallLimits::default() }), Instant::now());
        let work = |calls: Calls| async move {
            calls.until_uncrowded().await;
            starts(&calls, 1, SECOND).await;
            zero.elapsed().as_secs()
        };
        let burst = Vec::from_iter((0..200).map(|_| tokio::spawn(work(calls.clone()))));
        sleep(SECOND * 5 / 2).await;
        // Behind the whole burst it would wait for 97 s.
        assert!(starts(&calls, 1, Duration::ZERO).await[0] <= ENTERING_AT_ONCE as u64 / 2);
        let ends = Vec::from_iter(join_all(burst).await.into_iter().map(Result::unwrap));
        assert_eq!(ends, Vec::from_iter((0..200).map(|number| 1 + number / 2)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_backend_has_thirty_seconds() {
        let answer = Calls::new(CallLimits::default()).run(std::future::pending::<Result<(), Later>>).await;
        assert_eq!(answer, Err(NoAnswer(30 * SECOND)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_providers_deadline_comes_before_the_backends() {
        let terms = Terms { deadline: Some(60 * SECOND), pace: None };
        for seconds in [5, 300] {
            let calls = Calls::new(CallLimits { deadline: Some(seconds * SECOND), ..CallLimits::default() });
            let answer = calls.run_on(terms, std::future::pending::<Result<(), Later>>).await;
            assert_eq!(answer.unwrap_err().to_string(), format!("no answer within {seconds} s"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn terms_slow_only_their_own_calls_and_give_them_longer() {
        let calls = Calls::new(CallLimits { in_flight: 2, ..CallLimits::default() });
        let pace = Calls::new(CallLimits { gap: Some(60 * SECOND), ..CallLimits::default() });
        let terms = Terms { deadline: Some(50 * SECOND), pace: Some(&pace) };
        let zero = Instant::now();
        let slow = || async {
            sleep(40 * SECOND).await;
            Ok::<_, Later>(zero.elapsed().as_secs())
        };
        let paced = Calls::within(125 * SECOND, join_all((0..3).map(|_| calls.run_on(terms, slow))));
        let (ends, others) = futures::join!(paced, starts(&calls, 1, SECOND));
        assert_eq!((ends, others), (Some(vec![Ok(Ok(40)), Ok(Ok(100)), Ok(Ok(160))]), vec![0]));
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_call() {
        let calls = Calls::new(CallLimits::default());
        let mut answers = [Err(Later(7)), Ok("done")].into_iter();
        let refused = calls.run(|| std::future::ready(answers.next().unwrap()));
        let (answer, others) = futures::join!(refused, starts(&calls, 1, Duration::ZERO));
        assert_eq!((answer, others), (Ok(Ok("done")), vec![7]));
    }

    #[tokio::test(start_paused = true)]
    async fn endless_overload_reaches_the_caller() {
        let answer = Calls::new(CallLimits::default()).run(|| async { Err::<(), _>(Later(1)) }).await;
        assert_eq!(answer, Ok(Err(Later(1))));
    }

    #[tokio::test(start_paused = true)]
    async fn throttled_time_counts_towards_no_deadline() {
        let calls = Calls::new(CallLimits { gap: Some(60 * SECOND), ..CallLimits::default() });
        assert_eq!(Calls::within(5 * SECOND, starts(&calls, 3, SECOND)).await, Some(vec![0, 60, 120]));
        assert_eq!(Calls::within(5 * SECOND, starts(&calls, 1, 6 * SECOND)).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn nor_does_it_count_towards_an_outer_deadline() {
        let calls = Calls::new(CallLimits { gap: Some(60 * SECOND), ..CallLimits::default() });
        let nested = |takes| Calls::within(5 * SECOND, Calls::within(9 * SECOND, starts(&calls, 2, takes)));
        assert_eq!(nested(SECOND).await, Some(Some(vec![0, 60])));
        assert_eq!(nested(6 * SECOND).await, None);
    }
}
