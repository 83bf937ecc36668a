//! One provider's way into its cloud: logs in, stays logged in, and sends calls through the provider's gate.

mod call;
mod catalog;
mod fault;
mod keystone;
mod login;
mod transport;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use slipway_http::{Calls, LogIn, Logins};

pub use self::call::Call;
pub use self::fault::{Fault, classify};
use self::login::Login;
use crate::clouds::{Cloud, Surroundings};
pub use crate::service::Service;

/// A million resources, at the services' usual page size.
const MAX_PAGES: usize = 1000;

/// Does nothing before its first call.
pub struct Session {
    logins: Logins<Keystone>,
}

/// Each login reads `clouds.yaml` again.
struct Keystone {
    surroundings: Arc<Surroundings>,
    cloud: Option<String>,
    region: Option<String>,
    takes_first_region: bool,
    calls: Calls,
}

impl LogIn for Keystone {
    type Login = Login;
    type Error = String;

    async fn log_in(&self) -> Result<(Login, Duration), String> {
        let (surroundings, name, region) =
            (self.surroundings.clone(), self.cloud.clone(), self.region.clone());
        let find = move || Cloud::find_in(&surroundings, name.as_deref(), region.as_deref());
        let cloud = Arc::new(tokio::task::spawn_blocking(find).await.map_err(|error| error.to_string())??);
        let login =
            Login::new(cloud.clone(), self.calls.clone(), self.takes_first_region).await.map_err(|why| {
                let keystone = cloud.access.auth_url.origin().ascii_serialization();
                format!("logging in to cloud {} at {keystone}: {why}", cloud.name)
            })?;
        let lifetime = login.lifetime;
        Ok((login, lifetime))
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
        let surroundings = Arc::new(surroundings);
        Self {
            logins: Logins::new(Keystone { surroundings, cloud, region, takes_first_region: false, calls }),
        }
    }

    /// Where no region is chosen, takes the first that has Nova. That is where Nodepool puts such a provider's nodes.
    #[must_use]
    pub fn or_first_region(mut self) -> Self {
        self.logins.source_mut().takes_first_region = true;
        self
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

    /// Any proxy on the way to Keystone, as the end of a sentence.
    pub async fn way(&self) -> Result<String, Fault> {
        Ok(self.login().await?.way())
    }

    pub async fn has(&self, service: Service) -> Result<bool, Fault> {
        Ok(self.login().await?.has(service))
    }

    /// The service's newest microversion. `None` if the service has no microversions. It is asked once for each login.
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
            if !markers.insert(marker.clone()) || markers.len() >= MAX_PAGES {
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
                self.logins.discard(&login);
                work(self.login().await?).await
            }
            Err(fault @ (Fault::Unreachable(_) | Fault::Intercepted { .. } | Fault::Unsendable(_))) => {
                // The endpoint or the file may be wrong.
                self.logins.renew_soon();
                Err(fault)
            }
            done => done,
        }
    }

    async fn login(&self) -> Result<Arc<Login>, Fault> {
        self.logins.current().await.map_err(Fault::Unreachable)
    }
}
