//! What all of Slipway's HTTP clients share: throttling, deadlines, `Retry-After` and the renewal of tokens.

mod calls;
mod lock;
mod renewal;
pub mod reply;
mod throttled;

pub use calls::{CallCounts, CallLimits, Calls, NoAnswer, Overload, Terms};
pub use lock::lock;
pub use renewal::{LogIn, Logins};
pub use throttled::ThrottledTime;
