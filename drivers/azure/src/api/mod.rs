//! Calls to the Resource Manager. Microsoft's crates for it are abandoned, and a launcher needs only a dozen.

mod errors;
mod login;
mod resource_group;

use slipway_cloud::rest::Rest;
use slipway_driver::Calls;

pub use self::login::ResourceManager;
pub use self::resource_group::*;
use crate::config::Provider;

pub type Api = Rest<ResourceManager>;

/// `subscription` wins over the provider's. `variable` reads the environment.
pub fn open(
    provider: &Provider,
    subscription: Option<&str>,
    calls: Calls,
    variable: fn(&str) -> Option<String>,
) -> Api {
    let mut identity = provider.identity.clone();
    identity.subscription = subscription.map(str::to_owned).or(identity.subscription);
    let service = ResourceManager { identity, variable, max_idle: calls.limits().in_flight };
    Rest::new(service, provider.timing.gap, calls, provider.secrets())
}
