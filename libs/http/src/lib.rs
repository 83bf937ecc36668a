//! What all of Slipway's HTTP clients share: TLS, proxies, throttling, deadlines and the renewal of tokens.

mod calls;
mod client;
mod lock;
mod proxy;
mod renewal;
pub mod reply;
mod throttled;
pub mod tls;

pub use calls::{CallCounts, CallLimits, Calls, NoAnswer, Overload, Terms};
pub use client::{Body, Client, read_body};
pub use lock::lock;
pub use proxy::{Proxies, ProxyRules};
pub use renewal::{LogIn, Logins};
pub use throttled::ThrottledTime;
