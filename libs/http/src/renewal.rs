//! Staying logged in: one login serves all calls, and is renewed before its token ends.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock::lock;
use crate::throttled::ThrottledTime;

/// Services go on using a token while they build a server, so it must not be close to its end.
const RENEW_AFTER_SHARE: f64 = 0.75;
const MIN_BETWEEN_RENEWALS: Duration = Duration::from_secs(30);

/// A way to log in.
pub trait LogIn {
    /// A token, with whatever came with it.
    type Login;
    type Error: Clone + Display;

    /// Returns a new login, and for how long it is valid.
    fn log_in(&self) -> impl Future<Output = Result<(Self::Login, Duration), Self::Error>> + Send;
}

/// The present login. Nothing happens before the first call of [`Self::current`].
pub struct Logins<L: LogIn> {
    source: L,
    state: Mutex<State<L>>,
    /// Held by the one call that is logging in.
    logging_in: tokio::sync::Mutex<()>,
    throttled: ThrottledTime,
}

struct State<L: LogIn> {
    /// The login, with the time to renew it.
    login: Option<(Arc<L::Login>, Instant)>,
    last_failure: Option<L::Error>,
    failures: u64,
}

impl<L: LogIn> Logins<L> {
    pub fn new(source: L) -> Self {
        let state = Mutex::new(State { login: None, last_failure: None, failures: 0 });
        Self { source, state, logging_in: Default::default(), throttled: Default::default() }
    }

    pub fn source_mut(&mut self) -> &mut L {
        &mut self.source
    }

    /// Logs in or renews if that is due.
    pub async fn current(&self) -> Result<Arc<L::Login>, L::Error> {
        let (present, failures) = {
            let state = lock(&self.state);
            (state.login.clone(), state.failures)
        };
        match present {
            Some((login, due)) if Instant::now() < due => Ok(login),
            Some((old, _)) => Ok(self.throttled.measure(self.renew(old)).await),
            None => self.throttled.measure(self.log_in_for_all(failures)).await,
        }
    }

    /// Drops a login whose token was refused, unless another call has replaced it already.
    pub fn discard(&self, refused: &Arc<L::Login>) {
        lock(&self.state).login.take_if(|(present, _)| Arc::ptr_eq(present, refused));
    }

    /// Brings the renewal forward, so that corrected settings need not wait for the token's end.
    pub fn renew_soon(&self) {
        if let Some((_, due)) = &mut lock(&self.state).login {
            *due = (*due).min(Instant::now() + MIN_BETWEEN_RENEWALS);
        }
    }

    /// `known_failures` is how many there had been when the caller found no login.
    async fn log_in_for_all(&self, known_failures: u64) -> Result<Arc<L::Login>, L::Error> {
        let _turn = self.logging_in.lock().await;
        match &*lock(&self.state) {
            State { login: Some((login, _)), .. } => return Ok(login.clone()),
            // Calls that waited share a failure, since a run of wrong passwords can lock the account.
            State { last_failure: Some(error), failures, .. } if *failures > known_failures => {
                return Err(error.clone());
            }
            _ => {}
        }
        self.log_in().await
    }

    /// One call renews. The others, and this one if it fails, carry on with the old token.
    async fn renew(&self, old: Arc<L::Login>) -> Arc<L::Login> {
        let Ok(_turn) = self.logging_in.try_lock() else { return old };
        match &mut lock(&self.state).login {
            Some((_, due)) if *due <= Instant::now() => *due = Instant::now() + MIN_BETWEEN_RENEWALS,
            _ => return old,
        }
        self.log_in()
            .await
            .inspect_err(|error| tracing::warn!("Keeping the old token: {error}"))
            .unwrap_or(old)
    }

    async fn log_in(&self) -> Result<Arc<L::Login>, L::Error> {
        // Boxed, because a login's future is large and would be part of every call's.
        let result = Box::pin(self.source.log_in()).await;
        let mut state = lock(&self.state);
        let (login, lifetime) = result.inspect_err(|error| {
            state.last_failure = Some(error.clone());
            state.failures += 1;
        })?;
        let (login, lasts) = (Arc::new(login), lifetime.mul_f64(RENEW_AFTER_SHARE).max(MIN_BETWEEN_RENEWALS));
        state.login = Some((login.clone(), Instant::now() + lasts));
        Ok(login)
    }
}
