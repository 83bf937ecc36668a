//! One provider's way into its cloud: logs in, stays logged in, and sends calls through the provider's gate.

mod call;
mod catalog;
mod fault;
mod login;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use slipway_driver::{Calls, ThrottledTime, lock};
use tokio::time::Instant;

pub use self::call::{Call, Service};
pub use self::fault::{Fault, is_quota};
use self::login::Login;
use crate::clouds::{Cloud, Surroundings};

/// A million resources, at the services' usual page size.
const MOST_PAGES: usize = 1000;
/// Services go on using our token while they build a server, so it must not be close to its end.
const RENEW_AFTER_SHARE: f64 = 0.75;
const LEAST_BETWEEN_RENEWALS: Duration = Duration::from_secs(30);

/// Does nothing before its first call. Each login reads `clouds.yaml` again.
pub struct Session {
    surroundings: Arc<Surroundings>,
    cloud: Option<String>,
    region: Option<String>,
    takes_first_region: bool,
    calls: Calls,
    state: Mutex<State>,
    /// Held by the one call that is logging in.
    logging_in: tokio::sync::Mutex<()>,
    throttled_login: ThrottledTime,
}

#[derive(Default)]
struct State {
    /// With the time to renew it.
    login: Option<(Arc<Login>, Instant)>,
    /// The latest failed login, and how many there have been.
    failure: Option<(Fault, u64)>,
}

impl State {
    fn failures(&self) -> u64 {
        self.failure.as_ref().map_or(0, |(_, count)| *count)
    }
}

impl Session {
    pub fn new(cloud: Option<String>, region: Option<String>, calls: Calls) -> Self {
        Self::new_in(Surroundings::of_process(), cloud, region, calls)
    }

    pub fn new_in(
        surroundings: Surroundings,
        cloud: Option<String>,
        region: Option<String>,
        calls: Calls,
    ) -> Self {
        let (state, logging_in, throttled_login) = Default::default();
        Self {
            surroundings: Arc::new(surroundings),
            cloud,
            region,
            takes_first_region: false,
            calls,
            state,
            logging_in,
            throttled_login,
        }
    }

    /// Where no region is chosen, takes the first that has Nova. That is where Nodepool puts such a provider's nodes.
    #[must_use]
    pub fn or_first_region(self) -> Self {
        Self { takes_first_region: true, ..self }
    }

    pub async fn has_several_regions(&self) -> Result<bool, Fault> {
        Ok(self.login().await?.has_several_regions)
    }

    pub async fn cloud(&self) -> Result<Arc<Cloud>, Fault> {
        Ok(self.login().await?.cloud.clone())
    }

    /// The id of the project that we are logged in to.
    pub async fn project(&self) -> Result<String, Fault> {
        Ok(self.login().await?.project.clone())
    }

    pub async fn has(&self, service: Service) -> Result<bool, Fault> {
        Ok(self.login().await?.has(service))
    }

    /// `None` if the service has no microversions. It is asked once for each login.
    pub async fn max_microversion(&self, service: Service) -> Result<Option<(u8, u8)>, Fault> {
        self.logged_in(|login| async move { login.max_microversion(service).await }).await
    }

    /// Gives the reply's body, or null if it has none. A call is repeated only if the reply says that it had no
    /// effect: after a 401, a 429, or a 503 with `Retry-After`.
    pub async fn send(&self, call: Call) -> Result<Value, Fault> {
        Ok(self.send_dated(call).await?.0)
    }

    /// As [`Self::send`], with the time of the reply by the service's clock.
    pub async fn send_dated(&self, call: Call) -> Result<(Value, Option<Timestamp>), Fault> {
        let call = &call;
        self.logged_in(|login| async move { login.send(call).await }).await
    }

    /// The items under `key` on all pages of a listing. A listing is whole or an error.
    pub async fn pages(&self, call: Call, key: &str) -> Result<Vec<Value>, Fault> {
        Ok(self.pages_dated(call, key).await?.0)
    }

    /// As [`Self::pages`], with the time of the first reply by the service's clock.
    pub async fn pages_dated(&self, call: Call, key: &str) -> Result<(Vec<Value>, Option<Timestamp>), Fault> {
        let (mut page, date) = self.send_dated(call.clone()).await?;
        let (mut items, mut markers) = (Vec::new(), HashSet::new());
        loop {
            let more = page.get_mut(key).and_then(Value::as_array_mut);
            items.append(more.ok_or_else(|| Fault::Garbled(format!("the reply has no list of {key}")))?);
            let Some(marker) = call::next_marker(&page, key)? else { return Ok((items, date)) };
            if !markers.insert(marker.clone()) || markers.len() >= MOST_PAGES {
                return Err(Fault::Garbled(format!("the list of {key} does not end")));
            }
            page = self.send(call.clone().query("marker", marker)).await?;
        }
    }

    /// Does `work` again with a new token if the service refuses the present one.
    async fn logged_in<T, F>(&self, work: impl Fn(Arc<Login>) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let login = self.login().await?;
        match work(login.clone()).await {
            Err(fault) if fault.code() == Some(401) => {
                self.state().login.take_if(|(present, _)| Arc::ptr_eq(present, &login));
                work(self.login().await?).await
            }
            Err(fault @ (Fault::Unreachable(_) | Fault::Intercepted { .. } | Fault::Unsendable(_))) => {
                self.renew_soon();
                Err(fault)
            }
            done => done,
        }
    }

    /// The endpoint or the file may be wrong, and a correction should not wait for the token's end.
    fn renew_soon(&self) {
        if let Some((_, due)) = &mut self.state().login {
            *due = (*due).min(Instant::now() + LEAST_BETWEEN_RENEWALS);
        }
    }

    async fn login(&self) -> Result<Arc<Login>, Fault> {
        let (present, failures) = {
            let state = self.state();
            (state.login.clone(), state.failures())
        };
        match present {
            Some((login, due)) if Instant::now() < due => Ok(login),
            Some((old, _)) => Ok(self.throttled_login.measure(self.renew(old)).await),
            None => self.throttled_login.measure(self.log_in_for_all(failures)).await,
        }
    }

    /// `failures` is how many there had been when the caller found no login.
    async fn log_in_for_all(&self, failures: u64) -> Result<Arc<Login>, Fault> {
        let _turn = self.logging_in.lock().await;
        match &*self.state() {
            State { login: Some((login, _)), .. } => return Ok(login.clone()),
            // Calls that waited share a failure, since a run of wrong passwords can lock the account.
            State { failure: Some((fault, count)), .. } if *count > failures => return Err(fault.clone()),
            _ => {}
        }
        self.log_in().await
    }

    /// One call renews. The others, and this one if it fails, carry on with the old token.
    async fn renew(&self, old: Arc<Login>) -> Arc<Login> {
        let Ok(_turn) = self.logging_in.try_lock() else { return old };
        match &mut self.state().login {
            Some((_, due)) if *due <= Instant::now() => *due = Instant::now() + LEAST_BETWEEN_RENEWALS,
            _ => return old,
        }
        self.log_in()
            .await
            .inspect_err(|fault| tracing::warn!("Keeping the old token: {fault}"))
            .unwrap_or(old)
    }

    async fn log_in(&self) -> Result<Arc<Login>, Fault> {
        // Boxed, because the SDK's future is large and would be part of every call's.
        let result = Box::pin(self.connect()).await.map(Arc::new).map_err(Fault::Unreachable);
        let mut state = self.state();
        match &result {
            Ok(login) => {
                let lasts = login.lifetime.mul_f64(RENEW_AFTER_SHARE).max(LEAST_BETWEEN_RENEWALS);
                state.login = Some((login.clone(), Instant::now() + lasts));
            }
            Err(fault) => state.failure = Some((fault.clone(), state.failures() + 1)),
        }
        result
    }

    async fn connect(&self) -> Result<Login, String> {
        let (surroundings, name, region) =
            (self.surroundings.clone(), self.cloud.clone(), self.region.clone());
        let find = move || Cloud::find_in(&surroundings, name.as_deref(), region.as_deref());
        let cloud = Arc::new(tokio::task::spawn_blocking(find).await.map_err(|error| error.to_string())??);
        Login::new(cloud.clone(), self.calls.clone(), self.takes_first_region).await.map_err(|why| {
            let keystone = cloud.access.auth_url.origin().ascii_serialization();
            format!("logging in to cloud {} at {keystone}: {why}", cloud.name)
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
