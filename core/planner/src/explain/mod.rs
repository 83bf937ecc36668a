//! Why a request waits or failed, for every launcher on the ensemble.
//!
//! No rule is repeated here. Each launcher's status gives back enough of its state to run its planner on our
//! mirror, and the reasons are that planner's.

mod breakers;
mod fleet;
mod forecast;
mod impact;
mod overview;
mod quota;
mod request;
mod search;
mod spares;
#[cfg(test)]
mod tests;
pub mod text;

pub use breakers::BreakerLine;
pub use fleet::Fleet;
pub use forecast::{Fate, Forecast};
pub use impact::{AffectedNode, Impact, PassedLimit, Probes, RequestFate};
pub use overview::{Overview, Page, RequestLine, WaitGroup};
pub use quota::{PoolUse, Quota, TenantUse};
pub use request::{Explanation, NodeLine, PoolLine};
pub use search::{Search, Term};
pub use spares::SpareUse;
